# The one copy of LLVM, for the back ends cpu and oneapi. They open it to compile their first kernel.
# It is linked statically and hidden: a second visible copy crashes beside Mesa or PyTorch.
set(ZLIB_USE_STATIC_LIBS ON)
find_package(LLVM 22.1 REQUIRED CONFIG)
get_target_property(support LLVMSupport INTERFACE_LINK_LIBRARIES)
list(TRANSFORM support REPLACE libzstd_shared libzstd_static)
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${support}")
llvm_map_components_to_libnames(llvm_libraries irreader passes nativecodegen SPIRV)

# The size of a global that compiler.cpp must renew.
execute_process(COMMAND ${CMAKE_NM} --print-size ${LLVM_LIBRARY_DIR}/libLLVMSPIRVCodeGen.a
  OUTPUT_VARIABLE symbols ERROR_QUIET)
string(REGEX MATCH "([0-9a-f]+) B _ZN4llvm19SPIRVModuleAnalysis3MAIE" _ "${symbols}")

add_library(treadle_llvm MODULE compiler.cpp)
target_compile_definitions(treadle_llvm PRIVATE SPIRV_ANALYSIS_BYTES=0x${CMAKE_MATCH_1})
target_include_directories(treadle_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(treadle_llvm PRIVATE treadle_base ${llvm_libraries})
treadle_self_contained(treadle_llvm backends/llvm/exports.map)

# What cache keys say of this compiler. With it, kernels from the cache need no LLVM in memory.
file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/compiler.cpp digest)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS compiler.cpp)
set(llvm_identity TREADLE_LLVM_IDENTITY="LLVM-${LLVM_PACKAGE_VERSION}-${digest}" PARENT_SCOPE)
