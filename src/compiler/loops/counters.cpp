#include "compiler/loops/counters.h"

#include <algorithm>
#include <map>

#include "compiler/loops/motion.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"

namespace treadle::loops {
namespace {

using ops::Array;

/// An integer or boolean whose elements are all `start + step * t` at position `t` of the loop.
struct Line {
  Dim start;
  std::int64_t step = 0;
};

class Lines {
 public:
  explicit Lines(const Loop& loop)
      : loop_(loop), guards_(loop.body.guards()), lines_(loop.body.size()) {
    for (const Loop::Port& port : loop.sequences) lines_[port.inner] = outer(port.outer.id());
    for (const Loop::Port& port : loop.constants) {
      if (port.outer.count() == 1) lines_[port.inner] = outer(port.outer.id());
    }
    for (ValueId value = 0; value < loop.body.size(); ++value) {
      const Node& node = loop.body[value];
      if (node.is<prim::Input>()) continue;
      lines_[value] = is_view(node)
                          ? lines_[node.operands[0]]
                          : compute(node, [&](ValueId operand) { return lines_[operand]; });
    }
  }

  const std::optional<Line>& operator[](ValueId value) const { return lines_[value]; }

  /// Whether it stays from `low` up to `end`.
  bool is_within(const Line& line, const Dim& low, const Dim& end) const {
    const auto [least, most] = extremes(line);
    return !guards_.less(least, low) && guards_.less(most, end);
  }

 private:
  using Result = std::optional<Line>;

  std::pair<Dim, Dim> extremes(const Line& line) const {
    const Dim last = line.start + (loop_.length - 1) * line.step;
    return line.step < 0 ? std::pair(last, line.start) : std::pair(line.start, last);
  }

  /// For a sequence of scalars, or one scalar.
  Result outer(ValueId value, int depth = 0) const {
    constexpr int kDeepest = 12;
    const Node& node = (*loop_.outer)[value];
    if (depth == kDeepest || node.type.rank() > 1) return std::nullopt;
    if (node.is<prim::Iota>()) return Line{0, node.type.shape[0] == 1 ? 0 : 1};
    if (!is_view(node))
      return compute(node, [&](ValueId operand) { return outer(operand, depth + 1); });
    Result line = outer(node.operands[0], depth + 1);
    const auto* slice = node.as<prim::Slice>();
    if (!line || slice == nullptr) return line;
    return Line{line->start + slice->start * line->step,
                slice->length == 1 ? 0 : line->step * slice->step};
  }

  Result compute(const Node& node, const std::function<Result(ValueId)>& line_of) const {
    // With numbers this small, nothing wraps in a type of 32 bits or overflows here.
    constexpr std::int64_t kLimit = std::int64_t{1} << 30;
    const DType dtype = node.type.dtype;
    const bool wide = is_signed(dtype) && bit_width(dtype) >= 32;
    if (!wide && !(dtype == DType::boolean && node.is<prim::Map>())) return std::nullopt;
    if (!node.is<prim::Constant, prim::Size, prim::Map, prim::Cast>()) return std::nullopt;
    std::vector<Line> in;
    for (const ValueId operand : node.operands) {
      const Result line = line_of(operand);
      if (!line) return std::nullopt;
      in.push_back(*line);
    }
    Result line = node.is<prim::Map>() ? apply(node.as<prim::Map>()->fn, in) : std::nullopt;
    if (node.is<prim::Cast>()) line = in[0];
    if (const auto* size = node.as<prim::Size>()) line = {size->value};
    if (const auto* constant = node.as<prim::Constant>();
        constant != nullptr && constant->value.count() == 1) {
      line = {constant->value[0].to_int()};
    }
    return line && is_within(*line, -kLimit, kLimit) ? line : std::nullopt;
  }

  Result apply(Fn fn, const std::vector<Line>& in) const {
    if (fn == Fn::neg) return Line{-in[0].start, -in[0].step};
    if (fn == Fn::select) return in[in[0].start == 0 ? 2 : 1];
    if (in.size() != 2) return std::nullopt;
    Line gap{in[0].start - in[1].start, in[0].step - in[1].step};
    const auto never_above = [&](int most) { return !guards_.less(most, extremes(gap).second); };
    const auto never_below = [&] { return !guards_.less(extremes(gap).first, 0); };
    switch (fn) {
      case Fn::add: return Line{in[0].start + in[1].start, in[0].step + in[1].step};
      case Fn::sub: return gap;
      case Fn::mul:
        for (const int side : {0, 1}) {
          const auto factor = in[side].start.constant();
          if (factor && in[side].step == 0)
            return Line{in[1 - side].start * *factor, in[1 - side].step * *factor};
        }
        return std::nullopt;
      case Fn::less: return never_below() ? Line{0} : never_above(-1) ? Line{1} : Result();
      case Fn::min: return never_above(0) ? in[0] : never_below() ? in[1] : Result();
      case Fn::max: return never_below() ? in[0] : never_above(0) ? in[1] : Result();
      default: return std::nullopt;
    }
  }

  const Loop& loop_;
  Guards& guards_;
  std::vector<Result> lines_;
};

/// A Gather or Scatter of all that lies at one position of `axis`.
struct Access {
  int axis;
  Line line;
};

std::optional<Access> access_of(const Graph& body, const Node& node, const Lines& lines) {
  const bool gathers = node.is<prim::Gather>();
  if ((!gathers && !node.is<prim::Scatter>()) || node.operands.size() != (gathers ? 2 : 3))
    return std::nullopt;
  Axes follows = gathers ? node.as<prim::Gather>()->follows : node.as<prim::Scatter>()->follows;
  const auto axis = static_cast<int>(std::ranges::find(follows, prim::kIndexed) - follows.begin());
  follows.erase(follows.begin() + axis);
  const Shape& whole = body[node.operands[0]].type.shape;
  const Shape& part = body[node.operands.back()].type.shape;
  const auto& line = lines[node.operands.back()];
  if (!line || line->step == 0 || !std::ranges::is_sorted(follows) ||
      product(part) * whole[axis] != product(whole)) {
    return std::nullopt;
  }
  for (int other = 0; other < std::ssize(follows); ++other) {
    if (part[follows[other]] != whole[other < axis ? other : other + 1]) return std::nullopt;
  }
  return Access{axis, *line};
}

class Accesses {
 public:
  explicit Accesses(Loop& loop)
      : loop_(loop), body_(loop.body), lines_(loop), users_(body_.size()) {
    for (ValueId value = 0; value < body_.size(); ++value) {
      for (const ValueId operand : body_[value].operands) users_[operand].push_back(value);
    }
    for (const Loop::Output& output : loop.outputs) users_[output.inner].push_back(output.inner);
    for (const Loop::Carry& carry : loop.carries) users_[carry.next].push_back(carry.inner);
  }

  void run() {
    for (const Loop::Port& port : loop_.constants) {
      for (const ValueId user : users_[port.inner]) {
        const auto read = body_[user].is<prim::Gather>() ? access(user, port.inner) : std::nullopt;
        if (read && is_inside(*read, port.outer)) reads_.emplace(user, elements(port.outer, *read));
      }
    }
    std::erase_if(loop_.carries, std::bind_front(&Accesses::take, this));
    loop_.carries.insert(loop_.carries.end(), added_.begin(), added_.end());

    // A new carry comes late in the old body, so it is declared where it is first read.
    std::map<int, ValueId> delayed;
    loop_.rewrite([&](Loop& fresh, ValueId value,
                      const std::vector<ValueId>& /*operands*/) -> std::optional<ValueId> {
      const auto shaped = [&](ValueId inner) {
        return ops::reshape(fresh.inside(inner), body_[value].type.shape).id();
      };
      const auto delay = [&](int number, const TensorType& type) {
        if (!delayed.contains(number)) delayed[number] = fresh.body.add_input(type);
        return delayed[number];
      };
      if (const auto read = reads_.find(value); read != reads_.end())
        return shaped(fresh.add_sequence(read->second));
      if (const auto read = delays_.find(value); read != delays_.end()) {
        return shaped(delay(read->second, fills_.at(read->second)));
      }
      return fills_.contains(value) ? std::optional(delay(value, fills_.at(value))) : std::nullopt;
    });
  }

 private:
  static constexpr std::int64_t kLongestDelay = 32;

  std::optional<Access> access(ValueId user, ValueId data) const {
    const Node& node = body_[user];
    return !node.operands.empty() && node.operands[0] == data ? access_of(body_, node, lines_)
                                                              : std::nullopt;
  }
  bool is_inside(const Access& access, const Array& data) const {
    return lines_.is_within(access.line, 0, data.size(access.axis));
  }
  Array elements(const Array& data, const Access& access) const {
    const auto [start, step] = access.line;
    return ops::move_axis(ops::slice(data, access.axis, start, loop_.length, step), access.axis, 0);
  }

  /// Replaces a carry that is filled position by position.
  bool take(const Loop::Carry& carry) {
    const Node& update = body_[carry.next];
    const auto write = update.is<prim::Scatter>() ? access(carry.next, carry.inner) : std::nullopt;
    if (!write || update.as<prim::Scatter>()->combine || std::abs(write->line.step) != 1 ||
        users_[carry.next].size() != 1 || !is_inside(*write, carry.first)) {
      return false;
    }
    const std::int64_t way = loop_.reverse ? -write->line.step : write->line.step;
    const Dim first =
        write->line.start + (loop_.reverse ? (loop_.length - 1) * write->line.step : 0);
    const Dim size = carry.first.size(write->axis);
    // By read: how many steps before it was written. The others meet the array as it first was.
    std::map<ValueId, std::int64_t> lags;
    std::int64_t longest = 0;
    for (const ValueId user : users_[carry.inner]) {
      if (user == carry.next) continue;
      const auto read = body_[user].is<prim::Gather>() ? access(user, carry.inner) : std::nullopt;
      if (!read || read->axis != write->axis || read->line.step != write->line.step) return false;
      const auto lag = ((write->line.start - read->line.start) * way).constant();
      if (!lag || *lag > kLongestDelay ||
          !lines_.is_within(read->line, *lag > 0 && way > 0 ? -size : 0, size) ||
          !body_.guards().less(*lag, size)) {
        return false;
      }
      longest = std::max(longest, lags[user] = *lag);
    }

    Shape shape = update.type.shape;
    shape.erase(shape.begin() + write->axis);
    std::vector<ValueId> chain{ops::reshape(loop_.inside(update.operands[1]), shape).id()};
    for (std::int64_t lag = 1; lag <= longest; ++lag) {
      chain.push_back(loop_.body.add_input({update.type.dtype, shape}));
      fills_.emplace(chain.back(), TensorType{update.type.dtype, shape});
      added_.push_back(
          {chain.back(), ops::pick(carry.first, write->axis, first - way * lag), chain.end()[-2]});
    }
    for (const auto [user, lag] : lags) {
      if (lag > 0) {
        delays_.emplace(user, chain[lag]);
      } else {
        reads_.emplace(user, elements(carry.first, *access(user, carry.inner)));
      }
    }
    if (carry.slot != Loop::kUnused) give(carry, *write, loop_.add_output(chain[0]));
    return true;
  }

  void give(const Loop::Carry& carry, const Access& write, int stacked) {
    loop_.epilogues.emplace_back(
        [carry, write, stacked, length = loop_.length](Loop::Slots& slots) {
          const auto [start, step] = write.line;
          const Dim low = step > 0 ? start : start - length + 1;
          const Dim rest = carry.first.size(write.axis) - low - length;
          const Array filled = step > 0 ? *slots[stacked] : ops::flip(*slots[stacked], 0);
          slots[carry.slot] = ops::concatenate(
              {ops::slice(carry.first, write.axis, 0, low), ops::move_axis(filled, 0, write.axis),
               ops::slice(carry.first, write.axis, low + length, rest)},
              write.axis);
        });
  }

  Loop& loop_;
  const Graph body_;  ///< As it was.
  Lines lines_;
  std::vector<std::vector<ValueId>> users_;
  std::map<ValueId, Array> reads_;       ///< The Gathers that become sequences.
  std::map<ValueId, ValueId> delays_;    ///< Those that become carries.
  std::map<ValueId, TensorType> fills_;  ///< The types of the new carries.
  std::vector<Loop::Carry> added_;
};

}  // namespace

void replace_counters(Loop& loop) {
  const std::map<ValueId, Array> arrays = outside(loop);
  const auto replace = [&](const Loop::Carry& carry) {
    const Node& next = loop.body[carry.next];
    if (!is_integer(next.type.dtype) || (!next.is(Fn::add) && !next.is(Fn::sub))) return false;
    const int side = next.is(Fn::add) && next.operands[1] == carry.inner ? 1 : 0;
    const auto term = arrays.find(next.operands[1 - side]);
    if (next.operands[side] != carry.inner || term == arrays.end()) return false;

    const auto after = [&](const Array& steps) {
      return ops::map(next.as<prim::Map>()->fn,
                      {carry.first, ops::cast(steps, next.type.dtype) * term->second});
    };
    const Array positions = ops::iota(*loop.outer, loop.length, 0, next.type.rank() + 1);
    loop.sequences.push_back(
        {carry.inner, after(loop.reverse ? ops::flip(positions, 0) : positions)});
    if (carry.slot != Loop::kUnused) {
      const Array last = after(ops::Operand(loop.length).in(*loop.outer, DType::i64));
      loop.epilogues.emplace_back(
          [slot = carry.slot, last](Loop::Slots& slots) { slots[slot] = last; });
    }
    return true;
  };
  if (std::erase_if(loop.carries, replace) > 0) loop.prune();
}

void replace_counted_accesses(Loop& loop) { Accesses(loop).run(); }

}  // namespace treadle::loops
