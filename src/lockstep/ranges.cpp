#include "lockstep/ranges.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <span>
#include <utility>

#include "base/integer_limits.h"
#include "kernel/thread_builder.h"

namespace treadle::lockstep {
namespace {

using namespace kernel;

/// How far a question looks back through operands, and how many of the latest facts it consults.
constexpr int kReach = 4;
constexpr std::size_t kMostFacts = 32;
/// After this many passes, variables that still grow may hold anything.
constexpr int kMostPasses = 6;

Interval range_of(DType dtype) { return {least_of(dtype), greatest_of(dtype)}; }

Wide number(Scalar scalar) {
  return is_signed(scalar.dtype) ? Wide{scalar.to_int()} : Wide{scalar.bits};
}
bool within(Interval a, Interval b) { return a.min >= b.min && a.max <= b.max; }
Interval hull(Interval a, Interval b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

/// Only code that never runs has no values, and either interval will do for that.
Interval meet(Interval a, Interval b) {
  const Interval both{std::max(a.min, b.min), std::min(a.max, b.max)};
  return both.min <= both.max ? both : a;
}

std::optional<Interval> times(Interval a, Interval b) {
  if (std::max(a.max, b.max) >= Wide{1} << 63) return std::nullopt;
  const auto [low, high] =
      std::minmax({a.min * b.min, a.min * b.max, a.max * b.min, a.max * b.max});
  return Interval{low, high};
}

/// Bounds on `fn` as if integers never wrapped.
std::optional<Interval> exact(Fn fn, Interval a, Interval b) {
  const bool natural = a.min >= 0 && b.min >= 0;
  const bool one_shift = b.min == b.max && b.min >= 0 && b.min < 63;
  switch (fn) {
    case Fn::neg: return Interval{-a.max, -a.min};
    case Fn::add: return Interval{a.min + b.min, a.max + b.max};
    case Fn::sub: return Interval{a.min - b.max, a.max - b.min};
    case Fn::mul: return times(a, b);
    case Fn::min: return Interval{std::min(a.min, b.min), std::min(a.max, b.max)};
    case Fn::max: return Interval{std::max(a.min, b.min), std::max(a.max, b.max)};
    case Fn::div:
      if (b.min <= 0) break;
      return hull({a.min / b.min, a.max / b.min}, {a.min / b.max, a.max / b.max});
    case Fn::rem:
      if (b.min <= 0) break;
      return Interval{a.min < 0 ? 1 - b.max : 0, std::clamp<Wide>(a.max, 0, b.max - 1)};
    case Fn::bit_and:
      if (natural) return Interval{0, std::min(a.max, b.max)};
      if (a.min < 0 && b.min < 0) break;
      return Interval{0, a.min < 0 ? b.max : a.max};
    case Fn::bit_or:
    case Fn::bit_xor:
      if (!natural) break;
      return Interval{0,
                      (Wide{1} << std::bit_width(static_cast<std::uint64_t>(a.max | b.max))) - 1};
    case Fn::shift_left:
      if (!one_shift) break;
      return times(a, {Wide{1} << b.min, Wide{1} << b.min});
    case Fn::shift_right:
      if (one_shift) return Interval{a.min >> b.min, a.max >> b.min};
      if (a.min >= 0) return Interval{0, a.max};
      break;
    default: break;
  }
  return std::nullopt;
}

/// Intervals, sharpened by bounds on differences that the enclosing tests give.
class Ranges {
 public:
  /// Without a subgroup width, it learns nothing from tests.
  Ranges(const Kernel& kernel, std::optional<int> width)
      : kernel_(kernel),
        width_(width),
        ranges_(kernel.instructions.size()),
        written_(ranges_.size()) {
    for (grew_ = true; grew_; ++pass_) {
      grew_ = false;
      decided_.clear();
      walk(kernel.body);
    }
  }

  /// An operand that is a condition, and its value or else a simpler condition.
  struct Decision {
    Id user;
    int operand;
    std::optional<bool> truth;
    Id rest;
  };
  const std::vector<Decision>& decisions() const { return decided_; }
  std::vector<Interval> take() && { return std::move(ranges_); }

 private:
  /// A value plus a number, or with `kZero` for its base, the number alone.
  struct Sum {
    Id base;
    Wide offset;
  };
  static constexpr Id kZero = -1;
  /// `left - right <= most`.
  struct Fact {
    Id left;
    Id right;
    Wide most;
  };

  void walk(const Block& block) {
    const std::size_t known = facts_.size();
    for (const Id id : block) {
      const Instruction& in = kernel_[id];
      const Interval any = range_of(in.type.dtype);
      const Interval found = define(id, in).value_or(any);
      ranges_[id] = within(found, any) ? found : any;
      visit(id, in);
    }
    facts_.resize(known);
  }

  void visit(Id id, const Instruction& in) {
    const std::size_t known = facts_.size();
    switch (in.op) {
      case Op::assume: return learn(in.operands[0], true, kReach);
      case Op::write: return write(in.operands[0], range(in.operands[1], kReach));
      case Op::load:
      case Op::store:
      case Op::atomic: return decide(id, 1);
      case Op::map:
        if (in.fn() == Fn::select) decide(id, 0);
        return;
      case Op::loop: learn_order(id, in.operands[0], 1); break;
      case Op::branch:
        decide(id, 0);
        learn(in.operands[0], true, kReach);
        break;
      default: break;
    }
    walk(in.body);
    facts_.resize(known);
    if (in.otherwise.empty()) return;
    learn(in.operands[0], false, kReach);
    walk(in.otherwise);
    facts_.resize(known);
  }

  std::optional<Interval> define(Id id, const Instruction& in) const {
    if (is_float(in.type.dtype)) return std::nullopt;
    if (width_ && in.op == Op::map && in.type.dtype == DType::boolean) {
      const std::optional<bool> truth = reason(id, 1).truth;
      return Interval{truth.value_or(false) ? 1 : 0, truth.value_or(true) ? 1 : 0};
    }
    switch (in.op) {
      case Op::constant: return Interval{number(in.scalar()), number(in.scalar())};
      case Op::workgroup:
        return in.type.dtype == DType::i32 ? std::optional(Interval{0, kMostWorkgroups})
                                           : std::nullopt;
      case Op::thread: return coordinate(static_cast<Coordinate>(in.immediate));
      case Op::read: return written_[in.operands[0]];
      case Op::loop: return Interval{0, std::max<Wide>(range(in.operands[0], kReach).max - 1, 0)};
      default: return derive(in, kReach);
    }
  }

  Interval coordinate(Coordinate which) const {
    if (!width_) return {0, kernel_.threads + kWidestSubgroup};
    switch (which) {
      case Coordinate::flat: return {0, kernel_.threads - 1};
      case Coordinate::member: return {0, *width_ - 1};
      case Coordinate::subgroup: return {0, (kernel_.threads - 1) / *width_};
      case Coordinate::width: return {*width_, *width_};
      default: return {0, kernel_.shape.at(static_cast<std::size_t>(which) - 1) - 1};
    }
  }

  /// Bounds on arithmetic from those of its operands, unless it may wrap.
  std::optional<Interval> derive(const Instruction& in, int reach) const {
    if (in.op != Op::map && in.op != Op::cast && in.op != Op::bitcast) return std::nullopt;
    if (is_float(in.type.dtype) || is_float(kernel_[in.operands.back()].type.dtype))
      return std::nullopt;
    std::optional<Interval> result = range(in.operands.back(), reach - 1);
    if (in.op == Op::map) {
      const bool selects = in.fn() == Fn::select;
      const Interval other = range(in.operands[selects ? 1 : 0], reach - 1);
      if (!selects) {
        result = exact(in.fn(), other, *result);
      } else if (const Interval choice = stored(in.operands[0]); choice.max == 1) {
        result = choice.min == 1 ? other : hull(other, *result);
      }
    }
    return result && within(*result, range_of(in.type.dtype)) ? result : std::nullopt;
  }

  std::span<const Fact> facts() const {
    return std::span(facts_).last(std::min(facts_.size(), kMostFacts));
  }
  Interval stored(Id id) const { return id == kZero ? Interval{0, 0} : ranges_[id]; }

  Interval range(Id id, int reach) const {
    Interval result = stored(id);
    if (facts_.empty() || id == kZero) return result;
    if (reach > 0) result = meet(result, derive(kernel_[id], reach).value_or(result));
    for (const Fact& fact : facts()) {
      if (fact.left == id) result = meet(result, {result.min, stored(fact.right).max + fact.most});
      if (fact.right == id) result = meet(result, {stored(fact.left).min - fact.most, result.max});
    }
    return result;
  }

  /// A variable's bounds only widen, to 0 and then to those of its type, so passes are few.
  void write(Id variable, Interval value) {
    std::optional<Interval>& held = written_[variable];
    if (held && within(value, *held)) return;
    const Interval any = range_of(kernel_[variable].type.dtype);
    if (held && pass_ > 0) {
      if (value.min < held->min) value.min = value.min >= 0 ? 0 : any.min;
      if (value.max > held->max) value.max = any.max;
    }
    grew_ = grew_ || held.has_value();
    held = hull(held.value_or(value), value);
    if (pass_ < kMostPasses) return;
    for (Id id = 0; id < std::ssize(written_); ++id)
      written_[id] = range_of(kernel_[id].type.dtype);
  }

  /// Looks through the casts and added constants that do not wrap.
  Sum as_sum(Id id, int reach) const {
    const Instruction& in = kernel_[id];
    if (in.op == Op::constant) return {kZero, number(in.scalar())};
    if (reach == 0 || !derive(in, kReach)) return {id, 0};
    if (in.op != Op::map) return as_sum(in.operands[0], reach - 1);
    if (in.fn() != Fn::add && in.fn() != Fn::sub) return {id, 0};
    const Sum right = as_sum(in.operands[1], 1);
    if (right.base != kZero) return {id, 0};
    const Sum left = as_sum(in.operands[0], reach - 1);
    return {left.base, left.offset + (in.fn() == Fn::add ? right.offset : -right.offset)};
  }

  /// Notes that `a + gap <= b`.
  void learn_order(Id a, Id b, int gap) {
    if (!width_) return;
    const Sum left = as_sum(a, kReach);
    const Sum right = as_sum(b, kReach);
    facts_.push_back({left.base, right.base, right.offset - left.offset - gap});
    if (left.base != a || right.base != b) facts_.push_back({a, b, -gap});
  }

  bool proves_order(Id a, Id b, int gap) const {
    if (range(a, kReach).max + gap <= range(b, kReach).min) return true;
    const Sum left = as_sum(a, kReach);
    const Sum right = as_sum(b, kReach);
    const Wide most = right.offset - left.offset - gap;
    return (left.base == right.base && most >= 0) ||
           std::ranges::any_of(facts(), [&](const Fact& fact) {
             return (fact.left == left.base && fact.right == right.base && fact.most <= most) ||
                    (fact.left == a && fact.right == b && fact.most <= -gap);
           });
  }

  /// The least `b - a` for which a comparison of integers holds.
  std::optional<int> gap_of(const Instruction& in) const {
    if (!is_integer(kernel_[in.operands[0]].type.dtype)) return std::nullopt;
    if (in.fn() == Fn::less) return 1;
    return in.fn() == Fn::less_equal ? std::optional(0) : std::nullopt;
  }

  void learn(Id condition, bool holds, int reach) {
    const Instruction& in = kernel_[condition];
    if (in.op != Op::map || reach < 0) return;
    const Id a = in.operands.front();
    const Id b = in.operands.back();
    if (const auto gap = gap_of(in))
      return holds ? learn_order(a, b, *gap) : learn_order(b, a, 1 - *gap);
    if (in.fn() == Fn::bit_not) return learn(a, !holds, reach - 1);
    if (in.fn() != (holds ? Fn::bit_and : Fn::bit_or)) return;
    learn(a, holds, reach - 1);
    learn(b, holds, reach - 1);
  }

  struct Verdict {
    std::optional<bool> truth;
    Id rest;
  };

  Verdict judge(Id condition, int reach) const {
    const Interval known = stored(condition);
    return known.min == known.max ? Verdict{known.min != 0, condition} : reason(condition, reach);
  }

  Verdict reason(Id condition, int reach) const {
    const Instruction& in = kernel_[condition];
    const Verdict open{std::nullopt, condition};
    if (in.op != Op::map || reach < 0) return open;
    const Id a = in.operands.front();
    const Id b = in.operands.back();
    if (const auto gap = gap_of(in)) {
      if (proves_order(a, b, *gap)) return {true, condition};
      return proves_order(b, a, 1 - *gap) ? Verdict{false, condition} : open;
    }
    if (in.fn() == Fn::bit_not) {
      const std::optional<bool> truth = judge(a, reach - 1).truth;
      return truth ? Verdict{!*truth, condition} : open;
    }
    if (in.fn() != Fn::bit_and && in.fn() != Fn::bit_or) return open;
    const bool neutral = in.fn() == Fn::bit_and;
    const Verdict left = judge(a, reach - 1);
    const Verdict right = judge(b, reach - 1);
    if (left.truth) return left.truth == neutral ? right : left;
    if (right.truth) return right.truth == neutral ? left : right;
    return open;
  }

  void decide(Id user, int operand) {
    if (!width_) return;
    const Verdict verdict = judge(kernel_[user].operands[operand], kReach);
    decided_.push_back({user, operand, verdict.truth, verdict.rest});
  }

  const Kernel& kernel_;
  std::optional<int> width_;
  std::vector<Interval> ranges_;
  std::vector<std::optional<Interval>> written_;
  std::vector<Fact> facts_;
  std::vector<Decision> decided_;
  int pass_ = 0;
  bool grew_ = false;
};

/// Copies what can still run and matter, numbered in the order of the text.
class Pruner {
 public:
  Pruner(const Kernel& kernel, std::vector<Interval> ranges)
      : kernel_(kernel),
        ranges_(std::move(ranges)),
        renamed_(kernel.instructions.size()),
        read_(renamed_.size()) {
    for (Id id = 0; id < std::ssize(ranges_); ++id) {
      const Instruction& in = kernel[id];
      if (in.op == Op::repeat || (in.op == Op::read && !is_known(id))) read_[in.operands[0]] = true;
    }
  }

  void copy(const Block& block, Block& to) {
    for (const Id id : block) {
      Instruction in = kernel_[id];
      if (in.op == Op::assume || (in.op == Op::write && !read_[in.operands[0]])) continue;
      if (is_known(id)) {
        const Scalar value = Scalar::of(in.type.dtype, static_cast<std::int64_t>(ranges_[id].min));
        in = {Op::constant, in.type, {}, static_cast<std::int64_t>(value.bits)};
      }
      for (Id& operand : in.operands) operand = renamed_[operand];
      const bool chooses = in.op == Op::branch || (in.op == Op::map && in.fn() == Fn::select);
      if (chooses && kept_[in.operands[0]].op == Op::constant) {
        const bool truth = kept_[in.operands[0]].immediate != 0;
        if (in.op == Op::map) renamed_[id] = in.operands[truth ? 1 : 2];
        copy(truth ? in.body : in.otherwise, to);
      } else if (!writes_back(in)) {
        to.push_back(keep(id, std::move(in)));
      }
    }
  }

  std::vector<Instruction> take() && { return std::move(kept_); }

 private:
  bool is_known(Id id) const {
    const Instruction& in = kernel_[id];
    return (in.op == Op::read || in.op == Op::map) && !is_float(in.type.dtype) &&
           ranges_[id].min == ranges_[id].max;
  }

  bool writes_back(const Instruction& in) const {
    if (in.op != Op::write || in.operands[1] < last_effect_) return false;
    const Instruction& value = kept_[in.operands[1]];
    return value.op == Op::read && value.operands[0] == in.operands[0];
  }

  Id keep(Id id, Instruction in) {
    renamed_[id] = static_cast<Id>(kept_.size());
    if (has_effect(in.op)) last_effect_ = renamed_[id];
    kept_.emplace_back();
    for (Block* inner : {&in.body, &in.otherwise}) copy(std::exchange(*inner, {}), *inner);
    kept_[renamed_[id]] = std::move(in);
    return renamed_[id];
  }

  const Kernel& kernel_;
  std::vector<Interval> ranges_;
  std::vector<Id> renamed_;
  std::vector<bool> read_;
  std::vector<Instruction> kept_;
  Id last_effect_ = -1;
};

}  // namespace

std::vector<Interval> unconditional_ranges(const Kernel& kernel) {
  return Ranges(kernel, std::nullopt).take();
}

void drop_decided_tests(Kernel& kernel, int subgroup_width) {
  Ranges ranges(kernel, subgroup_width);
  const auto no = static_cast<Id>(kernel.instructions.size());
  for (const int truth : {0, 1}) {
    kernel.instructions.push_back({Op::constant, {}, {}, truth});
    kernel.body.insert(kernel.body.begin(), no + truth);
  }
  for (const auto& [user, operand, truth, rest] : ranges.decisions()) {
    kernel.instructions[user].operands[operand] = truth ? no + (*truth ? 1 : 0) : rest;
  }
  Pruner pruner(kernel, std::move(ranges).take());
  Block body;
  pruner.copy(kernel.body, body);
  kernel.instructions = std::move(pruner).take();
  kernel.body = std::move(body);
  drop_unused(kernel);
}

}  // namespace treadle::lockstep
