#include "ops/factorizations.h"

#include "base/error.h"
#include "ops/elimination.h"
#include "ops/linalg.h"
#include "ops/ops.h"
#include "ops/rules.h"

namespace treadle::ops {
namespace {

Array reversed(const Array& x) { return flip(flip(x, -1), -2); }
Array identity_like(const Array& a) {
  return identity_matrix(a.graph(), a.dtype(), a.size(-2), a.size(-1));
}
Array diagonal_of(const Array& a) {
  return slice(merge_axes(a, a.rank() - 2, a.rank()), -1, 0, a.size(-1), a.size(-1).value() + 1);
}

/// `x` with a constant size along `axis`.
Array pinned(const Array& x, int axis) {
  Shape shape = x.shape();
  shape[normalize_axis(axis, x.rank())] = x.guards().pin(x.size(axis));
  return reshape(x, shape);
}

Array as_matrices(const Array& a) {
  if (a.rank() < 2 || !is_float(a.dtype()) || compute_type(a.dtype()) != a.dtype())
    fail(ErrorKind::argument, "it needs matrices of float32 or float64, not ", a.type());
  return pinned(pinned(a, -1), -2);
}

Array as_square(const Array& a) {
  const Array matrices = as_matrices(a);
  if (matrices.size(-1) != matrices.size(-2))
    fail(ErrorKind::argument, "it needs square matrices, not ", a.type());
  return matrices;
}

/// `x` with the batch that it shares with `other`. Each has `own` more axes.
Array with_batch(const Array& x, const Array& other, int own = 2) {
  const Shape mine = x.shape();
  const Shape theirs = other.shape();
  Shape shape = broadcast_shapes({mine.begin(), mine.end() - own},
                                 {theirs.begin(), theirs.end() - 2}, x.guards());
  shape.insert(shape.end(), mine.end() - own, mine.end());
  return broadcast_to(x, shape);
}

Array as_right_side(const Array& b, const Array& a) {
  if (b.rank() < 2 || b.dtype() != a.dtype() || !b.guards().equal(b.size(-2), a.size(-1)))
    fail(ErrorKind::argument, "the right side ", b.type(), " does not fit the matrix ", a.type());
  return with_batch(as_matrices(b), a);
}

/// The derivative of a solve, whose operands start with the matrix and end with the right side:
/// the same solve again, for what the change of the matrix leaves of that of the right side.
Dual solve_again(Arrays operands, const Tangent& matrix, const Tangent& side,
                 const Itself& itself) {
  const Array x = itself(operands)[0];
  const Tangent rest = add_tangents(side, matrix ? Tangent(-matmul(*matrix, x)) : std::nullopt);
  if (!rest) return {{x}, {std::nullopt}};
  operands.back() = *rest;
  return {{x}, {itself(operands)[0]}};
}

/// With P a = L U, the change of P a is dL U + L dU. So L^-1 P da U^-1 is the sum of a strictly
/// lower and an upper matrix, which give the two. Identities make the factors square.
Dual lu_derivative(const Arrays& operands, const Tangents& tangents, const Itself& itself) {
  const Arrays results = itself(operands);
  const Array& both = results[0];
  const Dim rows = both.size(-2);
  const Dim columns = both.size(-1);
  const Array strict = pad(triangle_of(both, true, true), -1, 0, rows - columns);
  const Array lower = strict + identity_like(strict);
  const Array top = pad(triangle_of(both, false), -2, 0, columns - rows);
  const Array upper = where(iota(both.graph(), columns) < rows, top, top + identity_like(top));

  const Array moved = elimination::choose(tangents[0].value(), expand_dims(results[2], {-1}), -2);
  const Array half = solve_triangular(lower, moved, {.unit_diagonal = true});
  const Array mixed = turned(solve_triangular(turned(upper), turned(half), {}));
  const Array change =
      matmul(lower, triangle_of(mixed, true, true)) + matmul(triangle_of(mixed, false), upper);
  return {results, {change, std::nullopt, std::nullopt}};
}

/// -1 after an odd number of exchanges, else 1.
Array parity(const Lu& parts) {
  const Array& pivots = parts.pivots;
  const Array stays = equal(pivots, cast(iota(pivots.graph(), pivots.size(-1)), DType::i32));
  return cast(1 - 2 * (sum(cast(~stays, DType::i32), {-1}) & 1), parts.factors.dtype());
}

/// Laplace's expansion, whose derivatives are right for singular matrices too.
Array expand(const Array& a, int row, const Axes& columns) {
  const auto entry = [&](int column) { return pick(pick(a, -1, column), -1, row); };
  if (columns.size() == 1) return entry(columns[0]);
  std::optional<Array> total;
  for (int i = 0; i < std::ssize(columns); ++i) {
    Axes others = columns;
    others.erase(others.begin() + i);
    const Array term = entry(columns[i]) * expand(a, row + 1, others);
    total = !total ? term : map(i % 2 == 0 ? Fn::add : Fn::sub, {*total, term});
  }
  return total.value();
}

}  // namespace

Array identity_matrix(Graph& graph, DType dtype, const Dim& rows, const Dim& columns) {
  return cast(equal(iota(graph, rows, 0, 2), iota(graph, columns)), dtype);
}

Array triangle_of(const Array& a, bool lower, bool strict) {
  const Array row = iota(a.graph(), a.size(-2), 0, 2);
  const Array column = iota(a.graph(), a.size(-1));
  const Fn before = strict ? Fn::less : Fn::less_equal;
  return where(lower ? map(before, {column, row}) : map(before, {row, column}), a, 0);
}

Array solve_triangular(const Array& a, const Array& b, Triangle triangle) {
  const Array matrix = as_square(a);
  const Array side = as_right_side(b, matrix);
  const Array solved = composite(
      "solve_triangular", {with_batch(matrix, side), side},
      {{"lower", std::int64_t{triangle.lower}},
       {"unit_diagonal", std::int64_t{triangle.unit_diagonal}}},
      [&](const Array& a, const Array& b) {
        if (triangle.lower) return elimination::solve_lower(a, b, triangle.unit_diagonal);
        return flip(elimination::solve_lower(reversed(a), flip(b, -2), triangle.unit_diagonal), -2);
      });
  const auto jvp = [=](const Arrays& operands, const Tangents& tangents, const Itself& itself) {
    Tangent change = tangents[0];
    if (change) change = triangle_of(*change, triangle.lower, triangle.unit_diagonal);
    return solve_again(operands, change, tangents[1], itself);
  };
  const auto transpose = [=](const Knowns& operands, const Tangents& cotangents) {
    return Tangents{std::nullopt,
                    solve_triangular(turned(operands[0].value()), cotangents[0].value(),
                                     {!triangle.lower, triangle.unit_diagonal})};
  };
  return with_rules(solved, {.jvp = jvp, .transpose = transpose});
}

Array cholesky(const Array& a) {
  const Array factor = composite("cholesky", {as_square(a)}, {}, [](const Array& a) {
    if (a.size(-1) == 0) return a;
    // A failure spreads to the last element.
    const Array lower = elimination::cholesky(a);
    const Array last = slice(slice(lower, -1, a.size(-1) - 1, 1), -2, a.size(-1) - 1, 1);
    return triangle_of(where(is_nan(last), last, lower), true);
  });
  return with_derivative(factor, [](const Arrays&, const Array& lower, const Tangents& tangents) {
    const Array& given = tangents[0].value();
    const Array change = triangle_of(given, true) + turned(triangle_of(given, true, true));
    const Array both = solve_triangular(lower, turned(solve_triangular(lower, change, {})), {});
    return matmul(lower, (triangle_of(both, true) + triangle_of(both, true, true)) * 0.5);
  });
}

Lu lu(const Array& a) {
  const auto body = [](Graph&, const Arrays& operands) {
    const Lu parts = elimination::lu(operands[0]);
    return Arrays{parts.factors, parts.pivots, parts.permutation};
  };
  const Arrays parts =
      call_with_rules(a.graph(), "lu", {as_matrices(a)}, body, {.jvp = lu_derivative});
  return {parts[0], parts[1], parts[2]};
}

Array pivots_to_permutation(const Array& pivots, std::int64_t rows) {
  Shape shape = pivots.shape();
  shape.back() = rows;
  const auto step = [](const Array& j, const Arrays& constants, const Arrays& carries) {
    const Array& order = carries[0];
    const Array here = reshape(j, Shape(order.rank(), 1));
    const Array there = cast(elimination::choose(constants[0], here, -1), DType::i32);
    const Array i = cast(iota(order.graph(), order.size(-1)), DType::i32);
    return Arrays{where(equal(i, j), elimination::choose(order, there, -1),
                        where(equal(i, there), elimination::choose(order, here, -1), order))};
  };
  const Array exchanges = pinned(pivots, -1);
  const Array start = broadcast_to(cast(iota(pivots.graph(), rows), DType::i32), shape);
  return elimination::iterate(exchanges.size(-1).value(), {exchanges}, {start}, step)[0];
}

Array solve_factored(const Array& factors, const Array& permutation, const Array& b,
                     bool transposed) {
  const Array both = as_square(factors);
  const Array side = as_right_side(b, both);
  const Array order = with_batch(pinned(permutation, -1), side, 1);
  if (!transposed) {
    const Array moved = elimination::choose(side, expand_dims(order, {-1}), -2);
    return solve_triangular(both, solve_triangular(both, moved, {true, true}), {false});
  }
  const Array other = turned(both);
  const Array moved = solve_triangular(other, solve_triangular(other, side, {}), {false, true});
  const Array places = iota(b.graph(), both.size(-1));
  const Array found = equal(cast(expand_dims(order, {-2}), DType::i64), expand_dims(places, {-1}));
  return elimination::choose(moved, sum(where(found, places, 0), {-1}, kKeepDims), -2);
}

namespace {

/// The operands are the matrix, its factors and permutation, and the right side. The matrix is only
/// there for the derivative, which then need not pass through the factors.
Array solve_given(const Arrays& operands, bool transposed) {
  const Array solved = composite_of(
      "solve", operands, {{"transposed", std::int64_t{transposed}}},
      [=](const Arrays& in) { return solve_factored(in[1], in[2], in[3], transposed); });
  const auto jvp = [=](const Arrays& in, const Tangents& tangents, const Itself& itself) {
    const Tangent change = tangents[0] && transposed ? turned(*tangents[0]) : tangents[0];
    return solve_again(in, change, tangents[3], itself);
  };
  const auto transpose = [=](const Knowns& in, const Tangents& cotangents) {
    const Arrays next{in[0].value(), in[1].value(), in[2].value(), cotangents[0].value()};
    return Tangents{std::nullopt, std::nullopt, std::nullopt, solve_given(next, !transposed)};
  };
  return with_rules(solved, {.jvp = jvp, .transpose = transpose});
}

}  // namespace

Array solve(const Array& a, const Array& b) {
  const Array matrix = as_square(a);
  const Lu parts = lu(stop_gradient(matrix));
  return solve_given({matrix, parts.factors, parts.permutation, as_right_side(b, matrix)}, false);
}

std::pair<Array, Array> qr(const Array& a, bool complete) {
  return elimination::qr(as_matrices(a), complete);
}

Array determinant(const Array& a) {
  const Array matrix = as_square(a);
  const auto size = static_cast<int>(matrix.size(-1).value());
  if (size > 0 && size <= 3) return expand(matrix, 0, axis_range(0, size));
  const Lu parts = lu(matrix);
  return parity(parts) * reduce(Fn::mul, diagonal_of(parts.factors), {-1});
}

std::pair<Array, Array> log_determinant(const Array& a) {
  const Lu parts = lu(as_square(a));
  const Array diagonal = diagonal_of(parts.factors);
  return {parity(parts) * reduce(Fn::mul, sign(stop_gradient(diagonal)), {-1}),
          sum(log(abs(diagonal)), {-1})};
}

}  // namespace treadle::ops
