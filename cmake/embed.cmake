# treadle_embed_model(TARGET NAME MODEL [OPTIONS option...] [DEPENDS file...])
#
# Runs `treadle compile MODEL OPTIONS` at build time, and links the file into TARGET, whose sources
# get it from `std::span<const std::byte> NAME()` in "NAME.h". DEPENDS names further files that it
# is made from, such as external weights.
function(treadle_embed_model target name model)
  cmake_parse_arguments(PARSE_ARGV 3 given "" "" "OPTIONS;DEPENDS")
  if(given_UNPARSED_ARGUMENTS OR NOT name MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "Write treadle_embed_model(TARGET NAME MODEL [OPTIONS ...] [DEPENDS ...]),"
      " where NAME can name a C++ function")
  endif()
  cmake_path(ABSOLUTE_PATH model)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_models")
  set(compiled "${folder}/${name}.treadle")
  add_custom_command(OUTPUT "${compiled}"
    COMMAND treadle::cli compile "${model}" --output "${compiled}" --quiet ${given_OPTIONS}
    DEPENDS "${model}" treadle::cli ${given_DEPENDS} VERBATIM)

  file(CONFIGURE OUTPUT "${folder}/${name}.h" @ONLY CONTENT [[
#pragma once

#include <cstddef>
#include <span>

/// A compiled model, for `treadle::Session::from_embedded`.
std::span<const std::byte> @name@();
]])
  # The assembler copies the file, which as a C++ array would take minutes to compile.
  string(REGEX REPLACE "([\"\\])" "\\\\\\1" quoted "${compiled}")
  file(CONFIGURE OUTPUT "${folder}/${name}.cpp" @ONLY CONTENT [[
#include "@name@.h"

asm(R"assembly(
  .pushsection .rodata
  .balign 64
  .globl treadle_start_@name@, treadle_end_@name@
  .hidden treadle_start_@name@, treadle_end_@name@
treadle_start_@name@:
  .incbin "@quoted@"
treadle_end_@name@:
  .popsection
)assembly");
extern "C" const std::byte treadle_start_@name@[], treadle_end_@name@[];

std::span<const std::byte> @name@() { return {treadle_start_@name@, treadle_end_@name@}; }
]])
  set_source_files_properties("${folder}/${name}.cpp" TARGET_DIRECTORY ${target}
    PROPERTIES OBJECT_DEPENDS "${compiled}")
  target_sources(${target} PRIVATE "${folder}/${name}.cpp" "${compiled}")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
