#include "codegen/llvm_loops.h"

#include <algorithm>

namespace treadle::llvm_ir {
namespace {

/// The most loads in a loop whose own arithmetic on addresses may slow it. A store, with the work
/// that leads to it, takes as long as several.
constexpr std::int64_t kShortLoop = 40;
constexpr std::int64_t kLoadsPerStore = 8;

bool is_on_indices(const kernel::Instruction& in, Fn fn) {
  return in.op == kernel::Op::map && in.fn() == fn && in.type == kernel::Type{DType::i64};
}

}  // namespace

HiddenIntegers::HiddenIntegers(const kernel::Kernel& kernel)
    : kernel_(kernel), depths_(kernel.instructions.size()), starts_(depths_.size()) {
  find_starts(kernel.body, 0);
}

bool HiddenIntegers::hides_counter(const kernel::Block& body) const {
  return length_of(body) > kShortLoop;
}

bool HiddenIntegers::is_unrolled(const kernel::Instruction& loop) const {
  if (loop.op != kernel::Op::loop) return false;
  const kernel::Instruction& turns = kernel_[loop.operands[0]];
  return turns.op == kernel::Op::constant && turns.immediate <= loop.immediate;
}

/// In loads, once loops are unrolled. One that stays makes it long.
std::int64_t HiddenIntegers::length_of(const kernel::Block& block) const {
  using enum kernel::Op;
  std::int64_t length = 0;
  for (const kernel::Id id : block) {
    const kernel::Instruction& in = kernel_[id];
    if (in.op == load) ++length;
    if (in.op == store) length += kLoadsPerStore;
    if (in.op == branch) length += length_of(in.body) + length_of(in.otherwise);
    if (in.op != loop && in.op != repeat) continue;
    if (!is_unrolled(in)) return kShortLoop + 1;
    length += kernel_[in.operands[0]].immediate * length_of(in.body);
  }
  return length;
}

void HiddenIntegers::find_starts(const kernel::Block& block, int depth) {
  using enum kernel::Op;
  for (const kernel::Id id : block) {
    const kernel::Instruction& in = kernel_[id];
    const bool deepens = (in.op == loop || in.op == repeat) && !is_unrolled(in);
    if (deepens || in.op == read || in.op == load) {
      depths_[id] = deepens ? depth + 1 : depth;
    } else {
      for (const kernel::Id operand : in.operands)
        depths_[id] = std::max(depths_[id], depths_[operand]);
    }
    if (is_on_indices(in, Fn::add)) {
      const kernel::Instruction& start = kernel_[in.operands[0]];
      starts_[id] = depths_[in.operands[0]] < depth && depths_[in.operands[1]] == depth &&
                    (is_on_indices(start, Fn::add) || is_on_indices(start, Fn::mul));
    }
    find_starts(in.body, deepens ? depth + 1 : depth);
    find_starts(in.otherwise, depth);
  }
}

}  // namespace treadle::llvm_ir
