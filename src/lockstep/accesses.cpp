#include "lockstep/accesses.h"

#include <algorithm>
#include <cstdlib>

#include "tiles/vector_loads.h"

namespace treadle::lockstep {
namespace {

using namespace kernel;

/// Up to this stride, whole vectors and a permute beat a gather.
constexpr int kLongestStep = 4;
constexpr std::int64_t kLongestMemory = std::int64_t{1} << 48;

/// A value whose lanes can be picked at run time.
class Spilled {
 public:
  Spilled(ThreadBuilder& out, Value value) : out_(out), value_(value) {
    if (value.lanes() == 1) return;
    array_ = out.static_array(value.dtype(), value.lanes());
    const Id start = out.constant(DType::i32, 0).id;
    out.emit({Op::store, value.type(), {start, out.always().id, value.id}, 1, array_.id}, false);
  }

  Value operator[](Value lane) const {
    if (value_.lanes() == 1) return value_;
    return out_.emit(
        {Op::load, {value_.dtype(), lane.lanes()}, {lane.id, out_.always().id}, 1, array_.id},
        false);
  }

 private:
  ThreadBuilder& out_;
  Value value_;
  MemoryRef array_;
};

class Access {
 public:
  Access(Forms& forms, const Tallies& tallies, Id id)
      : tallies_(tallies),
        forms_(forms),
        out_(forms.out()),
        id_(id),
        in_(forms.plan().kernel[id]),
        offset_(in_.operands[0]),
        lanes_(forms.plan().seating.lanes) {
    if (forms.plan()[id].used)
      result_ = out_.variable(splat(out_.constant(in_.type.dtype, 0), forms.held_lanes(id)));
  }

  void lower(Value mask) {
    const Id condition = in_.operands[1];
    const Variance offset = forms_.plan()[offset_].variance;
    const bool consecutive = offset.stride == 1 && in_.op != Op::atomic;
    const Value in_line = consecutive ? forms_.guard(offset_) : ~out_.always();
    const auto either_way = [&](Value on) {
      forms_.branch(in_line, [&] { perform(on, true); }, [&] { perform(on, false); });
    };
    if (forms_.plan()[condition].variance.is_uniform()) {
      forms_.branch(forms_.first(condition), [&] { either_way(mask); });
    } else {
      const Value plain = forms_.surely(condition, true) & (consecutive ? in_line : out_.always());
      forms_.branch(
          plain, [&] { perform(mask, consecutive); },
          [&] {
            const Value on = mask & forms_.lanes(condition);
            forms_.branch(any(on), [&] { either_way(on); });
          });
    }
    if (result_) forms_.define(id_, result_->get());
  }

 private:
  void perform(Value mask, bool consecutive) {
    if (mask.is_true()) mask = out_.always();
    if (consecutive) return move(forms_.first(offset_), mask);
    const Variance variance = forms_.plan()[offset_].variance;
    if (in_.op == Op::atomic) return update(forms_.lanes(offset_), mask);
    if (variance.is_uniform()) return share(forms_.first(offset_), mask);
    if (variance.is_scalar() && in_.op == Op::load && std::abs(variance.stride) <= kLongestStep) {
      return load_strided(variance.stride, mask);
    }
    const Value offsets = forms_.lanes(offset_);
    if (variance.level == Variance::Level::affine) return move(offsets, mask);

    // Indices that no analysis can follow, such as `i / width` and `i % width`, are mostly in line
    // all the same. To look costs far less than to gather.
    const Value first = slice(offsets, 0, 1);
    const auto equals = [&](Value expected) {
      return ~any(mask & out_.map(Fn::not_equal, {offsets, expected}));
    };
    forms_.branch(
        equals(first + forms_.numbers(first.dtype())), [&] { move(first, mask); },
        [&] {
          forms_.branch(
              in_.op == Op::load ? equals(first) : ~out_.always(), [&] { share(first, mask); },
              [&] { move(offsets, mask); });
        });
  }

  /// Accesses one element for all lanes.
  void share(Value offset, Value mask) {
    if (in_.op == Op::load) {
      const Value value = out_.load_at({in_.memory}, offset, out_.always());
      return give(forms_.held_lanes(id_) == 1 ? value : select(mask, value, value.like(0)));
    }
    const Value value = forms_.lanes(in_.operands[2]);
    if (value.lanes() > 1) return move(splat(offset, lanes_), mask);
    out_.store_at({in_.memory}, offset, out_.always(), value);
  }

  void load_strided(std::int64_t stride, Value mask) {
    // Lanes that are off may have wrapped, but if the lowest has, none is in the memory.
    const std::int64_t back = std::min<std::int64_t>(stride, 0) * (lanes_ - 1);
    const Value first = forms_.first(offset_);
    const Dim lowest =
        out_.name(first + out_.constant(first.dtype(), back), {-kLongestMemory, kLongestMemory});
    give(load_nearby(out_, {in_.memory}, lowest - back + out_.lane(lanes_) * stride, mask));
  }

  void give(Value value) const {
    if (result_) result_->set(value);
  }

  /// Loads or stores a vector.
  void move(Value offset, Value mask) {
    Instruction access{in_.op, {in_.type.dtype, lanes_}, {offset.id, mask.id}, 1, in_.memory};
    if (in_.op == Op::store)
      access.operands.push_back(splat(forms_.lanes(in_.operands[2]), lanes_).id);
    give(out_.emit(std::move(access), false));
  }

  Atomic kind() const { return static_cast<Atomic>(in_.immediate); }
  bool is_private() const { return out_[MemoryRef{in_.memory}].kind == Memory::Kind::workgroup; }

  void update(Value offset, Value mask) {
    const Value value = forms_.lanes(in_.operands[2]);
    if (offset.lanes() == 1 && !result_ && kind() < Atomic::exchange) {
      const Value terms = select(mask, value, neutral(out_, kind(), value.dtype()));
      update_one(offset, reduce_lanes(function_of(kind()), splat(terms, lanes_)), value);
      return;
    }
    const bool rereads = can_reread(offset_);
    const Spilled offsets(out_, rereads ? offset.like(0) : offset);
    const Spilled masks(out_, mask);
    const Spilled values(out_, value);
    const Spilled expected(out_,
                           in_.operands.size() > 3 ? forms_.lanes(in_.operands[3]) : value.like(0));
    const auto each = [&](Value lane) {
      forms_.branch(masks[lane], [&] {
        const Value place = rereads ? reread(offset_, lane) : offsets[lane];
        const Value operand = values[lane];
        const Value old = update_one(place, operand, expected[lane]);
        if (result_)
          give(
              select(out_.map(Fn::equal, {forms_.numbers(DType::i32), lane}), old, result_->get()));
      });
    };
    out_.count_to(out_.constant(DType::i32, lanes_), each,
                  mask.is_true() && (is_private() || tallies_.has({in_.memory})) ? lanes_ : 1);
  }

  /// Whether a value comes straight from consecutive elements of an input, as a histogram's bin
  /// does. A lane is then quicker to read again than to take out of its vector.
  bool can_reread(Id id) const {
    const Plan& plan = forms_.plan();
    const Instruction& in = plan.kernel[id];
    if (in.op == Op::cast) return plan[id].lazy && can_reread(in.operands[0]);
    if (in.op != Op::load || plan[id].crosses) return false;
    return out_[MemoryRef{in.memory}].kind == Memory::Kind::input &&
           plan[in.operands[0]].variance == Variance{Variance::Level::affine, 1} &&
           plan.kernel[in.operands[1]].op == Op::constant;
  }

  Value reread(Id id, Value lane) {
    const Instruction& in = forms_.plan().kernel[id];
    if (in.op == Op::cast) return cast(reread(in.operands[0], lane), in.type.dtype);
    const Value start = cast(forms_.first(in.operands[0]), DType::i64);
    return out_.load_at({in.memory}, start + cast(lane, DType::i64), forms_.first(in.operands[1]));
  }

  Value update_one(Value offset, Value value, Value expected) {
    const MemoryRef memory{in_.memory};
    // One core runs a whole workgroup, so its memory needs no lock.
    if (is_private()) return update_unshared(out_, kind(), memory, offset, value, expected);
    if (tallies_.has(memory)) {
      tallies_.update(memory, offset, value);
      return {};
    }
    return out_.atomic(kind(), memory, offset, out_.always(), value,
                       kind() == Atomic::compare_exchange ? std::optional(expected) : std::nullopt);
  }

  const Tallies& tallies_;
  Forms& forms_;
  ThreadBuilder& out_;
  Id id_;
  const Instruction& in_;
  Id offset_;
  int lanes_;
  std::optional<Variable> result_;
};

}  // namespace

void lower_access(Forms& forms, const Tallies& tallies, Id id, Value mask) {
  Access(forms, tallies, id).lower(mask);
}

void lower_shuffle(Forms& forms, Id id) {
  const Instruction& in = forms.plan().kernel[id];
  const Value value = forms.lanes(in.operands[0]);
  const int last = value.lanes() - 1;
  if (last == 0) return forms.define(id, value);
  if (in.op == Op::shuffle_xor) {
    std::vector<int> picks(value.lanes());
    for (int i = 0; i <= last; ++i) picks[i] = (i ^ static_cast<int>(in.immediate)) & last;
    return forms.define(id, permute({&value, 1}, std::move(picks)));
  }
  const Value member = forms.lanes(in.operands[1]);
  const auto fixed = member.constant();
  forms.define(id, fixed ? slice(value, static_cast<int>(fixed->to_int() & last), 1)
                         : Spilled(forms.out(), value)[member & member.like(last)]);
}

}  // namespace treadle::lockstep
