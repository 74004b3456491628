#pragma once

#include <optional>

#include "kernel/builder.h"

namespace treadle::kernel {

/// A value as `rest * scale`, if its last step is a multiplication.
struct Scaled {
  Value rest;
  std::optional<Value> scale;

  Value added_to(Value sum) const { return scale ? fma(rest, *scale, sum) : rest + sum; }
};

inline Scaled factorized(Value value) {
  const Instruction& last = (*value.builder)[value];
  if (last.op != Op::map || last.fn() != Fn::mul) return {value};
  return {{value.builder, last.operands[0]}, Value{value.builder, last.operands[1]}};
}

}  // namespace treadle::kernel
