#pragma once

#include <cstdint>
#include <optional>

#include "treadle/numpy/types.h"

/// Discrete Fourier transforms of any length, as in NumPy. They work in 64 bits if their operand
/// has them, and else in 32.
namespace treadle::fft {

/// Which direction is divided by the length. With `ortho`, both are by its square root.
enum class Norm : std::uint8_t { backward, ortho, forward };

/// The lengths to which `axes` are first cut or padded with zeros. By default the axes are the last
/// ones, as many as there are `sizes`, or else all.
struct Region {
  std::optional<Sizes> sizes;
  std::optional<Axes> axes;
};

TREADLE_API Array fftn(const Array& x, const Region& region = {}, Norm norm = Norm::backward);
TREADLE_API Array ifftn(const Array& x, const Region& region = {}, Norm norm = Norm::backward);
/// Of real samples. It gives only the first n / 2 + 1 terms along the last of the axes.
TREADLE_API Array rfftn(const Array& x, const Region& region = {}, Norm norm = Norm::backward);
/// The sizes are those of the result. The last is by default even.
TREADLE_API Array irfftn(const Array& x, const Region& region = {}, Norm norm = Norm::backward);

using Length = std::optional<Size>;

inline Region line(const Length& n, int axis) {
  return {n ? std::optional(Sizes{*n}) : std::nullopt, Axes{axis}};
}
inline Array fft(const Array& x, const Length& n = {}, int axis = -1, Norm norm = Norm::backward) {
  return fftn(x, line(n, axis), norm);
}
inline Array ifft(const Array& x, const Length& n = {}, int axis = -1, Norm norm = Norm::backward) {
  return ifftn(x, line(n, axis), norm);
}
inline Array rfft(const Array& x, const Length& n = {}, int axis = -1, Norm norm = Norm::backward) {
  return rfftn(x, line(n, axis), norm);
}
inline Array irfft(const Array& x, const Length& n = {}, int axis = -1,
                   Norm norm = Norm::backward) {
  return irfftn(x, line(n, axis), norm);
}
/// The real transform of a signal with Hermitian symmetry, from its first half, and the inverse.
TREADLE_API Array hfft(const Array& x, const Length& n = {}, int axis = -1,
                       Norm norm = Norm::backward);
TREADLE_API Array ihfft(const Array& x, const Length& n = {}, int axis = -1,
                        Norm norm = Norm::backward);

/// Moves the term of frequency 0 to the middle, and back.
TREADLE_API Array fftshift(const Array& x, const numpy::Over& axes = {});
TREADLE_API Array ifftshift(const Array& x, const numpy::Over& axes = {});

/// The frequency of each term, for `n` samples that are `spacing` apart.
TREADLE_API Array fftfreq(const Size& n, const Array& spacing = 1.0, AnyType dtype = {});
TREADLE_API Array rfftfreq(const Size& n, const Array& spacing = 1.0, AnyType dtype = {});

}  // namespace treadle::fft
