#include "lockstep/interior.h"

#include <algorithm>

namespace treadle::lockstep {
namespace {

using namespace kernel;

/// A number up to this is taken for a margin at an array's start, and a larger one for its end.
constexpr std::int64_t kWidestMargin = 64;

/// What a value is made from, as bits.
enum Source : std::uint8_t { kArgument = 1, kWorkgroup = 2, kThread = 4, kOther = 8 };

/// Keeps the width of bounds far below 2^64.
constexpr int kMostTerms = 1 << 16;

/// An integer's least and greatest value in the workgroup, as i64. They hold modulo the size of its
/// type, if `premises` lies in [0, 2^31). That is the bitwise or of all that must lie there.
struct Bounds {
  Value low;
  Value high;
  Value premises;
  int terms = 1;

  /// Bounds that hold as plain numbers, and whose products cannot overflow.
  Bounds plain() const { return {low, high, premises | low | high}; }
};

class Finder {
 public:
  Finder(const Kernel& kernel, Builder& out)
      : kernel_(kernel), out_(out), notes_(kernel.instructions.size()) {}

  std::optional<Interior> find() {
    std::optional<Interior> interior;
    Value premises = wide(0);
    for (const Id id : kernel_.body) notes_[id].outermost = true;
    for (Id id = 0; id < std::ssize(notes_); ++id) {
      const Instruction& in = kernel_[id];
      describe(in, notes_[id]);
      const std::optional<bool> truth = usual_result(in);
      if (!truth) continue;
      const Bounds a = notes_[in.operands[*truth ? 0 : 1]].bounds.plain();
      const Bounds b = notes_[in.operands[*truth ? 1 : 0]].bounds.plain();
      const Value slack = b.low - a.high - wide((in.fn() == Fn::less) == *truth ? 1 : 0);
      premises = premises | a.premises | b.premises | slack;
      if (!interior) interior = {{}, kernel_};
      interior->kernel.instructions[id] = {Op::constant, {}, {}, *truth ? 1 : 0};
    }
    const Value bits = bitcast(premises, DType::u64);
    if (interior) interior->applies = bits < bits.like(0x1p31);
    return interior;
  }

 private:
  struct Note {
    bool outermost = false;
    int sources = kOther;
    Value exact;  ///< Unless the sources include threads or others.
    Bounds bounds;
  };

  /// A wrong guess costs only speed: the workgroup then fails the test.
  std::optional<bool> usual_result(const Instruction& in) const {
    if (in.op != Op::map || (in.fn() != Fn::less && in.fn() != Fn::less_equal)) return std::nullopt;
    for (const int side : {0, 1}) {
      const Note& index = notes_[in.operands[side]];
      const Note& limit = notes_[in.operands[1 - side]];
      if ((index.sources & (kThread | kOther)) != kThread || limit.sources > kArgument) continue;
      if (limit.sources == kArgument) return side == 0;
      if (index.sources == kThread) break;
      const auto number = limit.exact.constant();
      if (number) return (side == 0) == (number->to_int() > kWidestMargin);
    }
    return std::nullopt;
  }

  Value wide(std::int64_t number) { return out_.constant(DType::i64, number); }

  void describe(const Instruction& in, Note& note) {
    if (is_float(in.type.dtype)) return;
    int sources = 0;
    for (const Id operand : in.operands) sources |= notes_[operand].sources;
    if (in.op == Op::argument) sources = kArgument;
    if (in.op == Op::workgroup) sources = kWorkgroup;
    if (in.op == Op::thread || in.op == Op::loop) sources |= kThread;
    if (sources >= kOther) return;

    std::optional<Bounds> bounds;
    if (sources >= kThread) {
      bounds = bound(in);
    } else if (const auto value = copy(in, note.outermost)) {
      note.exact = *value;
      bounds = {cast(*value, DType::i64), cast(*value, DType::i64), wide(0)};
    }
    if (!bounds || bounds->terms > kMostTerms) return;
    note.bounds = *bounds;
    note.sources = sources;
  }

  std::optional<Value> copy(Instruction in, bool outermost) {
    if (in.op > Op::bitcast) return std::nullopt;
    // A branch may be what keeps a divisor from being 0.
    const bool divides = in.op == Op::map && (in.fn() == Fn::div || in.fn() == Fn::rem);
    if (divides && !outermost && kernel_[in.operands[1]].op != Op::constant) return std::nullopt;
    for (Id& operand : in.operands) operand = notes_[operand].exact.id;
    return out_.emit(std::move(in), true);
  }

  std::optional<Bounds> bound(const Instruction& in) {
    if (!is_integer(in.type.dtype) || bit_width(in.type.dtype) < 32) return std::nullopt;
    if (in.op == Op::thread) {
      const auto which = static_cast<Coordinate>(in.immediate);
      if (which >= Coordinate::member) return std::nullopt;
      const int count =
          which == Coordinate::flat ? kernel_.threads : kernel_.shape.at(in.immediate - 1);
      return Bounds{wide(0), wide(count - 1), wide(0)};
    }
    if (in.op == Op::loop || in.op == Op::cast || in.op == Op::bitcast) {
      const Bounds a = notes_[in.operands[0]].bounds.plain();
      return in.op == Op::loop ? Bounds{wide(0), a.high - wide(1), a.premises} : a;
    }
    if (in.op != Op::map || arity(in.fn()) != 2) return std::nullopt;
    return combine(in.fn(), notes_[in.operands[0]].bounds, notes_[in.operands[1]].bounds);
  }

  static std::optional<Bounds> combine(Fn fn, Bounds a, Bounds b) {
    if (fn != Fn::add && fn != Fn::sub) {
      a = a.plain();
      b = b.plain();
    }
    if (fn == Fn::sub) std::swap(b.low, b.high);
    if (fn != Fn::add && fn != Fn::sub && fn != Fn::mul && fn != Fn::min && fn != Fn::max)
      return std::nullopt;
    Builder& out = *a.low.builder;
    return Bounds{out.map(fn, {a.low, b.low}), out.map(fn, {a.high, b.high}),
                  a.premises | b.premises, a.terms + b.terms};
  }

  const Kernel& kernel_;
  Builder& out_;
  std::vector<Note> notes_;
};

}  // namespace

std::optional<Interior> find_interior(const Kernel& kernel, Builder& out) {
  return Finder(kernel, out).find();
}

}  // namespace treadle::lockstep
