# Users' kernels, through libtreadle.so.
find_package(GTest REQUIRED CONFIG)

add_executable(offload_tests custom_operator_test.cpp language_test.cpp launch_test.cpp)
target_compile_options(offload_tests PRIVATE -O0) # The kernels are compiled at run time.
target_link_libraries(offload_tests PRIVATE treadle GTest::gtest_main)

add_test(NAME offload COMMAND offload_tests --gtest_brief=1)
set_property(TEST offload PROPERTY ENVIRONMENT TREADLE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
add_test(NAME offload.must_not_compile COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER}
  -DINCLUDE=${PROJECT_SOURCE_DIR}/include -P ${CMAKE_CURRENT_SOURCE_DIR}/must_not_compile.cmake)

foreach(device webgpu oneapi)
  foreach(example saxpy stencil histogram reduction matmul)
    add_test(NAME offload.${example}.${device} COMMAND offload ${example} ${device})
    set_tests_properties(offload.${example}.${device} PROPERTIES SKIP_REGULAR_EXPRESSION "is not available"
      ENVIRONMENT TREADLE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
  endforeach()
endforeach()
