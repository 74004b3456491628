# LLVM is linked statically and hidden: a second visible copy crashes beside Mesa or PyTorch.
set(ZLIB_USE_STATIC_LIBS ON)
find_package(LLVM 22.1 REQUIRED CONFIG)
find_package(Threads REQUIRED)
get_target_property(support LLVMSupport INTERFACE_LINK_LIBRARIES)
list(TRANSFORM support REPLACE libzstd_shared libzstd_static)
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${support}")
llvm_map_components_to_libnames(llvm_libraries irreader passes orcjit nativecodegen)

add_library(treadle_cpu MODULE allocator.cpp compiler.cpp device.cpp host.cpp linker.cpp thread_pool.cpp)
target_include_directories(treadle_cpu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(treadle_cpu PRIVATE treadle_base ${llvm_libraries} Threads::Threads)
treadle_self_contained(treadle_cpu backends/exports.map)
