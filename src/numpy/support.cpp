#include "numpy/support.h"

#include <algorithm>
#include <bit>

namespace treadle::numpy {

Value value_as(const Array& x, Kind kind) {
  Value value = value_of(x, kind.dtype);
  value.weak = kind.weak;
  return value;
}

ops::Array real_as(const Array& x, Kind kind) {
  if (kind.dtype.complex) fail(ErrorKind::argument, "it is not defined on complex numbers");
  return value_of(x, kind.dtype).data;
}

ops::Complex complex_as(const Array& x, Kind kind) {
  if (x.dtype().complex) return ops::parts_of(value_of(x, {kind.dtype.real, true}).data);
  const ops::Array real = value_of(x, kind.dtype.real).data;
  return {real, ops::full(real.graph(), real.type(), 0)};
}

Array array_of(const ops::Complex& z, bool weak) {
  return array_of(Value{ops::paired(z), true, weak});
}

ops::Array truth_of(const Array& x) {
  const Value value = value_of(x);
  if (!value.complex) return ops::cast(value.data, DType::boolean);
  const auto [real, imag] = ops::parts_of(value.data);
  return ops::not_equal(real, 0) | ops::not_equal(imag, 0);
}

Axes axes_of(const Over& axes, int rank) {
  return axes.axes ? ops::normalize_axes(*axes.axes, rank) : axis_range(0, rank);
}

Array moved(std::string_view name, const Array& x, const RealFunction& move) {
  return operation(name, [&] {
    Value value = value_of(x);
    value.data = move(value.data);
    return value;
  });
}

Array of_floats(std::string_view name, const Array& x, const RealFunction& function) {
  return operation(name, [&] {
    const Kind kind = inexact(kind_of(x));
    const ops::Array result = function(ops::widen(real_as(x, kind)));
    return Value{ops::cast(result, kind.dtype.real), false, kind.weak};
  });
}

Array of_floats(std::string_view name, const Array& a, const Array& b,
                const std::function<ops::Array(const ops::Array&, const ops::Array&)>& function) {
  return operation(name, [&] {
    const Kind kind = inexact(promoted({a, b}));
    const ops::Array left = ops::widen(real_as(a, kind));
    const ops::Array result = function(left, ops::widen(real_as(b, kind)));
    return Value{ops::cast(result, kind.dtype.real), false, kind.weak};
  });
}

Array multilinear(const Arrays& operands, AnyType dtype,
                  const std::function<ops::Array(const ops::Arrays&)>& function) {
  const Kind given = promoted(operands);
  const Kind result = dtype ? Kind{*dtype} : given;
  const Kind kind = numeric(promoted(given, result));
  std::vector<ops::Arrays> parts;
  std::int64_t terms = 1;
  for (const Array& x : operands) {
    const ops::Complex z = complex_as(x, kind);
    parts.push_back(x.dtype().complex ? ops::Arrays{z.real, z.imag} : ops::Arrays{z.real});
    terms *= std::ssize(parts.back());
    if (terms > 1024) fail(ErrorKind::unsupported, "it takes at most 10 complex factors at once");
  }
  // One term for each choice of parts. Its count of imaginary ones is its power of i.
  std::array<std::optional<ops::Array>, 2> sums;
  for (std::int64_t term = 0; term < terms; ++term) {
    ops::Arrays chosen;
    std::int64_t rest = term;
    for (const ops::Arrays& choices : parts) {
      chosen.push_back(choices[rest % std::ssize(choices)]);
      rest /= std::ssize(choices);
    }
    const int power = std::popcount(static_cast<std::uint64_t>(term));
    const ops::Array product = function(chosen);
    std::optional<ops::Array>& sum = sums.at(power % 2);
    sum = !sum ? product : power % 4 < 2 ? *sum + product : *sum - product;
  }
  return as(sums[1] ? array_of({*sums[0], *sums[1]}, false) : array_of(*sums[0]), result);
}

Array along(const Array& x, int axis, const Subscript& subscript) {
  Subscripts subscripts(ops::normalize_axis(axis, x.rank()), Slice{});
  subscripts.push_back(subscript);
  return Places{x, subscripts}.get();
}

Array positions_along(const Size& count, int axis, int rank) {
  return array_of(ops::cast(ops::iota(current_graph(), to_dim(count), axis, rank), default_int()));
}

Array merged_last(const Array& x, const Axes& axes) {
  const int kept = x.rank() - static_cast<int>(axes.size());
  return moved("merge", moveaxis(x, axes, axis_range(kept, x.rank())),
               [&](const ops::Array& data) { return ops::merge_axes(data, kept, x.rank()); });
}

}  // namespace treadle::numpy
