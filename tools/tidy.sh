#!/usr/bin/env bash
# tidy.sh BUILD JOBS: runs clang-tidy on the files that stdin names, from the repository's root.
# Most of a file's time would go to the headers that all share, so those are precompiled.
set -euo pipefail
build=$1 jobs=$2 files=$(cat) status=0

# Clang is told where the environment's g++ finds its headers. A precompiled header needs its users'
# options, so those that vary between targets are overridden.
options=(--gcc-install-dir="$(dirname "$("$CXX" -print-libgcc-file-name)")"
  --sysroot="$("$CXX" -print-sysroot)" -isystem"$CMAKE_PREFIX_PATH/include" -O0 -pthread)

# tidy PATTERN [HEADER...]: takes the files that match, and that no earlier call took.
tidy() {
  local taken header=$build/tidy.h given=("${options[@]}")
  taken=$(grep -E "$1" <<<"$files") || return 0
  files=$(grep -vE "$1" <<<"$files") || true
  if (($# > 1)); then
    printf '#include <%s>\n' "$build/CMakeFiles/standard_header.dir/cmake_pch.hxx" "${@:2}" >"$header"
    clang-22 "${options[@]}" -std=c++20 -fPIC -fvisibility=hidden -fvisibility-inlines-hidden \
      -I"$PWD/include" -I"$PWD/src" -fpch-instantiate-templates -xc++-header "$header" -o "$header.pch"
    given+=(-include-pch "$header.pch")
  fi
  xargs -P "$jobs" -n 2 clang-tidy -p "$build" --quiet "${given[@]/#/--extra-arg=}" <<<"$taken" ||
    status=1
}

tidy '^(bench|examples)/'
tidy '^tests/.*_test\.cpp$' gtest/gtest.h
tidy '^src/(api|array|compiler|graph|numpy|onnx|ops|reference|transforms)/' graph/graph.h
tidy . string
exit $status
