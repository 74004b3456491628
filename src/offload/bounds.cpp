#include "offload/bounds.h"

#include <algorithm>
#include <optional>

#include "base/integer_limits.h"
#include "base/scalar.h"
#include "kernel/ir.h"
#include "offload/checks.h"

namespace treadle::offload {
namespace {

using trace::Code;

/// Inclusive bounds. They cross only in code that never runs, where any conclusion will do.
struct Interval {
  std::int64_t min = 0;
  std::int64_t max = 0;
};

/// Only types that an `Index` holds are followed, so no product overflows here.
std::optional<Interval> range_of(DType dtype) {
  if (is_float(dtype) || greatest_of(dtype) > greatest_of(DType::i32)) return std::nullopt;
  return Interval{least_of(dtype), static_cast<std::int64_t>(greatest_of(dtype))};
}

Interval meet(Interval a, Interval b) { return {std::max(a.min, b.min), std::min(a.max, b.max)}; }

/// Bounds on a function of one or two operands, as if integers never wrapped.
std::optional<Interval> exact(Code code, Interval a, Interval b) {
  switch (code) {
    case Code::cast:
    case Code::own: return b;
    case Code::neg: return Interval{-a.max, -a.min};
    case Code::add: return Interval{a.min + b.min, a.max + b.max};
    case Code::sub: return Interval{a.min - b.max, a.max - b.min};
    case Code::min: return Interval{std::min(a.min, b.min), std::min(a.max, b.max)};
    case Code::max: return Interval{std::max(a.min, b.min), std::max(a.max, b.max)};
    case Code::select: return Interval{std::min(a.min, b.min), std::max(a.max, b.max)};
    case Code::mul: {
      const auto [low, high] =
          std::minmax({a.min * b.min, a.min * b.max, a.max * b.min, a.max * b.max});
      return Interval{low, high};
    }
    default: break;
  }
  if (a.min < 0 || b.min < 0 || b.max < b.min) return std::nullopt;
  if (code == Code::bit_and) return Interval{0, std::min(a.max, b.max)};
  if (code == Code::shift_right) return Interval{0, a.max >> std::min<std::int64_t>(b.min, 32)};
  if (code == Code::div && b.min > 0) return Interval{a.min / b.max, a.max / b.min};
  if (code == Code::rem && b.min > 0) return Interval{0, std::min(a.max, b.max - 1)};
  return std::nullopt;
}

/// One walk serves loops too: a value never changes, and what a variable holds is not followed.
class Prover {
 public:
  Prover(const Tape& tape, Grid threads, std::span<const std::int64_t> numbers)
      : tape_(tape), numbers_(numbers.begin()), ranges_(tape.size()) {
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t size = axes_of(threads).at(axis);
      const std::int64_t count = *numbers_++;
      ranges_[trace::kThread + axis] = {0, size - 1};
      ranges_[trace::kWorkgroup + axis] = {0, count - 1};
      ranges_[trace::kThreads + axis] = {size, size};
      ranges_[trace::kWorkgroups + axis] = {count, count};
      ranges_[trace::kGlobal + axis] = {0, count * size - 1};
    }
    ranges_[trace::kSubgroupSize] = {1, kernel::kWidestSubgroup};
    ranges_[trace::kSubgroupLane] = {0, kernel::kWidestSubgroup - 1};
    dynamic_bytes_ = *numbers_++;
  }

  std::vector<bool> run() && {
    std::vector<bool> safe(tape_.size());
    for (int number = trace::kBuiltins; number < std::ssize(tape_); ++number) {
      const Step& step = tape_[number];
      if (step.code != Code::size) ranges_[number] = derive(step, 0);
      if (step.code >= Code::scalar && step.code <= Code::local) declare(number);
      if (step.code >= Code::load && step.code <= Code::atomic_compare_exchange) {
        safe[number] = is_safe(step);
      }
      if (opens_block(step.code)) open(number);
      if (step.code == Code::close) close(number);
      if (step.code == Code::proceed) learn(step.operands[0], true, kReach);
    }
    return safe;
  }

 private:
  /// How many operations a question looks back through, to profit from tests made since.
  static constexpr int kReach = 5;

  struct Block {
    int opener;
    std::size_t undone;
  };

  Interval range(int number, int reach) const {
    if (reach == 0 || tape_[number].code > Code::cast) return ranges_[number];
    return meet(ranges_[number], derive(tape_[number], reach - 1));
  }

  Interval derive(const Step& step, int reach) const {
    const Interval any = range_of(step.dtype).value_or(Interval{});
    if (!range_of(step.dtype) || step.dtype == DType::boolean) return any;
    if (step.code == Code::constant) return only(Scalar{step.dtype, step.immediate}.to_int());
    if (step.code > Code::cast && step.code != Code::own) return any;
    const int last = step.operands[2] != Step::kNone ? 2 : step.operands[1] != Step::kNone ? 1 : 0;
    const int right = step.operands.at(last);
    const int left = step.operands.at(std::max(last - 1, 0));
    if (!range_of(tape_[right].dtype)) return any;
    const auto found = exact(step.code, range(left, reach), range(right, reach));
    const auto fits = [&](std::int64_t bound) { return bound >= any.min && bound <= any.max; };
    return found && fits(found->min) && fits(found->max) ? *found : any;
  }

  static Interval only(std::int64_t value) { return {value, value}; }

  void declare(int number) {
    const Step& step = tape_[number];
    if (step.code == Code::scalar) {
      const Scalar given{step.dtype, static_cast<std::uint64_t>(*numbers_++)};
      if (range_of(step.dtype)) ranges_[number] = only(given.to_int());
      return;
    }
    if (step.code == Code::local) return;
    const std::int64_t declared =
        step.code == Code::shared ? step.operands[0] : dynamic_bytes_ / byte_width(step.dtype);
    ranges_[number + 1] = only(is_parameter(step.code) ? *numbers_++ : declared);
    if (step.code == Code::region || step.code == Code::atomic_region) {
      for (int axis = 0; axis < 3; ++axis) ranges_[number + 2 + axis] = only(*numbers_++);
    }
  }

  bool is_safe(const Step& access) const {
    const auto [array, index, value, expected] = access.operands;
    if (index == Step::kNone || tape_[index].code == Code::own) return true;
    const bool local = tape_[array].code == Code::local;
    const std::int64_t length = local ? tape_[array].operands[0] : ranges_[array + 1].min;
    const Interval found = range(index, kReach);
    return found.min > found.max || (found.min >= 0 && found.max < length);
  }

  void open(int number) {
    const Step& step = tape_[number];
    blocks_.push_back({number, undo_.size()});
    if (step.code == Code::branch) learn(step.operands[0], true, kReach);
    if (step.code == Code::otherwise) learn(tape_[last_closed_].operands[0], false, kReach);
    if (step.code == Code::count) {
      const std::int64_t first = range(step.operands[0], kReach).min;
      ranges_[number] = {first, std::max(first, range(step.operands[1], kReach).max - 1)};
    }
  }

  void close(int number) {
    const Block block = blocks_.back();
    blocks_.pop_back();
    for (; undo_.size() > block.undone; undo_.pop_back()) {
      ranges_[undo_.back().first] = undo_.back().second;
    }
    last_closed_ = block.opener;
    // The threads that took a branch which ends in an escape do not reach the rest of this block.
    const Step& opener = tape_[block.opener];
    if (opener.code == Code::branch && is_escape(tape_[number - 1].code)) {
      learn(opener.operands[0], false, kReach);
    }
  }

  void learn(int condition, bool holds, int reach) {
    const Step& step = tape_[condition];
    const auto [a, b, c, d] = step.operands;
    if (reach == 0) return;
    if (step.code == Code::bit_not) {
      learn(a, !holds, reach - 1);
    } else if (step.code == (holds ? Code::bit_and : Code::bit_or)) {
      learn(a, holds, reach - 1);
      learn(b, holds, reach - 1);
    } else if (step.code == Code::less || step.code == Code::less_equal) {
      const int gap = step.code == Code::less ? 1 : 0;
      holds ? learn_order(a, b, gap) : learn_order(b, a, 1 - gap);
    } else if (step.code == (holds ? Code::equal : Code::not_equal)) {
      learn_order(a, b, 0);
      learn_order(b, a, 0);
    }
  }

  /// Notes that `a + gap <= b`, until the end of the block.
  void learn_order(int a, int b, int gap) {
    if (!range_of(tape_[a].dtype)) return;
    const Interval left = ranges_[a];
    const Interval right = ranges_[b];
    undo_.insert(undo_.end(), {{a, left}, {b, right}});
    ranges_[a].max = std::min(left.max, right.max - gap);
    ranges_[b].min = std::max(right.min, left.min + gap);
  }

  const Tape& tape_;
  std::span<const std::int64_t>::iterator numbers_;
  std::int64_t dynamic_bytes_ = 0;
  std::vector<Interval> ranges_;  ///< By step.
  std::vector<std::pair<int, Interval>> undo_;
  std::vector<Block> blocks_;
  int last_closed_ = 0;
};

}  // namespace

std::vector<bool> prove_bounds(const Tape& tape, Grid threads,
                               std::span<const std::int64_t> numbers) {
  return Prover(tape, threads, numbers).run();
}

}  // namespace treadle::offload
