#include "kernel/sharing.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace treadle {
namespace {

using kernel::Id;
using kernel::Instruction;
using kernel::Kernel;
using kernel::Memory;
using kernel::Op;

/// Compiling an empty kernel takes as long as so many instructions.
constexpr std::int64_t kOverhead = 80;
constexpr std::size_t kMostAddedArguments = 20;

using Numbers = std::vector<std::int64_t>;

std::int64_t cost_of(const Kernel& kernel) { return kOverhead + std::ssize(kernel.instructions); }

bool is_index_constant(const Instruction& in) {
  return in.op == Op::constant && (in.type.dtype == DType::i64 || in.type.dtype == DType::u64);
}

/// A kernel without some of its integers. Kernels with equal forms list those in the same order.
struct Outline {
  /// Where an integer stands: as an operand, or with `kPosition` as the start of what is accessed.
  struct Use {
    Id instruction;
    int operand;
  };
  static constexpr int kPosition = -1;

  Outline(const Kernel& kernel, bool at_any_price) {
    // Equal constants are one instruction, so the others are numbered without them.
    std::vector<Id> numbers;
    for (Id next = 0; const Instruction& in : kernel.instructions)
      numbers.push_back(is_index_constant(in) ? -1 : next++);
    const auto add_block = [&](const kernel::Block& block) {
      for (const Id id : block) {
        if (numbers[id] >= 0) form.push_back(numbers[id]);
      }
      form.push_back(-1);
    };
    add(kernel.flushes, kernel.cooperative, kernel.buffer_count, kernel.scalar_count,
        kernel.memories.size());
    for (const Memory& memory : kernel.memories) {
      const bool is_own = memory.kind == Memory::Kind::workgroup;
      add(memory.kind, memory.dtype, memory.streamed,
          is_own ? memory.position % byte_width(memory.dtype) : memory.position);
    }
    add_block(kernel.body);
    for (Id id = 0; id < std::ssize(numbers); ++id) {
      if (numbers[id] < 0) continue;
      add_instruction(kernel, id, numbers, at_any_price);
      add_block(kernel[id].body);
      add_block(kernel[id].otherwise);
    }
  }

  Numbers form;
  std::vector<Use> uses;
  Numbers values;  ///< By use.

 private:
  void add(auto... parts) { (form.push_back(static_cast<std::int64_t>(parts)), ...); }

  static bool may_vary(const Instruction& user, int operand, bool at_any_price) {
    if (user.op == Op::loop) return user.immediate <= 1;
    const bool divides = user.op == Op::map && (user.fn() == Fn::div || user.fn() == Fn::rem);
    return !divides || operand == 0 || (at_any_price && user.type.lanes == 1);
  }

  void add_instruction(const Kernel& kernel, Id id, std::span<const Id> numbers,
                       bool at_any_price) {
    const Instruction& in = kernel[id];
    // Alignment matters only to stores that bypass the caches.
    const bool is_plain_access =
        (in.op == Op::load || in.op == Op::store) && !kernel.memories[in.memory].streamed;
    add(in.op, in.type.dtype, in.type.lanes, is_plain_access ? 0 : in.immediate, in.memory,
        in.picks.size(), in.operands.size());
    form.insert(form.end(), in.picks.begin(), in.picks.end());
    for (int i = 0; i < std::ssize(in.operands); ++i) {
      add(numbers[in.operands[i]]);
      const Instruction& operand = kernel[in.operands[i]];
      if (!is_index_constant(operand)) continue;
      add(operand.type.dtype, operand.type.lanes);
      if (may_vary(in, i, at_any_price)) {
        uses.push_back({id, i});
        values.push_back(operand.immediate);
      } else {
        add(operand.immediate);
      }
    }
    if (in.memory < 0 || kernel.memories[in.memory].kind != Memory::Kind::workgroup) return;
    const Memory& memory = kernel.memories[in.memory];
    uses.push_back({id, kPosition});
    values.push_back(memory.position / byte_width(memory.dtype));
  }
};

/// Kernels of one form.
class Family {
 public:
  void add(Program& program, int number, Outline outline) {
    if (members_.empty()) uses_ = std::move(outline.uses);
    values_.resize(outline.values.size());
    for (std::size_t use = 0; use < values_.size(); ++use)
      values_[use].push_back(outline.values[use]);
    members_.push_back({&program, number});
  }

  std::int64_t saving() const { return cost_of(first()) * (std::ssize(members_) - 1); }

  /// Each has a value for each member.
  std::vector<Numbers> arguments() const {
    std::vector<Numbers> found;
    for (const Numbers& values : values_) {
      if (varies(values) && std::ranges::count(found, values) == 0) found.push_back(values);
    }
    return found;
  }

  void share() const {
    const std::vector<Numbers> added = arguments();
    const Kernel shared = generalize(added);
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const auto& [program, number] = members_[i];
      program->kernels[number] = shared;
      for (Program::Step& step : program->steps) {
        if (step.kernel != number) continue;
        for (const Numbers& argument : added) step.scalars.emplace_back(argument[i]);
      }
    }
  }

 private:
  struct Member {
    Program* program;
    int number;

    const Kernel& kernel() const { return program->kernels[number]; }
  };

  static bool varies(const Numbers& values) {
    return std::ranges::count(values, values[0]) < std::ssize(values);
  }
  const Kernel& first() const { return members_[0].kernel(); }

  Kernel generalize(const std::vector<Numbers>& arguments) const {
    Kernel kernel = first();
    const auto emit = [&](Instruction in) {
      kernel.instructions.push_back(std::move(in));
      return static_cast<Id>(kernel.instructions.size()) - 1;
    };
    kernel::Block head;
    const auto argument = [&](const Numbers& values, kernel::Type type) {
      const auto number = std::ranges::find(arguments, values) - arguments.begin();
      head.push_back(emit({Op::argument, {type.dtype}, {}, kernel.scalar_count + number}));
      if (type.lanes > 1) head.push_back(emit({Op::splat, type, {head.back()}}));
      return head.back();
    };
    std::map<Id, Id> moved_offsets;  // By the access that they must precede.
    for (std::size_t use = 0; use < uses_.size(); ++use) {
      if (!varies(values_[use])) continue;
      const auto [id, operand] = uses_[use];
      const int place = std::max(operand, 0);
      const Id old = kernel[id].operands[place];
      Id fresh = argument(values_[use], kernel[old].type);
      if (operand == Outline::kPosition) {
        const auto add = static_cast<std::int64_t>(Fn::add);
        fresh = moved_offsets[id] = emit({Op::map, kernel[old].type, {old, fresh}, add});
        Memory& memory = kernel.memories[kernel[id].memory];
        memory.position %= byte_width(memory.dtype);
      }
      kernel.instructions[id].operands[place] = fresh;
    }
    const auto place_offsets = [&](kernel::Block& block) {
      for (auto at = block.begin(); at != block.end(); ++at) {
        if (moved_offsets.contains(*at)) at = block.insert(at, moved_offsets[*at]) + 1;
      }
    };
    for (Instruction& in : kernel.instructions) {
      place_offsets(in.body);
      place_offsets(in.otherwise);
      const bool accesses = in.op == Op::load || in.op == Op::store;
      if (accesses && !kernel.memories[in.memory].streamed) in.immediate = 1;
    }
    place_offsets(kernel.body);
    kernel.body.insert(kernel.body.begin(), head.begin(), head.end());
    kernel.scalar_count += static_cast<int>(arguments.size());
    for (const Member& member : members_)
      kernel.workgroup_bytes = std::max(kernel.workgroup_bytes, member.kernel().workgroup_bytes);
    return kernel;
  }

  std::vector<Member> members_;
  std::vector<Outline::Use> uses_;  ///< In the first member.
  std::vector<Numbers> values_;     ///< By use and member.
};

void drop_copies(Program& program) {
  std::vector<Kernel> kept;
  std::vector<int> numbers;
  for (Kernel& kernel : program.kernels) {
    numbers.push_back(static_cast<int>(std::ranges::find(kept, kernel) - kept.begin()));
    if (numbers.back() == std::ssize(kept)) kept.push_back(std::move(kernel));
  }
  program.kernels = std::move(kept);
  for (Program::Step& step : program.steps) {
    if (step.kernel >= 0) step.kernel = numbers[step.kernel];
  }
}

}  // namespace

void share_kernels(std::span<Program* const> programs, const Sharing& sharing) {
  std::int64_t cost = 0;
  for (const Program* program : programs) {
    for (const Kernel& kernel : program->kernels) cost += cost_of(kernel);
  }
  if (cost <= sharing.budget) return;

  std::map<Numbers, Family> by_form;
  for (Program* program : programs) {
    for (int number = 0; number < std::ssize(program->kernels); ++number) {
      const Kernel& kernel = program->kernels[number];
      if (kernel.index_type != DType::i64) continue;
      Outline outline(kernel, sharing.at_any_price);
      Family& family = by_form[outline.form];
      family.add(*program, number, std::move(outline));
    }
  }
  std::vector<const Family*> families;
  for (const auto& [form, family] : by_form) families.push_back(&family);
  std::ranges::stable_sort(families, std::greater(), &Family::saving);
  for (const Family* family : families) {
    if (cost <= sharing.budget || family->saving() == 0) break;
    if (!sharing.at_any_price && family->arguments().size() > kMostAddedArguments) continue;
    cost -= family->saving();
    family->share();
  }
  for (Program* program : programs) drop_copies(*program);
}

}  // namespace treadle
