# Most of a file's compile time goes to headers and their templates. So the standard library and
# GoogleTest are precompiled once for all targets, and the layers and tests are compiled in batches.
option(TREADLE_BATCHES "Compile files in batches: twice as fast from nothing, slower after an edit" ON)

function(compile_in_batches target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TREADLE_BATCHES} UNITY_BUILD_BATCH_SIZE 16)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(FILTER sources EXCLUDE REGEX "^${PROJECT_BINARY_DIR}")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    # These would reach into the files after it, and could change what their names mean.
    file(STRINGS ${source} leaks REGEX "^(using namespace [a-z]+;|#define )")
    if(leaks AND NOT source MATCHES "^${PROJECT_SOURCE_DIR}/tests/")
      set_source_files_properties(${source} TARGET_DIRECTORY ${target}
        PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
endfunction()

# A target that only holds a precompiled header. Those that reuse it must have its flags.
function(add_precompiled_header name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_precompile_headers(${name} PRIVATE <algorithm> <array> <atomic> <bit> <charconv> <cmath>
    <cstring> <functional> <limits> <map> <memory> <mutex> <numeric> <optional> <ranges> <set> <span>
    <string> <unordered_map> <utility> <variant> <vector> ${ARGN})
endfunction()

# Gives every target of `folder` and below one of the two. Tests are not optimised, which would take
# longer than running them. Examples and benchmarks are built as users' programs are.
function(use_precompiled_headers folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  list(FILTER targets EXCLUDE REGEX "_header$|^bench_|^tsan_|^nanobind|_proto$")
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(libraries ${target} LINK_LIBRARIES)
    if(libraries MATCHES "GTest::" OR (folder STREQUAL PROJECT_SOURCE_DIR AND type STREQUAL STATIC_LIBRARY))
      compile_in_batches(${target})
    endif()
    if(libraries MATCHES "GTest::")
      target_compile_options(${target} PRIVATE -O0)
      target_precompile_headers(${target} REUSE_FROM test_header)
    elseif(NOT type MATCHES "UTILITY|INTERFACE")
      target_precompile_headers(${target} REUSE_FROM standard_header)
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  list(FILTER folders EXCLUDE REGEX "/(bench|examples)/[^/]+$")
  foreach(below IN LISTS folders)
    use_precompiled_headers(${below})
  endforeach()
endfunction()

add_precompiled_header(standard_header)
if(BUILD_TESTING)
  find_package(GTest REQUIRED CONFIG)
  add_precompiled_header(test_header <gtest/gtest.h>)
  target_link_libraries(test_header PRIVATE GTest::gtest)
  target_compile_options(test_header PRIVATE -O0)
endif()
use_precompiled_headers(${PROJECT_SOURCE_DIR})
