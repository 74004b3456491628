# Builds on its own against an unpacked Treadle: cmake -B build -DCMAKE_PREFIX_PATH=<its folder>
cmake_minimum_required(VERSION 3.20)
project(training LANGUAGES CXX)

if(NOT TARGET treadle::treadle)
  find_package(treadle 0.1 REQUIRED)
endif()

add_executable(train_digits train_digits.cpp)
target_link_libraries(train_digits PRIVATE treadle::treadle)
