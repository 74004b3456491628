find_package(GTest REQUIRED CONFIG)

add_executable(lockstep_tests checker_test.cpp lowering_test.cpp random_kernel.cpp)
target_link_libraries(lockstep_tests PRIVATE
  treadle_checker treadle_codegen treadle_lockstep treadle_nvrtc treadle_tiles GTest::gtest_main)
add_dependencies(lockstep_tests treadle_cpu treadle_cuda treadle_webgpu treadle_oneapi)

# Runs the tests that match `filter`, with the environment variables that follow.
function(add_lockstep_test name filter)
  add_test(NAME ${name} COMMAND lockstep_tests --gtest_brief=1 --gtest_filter=${filter})
  set_property(TEST ${name} PROPERTY ENVIRONMENT ${ARGN})
endfunction()

# PoCL's usual method gives wrong results for some of the random kernels, where this one does not.
add_lockstep_test(lockstep "*" POCL_WORK_GROUP_METHOD=cbs)
add_lockstep_test(lockstep_avx2 "*/cpu" TREADLE_CPU_ISA=avx2 TREADLE_THREADS=5)
add_lockstep_test(lockstep_sse4 "*/cpu" TREADLE_CPU_ISA=sse4 TREADLE_THREADS=1)
