find_package(OpenCL REQUIRED)
find_program(SPIRV_VAL spirv-val REQUIRED)

# ./dev names it to Level Zero's loader.
add_library(treadle_test_driver MODULE driver.cpp program.cpp)
target_compile_definitions(treadle_test_driver PRIVATE CL_TARGET_OPENCL_VERSION=300 SPIRV_VAL="${SPIRV_VAL}")
target_include_directories(treadle_test_driver PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(treadle_test_driver PRIVATE treadle_base OpenCL::OpenCL ${CMAKE_DL_LIBS})
target_link_options(treadle_test_driver PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL,-z,nodelete)
