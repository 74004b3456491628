#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"
#include "schedules/selection.h"

namespace treadle {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)

/// Maps elements to unsigned keys that go up in the order wanted, and back.
class Keys {
 public:
  Keys(Graph& graph, DType dtype, bool descending)
      : dtype_(dtype),
        bits_(find_dtype('u', bit_width(dtype)).value()),
        descending_(descending),
        sign_(constant(graph, Scalar{bits_, std::uint64_t{1} << (bit_width(dtype) - 1)})),
        infinity_(constant(graph, Scalar{bits_, Scalar::of(dtype, INFINITY).bits})) {}

  /// With `ties`, both zeros have one key, and so have all NaNs. Otherwise the keys can be decoded.
  Array encode(const Array& x, bool ties) const {
    Array key = is_float(dtype_) ? ops::apply(prim::Bitcast{bits_}, {x}) : cast(x, bits_);
    if (is_signed(dtype_)) key = key ^ sign_;
    if (is_float(dtype_) && ties) {
      const Array size = key & ~sign_;
      key =
          where(size > infinity_, ~(sign_ ^ sign_), where(key < sign_, sign_ + size, sign_ - size));
    } else if (is_float(dtype_)) {
      key = where(key < sign_, key | sign_, ~key) - negative_nans();
    }
    return cast(descending_ ? ~key : key, bit_width(dtype_) < 64 ? DType::u32 : DType::u64);
  }

  Array decode(const Array& keys) const {
    Array key = descending_ ? ~cast(keys, bits_) : cast(keys, bits_);
    if (!is_float(dtype_)) return cast(is_signed(dtype_) ? key ^ sign_ : key, dtype_);
    key = key + negative_nans();
    return ops::apply(prim::Bitcast{dtype_}, {where(key < sign_, ~key, key ^ sign_)});
  }

  /// An element that no other comes after.
  Array last() const { return decode(~(sign_ ^ sign_)); }

 private:
  /// Their bits would come first, so keys are rotated to put them last.
  Array negative_nans() const { return ~(sign_ | infinity_); }

  DType dtype_;
  DType bits_;
  bool descending_;
  Array sign_;
  Array infinity_;
};

Array first_of_rows(const prim::Sort& p, const Array& x, const Target& target);

/// The first k elements lie in the k chunks whose own first elements come first. So one pass over
/// the row leaves two sorts of about the square root of its length.
Array by_chunks(const prim::Sort& p, const Array& x, std::int64_t chunk, const Target& target) {
  const Keys keys(x.graph(), x.dtype(), p.descending);
  const Dim length = x.size(-1);
  const Dim count = ceil_div(length, chunk);
  const Array chunks =
      split_axis(pad(x, -1, 0, count * chunk - length, keys.last()), -1, {count, chunk});
  Array chosen =
      first_of_rows({p.axis, p.count, false, true}, min(keys.encode(chunks, true), {-1}), target);
  // Ties go by position, so the chunks keep their order.
  if (p.positions && p.count != 1)
    chosen = cast(first_of_rows({p.axis, p.count}, cast(chosen, DType::u32), target), DType::i64);
  Shape shape = chosen.shape();
  shape.emplace_back(chunk);
  const Array candidates =
      take_along_axis(chunks, broadcast_to(expand_dims(chosen, {-1}), shape), p.axis);
  const Array result = first_of_rows(p, merge_axes(candidates, p.axis, p.axis + 2), target);
  if (!p.positions) return result;
  return take_along_axis(chosen, result / chunk, -1) * chunk + result % chunk;
}

/// Sorts along the last axis.
Array first_of_rows(const prim::Sort& p, const Array& x, const Target& target) {
  constexpr std::int64_t kShortestChunk = 16;
  constexpr std::int64_t kFewChunks = 8;  // Times the count: fewer are not worth more kernels.
  Guards& guards = x.guards();
  const Keys keys(x.graph(), x.dtype(), p.descending);
  if (p.count == 1 && p.positions) return arg_reduce(Fn::min, keys.encode(x, true), -1, kKeepDims);
  if (p.count == 1) return keys.decode(min(keys.encode(x, false), {-1}, kKeepDims));
  if (!kernel::pays_to_select(target, guards, x.size(-1), p.count) &&
      !guards.less(x.size(-1), p.count * kShortestChunk * kFewChunks)) {
    const std::uint64_t ratio = guards.example(x.size(-1)) / guards.example(p.count);
    const std::int64_t chunk =
        std::max(std::int64_t{1} << (std::bit_width(ratio) - 1) / 2, kShortestChunk);
    if (guards.less(p.count * chunk, x.size(-1))) return by_chunks(p, x, chunk, target);
  }
  const Array sorted =
      ops::apply(prim::Sort{p.axis, p.count, false, p.positions}, {keys.encode(x, p.positions)});
  return p.positions ? sorted : keys.decode(sorted);
}

}  // namespace

Graph key_sorts(const Graph& graph, const PassContext& context) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const auto* sort = graph[old].as<prim::Sort>();
    if (sort == nullptr) return out.add(graph[old].primitive, std::move(operands));
    const Array x(out, operands[0]);
    if (sort->positions &&
        out.guards().less(std::numeric_limits<std::uint32_t>::max(), x.size(sort->axis))) {
      fail(ErrorKind::unsupported, "sorting gives positions only below 2^32, and ", x.type(),
           " is longer. Sort it in parts");
    }
    prim::Sort last = *sort;
    last.axis = x.rank() - 1;
    return move_axis(first_of_rows(last, move_axis(x, sort->axis, -1), context.target), -1,
                     sort->axis)
        .id();
  });
}

}  // namespace treadle
