#pragma once

#include <optional>

#include "treadle/array.h"

/// Linear filters, with SciPy's meaning. They are scans, so they can be differentiated and batched.
/// Give the `state` of one call to the next, to filter a stream block by block.
namespace treadle::signal {

struct Filtered {
  Array output;
  Array state;  ///< After the last sample.
};

/// a[0] y[n] = b[0] x[n] + b[1] x[n - 1] + ... - a[1] y[n - 1] - ... along `axis`, in transposed
/// direct form II. The state has the shape of `x`, with the filter's order on `axis`, and starts as
/// zeros unless it is given.
TREADLE_API Filtered lfilter(const Array& b, const Array& a, const Array& x, int axis = -1,
                             const std::optional<Array>& state = {});

/// A cascade of second-order sections, each a row b0, b1, b2, a0, a1, a2 of `sections`. The state
/// has a first axis for the sections, and then the shape of `x`, with 2 on `axis`.
TREADLE_API Filtered sosfilt(const Array& sections, const Array& x, int axis = -1,
                             const std::optional<Array>& state = {});

}  // namespace treadle::signal
