#include "lockstep/plan.h"

#include <algorithm>
#include <bit>

namespace treadle::lockstep {
namespace {

using namespace kernel;

/// Rows shorter than this share vectors.
constexpr int kFewestLanes = 4;
/// The most writes to outer variables in a loop that streams.
constexpr int kMostCarried = 3;

/// A vector that stays in a row has consecutive x and one y, so that its accesses are seldom
/// gathers. But a kernel that can tell needs its subgroups whole.
Seating seat(const Kernel& kernel, int width) {
  int axis = 0;
  while (axis < 2 && kernel.shape.at(axis) == 1) ++axis;
  const int length = kernel.shape.at(axis);
  const int rows = kernel.threads / length;
  if (std::ranges::any_of(kernel.instructions, sees_subgroups)) {
    if (rows == 1 || length % width == 0) return {width, length, rows, axis};
  } else if (rows == 1 || length >= kFewestLanes) {
    const auto enough = static_cast<int>(std::bit_ceil<unsigned>(std::max(length, kFewestLanes)));
    return {std::min(width, enough), length, rows, axis};
  }
  return {width, kernel.threads, 1, Seating::kAcross};
}

bool mark_waits(Plan& plan, const Block& block) {
  bool any = false;
  for (const Id id : block) {
    const Instruction& in = plan.kernel[id];
    const bool in_body = mark_waits(plan, in.body);
    plan.traits[id].waits = mark_waits(plan, in.otherwise) || in_body || in.op == Op::barrier;
    any = any || plan[id].waits;
  }
  return any;
}

/// Whether the workgroup walks a buffer in step, as in a grid-stride loop. A vector that ran all
/// the rounds alone would jump through memory, which costs more than keeping a few variables there.
bool streams(const Plan& plan, Id loop) {
  const Kernel& kernel = plan.kernel;
  if (kernel[loop].op != Op::loop || plan.seating.vectors() == 1 ||
      plan[kernel[loop].operands[0]].variance.level != Variance::Level::workgroup) {
    return false;
  }
  bool along_lanes = false;
  int carried = 0;
  for (Id id = loop + 1, end = end_of(kernel, loop); id < end; ++id) {
    const Instruction& in = kernel[id];
    if (in.op == Op::write && in.operands[0] < loop && !plan[in.operands[0]].variance.is_uniform())
      ++carried;
    if (in.memory < 0 || kernel.memories[in.memory].kind == Memory::Kind::workgroup) continue;
    along_lanes = along_lanes || plan[in.operands[0]].variance.stride == 1;
  }
  return along_lanes && carried <= kMostCarried;
}

void mark_streams(Plan& plan, const Block& block) {
  for (const Id id : block) {
    if (!plan[id].waits) plan.traits[id].waits = streams(plan, id);
    if (!plan[id].waits) continue;
    mark_streams(plan, plan.kernel[id].body);
    mark_streams(plan, plan.kernel[id].otherwise);
  }
}

void mark_crossings(Plan& plan) {
  // In the order of the text, a phase ends at each end of whatever waits, and of its blocks.
  const auto count = static_cast<Id>(plan.traits.size());
  std::vector<bool> starts(count + 1);
  for (Id id = 0; id < count; ++id) {
    if (!plan[id].waits) continue;
    starts[id] = starts[id + 1] = starts[end_of(plan.kernel, id)] = true;
    if (const Block& otherwise = plan.kernel[id].otherwise; !otherwise.empty())
      starts[otherwise[0]] = true;
  }
  std::vector<int> phases(count);
  for (Id id = 1; id < count; ++id) phases[id] = phases[id - 1] + (starts[id] ? 1 : 0);

  for (Id id = count - 1; id >= 0; --id) {
    const bool recomputed = plan[id].lazy && plan[id].crosses;
    for (const Id operand : plan.kernel[id].operands) {
      Traits& traits = plan.traits[operand];
      traits.used = true;
      traits.crosses = traits.crosses || recomputed || phases[operand] != phases[id];
    }
  }
}

}  // namespace

Id end_of(const Kernel& kernel, Id id) {
  const Instruction& in = kernel[id];
  const Block& last = in.otherwise.empty() ? in.body : in.otherwise;
  return last.empty() ? id + 1 : end_of(kernel, last.back());
}

Plan::Plan(const Kernel& kernel, int subgroup_width)
    : kernel(kernel), seating(seat(kernel, subgroup_width)), traits(kernel.instructions.size()) {
  mark_waits(*this, kernel.body);
  find_variance(*this);
  mark_streams(*this, kernel.body);
  mark_crossings(*this);
}

}  // namespace treadle::lockstep
