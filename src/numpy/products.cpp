// Products, convolutions and windows.

#include <algorithm>

#include "numpy/support.h"
#include "treadle/lax.h"

namespace treadle::numpy {
namespace {

Array slide_along(const Array& signal, const Array& taps, Overlap overlap, AnyType dtype) {
  const Size reach = taps.size(0) - 1;
  const Size extra = overlap == Overlap::valid ? 0 : overlap == Overlap::full ? reach * 2 : reach;
  const Size before = (extra + 1) / 2;
  const Kind kind = inexact(promoted({signal, taps}));
  const Array result =
      lax::conv(reshape(as(signal, kind), {1, 1, -1}), reshape(as(taps, kind), {1, 1, -1}),
                {.padding = {{before, extra - before}}}, 1, dtype);
  return ravel(result);
}

void check_signals(const Array& a, const Array& b) {
  if (a.rank() == 1 && b.rank() == 1 && a.size(0) > 0 && b.size(0) > 0) return;
  fail(ErrorKind::argument, "it needs two vectors with elements, not ", a.type(), " and ",
       b.type());
}

}  // namespace

Array matmul(const Array& a, const Array& b, AnyType dtype) {
  return operation("matmul", [&] {
    return multilinear({a, b}, dtype,
                       [](const ops::Arrays& in) { return ops::matmul(in[0], in[1]); });
  });
}

Array dot(const Array& a, const Array& b, AnyType dtype) {
  return operation("dot", [&] {
    if (a.rank() == 0 || b.rank() == 0) return tensordot(a, b, {}, {}, dtype);
    return tensordot(a, b, {{-1}, {b.rank() == 1 ? -1 : -2}}, {}, dtype);
  });
}

Array tensordot(const Array& a, const Array& b, const AxisPairs& summed, const AxisPairs& batch,
                AnyType dtype) {
  return operation("tensordot", [&] {
    return multilinear({a, b}, dtype, [&](const ops::Arrays& in) {
      return ops::dot_general(in[0], in[1], {summed.left, summed.right}, {batch.left, batch.right});
    });
  });
}

Array einsum(std::string_view equation, const Arrays& operands, AnyType dtype) {
  return operation("einsum", [&] {
    return multilinear(operands, dtype,
                       [&](const ops::Arrays& in) { return ops::einsum(equation, in); });
  });
}

Array outer(const Array& a, const Array& b) {
  return operation("outer", [&] { return expand_dims(ravel(a), 1) * ravel(b); });
}

Array kron(const Array& a, const Array& b) {
  return operation("kron", [&] {
    Sizes left;
    Sizes right;
    Sizes shape;
    for (int axis = -std::max(a.rank(), b.rank()); axis < 0; ++axis) {
      const Size coarse = axis < -a.rank() ? 1 : a.size(axis);
      const Size fine = axis < -b.rank() ? 1 : b.size(axis);
      left.insert(left.end(), {coarse, 1});
      right.insert(right.end(), {1, fine});
      shape.push_back(coarse * fine);
    }
    return reshape(reshape(a, left) * reshape(b, right), shape);
  });
}

Array cross(const Array& a, const Array& b) {
  return operation("cross", [&] {
    const auto part = [](const Array& x, int i) {
      if (x.size(-1) != 2 && x.size(-1) != 3) {
        fail(ErrorKind::argument, "it needs vectors of 2 or 3 elements, not ", x.type());
      }
      return i < x.size(-1) ? along(x, -1, i) : zeros_like(along(x, -1, 0));
    };
    const auto minor = [&](int i, int j) {
      return part(a, i) * part(b, j) - part(a, j) * part(b, i);
    };
    if (a.size(-1) == 2 && b.size(-1) == 2) return minor(0, 1);
    return stack({minor(1, 2), minor(2, 0), minor(0, 1)}, -1);
  });
}

Array convolve(const Array& a, const Array& b, Overlap overlap, AnyType dtype) {
  return operation("convolve", [&] {
    check_signals(a, b);
    return a.size(0) < b.size(0) ? slide_along(b, flip(a), overlap, dtype)
                                 : slide_along(a, flip(b), overlap, dtype);
  });
}

Array correlate(const Array& a, const Array& b, Overlap overlap, AnyType dtype) {
  return operation("correlate", [&] {
    check_signals(a, b);
    return a.size(0) < b.size(0) ? flip(slide_along(conj(b), a, overlap, dtype))
                                 : slide_along(a, conj(b), overlap, dtype);
  });
}

}  // namespace treadle::numpy

namespace treadle::lax {
namespace {

using array::operation;
using array::to_dim;

/// `sliding` with an entry for each of `rank` axes.
Sliding completed(Sliding sliding, std::size_t rank) {
  if (sliding.padding.empty()) sliding.padding.resize(rank);
  bool fits = sliding.padding.size() == rank;
  for (Steps* steps : {&sliding.strides, &sliding.input_dilation, &sliding.window_dilation}) {
    if (steps->empty()) steps->resize(rank, 1);
    fits = fits && steps->size() == rank &&
           std::ranges::all_of(*steps, [](std::int64_t step) { return step > 0; });
  }
  if (!fits) {
    fail(ErrorKind::argument, "each of the window's ", rank,
         " axes needs a padding, and a positive stride and dilation");
  }
  return sliding;
}

/// How the window moves along `axes`, of those that the complete `sliding` describes.
ops::Sliding moves_along(const Axes& axes, const Sliding& sliding) {
  ops::Sliding moves;
  for (const int axis : axes) {
    moves.strides.push_back(sliding.strides[axis]);
    moves.dilations.push_back(sliding.window_dilation[axis]);
    moves.before.push_back(to_dim(sliding.padding[axis].before));
    moves.after.push_back(to_dim(sliding.padding[axis].after));
  }
  return moves;
}

ops::Array spread(ops::Array x, const ops::Array& filler, const Sizes& window,
                  const Sliding& sliding) {
  if (std::ssize(window) != x.rank()) {
    fail(ErrorKind::argument, "the window ", window, " does not fit ", x.type());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    x = ops::dilate(x, axis, sliding.input_dilation[axis] - 1, filler);
  }
  return x;
}

/// Axes that the window leaves alone become the batch and the channels of an ordinary pooling.
ops::Array pool(Fn fn, const ops::Array& x, const Sizes& window, const Sliding& sliding) {
  Axes order = axis_range(0, x.rank());
  const auto moving = std::ranges::stable_partition(order, [&](int axis) {
    const numpy::Margin& margin = sliding.padding[axis];
    return window[axis] == 1 && sliding.strides[axis] == 1 && margin.before == 0 &&
           margin.after == 0;
  });
  const int still = x.rank() - static_cast<int>(moving.size());
  const Axes added = axis_range(0, std::max(2 - still, 0));
  const Axes axes(order.begin() + std::min(still, 2), order.end());
  Shape sizes;
  for (const int axis : axes) sizes.push_back(to_dim(window[axis]));
  const ops::Array images = ops::expand_dims(ops::transpose(x, order), added);
  Axes back(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) back[order[axis]] = axis;
  return ops::transpose(
      ops::squeeze(ops::pool(fn, images, sizes, moves_along(axes, sliding)), added), back);
}

}  // namespace

Array pad(const Array& x, const Array& value, const numpy::Margins& margins, const Steps& gaps) {
  return operation("pad", [&] {
    if (std::ssize(margins) != x.rank() || (!gaps.empty() && gaps.size() != margins.size())) {
      fail(ErrorKind::argument, x.type(), " needs a padding for each axis");
    }
    if (x.dtype().complex) {
      return numpy::complex(pad(numpy::real(x), numpy::real(value), margins, gaps),
                            pad(numpy::imag(x), numpy::imag(value), margins, gaps));
    }
    return numpy::moved("pad", x, [&](ops::Array data) {
      const ops::Array filler = numpy::real_as(value, {x.dtype()});
      for (int axis = 0; axis < x.rank(); ++axis) {
        data = ops::pad(ops::dilate(data, axis, gaps.empty() ? 0 : gaps[axis], filler), axis,
                        to_dim(margins[axis].before), to_dim(margins[axis].after), filler);
      }
      return data;
    });
  });
}

Array conv(const Array& x, const Array& weight, const Sliding& sliding, std::int64_t groups,
           AnyType dtype) {
  return operation("conv", [&] {
    if (x.rank() < 2 || x.rank() != weight.rank()) {
      fail(ErrorKind::argument, "the weight ", weight.type(), " does not fit ", x.type());
    }
    if (x.rank() == 2) {
      const Array lines =
          conv(numpy::expand_dims(x, 2), numpy::expand_dims(weight, 2), {}, groups, dtype);
      return numpy::squeeze(lines, 2);
    }
    const Sliding given = completed(sliding, x.rank() - 2);
    const ops::Sliding moves = moves_along(axis_range(0, x.rank() - 2), given);
    return numpy::multilinear({x, weight}, dtype, [&](const ops::Arrays& in) {
      return ops::conv_spread(in[0], in[1], given.input_dilation, moves, groups);
    });
  });
}

Array windows(const Array& x, const Array& filler, const Sizes& window, const Sliding& sliding) {
  return operation("windows", [&] {
    const Sliding given = completed(sliding, window.size());
    const ops::Array value = numpy::real_as(filler, {x.dtype()});
    const ops::Array data = spread(numpy::real_as(x, {x.dtype()}), value, window, given);
    return ops::squeeze(ops::patches(ops::expand_dims(data, {0, 1}), array::to_shape(window),
                                     moves_along(axis_range(0, x.rank()), given), value),
                        {0, 1});
  });
}

Array reduce_window(const Array& x, const Array& initial, Reducer reducer, const Sizes& window,
                    const Sliding& sliding) {
  return operation("reduce_window", [&] {
    constexpr std::array kFunctions{Fn::add, Fn::mul, Fn::max, Fn::min};
    const Fn fn = kFunctions.at(static_cast<std::size_t>(reducer));
    const numpy::Kind kind = numpy::numeric({x.dtype()});
    const Scalar identity = Scalar::identity(fn, kind.dtype.real);
    const Sliding given = completed(sliding, window.size());
    const ops::Array data = numpy::real_as(x, kind);
    ops::Array result =
        pool(fn, spread(data, ops::constant(data.graph(), identity), window, given), window, given);
    if (!initial.number() || initial.number()->real != identity.to_double()) {
      result = ops::map(fn, {numpy::real_as(initial, kind), result});
    }
    return ops::cast(result, x.dtype().real);
  });
}

}  // namespace treadle::lax
