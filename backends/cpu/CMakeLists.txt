add_library(treadle_cpu MODULE allocator.cpp device.cpp host.cpp thread_pool.cpp)
target_link_libraries(treadle_cpu PRIVATE treadle_base treadle_llvm Threads::Threads)
treadle_self_contained(treadle_cpu backends/exports.map)
