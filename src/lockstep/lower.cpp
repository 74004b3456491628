// Control flow in lockstep. Barriers cut a kernel into phases, each a loop over the workgroup's
// vectors. Within a phase, a mask says which lanes are on, and no code runs with all of them off.

#include "lockstep/lower.h"

#include <algorithm>
#include <set>

#include "lockstep/accesses.h"
#include "lockstep/interior.h"
#include "lockstep/ranges.h"

namespace treadle::lockstep {
namespace {

using namespace kernel;
using Level = Variance::Level;
using Run = std::span<const Id>;

/// Divergent code nested no deeper than this gets a second copy, for when all lanes agree.
constexpr int kMostCopies = 6;
/// Loops are unrolled up to this many of the thread kernel's instructions.
constexpr int kMostUnrolled = 512;

class Lowering {
 public:
  /// Code that few workgroups run is not worth unrolling.
  Lowering(const Plan& plan, ThreadBuilder& out, const Tallies& tallies, bool unrolls)
      : tallies_(tallies),
        unrolls_(unrolls),
        plan_(plan),
        kernel_(plan.kernel),
        out_(out),
        forms_(plan, out),
        variables_(plan.traits.size()) {}

  /// Runs a block that the whole workgroup reaches together.
  void together(Run block) {
    while (!block.empty()) {
      const auto waits = std::ranges::find_if(block, [&](Id id) { return plan_[id].waits; });
      if (waits != block.begin()) phase({block.begin(), waits});
      if (waits == block.end()) return;
      around_barriers(*waits);
      block = {waits + 1, block.end()};
    }
  }

 private:
  /// A variable, and the mask under which it was declared.
  struct Local {
    Variable variable;
    Id mask = -1;
  };

  Value number(int value) { return out_.constant(DType::i32, value); }

  /// All threads agree on what leads to a barrier, so the first speaks for them.
  Value agreed(Id id) {
    Value value;
    forms_.enter({number(0), number(0)});
    forms_.scope(
        [&] { value = kernel_[id].op == Op::variable ? forms_.restore(id) : forms_.held(id); })();
    return slice(value, 0, 1);
  }

  void around_barriers(Id id) {
    const Instruction& in = kernel_[id];
    if (in.op == Op::barrier) return;
    const Value operand = agreed(in.operands[0]);
    if (in.op == Op::branch) {
      forms_.branch(operand, [&] { together(in.body); }, [&] { together(in.otherwise); });
    } else if (in.op == Op::loop) {
      out_.count_to(operand, [&](Value counter) {
        forms_.scope([&] {
          forms_.define(id, counter);
          together(in.body);
        })();
      });
    } else {
      const Variable again = out_.variable(operand);
      out_.repeat(again, [&] {
        together(in.body);
        again.set(agreed(in.operands[0]));
      });
    }
  }

  /// What a phase does with the variables that outlive it.
  struct Usage {
    std::set<Id> touched;
    std::set<Id> written;
    bool same_for_all = true;
    bool loops = false;
  };

  Usage usage_of(Run run) const {
    Usage usage;
    for (Id id = run.front(), end = end_of(kernel_, run.back()); id < end; ++id) {
      const Instruction& in = kernel_[id];
      usage.loops = usage.loops || in.op == Op::loop || in.op == Op::repeat;
      const Id telling = in.op == Op::loop ? in.operands[0] : id;
      if (!plan_[id].lazy && plan_[telling].variance.level != Level::workgroup)
        usage.same_for_all = false;
      if (in.op != Op::read && in.op != Op::write && in.op != Op::repeat) continue;
      if (!plan_[in.operands[0]].crosses) continue;
      usage.touched.insert(in.operands[0]);
      if (in.op == Op::write) usage.written.insert(in.operands[0]);
    }
    return usage;
  }

  void phase(Run run) {
    const Usage usage = usage_of(run);
    // Every vector must start from what the workgroup's variables held before the first ran.
    std::unordered_map<Id, Value> before;
    for (const Id id : usage.touched) {
      if (plan_[id].variance.level == Level::workgroup) before.emplace(id, forms_.restore(id));
    }
    const auto one_vector = [&](Place place, Value mask) {
      forms_.enter(place);
      for (const Id id : usage.touched) {
        variables_[id] = {out_.variable(before.contains(id) ? before.at(id) : forms_.restore(id)),
                          mask.id};
      }
      forms_.scope([&] { masked(run, mask); })();
      for (const Id id : usage.written) forms_.save(id, variables_[id].variable.get());
    };
    if (usage.same_for_all) return one_vector({number(0), number(0)}, out_.always());

    const Seating& seating = plan_.seating;
    const int whole = seating.row_length / seating.lanes;
    const int rest = seating.row_length % seating.lanes;
    const int size = end_of(kernel_, run.back()) - run.front();
    const int unroll = unrolls_ && !usage.loops && whole <= kMostUnrolled / size ? whole : 1;
    times(seating.rows, 1, [&](Value row) {
      times(whole, unroll, [&](Value vector) { one_vector({row, vector}, out_.always()); });
      if (rest > 0) one_vector({row, number(whole)}, forms_.numbers(DType::i32) < number(rest));
    });
  }

  void times(int count, int unroll, const std::function<void(Value)>& body) {
    if (count == 1) body(number(0));
    if (count > 1) out_.count_to(number(count), body, unroll);
  }

  void masked(Run run, Value mask) {
    for (const Id id : run) {
      if (!plan_[id].lazy) instruction(id, kernel_[id], mask);
    }
  }

  void instruction(Id id, const Instruction& in, Value mask) {
    switch (in.op) {
      case Op::load:
      case Op::store:
      case Op::atomic: return lower_access(forms_, tallies_, id, mask);
      case Op::shuffle:
      case Op::shuffle_xor: return lower_shuffle(forms_, id);
      case Op::variable:
        if (plan_[id].crosses) return;
        variables_[id] = {
            out_.variable(splat(out_.constant(in.type.dtype, 0), forms_.held_lanes(id))), mask.id};
        return;
      case Op::read: return forms_.define(id, variables_[in.operands[0]].variable.get());
      case Op::write:
        return forms_.branch(~changes_nothing(id, in),
                             [&] { write(in.operands[0], in.operands[1], mask); });
      case Op::branch: return branch(in, mask);
      case Op::loop: return loop(id, in, mask);
      case Op::repeat: return repeat(in, mask);
      default: return forms_.define(id, forms_.compute(id, mask));
    }
  }

  /// Whether a write surely selects what the variable already holds, as when it notes a rare fault.
  Value changes_nothing(Id id, const Instruction& write) {
    const Instruction& value = kernel_[write.operands[1]];
    if (!plan_[write.operands[1]].lazy || value.op != Op::map || value.fn() != Fn::select)
      return ~out_.always();
    for (Id before = id - 1; before >= 0 && !has_effect(kernel_[before].op); --before) {
      if (before != value.operands[1]) continue;
      const Instruction& kept = kernel_[before];
      if (kept.op != Op::read || kept.operands[0] != write.operands[0]) break;
      return forms_.surely(value.operands[0], true);
    }
    return ~out_.always();
  }

  void write(Id variable, Id value, Value mask) {
    const Local& local = variables_[variable];
    if (plan_[variable].variance.is_scalar()) return local.variable.set(forms_.first(value));
    const Value lanes = forms_.lanes(value);
    local.variable.set(mask.id == local.mask ? lanes : select(mask, lanes, local.variable.get()));
  }

  bool may_copy(Value mask) const { return mask.is_true() && depth_ < kMostCopies; }

  void branch(const Instruction& in, Value mask) {
    const Id condition = in.operands[0];
    const auto body = [&] { masked(in.body, mask); };
    const auto otherwise = [&] { masked(in.otherwise, mask); };
    if (plan_[condition].variance.is_uniform())
      return forms_.branch(forms_.first(condition), body, otherwise);

    const auto arm = [&](const Block& block, Value on) {
      if (!block.empty()) forms_.branch(any(on), [&] { masked(block, on); });
    };
    const auto diverge = [&] {
      const Value taken = forms_.lanes(condition);
      arm(in.body, mask & taken);
      arm(in.otherwise, mask & ~taken);
    };
    const bool copies = may_copy(mask);
    const auto agree = [&](bool truth, const Block& block) {
      return copies || block.empty() ? forms_.surely(condition, truth) : ~out_.always();
    };
    ++depth_;
    forms_.branch(agree(false, in.otherwise), otherwise,
                  [&] { forms_.branch(agree(true, in.body), body, diverge); });
    --depth_;
  }

  int unrolling(Id loop) const {
    const std::int64_t asked = kernel_[loop].immediate;
    return unrolls_ && asked * (end_of(kernel_, loop) - loop) <= kMostUnrolled
               ? static_cast<int>(asked)
               : 1;
  }

  void loop(Id id, const Instruction& in, Value mask) {
    const Value count = forms_.lanes(in.operands[0]);
    const auto step = [&](Value counter, Value on) {
      forms_.scope([&] {
        forms_.define(id, counter);
        masked(in.body, on);
      })();
    };
    if (count.lanes() == 1) {
      return out_.count_to(count, [&](Value counter) { step(counter, mask); }, unrolling(id));
    }
    const Variable counter = out_.variable(count.like(0));
    diverging_loop(
        mask, [&] { return counter.get() < count; },
        [&](Value on) {
          step(counter.get(), on);
          counter.set(counter.get() + count.like(1));
        });
  }

  void repeat(const Instruction& in, Value mask) {
    const Variable again = variables_[in.operands[0]].variable;
    const auto step = [&](Value on) { forms_.scope([&] { masked(in.body, on); })(); };
    if (again.declaration.lanes() == 1) return out_.repeat(again, [&] { step(mask); });
    diverging_loop(mask, [&] { return again.get(); }, step);
  }

  /// Runs unmasked until the first lane stops, and then masked until the last does.
  void diverging_loop(Value mask, const std::function<Value()>& test,
                      const std::function<void(Value)>& step) {
    const bool copies = may_copy(mask);
    ++depth_;
    if (copies) out_.loop_while([&] { return ~any(~test()); }, [&] { step(mask); });
    const Variable running = out_.variable(mask & test());
    out_.loop_while([&] { return any(running.get()); },
                    [&] {
                      const Value on = running.get();
                      step(on);
                      running.set(on & test());
                    });
    --depth_;
  }

  const Tallies& tallies_;
  bool unrolls_;
  const Plan& plan_;
  const Kernel& kernel_;
  ThreadBuilder& out_;
  Forms forms_;
  std::vector<Local> variables_;
  int depth_ = 0;
};

}  // namespace

Kernel lower(const Kernel& kernel, int subgroup_width) {
  ThreadBuilder out({1, 1, 1}, Grid::flat);
  for (const Memory& memory : kernel.memories) {
    if (memory.kind != Memory::Kind::workgroup) {
      out.next_buffer(memory.kind, memory.dtype);
    } else if (memory.count == Memory::kDynamic) {
      out.dynamic_array(memory.dtype);
    } else {
      out.static_array(memory.dtype, memory.count);
    }
  }
  const Tallies tallies(kernel, out);
  tallies.open();
  const auto write = [&](const Kernel& version, bool usual) {
    const Plan plan(version, subgroup_width);
    Lowering(plan, out, tallies, usual).together(version.body);
  };
  if (std::optional<Interior> interior = find_interior(kernel, out)) {
    drop_decided_tests(interior->kernel, subgroup_width);
    out.branch(
        interior->applies, [&] { write(interior->kernel, true); }, [&] { write(kernel, false); });
  } else {
    write(kernel, true);
  }
  tallies.close();
  Kernel lowered = out.finish_threads();
  lowered.scalar_count = kernel.scalar_count;
  return lowered;
}

}  // namespace treadle::lockstep
