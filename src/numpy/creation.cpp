#include <cmath>
#include <numbers>

#include "array/state.h"
#include "array/trace.h"
#include "numpy/support.h"
#include "treadle/special.h"

namespace treadle::numpy {
namespace {

void check_sizes(const Sizes& shape) {
  for (const Size& size : shape) {
    if (size < 0) fail(ErrorKind::argument, "the shape ", shape, " has a negative size");
  }
}

/// How far above the main diagonal each element of a matrix lies.
Array heights(const Size& rows, const Size& columns) {
  return positions_along(columns, 1, 2) - positions_along(rows, 0, 2);
}

Array heights(const Array& x) {
  if (x.rank() < 2) fail(ErrorKind::argument, "it needs matrices, not ", x.type());
  return heights(x.size(-2), x.size(-1));
}

/// A window from its shape between -1 and 1.
Array window(std::string_view name, const Size& count,
             const std::function<Array(const Array&)>& shape) {
  return operation(name,
                   [&] { return count <= 1 ? ones({count}) : shape(linspace(-1, 1, count)); });
}

Array cosines(std::string_view name, const Size& count, double level, double first, double second) {
  return window(name, count, [=](const Array& at) {
    return level + first * cos(std::numbers::pi * at) + second * cos(2 * std::numbers::pi * at);
  });
}

}  // namespace

Array full(const Sizes& shape, const Array& value, AnyType dtype) {
  return operation("full", [&] {
    check_sizes(shape);
    return broadcast_to(dtype ? astype(value, *dtype) : value, shape);
  });
}

Array full_like(const Array& x, const Array& value, AnyType dtype) {
  const auto* buffer = array::content_if<array::Buffer>(x);
  const bool places = array::Trace::current() == nullptr && buffer != nullptr && buffer->committed;
  return operation("full_like", [&] {
    if (places) value_of(x);  // An operand decides where the work runs, even if nothing reads it.
    return broadcast_to(dtype ? astype(value, *dtype) : as(value, kind_of(x)), x.shape());
  });
}

Array arange(const Size& count, ElementType dtype) {
  return operation("arange", [&] {
    return astype(array_of(ops::iota(current_graph(), count < 0 ? 0 : to_dim(count))), dtype);
  });
}

Array arange(const Array& start, const Array& stop, const Array& step, AnyType dtype) {
  const Kind given = numeric(promoted({start, stop, step}));
  const double stride = step.item().real;
  const double steps = std::ceil((stop.item().real - start.item().real) / stride);
  if (stride == 0 || !(steps < 0x1p62) || given.dtype.complex) {
    fail(ErrorKind::argument, "arange: it needs finite real bounds, and a step other than 0");
  }
  return operation("arange", [&] {
    const Kind result{dtype.value_or(given.dtype)};
    const Kind kind = widened({promoted(given, result).dtype});
    const Array counted = arange(static_cast<std::int64_t>(std::max(steps, 0.0)), kind.dtype);
    if (kind.is_inexact()) return as(counted * as(step, kind) + as(start, kind), result);
    // Steps down wrap around in a type without a sign.
    const Kind wide{bit_width(kind.dtype.real) == 64 || kind.dtype == DType::u32 ? DType::i64
                                                                                 : DType::i32};
    return as(as(counted, wide) * as(step, wide) + as(start, wide), result);
  });
}

Array linspace(const Array& start, const Array& stop, const Size& count, bool endpoint,
               AnyType dtype) {
  return operation("linspace", [&] {
    check_sizes({count});
    const Kind given = promoted({start, stop});
    const Kind floats{inexact(promoted(given, {default_float(), true})).dtype};
    const Kind kind = widened(dtype && is_float(dtype->real) ? promoted(floats, {*dtype}) : floats);
    const Size steps = endpoint && count > 1 ? count - 1 : count;
    const Array at = positions_along(count, 0, std::max(start.rank(), stop.rank()) + 1);
    const Array share = astype(at, kind.dtype.real) / steps;
    const Array first = as(start, kind);
    const Array last = as(stop, kind);
    if (!dtype || is_float(dtype->real)) {
      return astype(first * (1 - share) + last * share, dtype.value_or(floats.dtype));
    }
    // Dividing last keeps what should be a whole number from falling just below it.
    return astype(floor(first + (last - first) * at / steps), *dtype);
  });
}

Array geomspace(const Array& start, const Array& stop, const Size& count, bool endpoint) {
  return operation("geomspace", [&] {
    return start *
           power(stop / start, expand_dims(linspace(0, 1, count, endpoint,
                                                    inexact(promoted({start, stop})).dtype),
                                           axis_range(1, 1 + std::max(start.rank(), stop.rank()))));
  });
}

Array eye(const Size& rows, const Size& columns, const Array& offset, ElementType dtype) {
  return operation("eye", [&] { return astype(heights(rows, columns) == offset, dtype); });
}

Array tril(const Array& x, const Array& offset) {
  return operation("tril", [&] { return where(heights(x) <= offset, x, as(0, kind_of(x))); });
}

Array triu(const Array& x, const Array& offset) {
  return operation("triu", [&] { return where(heights(x) >= offset, x, as(0, kind_of(x))); });
}

Array diag(const Array& x, int offset) {
  if (x.rank() == 2) return diagonal(x, offset);
  return operation("diag", [&] {
    if (x.rank() != 1) fail(ErrorKind::argument, "it needs a vector or a matrix, not ", x.type());
    const Array row = pad(x, {{std::max(offset, 0), std::max(-offset, 0)}});
    return where(heights(row.size(0), row.size(0)) == offset, row, as(0, kind_of(x)));
  });
}

Array vander(const Array& x, const Size& count, bool increasing) {
  return operation("vander", [&] {
    if (x.rank() != 1) fail(ErrorKind::argument, "it needs a vector, not ", x.type());
    const Array powers = cumprod(where(arange(count) == 0, 1, expand_dims(x, 1)), 1);
    return increasing ? powers : flip(powers, 1);
  });
}

Array hanning(const Size& count) { return cosines("hanning", count, 0.5, 0.5, 0); }
Array hamming(const Size& count) { return cosines("hamming", count, 0.54, 0.46, 0); }
Array blackman(const Size& count) { return cosines("blackman", count, 0.42, 0.5, 0.08); }

Array bartlett(const Size& count) {
  return window("bartlett", count, [](const Array& at) { return 1 - abs(at); });
}

Array kaiser(const Size& count, const Array& beta) {
  return window("kaiser", count, [&](const Array& at) {
    return special::i0(beta * sqrt(1 - square(at))) / special::i0(beta);
  });
}

}  // namespace treadle::numpy
