# Parsing the standard library and GoogleTest is a third of most files' compile time, so each is
# precompiled once for all targets.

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
