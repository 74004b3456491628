// Complex systems are solved as real ones of twice the size, in which each element is a 2 x 2
// block.

#include "treadle/linalg.h"

#include <cmath>

#include "numpy/support.h"
#include "ops/factorizations.h"

namespace treadle::linalg {
namespace {

using numpy::array_of;
using numpy::Kind;
using numpy::operation;
using numpy::operations;

/// The type of the results for these operands, of which the first must be matrices.
Kind kind_for(const Arrays& operands) {
  if (operands[0].rank() < 2)
    fail(ErrorKind::argument, "it needs a matrix or a batch of them, not ", operands[0].type());
  return {numpy::inexact(numpy::promoted(operands)).dtype};
}

void require_square(const Array& a) {
  if (a.size(-1) != a.size(-2))
    fail(ErrorKind::argument, "it needs square matrices, not ", a.type());
}

ops::Array real_matrices(const Array& a) {
  const Kind kind = kind_for({a});
  if (kind.dtype.complex)
    fail(ErrorKind::unsupported,
         "it takes real matrices only. solve, inv and cholesky take complex ones");
  return numpy::real_as(a, numpy::widened(kind));
}

Array like(const Array& a, const ops::Array& result) {
  return numpy::as(array_of(result), kind_for({a}));
}

ops::Array as_blocks(const ops::Complex& z) {
  const ops::Array blocks =
      ops::stack({ops::stack({z.real, -z.imag}, -1), ops::stack({z.imag, z.real}, -1)}, -3);
  const int rank = z.real.rank();
  return merge_axes(merge_axes(blocks, rank, rank + 2), rank - 2, rank);
}

/// The two parts of each row become two rows.
ops::Array as_rows(const ops::Complex& z) {
  return merge_axes(ops::stack({z.real, z.imag}, -2), z.real.rank() - 2, z.real.rank());
}

Array from_rows(const ops::Array& rows) {
  const ops::Array parts = split_axis(rows, -2, {rows.size(-2) / 2, 2});
  return array_of(numpy::Value{swap_axes(parts, -1, -2), true});
}

Array adjoint(const Array& a) { return numpy::conj(numpy::swapaxes(a, -1, -2)); }

/// Solves for a right side that may be a vector. `solver` gets it as matrices, and the working
/// type.
Array solving(std::string_view name, const Array& a, const Array& b,
              const std::function<Array(const Array&, Kind)>& solver) {
  return operation(name, [&] {
    const Kind kind = kind_for({a, b});
    require_square(a);
    const bool vector = b.rank() == 1;
    if (b.rank() == 0 || b.size(vector ? 0 : -2) != a.size(-1))
      fail(ErrorKind::argument, "the right side ", b.type(), " does not fit the matrix ", a.type(),
           ". A batch of vectors needs a last axis of 1");
    const Array x = solver(vector ? numpy::expand_dims(b, -1) : b, numpy::widened(kind));
    return numpy::as(vector ? numpy::squeeze(x, -1) : x, kind);
  });
}

/// Dividing each row by its diagonal element leaves blocks that are triangular too.
Array solve_complex_triangle(const Array& a, const Array& b, ops::Triangle triangle, Kind kind) {
  const auto strict = [&](const Array& x) {
    return triangle.lower ? numpy::tril(x, -1) : numpy::triu(x, 1);
  };
  const Array scale =
      triangle.unit_diagonal ? Array(1) : numpy::expand_dims(numpy::diagonal(a, 0, -2, -1), -1);
  return from_rows(ops::solve_triangular(as_blocks(numpy::complex_as(strict(a) / scale, kind)),
                                         as_rows(numpy::complex_as(b / scale, kind)),
                                         {triangle.lower, true}));
}

}  // namespace

Array solve_triangular(const Array& a, const Array& b, const Triangular& how) {
  return operation("solve_triangular", [&] {
    kind_for({a});
    // x a = b is a' x' = b'.
    const auto other_side = [&](const Array& x) {
      return how.left_side || b.rank() < 2 ? x : numpy::swapaxes(x, -1, -2);
    };
    const bool turns = (how.transposed != Transposed::no) == how.left_side;
    Array matrix = how.transposed == Transposed::conjugate ? numpy::conj(a) : a;
    if (turns) matrix = numpy::swapaxes(matrix, -1, -2);
    const ops::Triangle triangle{how.lower != turns, how.unit_diagonal};
    return other_side(solving({}, matrix, other_side(b), [&](const Array& side, Kind kind) {
      if (kind.dtype.complex) return solve_complex_triangle(matrix, side, triangle, kind);
      return array_of(ops::solve_triangular(numpy::real_as(matrix, kind),
                                            numpy::real_as(side, kind), triangle));
    }));
  });
}

Array cholesky(const Array& a, bool upper, bool symmetrize) {
  return operation("cholesky", [&] {
    const Kind kind = kind_for({a});
    require_square(a);
    Array matrix = numpy::as(a, numpy::widened(kind));
    if (symmetrize) {
      matrix = (matrix + adjoint(matrix)) * 0.5;
    } else if (upper) {
      matrix = adjoint(matrix);
    }
    const auto of_blocks = [&] {
      const ops::Complex z = numpy::complex_as(matrix, kind);
      const ops::Array blocks = ops::cholesky(as_blocks({z.real, triangle_of(z.imag, true, true)}));
      return from_rows(slice(blocks, -1, 0, z.real.size(-1), 2));
    };
    const Array lower =
        kind.dtype.complex ? of_blocks() : like(a, ops::cholesky(real_matrices(matrix)));
    return upper ? adjoint(lower) : lower;
  });
}

Array cho_solve(const Array& factor, const Array& b, bool upper) {
  return solving("cho_solve", factor, b, [&](Array x, Kind kind) {
    for (const bool conjugates : {upper, !upper}) {
      const Transposed transposed = conjugates ? Transposed::conjugate : Transposed::no;
      x = solve_triangular(factor, numpy::as(x, kind), {.lower = !upper, .transposed = transposed});
    }
    return x;
  });
}

Lu lu(const Array& a) {
  const Arrays results = operations("lu", [&] {
    const ops::Lu parts = ops::lu(real_matrices(a));
    return Arrays{like(a, parts.factors), array_of(parts.pivots), array_of(parts.permutation)};
  });
  return {results[0], results[1], results[2]};
}

Array lu_pivots_to_permutation(const Array& pivots, const Size& rows) {
  return operation("lu_pivots_to_permutation", [&] {
    if (!is_integer(pivots.dtype().real) || pivots.rank() == 0 || pivots.size(-1) > rows)
      fail(ErrorKind::argument, "it needs at most ", rows, " integers, not ", pivots.type());
    return ops::pivots_to_permutation(array::value_of(pivots).data, rows.value());
  });
}

Array lu_solve(const Array& factors, const Array& permutation, const Array& b, bool transposed) {
  return solving("lu_solve", factors, b, [&](const Array& side, Kind kind) {
    if (!is_integer(permutation.dtype().real) || permutation.rank() == 0 ||
        permutation.size(-1) != factors.size(-1))
      fail(ErrorKind::argument, permutation.type(), " is no permutation of the rows of ",
           factors.type());
    return array_of(ops::solve_factored(real_matrices(numpy::as(factors, kind)),
                                        array::value_of(permutation).data,
                                        numpy::real_as(side, kind), transposed));
  });
}

Array solve(const Array& a, const Array& b) {
  return solving("solve", a, b, [&](const Array& side, Kind kind) {
    if (!kind.dtype.complex)
      return array_of(ops::solve(numpy::real_as(a, kind), numpy::real_as(side, kind)));
    return from_rows(
        ops::solve(as_blocks(numpy::complex_as(a, kind)), as_rows(numpy::complex_as(side, kind))));
  });
}

Array inv(const Array& a) {
  return operation("inv", [&] {
    const Kind kind = kind_for({a});
    return solve(a, numpy::eye(a.size(-1), a.size(-1), 0, kind.dtype));
  });
}

Array matrix_power(const Array& a, int count) {
  return operation("matrix_power", [&] {
    kind_for({a});
    require_square(a);
    if (count == 0)
      return numpy::broadcast_to(numpy::eye(a.size(-1), a.size(-1), 0, a.dtype()), a.shape());
    Array factor = count < 0 ? inv(a) : a;
    std::optional<Array> power;
    for (int left = count;; factor = numpy::matmul(factor, factor)) {
      if (left % 2 != 0) power = power ? numpy::matmul(*power, factor) : factor;
      left /= 2;
      if (left == 0) return power.value();
    }
  });
}

Qr qr(const Array& a, bool complete) {
  const Arrays results = operations("qr", [&] {
    const auto [q, r] = ops::qr(real_matrices(a), complete);
    return Arrays{like(a, q), like(a, r)};
  });
  return {results[0], results[1]};
}

Array vector_norm(const Array& x, const numpy::Over& axes, bool keep_dims, double order) {
  return operation("norm", [&] {
    const Kind kind{numpy::inexact(numpy::kind_of(x)).dtype.real};
    const Array wide = numpy::as(x, numpy::widened({{kind.dtype.real, x.dtype().complex}}));
    const numpy::Reducing how{.keep_dims = keep_dims};
    const auto total = [&](const Array& terms) { return numpy::sum(terms, axes, how); };
    const auto norm = [&] {
      if (order == 2) return numpy::sqrt(total(numpy::real(wide * numpy::conj(wide))));
      if (order == 0) return total(numpy::not_equal(wide, 0));
      const Array size = numpy::abs(wide);
      if (order == 1) return total(size);
      if (order == -INFINITY) return numpy::min(size, axes, how);
      if (order == INFINITY) return numpy::max(size, axes, {.keep_dims = keep_dims, .initial = 0});
      return numpy::power(total(numpy::power(size, order)), 1 / order);
    };
    return numpy::as(norm(), kind);
  });
}

Array det(const Array& a) {
  return operation("det", [&] { return like(a, ops::determinant(real_matrices(a))); });
}

LogDeterminant slogdet(const Array& a) {
  const Arrays results = operations("slogdet", [&] {
    const auto [sign, logarithm] = ops::log_determinant(real_matrices(a));
    return Arrays{like(a, sign), like(a, logarithm)};
  });
  return {results[0], results[1]};
}

}  // namespace treadle::linalg
