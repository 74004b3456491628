#pragma once

#include <functional>

#include "schedules/context.h"
#include "tiles/butterfly.h"

namespace treadle::kernel {

/// Forward transforms of lines that fit a workgroup, as Stockham passes through its memory. Only
/// the first pass reads buffers, and only the last one writes them.
struct Fourier {
  Shape lines;  ///< In memory order, and not empty.
  /// At most `longest_fourier`, with no prime factor above `kLargestRadix`.
  std::int64_t length;
  DType dtype;
  bool real;  ///< As in `prim::Fourier`.
  /// Whether neighbours in memory belong to neighbouring lines, and not to one line.
  bool loads_across;
  bool stores_across;

  std::function<Complex(const Index& line, const Dim& position, Value mask)> get;
  std::function<void(const Index& line, const Dim& position, Value mask, const Complex&)> put;
};

inline constexpr int kLargestRadix = 23;

/// Lines that lie `across` memory must be shorter, as a workgroup takes several.
std::int64_t longest_fourier(const Target& target, DType dtype, bool across);

void schedule(const Context& context, const Fourier& fourier);

}  // namespace treadle::kernel
