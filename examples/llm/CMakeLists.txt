# Builds on its own against an unpacked Treadle: cmake -B build -DCMAKE_PREFIX_PATH=<its folder>
cmake_minimum_required(VERSION 3.20)
project(llm LANGUAGES CXX)

if(NOT TARGET treadle::treadle)
  find_package(treadle 0.1 REQUIRED)
endif()

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE treadle::treadle)
