// Finds which values are the same in all lanes, or grow evenly across them. It starts from the hope
// that every variable is like its first value, and repeats until no write says otherwise.

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "lockstep/plan.h"
#include "lockstep/ranges.h"

namespace treadle::lockstep {
namespace {

using namespace kernel;
using Level = Variance::Level;

constexpr Variance kVarying{Level::lane};
/// Far too little to wrap twice across a vector of 32-bit integers.
constexpr std::int64_t kLongestStride = 1 << 20;
/// The longest chain of lazy instructions, which bounds what one use may recompute.
constexpr int kLongestChain = 16;

Variance affine(std::int64_t stride, bool guarded) {
  if (stride == 0) return guarded ? kVarying : Variance{Level::vector};
  return std::abs(stride) < kLongestStride ? Variance{Level::affine, stride, guarded} : kVarying;
}

Variance join(Variance a, Variance b) {
  if (a.is_uniform() && b.is_uniform()) return {std::max(a.level, b.level)};
  return a == b ? a : kVarying;
}

class Analysis {
 public:
  explicit Analysis(Plan& plan)
      : plan_(plan),
        kernel_(plan.kernel),
        ranges_(unconditional_ranges(kernel_)),
        notes_(ranges_.size()) {
    for (Id id = 0; id < std::ssize(notes_); ++id) {
      const Instruction& in = kernel_[id];
      if (in.op == Op::read || in.op == Op::repeat) {
        Id& last = notes_[in.operands[0]].last_read;
        last = std::max(last, end_of(kernel_, id) - 1);
      }
      if (is_cheap(in)) {
        for (const Id operand : in.operands)
          notes_[id].chain = std::max(notes_[id].chain, notes_[operand].chain);
        notes_[id].chain = (notes_[id].chain + 1) % kLongestChain;
      }
      plan_.traits[id].lazy = notes_[id].chain > 0;
    }
  }

  void run() {
    for (changed_ = true; changed_;) {
      changed_ = false;
      walk(kernel_.body);
    }
  }

 private:
  struct Note {
    int chain = 0;
    // The rest are for variables.
    Id last_read = -1;
    std::size_t depth = 0;
    std::optional<Variance> held;
  };
  /// A block that the walk is in.
  struct Control {
    Id owner;
    Level level;
    Id end;
  };

  bool is_cheap(const Instruction& in) const {
    if (in.op <= Op::thread) return true;
    if (in.op != Op::map && in.op != Op::cast && in.op != Op::bitcast) return false;
    if (is_float(in.type.dtype) || is_float(kernel_[in.operands.back()].type.dtype)) return false;
    const bool divides = in.op == Op::map && (in.fn() == Fn::div || in.fn() == Fn::rem);
    return !divides || small_constant(in.operands[1]) > 0;
  }

  std::optional<std::int64_t> small_constant(Id id) const {
    const Interval range = ranges_[id];
    if (range.min != range.max || range.min <= -kLongestStride || range.max >= kLongestStride)
      return std::nullopt;
    return static_cast<std::int64_t>(range.min);
  }

  Variance of(Id id) const { return plan_[id].variance; }

  void walk(const Block& block) {
    for (const Id id : block) {
      const Instruction& in = kernel_[id];
      Traits& traits = plan_.traits[id];
      traits.variance = define(id, in);
      if (traits.variance.guarded && !traits.lazy) traits.variance = kVarying;
      const Wide span = ranges_[id].max - ranges_[id].min + std::abs(traits.variance.stride);
      traits.steady = span < Wide{1} << bit_width(in.type.dtype);
      for (const Block* inner : {&in.body, &in.otherwise}) {
        if (inner->empty()) continue;
        const bool agreed = traits.waits || is_loop_test(id, block);
        const Level level = agreed ? Level::workgroup : of(in.operands[0]).level;
        controls_.push_back({id, level, end_of(kernel_, inner->back())});
        walk(*inner);
        controls_.pop_back();
      }
    }
  }

  /// Whether a branch is the rest of a loop's body after its test. The lanes that skip it leave the
  /// loop, so it divides them no further than the loop does.
  bool is_loop_test(Id id, const Block& block) const {
    if (controls_.empty() || block.size() < 2 || block.back() != id) return false;
    const Instruction& loop = kernel_[controls_.back().owner];
    const Instruction& before = kernel_[block[block.size() - 2]];
    const Instruction& in = kernel_[id];
    return loop.op == Op::repeat && !plan_[controls_.back().owner].waits && in.op == Op::branch &&
           in.otherwise.empty() && before.op == Op::write &&
           before.operands == std::vector{loop.operands[0], in.operands[0]};
  }

  /// For an instruction without a result, it tells whether all threads do the same.
  Variance define(Id id, const Instruction& in) {
    switch (in.op) {
      case Op::thread: return coordinate(static_cast<Coordinate>(in.immediate));
      case Op::atomic: return kVarying;
      case Op::loop: return {};
      case Op::variable:
        notes_[id].depth = controls_.size();
        return notes_[id].held.value_or(Variance{});
      case Op::write: write(in.operands[0], of(in.operands[1])); return of(in.operands[0]);
      case Op::read: return of(in.operands[0]);
      case Op::shuffle:
      case Op::shuffle_xor:
        if (of(in.operands[0]).is_uniform()) return of(in.operands[0]);
        return in.op == Op::shuffle && of(in.operands[1]).is_uniform() ? Variance{Level::vector}
                                                                       : kVarying;
      default: break;
    }
    Level level = Level::workgroup;
    for (const Id operand : in.operands) level = std::max(level, of(operand).level);
    if (level <= Level::vector) return {level};
    if (!is_integer(in.type.dtype) || bit_width(in.type.dtype) < 32) return kVarying;
    if (in.op == Op::map) return arithmetic(in, level);
    return level == Level::affine && (in.op == Op::cast || in.op == Op::bitcast) ? conversion(in)
                                                                                 : kVarying;
  }

  Variance coordinate(Coordinate which) const {
    if (which == Coordinate::width) return {};
    if (which == Coordinate::flat || which == Coordinate::member) return affine(1, false);
    if (which == Coordinate::subgroup) return {Level::vector};
    if (plan_.seating.axis == Seating::kAcross) return kVarying;
    return affine(static_cast<int>(which) - 1 == plan_.seating.axis ? 1 : 0, false);
  }

  Variance conversion(const Instruction& in) const {
    const Id from = in.operands[0];
    const bool widens = bit_width(in.type.dtype) > bit_width(kernel_[from].type.dtype);
    return affine(of(from).stride, of(from).guarded || (widens && !plan_[from].steady));
  }

  Variance arithmetic(const Instruction& in, Level level) const {
    const Id first = in.operands[in.fn() == Fn::select ? 1 : 0];
    const Id last = in.operands.back();
    const Variance a = of(first);
    const Variance b = of(last);
    // Clamps and the choices made at edges mostly leave an index as it is.
    const Variance likely = affine(a.level == Level::affine ? a.stride : b.stride, true);
    if (in.fn() == Fn::select) return likely;
    if (level != Level::affine) return kVarying;
    const bool guarded = a.guarded || b.guarded;
    const auto left = small_constant(first);
    const auto right = small_constant(last);
    switch (in.fn()) {
      case Fn::neg: return affine(-a.stride, guarded);
      case Fn::add: return affine(a.stride + b.stride, guarded);
      case Fn::sub: return affine(a.stride - b.stride, guarded);
      case Fn::min:
      case Fn::max: return likely;
      case Fn::mul:
        if (left) return affine(*left * b.stride, guarded);
        return right ? affine(a.stride * *right, guarded) : kVarying;
      case Fn::shift_left:
        return right && *right >= 0 && *right < 32 ? affine(a.stride << *right, guarded) : kVarying;
      default: return kVarying;
    }
  }

  /// A write that some lanes skip makes a variable differ between lanes, unless those lanes never
  /// read it again. That exception keeps the index of a grid-stride loop affine.
  void write(Id variable, Variance value) {
    Note& note = notes_[variable];
    bool may_return = false;
    for (const Control& control : std::span(controls_).subspan(note.depth)) {
      if (control.level > Level::vector && (may_return || note.last_read >= control.end))
        value = kVarying;
      if (control.level > Level::workgroup) value.level = std::max(value.level, Level::vector);
      may_return = may_return || kernel_[control.owner].op != Op::branch;
    }
    if (value.guarded) value = kVarying;
    value = join(note.held.value_or(value), value);
    changed_ = changed_ || note.held != value;
    note.held = value;
    plan_.traits[variable].variance = value;
  }

  Plan& plan_;
  const Kernel& kernel_;
  std::vector<Interval> ranges_;
  std::vector<Note> notes_;
  std::vector<Control> controls_;
  bool changed_ = false;
};

}  // namespace

void find_variance(Plan& plan) { Analysis(plan).run(); }

}  // namespace treadle::lockstep
