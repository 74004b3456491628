#include "treadle/fft.h"

#include <cmath>

#include "numpy/support.h"
#include "ops/fourier.h"

namespace treadle::fft {
namespace {

using numpy::array_of;
using numpy::operation;
using numpy::Value;

/// A region, checked and with its defaults filled in.
struct Extent {
  Axes axes;
  ops::Ints sizes;

  Extent(const Array& x, const Region& region, bool halved) {
    const int count = region.sizes ? static_cast<int>(region.sizes->size()) : x.rank();
    axes = ops::normalize_axes(region.axes.value_or(axis_range(-count, 0)), x.rank());
    if (region.sizes && region.sizes->size() != axes.size())
      fail(ErrorKind::argument, "there are ", count, " sizes for the axes ", axes);
    for (const int axis : axes) {
      const std::int64_t given =
          (region.sizes ? (*region.sizes)[sizes.size()] : x.size(axis)).value();
      sizes.push_back(halved && !region.sizes && axis == axes.back() ? 2 * given - 2 : given);
      if (sizes.back() < 1)
        fail(ErrorKind::argument, "axis ", axis, " must have a positive length, not ",
             sizes.back());
    }
  }

  /// Does the complex transforms along the first `count` axes.
  ops::Array transform(ops::Array x, std::size_t count, bool inverse) const {
    for (std::size_t i = count; i-- > 0;)
      x = ops::fourier(resized(x, axes[i], sizes[i]), axes[i], inverse);
    return x;
  }

  ops::Array scaled(const ops::Array& x, Norm norm, bool inverse) const {
    if (norm == (inverse ? Norm::forward : Norm::backward)) return x;
    double count = 1;
    for (const std::int64_t size : sizes) count *= static_cast<double>(size);
    return x * (1 / (norm == Norm::ortho ? std::sqrt(count) : count));
  }

  static ops::Array resized(const ops::Array& x, int axis, std::int64_t size) {
    return ops::pad(x, axis, 0, size - x.size(axis));
  }
};

DType working_type(const Array& x) {
  return compute_type(numpy::inexact(numpy::kind_of(x)).dtype.real);
}
ops::Array pairs_of(const Array& x) { return array::value_of(x, {working_type(x), true}).data; }

Array complex_transform(std::string_view name, const Array& x, const Region& region, Norm norm,
                        bool inverse) {
  return operation(name, [&] {
    const Extent extent(x, region, false);
    const ops::Array terms = extent.transform(pairs_of(x), extent.axes.size(), inverse);
    return Value{extent.scaled(terms, norm, inverse), true};
  });
}

Extent real_extent(const Array& x, const Region& region, bool halved) {
  Extent extent(x, region, halved);
  if (extent.axes.empty()) fail(ErrorKind::argument, "a real transform needs an axis");
  return extent;
}

Norm opposite(Norm norm) {
  return norm == Norm::ortho ? norm : norm == Norm::forward ? Norm::backward : Norm::forward;
}

Array rotated(std::string_view name, const Array& x, const numpy::Over& axes, int rounding) {
  return numpy::moved(name, x, [&](ops::Array data) {
    for (const int axis : numpy::axes_of(axes, x.rank())) {
      const Dim size = data.size(axis);
      const Dim cut = (size + rounding) / 2;
      data =
          ops::concatenate({slice(data, axis, cut, size - cut), slice(data, axis, 0, cut)}, axis);
    }
    return data;
  });
}

Array frequencies(std::string_view name, const Size& n, const Array& spacing, AnyType dtype,
                  bool real) {
  return operation(name, [&] {
    const numpy::Kind kind{dtype.value_or(working_type(spacing))};
    if (n < 1 || spacing.rank() != 0 || !kind.is_inexact())
      fail(ErrorKind::argument, "it needs a positive length, a scalar spacing and a float type");
    const Dim length = array::to_dim(n);
    ops::Array k = ops::iota(array::current_graph(), real ? length / 2 + 1 : length);
    if (!real) k = where(k < (length + 1) / 2, k, k - length);
    const ops::Array step = numpy::real_as(spacing, {compute_type(kind.dtype.real)});
    return numpy::as(array_of(cast(k, step.dtype()) / (step * length)), kind);
  });
}

}  // namespace

Array fftn(const Array& x, const Region& region, Norm norm) {
  return complex_transform("fft", x, region, norm, false);
}

Array ifftn(const Array& x, const Region& region, Norm norm) {
  return complex_transform("ifft", x, region, norm, true);
}

Array rfftn(const Array& x, const Region& region, Norm norm) {
  return operation("rfft", [&] {
    if (x.dtype().complex)
      fail(ErrorKind::argument, "it needs real samples, not ", x.type(), ". Use fft for those");
    const Extent extent = real_extent(x, region, false);
    const int last = extent.axes.back();
    const ops::Array samples = array::value_of(x, working_type(x)).data;
    const ops::Array terms =
        ops::real_fourier(Extent::resized(samples, last, extent.sizes.back()), last);
    return Value{extent.scaled(extent.transform(terms, extent.axes.size() - 1, false), norm, false),
                 true};
  });
}

Array irfftn(const Array& x, const Region& region, Norm norm) {
  return operation("irfft", [&] {
    const Extent extent = real_extent(x, region, true);
    const int last = extent.axes.back();
    const std::int64_t length = extent.sizes.back();
    const ops::Array terms = extent.transform(Extent::resized(pairs_of(x), last, length / 2 + 1),
                                              extent.axes.size() - 1, true);
    return extent.scaled(ops::inverse_real_fourier(terms, last, length), norm, true);
  });
}

Array hfft(const Array& x, const Length& n, int axis, Norm norm) {
  return operation("hfft", [&] { return irfft(numpy::conj(x), n, axis, opposite(norm)); });
}

Array ihfft(const Array& x, const Length& n, int axis, Norm norm) {
  return operation("ihfft", [&] { return numpy::conj(rfft(x, n, axis, opposite(norm))); });
}

Array fftshift(const Array& x, const numpy::Over& axes) { return rotated("fftshift", x, axes, 1); }
Array ifftshift(const Array& x, const numpy::Over& axes) {
  return rotated("ifftshift", x, axes, 0);
}

Array fftfreq(const Size& n, const Array& spacing, AnyType dtype) {
  return frequencies("fftfreq", n, spacing, dtype, false);
}

Array rfftfreq(const Size& n, const Array& spacing, AnyType dtype) {
  return frequencies("rfftfreq", n, spacing, dtype, true);
}

}  // namespace treadle::fft
