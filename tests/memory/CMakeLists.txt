# All but the test of NVRTC use libtreadle.so as a user's program does.
find_package(GTest REQUIRED CONFIG)
find_package(dlpack REQUIRED CONFIG)
find_package(dnnl REQUIRED CONFIG)

add_executable(memory_tests memory_test.cpp reorder_test.cpp)
target_link_libraries(memory_tests PRIVATE treadle dlpack::dlpack GTest::gtest_main ${CMAKE_DL_LIBS})

# Apart, so that the others run where there is no oneDNN.
add_executable(dnnl_tests dnnl_test.cpp)
target_link_libraries(dnnl_tests PRIVATE treadle DNNL::dnnl GTest::gtest_main)

add_executable(reorder_nvrtc_tests nvrtc_test.cpp)
target_link_libraries(reorder_nvrtc_tests PRIVATE treadle_api treadle_nvrtc GTest::gtest_main)

# The work is the library's, and optimising the tests would take longer than running them.
target_compile_options(memory_tests PRIVATE -O0)
target_compile_options(dnnl_tests PRIVATE -O0)

add_executable(bench_reorder EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/reorder.cpp)
target_link_libraries(bench_reorder PRIVATE treadle DNNL::dnnl)

add_test(NAME memory COMMAND memory_tests --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME memory_avx2 COMMAND memory_tests --gtest_brief=1 --gtest_filter=*Random*/cpu)
add_test(NAME dnnl COMMAND dnnl_tests --gtest_brief=1)
add_test(NAME reorder_nvrtc COMMAND reorder_nvrtc_tests --gtest_brief=1)
set_property(TEST memory memory_avx2 dnnl PROPERTY ENVIRONMENT TREADLE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
set_property(TEST memory_avx2 APPEND PROPERTY ENVIRONMENT TREADLE_CPU_ISA=avx2 TREADLE_THREADS=5)
