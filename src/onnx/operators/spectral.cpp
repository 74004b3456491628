#include <cmath>
#include <numbers>

#include "onnx/operators.h"
#include "ops/factorizations.h"
#include "ops/fourier.h"

namespace treadle::onnx {
namespace {

/// The last axis of `x` holds a real number, or the two parts of a complex one.
Array spectrum(const Array& x, int axis, bool inverse, bool onesided) {
  const std::int64_t parts = x.guards().pin(x.size(-1));
  require(parts == 1 || (parts == 2 && !onesided), "it cannot transform ", x.type(),
          onesided ? " to one side" : "");
  if (onesided) return real_fourier(squeeze(x, {-1}), axis);
  return fourier(pad(x, -1, 0, 2 - parts), axis, inverse);
}

Array dft(const Call& call) {
  const Array x = widen(call[0]);
  const std::int64_t given = call.has(2) ? call.guards().pin(call.dim(2))
                                         : call.integer("axis", call.opset() >= 20 ? -2 : 1);
  const int axis = normalize_axis(given, x.rank());
  require(axis < x.rank() - 1, "its axis must not be that of the complex parts");
  const bool inverse = call.flag("inverse");
  const bool halved = inverse && call.flag("onesided");
  const std::int64_t length = call.guards().pin(call.has(1) ? call.dim(1)
                                                : halved    ? 2 * x.size(axis) - 2
                                                            : x.size(axis));
  require(length > 0, "its length must be positive, not ", length);
  const Array sized = pad(x, axis, 0, (halved ? length / 2 + 1 : length) - x.size(axis));
  require(!halved || call.guards().equal(x.size(-1), 2), "one side of a spectrum must be complex");
  const Array result = halved ? expand_dims(inverse_real_fourier(sized, axis, length), {-1})
                              : spectrum(sized, axis, inverse, call.flag("onesided"));
  return cast(inverse ? result / length : result, call[0].dtype());
}

Array stft(const Call& call) {
  require(call.has(2) || call.has(3), "it needs a window or a frame length");
  const Array signal = call[0].rank() == 2 ? expand_dims(call[0], {-1}) : call[0];
  require(signal.rank() == 3, "its signal must be [batch, samples, parts], not ", signal.type());
  const Dim length = call.has(3) ? call.dim(3) : call[2].size(0);
  Array frames = windows(widen(signal), 1, length, call.guards().pin(call.dim(1)));
  if (call.has(2)) frames = frames * expand_dims(widen(call[2]), {-1});
  return cast(spectrum(frames, 2, false, call.flag("onesided", true)), signal.dtype());
}

/// The sum of cosines of 0, 1 and 2 periods, with these weights.
Array window(const Call& call, double level, double first, double second) {
  const DType dtype = call.dtype("output_datatype", DType::f32);
  const Dim size = call.dim(0);
  const Array places = cast(iota(call.graph(), size), dtype == DType::f64 ? dtype : DType::f32);
  const Array angle =
      places * (2 * std::numbers::pi) / (call.flag("periodic", true) ? size : size - 1);
  return cast(level + first * map(Fn::cos, {angle}) + second * map(Fn::cos, {2 * angle}), dtype);
}

Array hamming_window(const Call& call) {
  if (call.opset() < 29) return window(call, 25.0 / 46, -21.0 / 46, 0);
  return window(call, call.real("alpha", 0.54), -call.real("beta", 0.46), 0);
}

/// Triangles whose corners are whole bins, evenly spaced on the mel scale.
Array mel_weights(const Call& call) {
  constexpr std::int64_t kMostBands = 1 << 20;
  const std::int64_t bands = call.guards().pin(call.dim(0));
  const std::int64_t length = call.guards().pin(call.dim(1));
  const auto number = [&](int input) {
    require(call[input].count() == 1, "its inputs must be single numbers");
    return call.reals(input)[0];
  };
  require(bands >= 0 && bands <= kMostBands && length >= 0 && number(2) > 0, "it takes up to ",
          kMostBands, " bands, a length and a positive rate");
  constexpr double kKnee = 700;
  const double low = std::log1p(number(3) / kKnee);
  const double step = (std::log1p(number(4) / kKnee) - low) / static_cast<double>(bands + 2);
  const double bins_per_hertz = (static_cast<double>(length) + 1) / number(2);
  std::vector<double> corners(bands + 2);
  for (int i = 0; i < bands + 2; ++i) {
    corners[i] = std::floor(kKnee * std::expm1(low + step * i) * bins_per_hertz);
  }
  const DType dtype = call.dtype("output_datatype", DType::f32);
  const Array all = vector_of(call, dtype == DType::f64 ? dtype : DType::f32, corners);
  const Array bin = cast(iota(call.graph(), length / 2 + 1, 0, 2), all.dtype());
  const Array peak = slice(all, 0, 1, bands);
  const Array foot = where(bin < peak, slice(all, 0, 0, bands), slice(all, 0, 2, bands));
  const Array slope = where(equal(foot, peak), 0, maximum((bin - foot) / (peak - foot), 0));
  return cast(where(equal(bin, peak), 1, slope), dtype);
}

}  // namespace

Operators spectral_operators() {
  return {
      {"BlackmanWindow", [](const Call& call) { return window(call, 0.42, -0.5, 0.08); }},
      {"Det", [](const Call& call) { return cast(determinant(widen(call[0])), call[0].dtype()); }},
      {"DFT", dft},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](const Call& call) { return window(call, 0.5, -0.5, 0); }},
      {"MelWeightMatrix", mel_weights},
      {"STFT", stft},
  };
}

}  // namespace treadle::onnx
