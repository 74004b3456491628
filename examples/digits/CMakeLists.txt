# Builds on its own against an unpacked Treadle: cmake -B build -DCMAKE_PREFIX_PATH=<its folder>
cmake_minimum_required(VERSION 3.20)
project(classify LANGUAGES C CXX)

if(NOT TARGET treadle::treadle)
  find_package(treadle 0.1 REQUIRED)
endif()

add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE treadle::treadle)

add_executable(classify_c classify.c)
target_link_libraries(classify_c PRIVATE treadle::treadle)
add_test(NAME classify_c COMMAND classify_c ${CMAKE_CURRENT_SOURCE_DIR}/digits.onnx)
set_tests_properties(classify_c PROPERTIES PASS_REGULAR_EXPRESSION "Prediction: 7"
  ENVIRONMENT TREADLE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
treadle_embed_model(classify digits digits.onnx OPTIONS --device cpu --dim batch=1 --threads 2)

enable_testing()
add_test(NAME classify COMMAND classify)
set_tests_properties(classify PROPERTIES PASS_REGULAR_EXPRESSION "Prediction: 7")
