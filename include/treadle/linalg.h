#pragma once

#include <cstdint>

#include "treadle/numpy/types.h"

/// Linear algebra on the last two axes, with the others as a batch that broadcasts. Integers become
/// floats. A singular matrix is no error, but gives results that are not finite.
///
/// A right side is a batch of matrices, or else one vector.
namespace treadle::linalg {

enum class Transposed : std::uint8_t { no, yes, conjugate };

struct Triangular {
  bool lower = true;  ///< The triangle that is read.
  bool unit_diagonal = false;
  Transposed transposed = Transposed::no;
  bool left_side = true;  ///< Whether to solve a x = b, and not x a = b.
};
TREADLE_API Array solve_triangular(const Array& a, const Array& b, const Triangular& how = {});

/// The L for which a = L L*, or with `upper` L* itself. Without `symmetrize`, only that triangle of
/// `a` is read. The result is NaN unless `a` is positive definite.
TREADLE_API Array cholesky(const Array& a, bool upper = false, bool symmetrize = true);
/// The x for which a x = b, from a Cholesky factor of `a`.
TREADLE_API Array cho_solve(const Array& factor, const Array& b, bool upper = false);

/// Row i of L U is row `permutation[i]` of the matrix. Step i exchanged rows i and `pivots[i]`.
struct Lu {
  Array factors;  ///< U, and below its diagonal L, whose own diagonal is ones.
  Array pivots;
  Array permutation;
};
/// With partial pivoting, for real matrices of any shape.
TREADLE_API Lu lu(const Array& a);
TREADLE_API Array lu_pivots_to_permutation(const Array& pivots, const Size& rows);
TREADLE_API Array lu_solve(const Array& factors, const Array& permutation, const Array& b,
                           bool transposed = false);

TREADLE_API Array solve(const Array& a, const Array& b);
TREADLE_API Array inv(const Array& a);
/// A negative `count` inverts first.
TREADLE_API Array matrix_power(const Array& a, int count);

/// Q has orthonormal columns, and R is upper triangular.
struct Qr {
  Array q;
  Array r;
};
/// Of real matrices, by reflections with LAPACK's signs. Q is square if `complete`.
TREADLE_API Qr qr(const Array& a, bool complete = false);

/// The norm of any `order`, infinities and 0 included, of the vectors that `axes` span.
TREADLE_API Array vector_norm(const Array& x, const numpy::Over& axes = {}, bool keep_dims = false,
                              double order = 2);

/// For real matrices.
TREADLE_API Array det(const Array& a);
struct LogDeterminant {
  Array sign;
  Array logabsdet;
};
TREADLE_API LogDeterminant slogdet(const Array& a);

}  // namespace treadle::linalg
