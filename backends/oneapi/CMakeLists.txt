# Nothing of Level Zero is needed to build. Its loader is opened at run time.
add_library(treadle_oneapi MODULE device.cpp gpu.cpp kernel.cpp loader.cpp queue.cpp recording.cpp)
target_include_directories(treadle_oneapi PRIVATE ..)
target_link_libraries(treadle_oneapi PRIVATE treadle_device)
add_dependencies(treadle_oneapi treadle_llvm)
treadle_self_contained(treadle_oneapi backends/exports.map)
set_source_files_properties(device.cpp PROPERTIES COMPILE_DEFINITIONS ${llvm_identity})
