#include <algorithm>

#include "numpy/support.h"

namespace treadle::numpy {
namespace {

/// The shape that an array like `x` has in the graph, if its own is `sizes`.
Shape stored_shape(const Array& x, const Sizes& sizes) {
  Shape shape = to_shape(sizes);
  if (x.dtype().complex) shape.emplace_back(2);
  return shape;
}

Array pad_oddly(Array x, int axis, const Margin& margin, int skipped) {
  const Size period = x.size(axis) - skipped;
  if (period == 0) return x;
  const auto extend = [&](Size rest) {
    while (rest > 0) {
      const Size count = std::min(rest, period);
      const Array mirrored = flip(along(x, axis, Slice{skipped, count + skipped}), axis);
      x = concatenate({2 * along(x, axis, Slice{0, 1}) - mirrored, x}, axis);
      rest = rest - count;
    }
    x = flip(x, axis);
  };
  extend(margin.before);
  extend(margin.after);
  return x;
}

Array pad_axis(const Array& x, int axis, const Margin& margin, PadMode mode, const Array& value) {
  const auto with = [&](const auto& filler) {
    return moved("pad", x, [&](const ops::Array& data) {
      return ops::pad(data, axis, to_dim(margin.before), to_dim(margin.after), filler);
    });
  };
  if (mode == PadMode::constant) {
    if (!x.dtype().complex) return with(ops::reshape(real_as(value, kind_of(x)), {}));
    return complex(pad_axis(real(x), axis, margin, mode, real(value)),
                   pad_axis(imag(x), axis, margin, mode, imag(value)));
  }
  if (x.size(axis) == 0) fail(ErrorKind::argument, "only a constant can pad the empty axis ", axis);
  if (mode == PadMode::linear_ramp) {
    const auto ramp = [&](int end, const Size& count) {
      return moveaxis(linspace(value, along(x, axis, end), count, false, x.dtype()), 0, axis);
    };
    return concatenate({ramp(0, margin.before), x, flip(ramp(-1, margin.after), axis)}, axis);
  }
  if (mode == PadMode::edge || x.size(axis) == 1) return with(ops::Border::edge);
  if (mode == PadMode::reflect) return with(ops::Border::reflect);
  if (mode == PadMode::symmetric) return with(ops::Border::symmetric);
  if (mode == PadMode::wrap) return with(ops::Border::wrap);
  return pad_oddly(x, axis, margin, mode == PadMode::reflect_odd ? 1 : 0);
}

}  // namespace

Array reshape(const Array& x, const Sizes& shape) {
  return moved("reshape", x, [&](const ops::Array& data) {
    Sizes sizes = shape;
    Size known = 1;
    for (const Size& size : sizes) known = size == -1 ? known : known * size;
    const auto open = std::ranges::find(sizes, -1, &Size::example);
    if (open != sizes.end() && known > 0) *open = x.count() / known;
    const bool valid = std::ranges::none_of(sizes, [](const Size& size) { return size < 0; });
    if (!valid || (open == sizes.end() ? known : known * *open) != x.count()) {
      fail(ErrorKind::argument, "an array of shape ", x.shape(), " cannot take the shape ", shape);
    }
    return ops::reshape(data, stored_shape(x, sizes));
  });
}

Array squeeze(const Array& x, const Over& axes) {
  return moved("squeeze", x, [&](const ops::Array& data) {
    Axes dropped = axes_of(axes, x.rank());
    if (!axes.axes) std::erase_if(dropped, [&](int axis) { return x.size(axis) != 1; });
    return ops::squeeze(data, dropped);
  });
}

Array expand_dims(const Array& x, const Over& axes) {
  return moved("expand_dims", x, [&](const ops::Array& data) {
    const Axes added = axes.axes.value_or(Axes());
    return ops::expand_dims(data, axes_of(added, x.rank() + static_cast<int>(added.size())));
  });
}

Array transpose(const Array& x, const Over& order) {
  return moved("transpose", x, [&](const ops::Array& data) {
    Axes axes = axes_of(order, x.rank());
    if (!order.axes) std::ranges::reverse(axes);
    if (std::ssize(axes) != x.rank()) {
      fail(ErrorKind::argument, axes, " is not an order of the axes of ", x.type());
    }
    if (x.dtype().complex) axes.push_back(x.rank());
    return ops::transpose(data, axes);
  });
}

Array swapaxes(const Array& x, int a, int b) {
  return moved("swapaxes", x, [&](const ops::Array& data) {
    return ops::swap_axes(data, ops::normalize_axis(a, x.rank()), ops::normalize_axis(b, x.rank()));
  });
}

Array moveaxis(const Array& x, const Over& from, const Over& to) {
  return operation("moveaxis", [&] {
    const Axes sources = axes_of(from, x.rank());
    const Axes places = axes_of(to, x.rank());
    if (sources.size() != places.size()) {
      fail(ErrorKind::argument, "the axes ", sources, " cannot move to ", places);
    }
    Axes order(x.rank(), -1);
    for (std::size_t i = 0; i < sources.size(); ++i) order[places[i]] = sources[i];
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(sources, axis) == 0) *std::ranges::find(order, -1) = axis;
    }
    return transpose(x, order);
  });
}

Array flip(const Array& x, const Over& axes) {
  return moved("flip", x, [&](ops::Array data) {
    for (const int axis : axes_of(axes, x.rank())) data = ops::flip(data, axis);
    return data;
  });
}

Array roll(const Array& x, const Array& shift, int axis) {
  return operation("roll", [&] {
    const Size& size = x.size(axis);
    if (shift.rank() != 0 || is_float(shift.dtype().real)) {
      fail(ErrorKind::argument, "the shift must be one integer, not ", shift.type());
    }
    if (size == 0) return x;
    // A constant makes two slices, whose loads are whole vectors. Outside jit, only the few shifts
    // of a stencil are worth a kernel of their own.
    const std::optional<Number> known = shift.number();
    const bool constant = current_graph()[value_of(shift).data.id()].is<prim::Constant>();
    if (known && (constant || std::abs(known->real) <= 2)) {
      const Size cut = Size(-known->integer) % size;
      return concatenate({along(x, axis, Slice{cut}), along(x, axis, Slice{0, cut})}, axis);
    }
    return take(x, arange(size) - (shift + arange(1)) % size, axis);
  });
}

Array diagonal(const Array& x, int offset, int rows, int columns) {
  return operation("diagonal", [&] {
    const Array flat = merged_last(x, axes_of({rows, columns}, x.rank()));
    const Size& width = x.size(columns);
    const Size count = std::min(x.size(rows) + std::min(offset, 0), width - std::max(offset, 0));
    if (count <= 0) return along(flat, -1, Slice{0, 0});
    const Size first = offset < 0 ? width * -offset : offset;
    if (width.symbolic()) return take(flat, arange(count) * (width + 1) + first, -1);
    return along(flat, -1, Slice{first, first + (count - 1) * (width + 1) + 1, width.value() + 1});
  });
}

Sizes broadcast_shapes(const std::vector<Sizes>& shapes) {
  Sizes result;
  for (const Sizes& shape : shapes) {
    if (shape.size() > result.size())
      result.insert(result.begin(), shape.size() - result.size(), 1);
    auto own = result.end() - std::ssize(shape);
    for (const Size& size : shape) {
      if (*own != size && size != 1) {
        if (*own != 1)
          fail(ErrorKind::argument, "the shapes ", shapes, " do not broadcast together");
        *own = size;
      }
      ++own;
    }
  }
  return result;
}

Array broadcast_to(const Array& x, const Sizes& shape) {
  return moved("broadcast_to", x, [&](const ops::Array& data) {
    return ops::broadcast_to(data, stored_shape(x, shape));
  });
}

Array tile(const Array& x, const Sizes& counts) {
  return moved("tile", x, [&](const ops::Array& data) {
    const int added = std::max(static_cast<int>(counts.size()) - x.rank(), 0);
    Shape all = to_shape(counts);
    all.insert(all.begin(), x.rank() + added - counts.size(), 1);
    if (x.dtype().complex) all.emplace_back(1);
    return ops::tile(ops::expand_dims(data, axis_range(0, added)), all);
  });
}

Array repeat(const Array& x, const Size& count, int axis) {
  return moved("repeat", x, [&](const ops::Array& data) {
    return ops::repeat(data, ops::normalize_axis(axis, x.rank()), to_dim(count));
  });
}

Array repeat(const Array& x, const Array& counts, int axis, const Size& total) {
  return operation("repeat", [&] {
    const Array ends = cumsum(broadcast_to(counts, {x.size(axis)}));
    return take(x, searchsorted(ends, arange(total), /*right=*/true), axis, Mode::clip);
  });
}

Array concatenate(const Arrays& parts, int axis) {
  return operation("concatenate", [&] {
    Kind kind = kind_of(parts.empty() ? Array(0) : parts[0]);
    if (parts.size() != 1) kind = promoted(parts);
    const int joined = ops::normalize_axis(axis, parts[0].rank());
    ops::Arrays data;
    for (const Array& part : parts) {
      Sizes shape = part.shape();
      if (part.rank() == parts[0].rank()) shape[joined] = parts[0].size(joined);
      if (shape != parts[0].shape()) {
        fail(ErrorKind::argument, "the shapes ", parts[0].shape(), " and ", part.shape(),
             " must be the same outside axis ", joined);
      }
      if (part.size(joined) != 0) data.push_back(value_as(part, kind).data);
    }
    if (data.empty()) return value_as(parts[0], kind);
    return Value{ops::concatenate(data, joined), kind.dtype.complex, kind.weak};
  });
}

Array stack(const Arrays& parts, int axis) {
  return operation("stack", [&] {
    const Kind kind = promoted(parts);
    Arrays opened;
    for (const Array& part : parts) opened.push_back(expand_dims(as(part, kind), axis));
    return concatenate(opened, axis);
  });
}

Arrays split(const Array& x, const Sizes& positions, int axis) {
  return operations("split", [&] {
    Arrays parts;
    Size start = 0;
    for (const Size& stop : positions) {
      parts.push_back(along(x, axis, Slice{std::exchange(start, stop), stop}));
    }
    parts.push_back(along(x, axis, Slice{start}));
    return parts;
  });
}

Array pad(const Array& x, const Margins& margins, PadMode mode, const Array& value) {
  return operation("pad", [&] {
    if (std::ssize(margins) != x.rank()) {
      fail(ErrorKind::argument, x.type(), " needs ", x.rank(), " margins, not ", margins.size());
    }
    Array padded = x;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Margin& margin = margins[axis];
      if (margin.before < 0 || margin.after < 0) fail(ErrorKind::argument, "a margin is negative");
      if (margin.before + margin.after > 0) padded = pad_axis(padded, axis, margin, mode, value);
    }
    return padded;
  });
}

}  // namespace treadle::numpy
