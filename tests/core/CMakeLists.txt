find_package(GTest REQUIRED CONFIG)

add_executable(core_tests control_test.cpp device_test.cpp gpu_plans_test.cpp harness.cpp nvrtc_test.cpp
  operations_test.cpp properties_test.cpp random_graph.cpp scaling_test.cpp table.cpp table_control.cpp table_loops.cpp table_numerics.cpp table_products.cpp)
target_sources(core_tests PRIVATE table_attention.cpp table_quantized.cpp table_thin.cpp)
target_sources(core_tests PRIVATE derivatives_test.cpp functions.cpp limits_test.cpp networks_test.cpp persistent_test.cpp transforms_test.cpp tuning_test.cpp)
target_sources(core_tests PRIVATE pairing_test.cpp)
target_link_libraries(core_tests PRIVATE
  treadle_nvrtc treadle_ops treadle_reference treadle_tuning GTest::gtest_main)
add_dependencies(core_tests treadle_cpu treadle_cuda treadle_webgpu)
if(NOT TREADLE_SANITIZE)
  add_dependencies(core_tests treadle_oneapi)
endif()

if(TREADLE_SANITIZE)
  set(sanitized TREADLE_RANDOM_GRAPHS=40)
endif()

# Runs the tests that match `filter`, with the environment variables that follow.
function(add_core_test name filter)
  add_test(NAME ${name} COMMAND core_tests --gtest_brief=1 --gtest_filter=${filter})
  set_property(TEST ${name} PROPERTY ENVIRONMENT
    TREADLE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache ${sanitized} ${ARGN})
endfunction()

add_core_test(core "*-*/cpu*:*/cuda*:*/webgpu*:*/oneapi*")
add_core_test(cpu "*/cpu*")
add_core_test(cpu_avx2 "*/cpu*" TREADLE_CPU_ISA=avx2 TREADLE_THREADS=5 TREADLE_TEST_ONE_IN=3)
add_core_test(cpu_sse4 "Backend.*/cpu:*/cpu_every*:*/cpu_small*:*/cpu_masked*" TREADLE_CPU_ISA=sse4 TREADLE_THREADS=1)
add_core_test(cpu_wide "*/cpu_quantized_conv*:*/cpu_quantized*rounded*:*/cpu_residual*:*/cpu_conv_*:*/cpu_masked*" TREADLE_TEST_WIDE=1)
add_core_test(candidates "Operation.*/cpu*:Operation.*/cuda*" TREADLE_TEST_CANDIDATE=0 TREADLE_TEST_ONE_IN=40)
add_core_test(cuda "*/cuda*")
add_core_test(webgpu "*/webgpu*")
add_core_test(oneapi "*/oneapi*")
add_test(NAME layering COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layering.cmake)
