# These use libtreadle.so as a user's program does.
find_package(GTest REQUIRED CONFIG)

add_executable(api_tests arrays_test.cpp c_api_test.cpp numpy_test.cpp session_test.cpp)
target_compile_definitions(api_tests PRIVATE DIGITS="${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx")
target_link_libraries(api_tests PRIVATE treadle GTest::gtest_main ${CMAKE_DL_LIBS})
if(NOT TREADLE_SANITIZE) # It replaces malloc, as ASan does.
  target_sources(api_tests PRIVATE allocation_test.cpp counters.cpp real_time_test.cpp)
endif()

add_test(NAME api COMMAND api_tests --gtest_brief=1)

add_executable(stress stress.cpp)
target_compile_definitions(stress PRIVATE DIGITS="${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx")
target_link_libraries(stress PRIVATE treadle Threads::Threads)
add_test(NAME stress COMMAND stress 4000)
set_property(TEST api stress PROPERTY ENVIRONMENT TREADLE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

# The same program under TSan, for `./dev test --all`. Only the code that threads share is compiled
# again. The program finds its back end in ../lib.
file(GLOB shared_code CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/src/api/programs*.cpp ${PROJECT_SOURCE_DIR}/src/api/session.cpp
  ${PROJECT_SOURCE_DIR}/src/api/worker*.cpp ${PROJECT_SOURCE_DIR}/src/api/place.cpp
  ${PROJECT_SOURCE_DIR}/src/base/fork.cpp ${PROJECT_SOURCE_DIR}/src/base/host_memory.cpp
  ${PROJECT_SOURCE_DIR}/src/device/*.cpp ${PROJECT_SOURCE_DIR}/src/runtime/*.cpp)
add_executable(tsan_stress EXCLUDE_FROM_ALL stress.cpp ${shared_code})
target_compile_definitions(tsan_stress PRIVATE $<TARGET_PROPERTY:stress,COMPILE_DEFINITIONS>)
target_link_libraries(tsan_stress PRIVATE treadle_api)
# A batch of a layer holds those files too. The copies here come first, and win.
target_link_options(tsan_stress PRIVATE LINKER:--allow-multiple-definition)

file(GLOB cpu_code CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/backends/cpu/*.cpp)
add_library(tsan_cpu MODULE EXCLUDE_FROM_ALL ${cpu_code})
get_target_property(cpu_libraries treadle_cpu LINK_LIBRARIES)
list(REMOVE_ITEM cpu_libraries treadle_linkage)
target_link_libraries(tsan_cpu PRIVATE ${cpu_libraries})
target_include_directories(tsan_cpu PRIVATE $<TARGET_PROPERTY:treadle_cpu,INCLUDE_DIRECTORIES>)
target_compile_definitions(tsan_cpu PRIVATE ${llvm_identity})
add_dependencies(tsan_stress tsan_cpu treadle_llvm)
add_custom_command(TARGET tsan_cpu POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  $<TARGET_FILE:treadle_llvm> $<TARGET_FILE_DIR:tsan_cpu>/$<TARGET_FILE_NAME:treadle_llvm>)

foreach(target tsan_stress tsan_cpu)
  target_compile_options(${target} PRIVATE -fsanitize=thread -O0 -g1)
  target_link_options(${target} PRIVATE -fsanitize=thread)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # Or lint sees them twice.
endforeach()
set_target_properties(tsan_cpu PROPERTIES
  OUTPUT_NAME treadle_cpu LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tsan/lib)
set_target_properties(tsan_stress PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tsan/bin)
