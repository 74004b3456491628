#include "compiler/alternate.h"

#include <algorithm>
#include <ranges>

namespace treadle {
namespace {

using kernel::Id;
using kernel::Op;

/// Numbers the workgroups by their distance from a new, last scalar argument.
void count_from_argument(kernel::Kernel& kernel) {
  const int argument = kernel.scalar_count++;
  const auto found =
      std::ranges::find(kernel.body, Op::workgroup, [&](Id id) { return kernel[id].op; });
  if (found == kernel.body.end()) return;

  const kernel::Type type{kernel.index_type};
  kernel::Block added;
  const auto add = [&](kernel::Instruction instruction) {
    kernel.instructions.push_back(std::move(instruction));
    return added.emplace_back(std::ssize(kernel.instructions) - 1);
  };
  const Id number = add(kernel[*found]);
  const Id origin = add({Op::cast, type, {add({Op::argument, {DType::i64}, {}, argument})}});
  const Id difference = add({Op::map, type, {number, origin}, static_cast<int>(Fn::sub)});
  kernel.instructions[*found] = {Op::map, type, {difference}, static_cast<int>(Fn::abs)};
  kernel.body.insert(found, added.begin(), added.end());
}

}  // namespace

void alternate_directions(Program& program) {
  std::ranges::for_each(program.kernels, count_from_argument);
  bool backwards = false;
  for (Program::Step& step : program.steps | std::views::reverse) {
    if (step.kernel < 0) continue;
    if (step.label == "attention") backwards = false;  // Its longest blocks must start first.
    step.scalars.push_back(backwards ? step.workgroups - 1 : 0);
    backwards = !backwards;
  }
}

}  // namespace treadle
