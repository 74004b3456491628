#pragma once

#include <array>
#include <string>
#include <vector>

#include "treadle/offload/trace.h"

namespace treadle::offload {

/// One recorded operation. It has no padding, so tapes compare as bytes.
struct Step {
  trace::Code code{};
  DType dtype{};
  std::uint16_t unused = 0;
  std::uint32_t line = 0;
  /// Earlier steps, or `kNone`. A declaration has its number of elements first instead.
  std::array<std::int32_t, 4> operands{kNone, kNone, kNone, kNone};
  /// A constant's bits, or else the address of the name of the source file, if any.
  std::uint64_t immediate = 0;

  static constexpr std::int32_t kNone = -1;

  const char* file() const;
  /// Such as "saxpy.cpp:12".
  std::string where() const;
};

/// What one run of a kernel's lambda did, in order. It starts with the builtins, and knows no
/// device and no launch.
using Tape = std::vector<Step>;

bool same(const Tape& a, const Tape& b);

/// Runs `body`. The result is this thread's, and lasts until its next call, so that a steady launch
/// allocates nothing.
const Tape& record(const trace::Body& body);

/// What a kernel does with one of its parameters.
struct Use {
  bool written = false;
  /// Whether every element is written and none is read, so that the old content does not matter.
  bool overwritten = false;
};
std::vector<Use> uses_of(const Tape& tape);

constexpr bool is_parameter(trace::Code code) {
  return code >= trace::Code::scalar && code <= trace::Code::atomic_region;
}
constexpr bool is_atomic(trace::Code code) {
  return code >= trace::Code::atomic_add && code <= trace::Code::atomic_compare_exchange;
}
constexpr bool is_escape(trace::Code code) {
  return code >= trace::Code::break_loop && code <= trace::Code::return_thread;
}
constexpr bool opens_block(trace::Code code) {
  return code >= trace::Code::branch && code <= trace::Code::repeat;
}

}  // namespace treadle::offload
