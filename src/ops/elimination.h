#pragma once

#include "ops/factorizations.h"

/// The algorithms beneath factorizations.h, without its checks and derivatives. Batches are equal
/// and matrices have constant sizes.
namespace treadle::ops::elimination {

Array solve_lower(const Array& a, const Array& b, bool unit_diagonal);
Array cholesky(const Array& a);
Lu lu(const Array& a);
std::pair<Array, Array> qr(const Array& a, bool complete);

/// `take_along_axis` with `indices` that broadcast. Few elements are chosen by comparing, which
/// can stay in registers.
Array choose(const Array& x, const Array& indices, int axis);

/// Takes the number of the step, an i32 scalar, then the constants and the carries. Gives the next
/// carries.
using Step = std::function<Arrays(const Array& number, const Arrays&, const Arrays&)>;
/// The carries after `count` steps. A few are written out, and more become a Scan.
Arrays iterate(std::int64_t count, const Arrays& constants, Arrays carries, const Step& step);

}  // namespace treadle::ops::elimination
