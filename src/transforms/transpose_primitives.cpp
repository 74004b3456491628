#include "ops/fourier.h"
#include "ops/ops.h"
#include "transforms/linear.h"
#include "transforms/support.h"

namespace treadle::transforms {
namespace {

/// Up to this many overlapping windows are added term by term, and more by a reduction.
constexpr std::int64_t kMostTerms = 8;
/// Putting one element back into a vector up to this long costs no more than a kernel's launch.
constexpr std::int64_t kLongestChoice = 1024;

/// From [..., position, tap, ...], the sums of the elements with equal position + tap * shift.
Array overlap_add(const Array& x, int axis, std::int64_t shift) {
  const std::int64_t taps = x.size(axis + 1).value();
  const std::int64_t reach = (taps - 1) * shift;
  if (taps <= kMostTerms) {
    Tangent total;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const Array term = pad(pick(x, axis + 1, tap), axis, tap * shift, reach - tap * shift);
      total = ops::add_tangents(total, term);
    }
    return total.value();
  }
  // Those elements lie on diagonals, which are evenly spaced once the two axes are one.
  const Array flat = merge_axes(pad(flip(x, axis + 1), axis, reach, reach), axis, axis + 2);
  return sum(windows(flat, axis, taps, taps, shift * taps + 1), {axis + 1});
}

/// Each element of the operand collects from the windows that hold it, so nothing is scattered.
Array from_windows(Array x, const prim::Windows& p) {
  const int axis = p.axis;
  const std::int64_t size = x.guards().pin(p.size);
  Shape shape = x.shape();
  shape[axis + 1] = size;
  x = reshape(x, shape);
  if (p.stride == 1 && shape[axis].is_constant() && shape[axis].value() < size) {
    return overlap_add(dilate(swap_axes(x, axis, axis + 1), axis, p.dilation - 1), axis, 1);
  }
  if (p.dilation > 1) return overlap_add(dilate(x, axis, p.stride - 1), axis, p.dilation);
  // Places that are equal modulo the stride meet only each other.
  const std::int64_t taps = ceil_div(size, p.stride).value();
  x = split_axis(pad(x, axis + 1, 0, taps * p.stride - size), axis + 1, {taps, p.stride});
  return merge_axes(overlap_add(x, axis, 1), axis, axis + 2);
}

/// A product with `depth` axes to sum, of which there may be none.
Array product_of(const Array& a, const Array& b, int batch, int depth) {
  if (depth > 0) return dot(a, b, batch, depth);
  return dot(expand_dims(a, {-1}), expand_dims(b, {batch}), batch, 1);
}

/// Exchanges the `first` axes after the batch with the rest.
Array flipped_matrices(const Array& x, int batch, int first) {
  return ops::transpose(x, joined(axis_range(0, batch), axis_range(batch + first, x.rank()),
                                  axis_range(batch, batch + first)));
}

/// Whether the axes that a Gather follows tell all its elements apart.
bool follows_every_axis(const Axes& follows, const Shape& shape) {
  return std::ranges::all_of(axis_range(0, static_cast<int>(shape.size())), [&](int axis) {
    return shape[axis] == 1 || std::ranges::count(follows, axis) != 0;
  });
}

/// One overload for each primitive. A known term of a sum is taken for zero.
struct TransposeRules {
  const Array& ct;
  const Knowns& in;
  const std::vector<Cotangent*>& sums;

  Graph& graph() const { return ct.graph(); }
  bool is_linear(int number) const { return sums[number] != nullptr; }
  const Shape& shape(int number = 0) const { return sums[number]->type().shape; }
  void give(int number, const Array& cotangent) const {
    if (is_linear(number)) sums[number]->add(cotangent);
  }
  void require(bool linear, const Primitive& primitive) const {
    if (linear) return;
    refuse(graph(), "reverse mode met ", name_of(primitive),
           " of a tangent, which is not linear. The tangent that a custom_jvp rule gives, and a "
           "function that is transposed, must be linear");
  }
  /// The operands from `first` on, which must be known.
  Arrays indices(int first, const Primitive& primitive) const {
    const Arrays known = present(from(in, first));
    require(known.size() + first == in.size(), primitive);
    return known;
  }

  void operator()(const auto& p) const { require(false, p); }

  void operator()(const prim::Map& p) const {
    switch (p.fn) {
      case Fn::neg: return give(0, -ct);
      case Fn::add:
      case Fn::sub: give(0, ct); return give(1, p.fn == Fn::add ? ct : -ct);
      case Fn::fma:
        give(2, ct);
        if (!is_linear(0) && !is_linear(1)) return;
        [[fallthrough]];
      case Fn::mul:
        require(is_linear(0) != is_linear(1), p);
        return is_linear(0) ? give(0, ct * in[1].value()) : give(1, in[0].value() * ct);
      case Fn::div: return give(0, ct / indices(1, p)[0]);
      case Fn::select:
        require(!is_linear(0), p);
        give(1, where(in[0].value(), ct, 0));
        return give(2, where(in[0].value(), 0, ct));
      default: require(false, p);
    }
  }

  void operator()(const prim::Cast& p) const {
    require(is_float(p.to) == is_float(sums[0]->type().dtype), p);
    give(0, cast(ct, sums[0]->type().dtype));
  }
  void operator()(const prim::Stored& /*p*/) const { give(0, ct); }
  void operator()(const prim::Barrier& /*p*/) const { give(0, ct); }
  void operator()(const prim::Reshape& /*p*/) const { give(0, reshape(ct, shape())); }

  void operator()(const prim::Transpose& p) const {
    Axes order(p.order.size());
    for (int axis = 0; axis < ct.rank(); ++axis) order[p.order[axis]] = axis;
    give(0, ops::transpose(ct, order));
  }

  void operator()(const prim::Broadcast& p) const {
    Axes axes = axis_range(0, ct.rank());
    std::erase_if(axes, [&](int axis) {
      const Dim& size = shape()[axis];
      return size == 1 ? p.shape[axis] == 1 : ct.guards().equal(size, p.shape[axis]);
    });
    give(0, reshape(sum(ct, axes, ops::kKeepDims), shape()));
  }

  void operator()(const prim::Reduce& p) const {
    require(p.fn == Fn::add, p);
    give(0, broadcast_to(ct, shape()));
  }

  void operator()(const prim::Cumulative& p) const {
    require(p.fn == Fn::add, p);
    give(0, flip(ops::apply(p, {flip(ct, p.axis)}), p.axis));
  }

  void operator()(const prim::Slice& p) const {
    if (p.length == 0) return;
    if (p.step == 0) return sums[0]->add_at(p.axis, p.start, sum(ct, {p.axis}, ops::kKeepDims));
    const Array rising = dilate(p.step > 0 ? ct : flip(ct, p.axis), p.axis, std::abs(p.step) - 1);
    sums[0]->add_at(p.axis, p.step > 0 ? p.start : p.start - rising.size(p.axis) + 1, rising);
  }

  void operator()(const prim::Pad& p) const {
    const Dim end = ct.size(p.axis) - p.after;
    give(0, slice(ct, p.axis, p.before, end - p.before));
    if (!is_linear(1)) return;
    const Axes all = axis_range(0, ct.rank());
    give(1, sum(slice(ct, p.axis, 0, p.before), all) + sum(slice(ct, p.axis, end, p.after), all));
  }

  void operator()(const prim::Concat& p) const {
    Dim start;
    for (int i = 0; i < std::ssize(in); ++i) {
      const Dim length = is_linear(i) ? shape(i)[p.axis] : in[i].value().size(p.axis);
      give(i, slice(ct, p.axis, start, length));
      start += length;
    }
  }

  void operator()(const prim::Windows& p) const {
    if (ct.size(p.axis) == 0) return;
    const Array covered = from_windows(ct, p);
    give(0, pad(covered, p.axis, 0, shape()[p.axis] - covered.size(p.axis)));
  }

  void operator()(const prim::Gather& p) const {
    const Arrays at = indices(1, p);
    const bool unique = follows_every_axis(p.follows, ct.shape());
    if (const auto chosen = unique ? as_choice(p, at) : std::nullopt) return give(0, *chosen);
    sums[0]->add_scattered(p.follows, joined(Arrays{ct}, at), unique);
  }

  /// Where each row gave one element at an index of its own, as labels pick logits, a comparison
  /// puts them back. Unlike a scatter, that fuses with what follows.
  Tangent as_choice(const prim::Gather& p, const Arrays& at) const {
    const int last = static_cast<int>(shape().size()) - 1;
    if (at.size() != 1 || (last == 0 && shape()[0].range().max > kLongestChoice) ||
        p.follows != joined(axis_range(0, last), Axes{prim::kIndexed}) ||
        part(ct.shape(), 0, last) != part(shape(), 0, last) ||
        graph()[at[0].id()].is<prim::Broadcast>()) {
      return std::nullopt;
    }
    const Shape rows = joined(part(shape(), 0, last), Shape{1});
    const Array index = cast(reshape(at[0], rows), DType::i64);
    const Array wrapped = where(index < 0, index + shape()[last], index);
    return where(equal(ops::iota(graph(), shape()[last]), wrapped), reshape(ct, rows), 0);
  }

  void operator()(const prim::Scatter& p) const {
    const Arrays at = indices(2, p);
    const auto scattered = [&](const Array& data, const Array& updates) {
      return ops::apply(p, joined(Arrays{data, updates}, at));
    };
    const auto gathered = [&](const Array& data) {
      return ops::apply(prim::Gather{p.follows}, joined(Arrays{data}, at));
    };
    if (p.combine == Fn::mul) return give(0, scattered(ct, indices(1, p)[0]));
    if (p.combine) {
      require(p.combine == Fn::add, p);
      give(0, ct);
      return give(1, gathered(ct));
    }
    const Shape updates = at[0].shape();
    give(0, scattered(ct, ops::zeros(graph(), {ct.dtype(), updates})));
    if (p.unique || follows_every_axis(p.follows, updates)) return give(1, gathered(ct));
    // Of the updates that meet, only the last one counts.
    const Array numbers = reshape(ops::iota(graph(), product(updates)), updates);
    const Array last = scattered(ops::zeros(graph(), {DType::i64, ct.shape()}), numbers);
    give(1, where(equal(gathered(last), numbers), gathered(ct), 0));
  }

  void operator()(const prim::Dot& p) const {
    require(is_linear(0) != is_linear(1), p);
    if (is_linear(0)) {
      const Array& right = in[1].value();
      const int columns = right.rank() - p.batch - p.depth;
      give(0, product_of(ct, flipped_matrices(right, p.batch, p.depth), p.batch, columns));
    } else {
      const Array& left = in[0].value();
      const int rows = left.rank() - p.batch - p.depth;
      give(1, product_of(flipped_matrices(left, p.batch, rows), ct, p.batch, rows));
    }
  }

  /// On real pairs, the transpose is the adjoint.
  void operator()(const prim::Fourier& p) const { give(0, ops::transpose_fourier(p, ct, shape())); }

  void operator()(const prim::Mix& p) const {
    prim::Mix flipped{std::vector<std::vector<double>>(p.matrix[0].size()), p.axes};
    for (const std::vector<double>& row : p.matrix) {
      for (std::size_t i = 0; i < row.size(); ++i) flipped.matrix[i].push_back(row[i]);
    }
    give(0, ops::apply(flipped, {ct}));
  }
};

}  // namespace

void transpose_primitive(const Node& node, const Array& cotangent, const Knowns& operands,
                         const std::vector<Cotangent*>& sums) {
  std::visit(TransposeRules{cotangent, operands, sums}, node.primitive);
}

}  // namespace treadle::transforms
