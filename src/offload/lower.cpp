#include "offload/lower.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "lockstep/prepare.h"
#include "offload/checks.h"
#include "tiles/maths.h"

namespace treadle::offload {
namespace {

using kernel::Coordinate;
using kernel::Value;
using kernel::Variable;
using trace::Code;
using Kind = kernel::Memory::Kind;

// The tape's functions and atomics are those of the IR, in the same order.
static_assert(static_cast<int>(Code::sigmoid) == static_cast<int>(Fn::sigmoid) &&
              static_cast<int>(Code::add) == static_cast<int>(Fn::add) &&
              static_cast<int>(Code::fma) == static_cast<int>(Fn::fma));
static_assert(static_cast<int>(Code::atomic_compare_exchange) -
                  static_cast<int>(Code::atomic_add) ==
              static_cast<int>(kernel::Atomic::compare_exchange));

/// Arithmetic on the workgroup's size often gives a loop's bound or an index into a local array,
/// and both are much cheaper as constants.
std::optional<std::int64_t> fold(Fn fn, Value left, Value right) {
  if (left.dtype() != DType::i32 || !left.constant() || !right.constant()) return std::nullopt;
  const std::int64_t a = left.constant()->to_int();
  const std::int64_t b = right.constant()->to_int();
  switch (fn) {
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return b == 0 ? 0 : a / b;
    case Fn::rem: return b == 0 ? 0 : a % b;
    default: return std::nullopt;
  }
}

/// Spells `a & b` of booleans as `a ? b : a`. Only then does NVRTC see a pair of bounds as one
/// unsigned comparison, and keep the result in a predicate.
void short_circuit(kernel::Kernel& kernel) {
  for (kernel::Instruction& in : kernel.instructions) {
    if (in.op != kernel::Op::map || in.fn() != Fn::bit_and || in.type != kernel::Type{}) continue;
    in.immediate = static_cast<int>(Fn::select);
    in.operands = {in.operands[0], in.operands[1], in.operands[0]};
  }
}

class Replay {
 public:
  Replay(const Tape& tape, Grid threads, const Target& target, Purpose purpose,
         const std::vector<bool>& safe)
      : tape_(tape),
        safe_(safe),
        target_(target),
        purpose_(purpose),
        uses_(uses_of(tape)),
        threads_{static_cast<int>(threads.x), static_cast<int>(threads.y),
                 static_cast<int>(threads.z)},
        builder_(threads_, purpose == Purpose::launch && target.is_gpu() ? kernel::Grid::solid
                                                                         : kernel::Grid::flat),
        values_(tape.size()) {
    match_blocks();
  }

  Lowered run() && {
    const kernel::MemoryRef status = builder_.next_buffer(Kind::output, DType::i64);
    fault_site_ = builder_.variable(index(0));
    fault_index_ = builder_.variable(index(0));
    const int end = static_cast<int>(tape_.size());
    with_escape(Code::return_thread, 0, end, [&] { replay(trace::kBuiltins, end); });
    const Value first_site = builder_.next_scalar(DType::i32);
    if (!sites_.empty()) report(status, first_site);

    kernel::Kernel kernel = builder_.finish_threads();
    if (purpose_ != Purpose::check) kernel = kernel::prepare(std::move(kernel), target_);
    kernel.standalone = purpose_ == Purpose::launch;
    if (purpose_ != Purpose::check && target_.is_gpu()) short_circuit(kernel);
    return {std::move(kernel), std::move(sites_)};
  }

 private:
  struct Array {
    std::string name;
    kernel::MemoryRef memory;
    std::vector<Variable> locals;  ///< In place of `memory`.
    Value length;
  };

  void match_blocks() {
    std::vector<int> open;
    for (int number = 0; number < std::ssize(tape_); ++number) {
      if (opens_block(tape_[number].code)) open.push_back(number);
      if (tape_[number].code != Code::close) continue;
      ends_[open.back()] = number;
      open.pop_back();
    }
  }

  Value index(std::int64_t number) { return builder_.constant(DType::i32, number); }
  Value operand(const Step& step, int which) { return value(step.operands.at(which)); }

  /// Builtins and constants are made where they are used, as their own block may never be replayed.
  Value value(int number) {
    const Step& step = tape_[number];
    if (step.code == Code::builtin) return builtin(number);
    if (step.code == Code::constant) return builder_.constant(Scalar{step.dtype, step.immediate});
    return values_[number];
  }

  Value builtin(int number) {
    if (number == trace::kSubgroupSize) return builder_.coordinate(Coordinate::width);
    if (number == trace::kSubgroupLane) return builder_.coordinate(Coordinate::member);
    const int axis = number % 3;
    constexpr std::array kAxes{Coordinate::x, Coordinate::y, Coordinate::z};
    switch (number - axis) {
      case trace::kThread: return builder_.coordinate(kAxes.at(axis));
      case trace::kWorkgroup: return builder_.workgroup_id(axis);
      case trace::kThreads: return index(threads_.at(axis));
      case trace::kWorkgroups: return builder_.workgroup_count(axis);
      default:
        const Value first = builder_.workgroup_id(axis) * index(threads_.at(axis));
        return first + builder_.coordinate(kAxes.at(axis));
    }
  }

  void replay(int first, int end) {
    const auto outer = escapes_;
    for (int number = first; number < end; ++number) {
      const Step& step = tape_[number];
      if (step.code != Code::constant && step.line != 0) locate(step);
      if (opens_block(step.code)) {
        number = control(number);
      } else if (step.code == Code::proceed) {
        const Value again = operand(step, 0);
        again_.back().set(again);
        builder_.branch(again, [&] { loop_body(number + 1, end); });
        break;
      } else {
        perform(number);
      }
    }
    escapes_ = outer;
  }

  void locate(const Step& step) { builder_.at({step.file(), static_cast<int>(step.line)}); }

  /// Returns the last step of what it has replayed.
  int control(int number) {
    const Step& step = tape_[number];
    const int end = ends_.at(number);
    if (step.code == Code::branch) {
      const bool two = end + 1 < std::ssize(tape_) && tape_[end + 1].code == Code::otherwise;
      const int last = two ? ends_.at(end + 1) : end;
      builder_.branch(
          operand(step, 0), [&] { replay(number + 1, end); }, [&] { replay(end + 2, last); });
      return last;
    }
    with_escape(Code::break_loop, number, end, [&] {
      if (step.code == Code::count) return count(number, end);
      again_.push_back(builder_.variable(builder_.always()));
      builder_.repeat(again_.back(), [&] { replay(number + 1, end); });
      again_.pop_back();
    });
    return end;
  }

  void count(int number, int end) {
    const Step& step = tape_[number];
    const Value stride = operand(step, 2);
    const auto loop = [&] {
      builder_.loop_over(operand(step, 0), operand(step, 1), stride, [&](Value counter) {
        values_[number] = counter;
        loop_body(number + 1, end);
      });
    };
    const auto known = stride.constant();
    builder_.branch(
        known ? builder_.constant(DType::boolean, known->to_int() > 0) : index(0) < stride, loop);
  }

  void loop_body(int first, int end) {
    with_escape(Code::continue_loop, first, end, [&] { replay(first, end); });
  }

  /// Makes `body` the target of `escape`, if any of the steps in the range is one.
  void with_escape(Code escape, int first, int end, const std::function<void()>& body) {
    const auto steps = std::span(tape_).subspan(first, end - first);
    if (std::ranges::find(steps, escape, &Step::code) == steps.end()) return body();
    const auto outer = escapes_;
    builder_.escapable([&](Variable flag) {
      escapes_[escape] = flag;
      body();
    });
    escapes_ = outer;
  }

  void escape(const Step& step) {
    const auto flag = escapes_.find(step.code);
    if (flag == escapes_.end()) {
      fail(ErrorKind::argument, step.where(), ": break_ and continue_ need a loop around them, ",
           "and cannot leave the body of a region's view");
    }
    builder_.escape(flag->second);
  }

  void perform(int number) {
    const Step& step = tape_[number];
    Value& result = values_[number];
    if (step.code <= Code::fma) {
      result = function(step);
    } else if (step.code >= Code::scalar && step.code <= Code::local) {
      declare(number);
    } else if (step.code >= Code::load && step.code <= Code::atomic_compare_exchange) {
      result = access(step, safe_[number]);
    } else if (step.code >= Code::subgroup_sum) {
      result = across(step);
    } else if (is_escape(step.code)) {
      escape(step);
    } else if (step.code == Code::cast) {
      result = kernel::cast(operand(step, 0), step.dtype);
    } else if (step.code == Code::bitcast) {
      result = kernel::bitcast(operand(step, 0), step.dtype);
    } else if (step.code == Code::barrier) {
      builder_.barrier();
    } else if (step.code == Code::own) {
      result = operand(step, 1);
      // The strategy's loops are not the user's to leave.
      escapes_.erase(Code::break_loop);
      escapes_.erase(Code::continue_loop);
    }
  }

  Value function(const Step& step) {
    const auto fn = static_cast<Fn>(step.code);
    std::vector<Value> operands;
    operands.reserve(arity(fn));
    for (int i = 0; i < arity(fn); ++i) operands.push_back(operand(step, i));
    if (const auto known = fold(fn, operands.front(), operands.back())) return index(*known);
    return kernel::apply(fn, operands, target_);
  }

  Value across(const Step& step) {
    const Value x = operand(step, 0);
    switch (step.code) {
      case Code::subgroup_sum: return builder_.subgroup_reduce(Fn::add, x);
      case Code::subgroup_min: return builder_.subgroup_reduce(Fn::min, x);
      case Code::subgroup_max: return builder_.subgroup_reduce(Fn::max, x);
      case Code::subgroup_any: return builder_.subgroup_reduce(Fn::bit_or, x);
      case Code::subgroup_all: return builder_.subgroup_reduce(Fn::bit_and, x);
      case Code::subgroup_ballot: return builder_.ballot(x);
      default: return builder_.shuffle(x, operand(step, 1));
    }
  }

  /// The mask changes nothing, but tells range analysis that a size is not negative.
  Value next_size() { return builder_.next_scalar(DType::i32) & index(kLargestIndex); }

  void declare(int number) {
    const Step& step = tape_[number];
    const int argument = is_parameter(step.code) ? parameters_++ : 0;
    if (step.code == Code::scalar) {
      values_[number] = builder_.next_scalar(step.dtype);
      return;
    }
    Array& array = arrays_[number];
    array = {.name = "a shared array", .length = index(step.operands[0])};
    if (step.code == Code::local) {
      array.name = "a local array";
      for (int i = 0; i < step.operands[0]; ++i) {
        array.locals.push_back(builder_.variable(builder_.constant(step.dtype, 0)));
      }
      return;
    }
    if (step.code == Code::shared) {
      array.memory = builder_.static_array(step.dtype, step.operands[0]);
    } else if (step.code == Code::dynamic_shared) {
      if (std::exchange(has_dynamic_, true)) {
        fail(ErrorKind::argument, step.where(), ": a kernel has only one dynamic shared array");
      }
      array.memory = builder_.dynamic_array(step.dtype);
      array.length = builder_.dynamic_bytes() / index(byte_width(step.dtype));
    } else {
      array.name = cat("argument ", argument);
      const Kind kind = uses_[argument].written ? Kind::output : Kind::input;
      array.memory = builder_.next_buffer(kind, step.dtype);
      array.length = next_size();
    }
    values_[number + 1] = array.length;
    if (step.code == Code::region || step.code == Code::atomic_region) {
      for (int axis = 0; axis < 3; ++axis) values_[number + 2 + axis] = next_size();
    }
  }

  /// Whether `position` is in range. If not, the thread remembers that: selects cost less than a
  /// branch, and let a GPU keep several loads in flight.
  Value in_range(const Step& step, const Array& array, Value position) {
    const std::string site = cat(array.name, ", at ", step.where());
    const auto [entry, added] = site_numbers_.emplace(site, std::ssize(sites_) + 1);
    if (added) sites_.push_back(site);
    const Value above = index(0) <= position;
    const Value fits = above & (position < array.length);
    fault_site_.set(select(fits, fault_site_.get(), index(entry->second)));
    fault_index_.set(select(fits, fault_index_.get(), position));
    return fits;
  }

  Value access(const Step& step, bool safe) {
    const Array& array = arrays_.at(step.operands[0]);
    const Value position = step.operands[1] == Step::kNone ? index(0) : operand(step, 1);
    if (!array.locals.empty()) return access_local(step, array, position, safe);
    const Value mask =
        safe || purpose_ == Purpose::check ? builder_.always() : in_range(step, array, position);
    if (step.code == Code::load) return builder_.load_at(array.memory, position, mask);
    if (step.code == Code::store) {
      builder_.store_at(array.memory, position, mask, operand(step, 2));
      return {};
    }
    const auto kind = static_cast<kernel::Atomic>(static_cast<int>(step.code) -
                                                  static_cast<int>(Code::atomic_add));
    std::optional<Value> expected;
    if (step.operands[3] != Step::kNone) expected = operand(step, 3);
    return builder_.atomic(kind, array.memory, position, mask, operand(step, 2), expected);
  }

  Value access_local(const Step& step, const Array& array, Value position, bool safe) {
    if (!safe) in_range(step, array, position);
    if (const auto known = position.constant(); known && known->bits < array.locals.size()) {
      const Variable& variable = array.locals[known->bits];
      if (step.code == Code::load) return variable.get();
      variable.set(operand(step, 2));
      return {};
    }
    Value found = builder_.constant(step.dtype, 0);
    for (int i = 0; i < std::ssize(array.locals); ++i) {
      const Variable& variable = array.locals[i];
      const Value meant = builder_.map(Fn::equal, {position, index(i)});
      if (step.code == Code::load) {
        found = select(meant, variable.get(), found);
      } else {
        variable.set(select(meant, operand(step, 2), variable.get()));
      }
    }
    return found;
  }

  void report(kernel::MemoryRef status, Value first_site) {
    const Value site = fault_site_.get();
    builder_.branch(index(0) < site, [&] {
      const Value high = kernel::cast(site + first_site, DType::i64);
      const Value low = kernel::cast(kernel::bitcast(fault_index_.get(), DType::u32), DType::i64);
      const Value word = builder_.map(Fn::shift_left, {high, high.like(32)}) | low;
      // Any one thread's report will do, but the checking mode would call plain stores a race.
      if (purpose_ == Purpose::check) {
        builder_.atomic(kernel::Atomic::exchange, status, index(0), builder_.always(), word);
      } else {
        builder_.store_at(status, index(0), builder_.always(), word);
      }
    });
  }

  const Tape& tape_;
  const std::vector<bool>& safe_;
  const Target& target_;
  Purpose purpose_;
  std::vector<Use> uses_;
  std::array<int, 3> threads_;
  kernel::ThreadBuilder builder_;
  std::vector<Value> values_;  ///< By step, as are the next two.
  std::map<int, Array> arrays_;
  std::map<int, int> ends_;
  std::map<Code, Variable> escapes_;
  std::vector<Variable> again_;
  int parameters_ = 0;
  bool has_dynamic_ = false;
  std::vector<std::string> sites_;
  std::map<std::string, std::int64_t> site_numbers_;
  Variable fault_site_;
  Variable fault_index_;
};

}  // namespace

Lowered lower(const Tape& tape, Grid threads, const Target& target, Purpose purpose,
              const std::vector<bool>& safe) {
  return Replay(tape, threads, target, purpose, safe).run();
}

}  // namespace treadle::offload
