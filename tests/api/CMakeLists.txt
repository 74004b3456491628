# These use libtreadle.so as a user's program does.
find_package(GTest REQUIRED CONFIG)

add_executable(api_tests arrays_test.cpp numpy_test.cpp session_test.cpp)
target_compile_definitions(api_tests PRIVATE DIGITS="${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx")
target_link_libraries(api_tests PRIVATE treadle GTest::gtest_main ${CMAKE_DL_LIBS})
if(NOT TREADLE_SANITIZE) # It replaces malloc, as ASan does.
  target_sources(api_tests PRIVATE allocation_test.cpp counters.cpp real_time_test.cpp)
endif()

add_test(NAME api COMMAND api_tests --gtest_brief=1)
set_property(TEST api PROPERTY ENVIRONMENT TREADLE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
