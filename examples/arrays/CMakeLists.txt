# Builds on its own against an unpacked Treadle: cmake -B build -DCMAKE_PREFIX_PATH=<its folder>
cmake_minimum_required(VERSION 3.20)
project(arrays LANGUAGES CXX)

if(NOT TARGET treadle::treadle)
  find_package(treadle 0.1 REQUIRED)
endif()

enable_testing()
foreach(example fit_filter real_time tensor_parallel)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE treadle::treadle)
  add_test(NAME arrays.${example} COMMAND ${example})
endforeach()

find_program(MPIRUN mpirun)
if(MPIRUN)
  add_test(NAME arrays.two_ranks COMMAND ${MPIRUN} -n 2 $<TARGET_FILE:tensor_parallel>)
  set_tests_properties(arrays.two_ranks PROPERTIES
    FAIL_REGULAR_EXPRESSION "1 ranks" ENVIRONMENT "OMPI_MCA_pml=ob1;OMPI_MCA_btl=^tcp")
endif()
