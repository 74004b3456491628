# Builds on its own against an unpacked Treadle: cmake -B build -DCMAKE_PREFIX_PATH=<its folder>
cmake_minimum_required(VERSION 3.20)
project(offload LANGUAGES CXX)

if(NOT TARGET treadle::treadle)
  find_package(treadle 0.1 REQUIRED)
endif()

add_executable(offload main.cpp)
target_link_libraries(offload PRIVATE treadle::treadle)

# The tests run on the device that TREADLE_DEVICE names, and then in the checking mode.
enable_testing()
foreach(example saxpy stencil histogram reduction matmul)
  add_test(NAME offload.${example} COMMAND offload ${example})
  add_test(NAME offload.${example}.checked COMMAND offload ${example})
  set_tests_properties(offload.${example}.checked PROPERTIES
    ENVIRONMENT "TREADLE_DEVICE=cpu;TREADLE_CHECK=1")
endforeach()
