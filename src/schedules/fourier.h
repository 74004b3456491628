#pragma once

#include <functional>

#include "schedules/context.h"
#include "tiles/butterfly.h"

namespace treadle::kernel {

/// Forward transforms of lines that fit a workgroup, as Stockham passes through its memory.
struct Fourier {
  enum class Samples : std::uint8_t {
    complex,
    real,   ///< `get` gives no imaginary parts, and the length is odd.
    pairs,  ///< Each element is two real samples, and the terms are those of all the samples.
  };

  Shape lines;  ///< In memory order, and not empty.
  /// At most `longest_fourier`, with no prime factor above `largest_radix`.
  std::int64_t length;
  std::int64_t given;   ///< The elements that `get` has. Only a convolution has zeros after them.
  std::int64_t wanted;  ///< The terms that `put` takes.
  DType dtype;
  Samples samples;
  /// Whether neighbours in memory belong to neighbouring lines, and not to one line.
  bool loads_across;
  bool stores_across;

  std::function<Complex(const Index& line, const Dim& position, Value mask)> get;
  /// It may be given an element twice.
  std::function<void(const Index& line, const Dim& position, Value mask, const Complex&)> put;
  /// If set, this is a convolution: the terms are multiplied by it, and transformed back.
  std::function<Complex(const Dim& position)> response;
};

/// Lines that lie `across` memory must be shorter, as a workgroup takes several.
std::int64_t longest_fourier(const Target& target, DType dtype, bool across);
/// A pass costs in proportion to its prime radix, and past this one more than a convolution.
int largest_radix(const Target& target);

void schedule(const Context& context, const Fourier& fourier);

}  // namespace treadle::kernel
