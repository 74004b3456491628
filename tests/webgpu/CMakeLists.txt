# What only WebGPU finds hard. The tests of every device are in the other folders.
find_package(GTest REQUIRED CONFIG)

add_library(fragile_driver MODULE fragile_driver.cpp)
target_include_directories(fragile_driver PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(fragile_driver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
file(GENERATE OUTPUT fragile_driver.json CONTENT [[{"file_format_version": "1.0.0",
  "ICD": {"api_version": "1.3.0", "library_path": "$<TARGET_FILE:fragile_driver>"}}]])

add_executable(webgpu_tests limits_test.cpp)
target_compile_options(webgpu_tests PRIVATE -O0) # The kernels are compiled at run time.
target_compile_definitions(webgpu_tests PRIVATE FRAGILE_DRIVER="$<TARGET_FILE:fragile_driver>"
  FRAGILE_MANIFEST="${CMAKE_CURRENT_BINARY_DIR}/fragile_driver.json")
target_link_libraries(webgpu_tests PRIVATE treadle GTest::gtest_main ${CMAKE_DL_LIBS})
add_dependencies(webgpu_tests fragile_driver)

# Runs `program` on a device that does without what `without` lists.
function(add_webgpu_test name program filter without)
  add_test(NAME ${name} COMMAND ${program} --gtest_brief=1 --gtest_filter=${filter})
  set_property(TEST ${name} PROPERTY ENVIRONMENT
    TREADLE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache TREADLE_WEBGPU_WITHOUT=${without} ${ARGN})
endfunction()

add_webgpu_test(webgpu.limits webgpu_tests "Limits.*" "")
add_webgpu_test(webgpu.limits.least webgpu_tests "Limits.*" all)
add_webgpu_test(webgpu.core.least core_tests
  "Backend.Halves*/webgpu:Indices*/webgpu:Operation*/webgpu*:Random*/webgpu*" all)
# These are in every sample: a kernel that pauses at hundreds of places, and the largest workgroups.
add_webgpu_test(webgpu.core.extremes core_tests
  "*/webgpu_attention_with_shared_keys:*/webgpu_few_very_long_columns" all TREADLE_TEST_ALL=1)
add_webgpu_test(webgpu.lockstep.least lockstep_tests "*/webgpu*" all)
add_webgpu_test(webgpu.offload.least offload_tests "*/webgpu*" subgroups,push-constants,high-limits)
add_webgpu_test(webgpu.failures webgpu_tests "Failures.*" "")
