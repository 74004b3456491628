#pragma once

#include "ops/array.h"

/// Factorisations and solves, on the last two axes of f32 or f64 arrays. The other axes are a
/// batch.
///
/// Tiny matrices become element-wise code, and larger ones loops, which from a few dozen rows on
/// do most of their work in products. Each has exact derivatives of every order. Sizes are pinned.
namespace treadle::ops {

struct Triangle {
  bool lower = true;
  bool unit_diagonal = false;  ///< The diagonal is not read, and counts as ones.
};

/// The x for which a x = b, where only a triangle of `a` is read. The batches broadcast.
Array solve_triangular(const Array& a, const Array& b, Triangle triangle);

/// The lower L for which L L' = a, where only the lower triangle of `a` is read. It is NaN if `a`
/// is not positive definite.
Array cholesky(const Array& a);

/// Row i of L U is row `permutation[i]` of the matrix. Step i exchanged rows i and `pivots[i]`.
struct Lu {
  Array factors;  ///< U, and below its diagonal L, whose own diagonal is ones.
  Array pivots;   ///< i32, as is the permutation.
  Array permutation;
};
/// With partial pivoting. The matrix need not be square.
Lu lu(const Array& a);
/// The permutation of `rows` that the exchanges in `pivots` add up to.
Array pivots_to_permutation(const Array& pivots, std::int64_t rows);

/// The x for which a x = b, or a' x = b, given the LU factors of `a`.
Array solve_factored(const Array& factors, const Array& permutation, const Array& b,
                     bool transposed = false);
/// The x for which a x = b. It is not finite if `a` is singular.
Array solve(const Array& a, const Array& b);

/// Q with orthonormal columns, and the upper triangular R. Q is square if `complete`.
std::pair<Array, Array> qr(const Array& a, bool complete);

Array determinant(const Array& a);
/// The determinant's sign, and the logarithm of its magnitude.
std::pair<Array, Array> log_determinant(const Array& a);

Array identity_matrix(Graph& graph, DType dtype, const Dim& rows, const Dim& columns);
/// Zeros what lies outside the lower or upper triangle, and with `strict` the diagonal too.
Array triangle_of(const Array& a, bool lower, bool strict = false);

}  // namespace treadle::ops
