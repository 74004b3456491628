// Every step works on whole arrays under masks, so that all steps have the same shapes and one body
// serves them all.

#include "ops/elimination.h"

#include <algorithm>
#include <cmath>

#include "ops/ops.h"

namespace treadle::ops::elimination {
namespace {

/// Up to this size, steps are written out and elements have fixed places.
constexpr std::int64_t kTiny = 6;
/// The rows or columns that are eliminated one by one between two products.
constexpr std::int64_t kBlock = 32;

std::int64_t size_of(const Array& x, int axis) { return x.size(axis).value(); }
Array count_along(const Array& x, int axis) {
  return cast(iota(x.graph(), x.size(axis), normalize_axis(axis, x.rank()), x.rank()), DType::i32);
}
Array transposed(const Array& x) { return swap_axes(x, -1, -2); }

/// As `iterate`, but always a Scan: the steps over blocks are too long to compile several times.
Arrays loop(std::int64_t count, const Arrays& constants, const Arrays& carries, const Step& step) {
  Graph& graph = carries[0].graph();
  Arrays operands = constants;
  operands.insert(operands.end(), carries.begin(), carries.end());
  std::vector<TensorType> types = types_of(operands);
  types.push_back({DType::i32, {}});
  const Subgraph body = trace(graph, types, [&](Graph&, const Arrays& in) {
    const auto first_carry = in.begin() + std::ssize(constants);
    return step(in.back(), {in.begin(), first_carry}, {first_carry, in.end() - 1});
  });
  operands.push_back(cast(iota(graph, count), DType::i32));
  return apply_all(
      graph,
      prim::Scan{body, count, static_cast<int>(constants.size()), static_cast<int>(carries.size())},
      operands);
}

/// The elements at one `position` of `axis`, which stays.
Array at(const Array& x, int axis, const Array& position) {
  if (const auto* known = x.graph()[position.id()].as<prim::Constant>())
    return slice(x, axis, known->value[0].to_int(), 1);
  return take(x, reshape(position, {1}), axis);
}

/// Splits `axis`, which is negative, into blocks.
Array in_blocks(const Array& x, int axis) {
  return split_axis(x, axis, {size_of(x, axis) / kBlock, kBlock});
}
Array block_of(const Array& x, int axis, const Array& number) {
  return take(in_blocks(x, axis), number, axis - 1);
}

/// Replaces block `number` of the rows of a matrix that is `in_blocks`. It is done in place.
Array with_block(const Array& blocks, const Array& number, const Array& rows) {
  Axes follows = axis_range(0, rows.rank());
  follows.insert(follows.end() - 2, prim::kIndexed);
  return ops::apply(prim::Scatter{.follows = follows, .unique = true},
                    {blocks, rows, broadcast_to(number, rows.shape())});
}
Array merged(const Array& blocks) {
  return merge_axes(blocks, blocks.rank() - 3, blocks.rank() - 1);
}

Array padded(const Array& x, int axis) {
  return pad(x, axis, 0, round_up(x.size(axis), kBlock) - x.size(axis));
}

/// Continues a square matrix with the identity, to whole blocks.
Array padded_square(const Array& a) {
  const Array wide = padded(padded(a, -1), -2);
  if (wide.size(-1) == a.size(-1)) return a;
  const Array row = count_along(wide, -2);
  return where(equal(row, count_along(wide, -1)) & (row >= a.size(-1)), 1, wide);
}

Array corner(const Array& x, const Array& like) {
  return slice(slice(x, -1, 0, like.size(-1)), -2, 0, like.size(-2));
}

Array substitute(const Array& a, const Array& b, bool unit_diagonal) {
  const auto step = [=](const Array& j, const Arrays& constants, const Arrays& carries) {
    const Array& x = carries[0];
    const Array column = at(constants[0], -1, j);
    const Array solved = unit_diagonal ? at(x, -2, j) : at(x, -2, j) / at(column, -2, j);
    const Array row = count_along(x, -2);
    return Arrays{where(row > j, x - column * solved, where(equal(row, j), solved, x))};
  };
  return iterate(size_of(a, -1), {a}, {b}, step)[0];
}

Array positive(const Array& pivot) { return where(pivot > 0, pivot, NAN); }

/// Turns rows of a symmetric matrix, from which all earlier rows have been eliminated, into rows of
/// L'. Their diagonal starts in column `first`.
Array cholesky_rows(const Array& rows, const Array& first) {
  const auto step = [](const Array& j, const Arrays& constants, const Arrays& carries) {
    const Array& x = carries[0];
    const Array current = at(x, -2, j);
    const Array square_part =
        x.size(-2) == x.size(-1)
            ? current
            : choose(current, constants[0] + transposed(count_along(x, -2)), -1);
    const Array factors = transposed(square_part) / positive(at(square_part, -1, j));
    return Arrays{where(count_along(x, -2) > j, x - factors * current, x)};
  };
  const Array done = iterate(size_of(rows, -2), {first}, {rows}, step)[0];
  const Array diagonal = count_along(done, -2) + first;
  const Array roots = sqrt(positive(choose(done, diagonal, -1)));
  return where(count_along(done, -1) >= diagonal, done / roots, 0);
}

/// L' of a symmetric matrix of whole blocks, of which only the upper triangle is read. A loop keeps
/// its shapes, and so works on what is already zero too. Several `phases` each leave less.
Array cholesky_blocks(const Array& a, std::int64_t phases) {
  const std::int64_t size = size_of(a, -1);
  const std::int64_t height = size / kBlock / phases * kBlock;
  const Array rows = in_blocks(slice(a, -2, 0, height), -2);
  const auto step = [](const Array& k, const Arrays& constants, const Arrays& carries) {
    const Array done = merged(carries[0]);
    const Array rest = take(constants[0], k, -3) - matmul(transposed(block_of(done, -1, k)), done);
    return Arrays{with_block(carries[0], k, cholesky_rows(rest, k * kBlock))};
  };
  const Array start = full(a.graph(), rows.type(), 0);
  const Array top = merged(loop(size_of(rows, -3), {rows}, {start}, step)[0]);
  if (phases == 1) return top;
  const auto after = [&](const Array& x, int axis) {
    return slice(x, axis, height, size - height);
  };
  const Array rest = after(after(a, -1), -2) - matmul(transposed(after(top, -1)), after(top, -1));
  return concatenate({top, pad(cholesky_blocks(rest, phases - 1), -1, height, 0)}, -2);
}

Array origin(const Array& like) { return Operand(0).in(like.graph(), DType::i32); }

/// Positions along the last axis, for each matrix of a batch.
Array unmoved(const Array& matrices) {
  Shape shape = matrices.shape();
  shape.end()[-2] = 1;
  return broadcast_to(count_along(matrices, -1), shape);
}

/// Eliminates columns of a matrix, given as rows so that vectors run along them. Their diagonal
/// starts at `first`. Gives them, the `pivots` with theirs filled in, and the permutation.
Arrays lu_columns(const Array& columns, const Array& pivots, const Array& first,
                  std::int64_t count) {
  const auto step = [](const Array& j, const Arrays& constants, const Arrays& carries) {
    const Array& x = carries[0];
    const Array diagonal = x.size(-2) == x.size(-1) ? j : constants[0] + j;
    const Array i = count_along(x, -1);
    const Array best =
        cast(arg_reduce(Fn::max, where(i >= diagonal, abs(at(x, -2, j)), -1), -1, kKeepDims),
             DType::i32);
    const auto exchanged = [&](const Array& y) {
      return where(equal(i, diagonal), choose(y, best, -1),
                   where(equal(i, best), at(y, -1, diagonal), y));
    };
    const Array top = choose(x, best, -1);
    const Array pivot = at(top, -2, j);
    const Array factors = exchanged(at(x, -2, j)) / where(equal(pivot, 0), 1, pivot);
    const Array column = count_along(x, -2);
    const Array moved = exchanged(x);
    const Array below = where(column > j, moved - factors * top, factors);
    return Arrays{where((i > diagonal) & (column >= j), below, moved),
                  where(equal(i, diagonal), best, carries[1]), exchanged(carries[2])};
  };
  return iterate(count, {first}, {columns, pivots, unmoved(columns)}, step);
}

/// Eliminates block `number` of the columns, and takes it from all that follows.
Arrays lu_block(const Array& number, const Arrays& /*constants*/, const Arrays& carries) {
  const Arrays panel =
      lu_columns(transposed(block_of(carries[0], -1, number)), carries[1], number * kBlock, kBlock);
  const Array a = choose(carries[0], transposed(panel[2]), -2);
  const Array left = transposed(panel[0]);
  const Array top_rows = choose(carries[0], transposed(block_of(panel[2], -1, number)), -2);
  const Array top = substitute(block_of(left, -2, number), top_rows, true);

  // Axes: block and place of the row, then of the column.
  const auto tiled = [](const Array& x) { return in_blocks(in_blocks(x, -1), -3); };
  const Array old = tiled(a);
  const Array row = count_along(old, -4);
  const Array column = count_along(old, -2);
  const Array right = where(row > number, old - tiled(matmul(left, top)),
                            where(equal(row, number), tiled(top), old));
  const Array next = where(column > number, right, where(equal(column, number), tiled(left), old));
  return {reshape(next, a.shape()), panel[1], choose(carries[2], panel[2], -1)};
}

/// Reflects each row of `x` in the plane across `v`, whose squared length is 2, or else 0.
Array reflected(const Array& x, const Array& v) { return x - sum(x * v, {-1}, kKeepDims) * v; }

/// Clears column `j` below the diagonal. Carries: the columns as rows, and the reflections so far.
Arrays householder(const Array& j, const Arrays& /*constants*/, const Arrays& carries) {
  const Array column = at(carries[0], -2, j);
  const Array i = count_along(column, -1);
  const Array head = at(column, -1, j);
  const Array tail = where(i > j, column, 0);
  const Array rest = sum(square(tail), {-1}, kKeepDims);
  const Array idle = equal(rest, 0);
  const Array length = sqrt(where(idle, 1, square(head) + rest));
  const Array moved = where(head < 0, head - length, head + length);
  const Array v = where(idle, 0, where(equal(i, j), moved, tail) / sqrt(length * abs(moved)));
  return {reflected(carries[0], v), where(equal(count_along(carries[1], -2), j), v, carries[1])};
}

}  // namespace

Arrays iterate(std::int64_t count, const Arrays& constants, Arrays carries, const Step& step) {
  if (count > kTiny) return loop(count, constants, carries, step);
  for (std::int64_t j = 0; j < count; ++j)
    carries = step(Operand(j).in(carries[0].graph(), DType::i32), constants, carries);
  return carries;
}

Array choose(const Array& x, const Array& indices, int axis) {
  Shape shape = x.shape();
  shape[normalize_axis(axis, x.rank())] = indices.size(axis);
  if (size_of(x, axis) > kTiny) return take_along_axis(x, broadcast_to(indices, shape), axis);
  Array chosen =
      broadcast_to(slice(x, axis, 0, std::min<std::int64_t>(size_of(x, axis), 1)), shape);
  for (std::int64_t i = 1; i < size_of(x, axis); ++i)
    chosen = where(equal(indices, i), slice(x, axis, i, 1), chosen);
  return chosen;
}

Array solve_lower(const Array& a, const Array& b, bool unit_diagonal) {
  if (size_of(a, -1) <= kBlock) return substitute(a, b, unit_diagonal);
  // The blocks on the diagonal are inverted all at once, which leaves only products to the loop.
  const Array rows = in_blocks(padded_square(a), -2);
  const Array block = count_along(rows, -3);
  const Array diagonal =
      choose(rows, block * kBlock + cast(iota(a.graph(), kBlock), DType::i32), -1);
  const Array identity = identity_matrix(a.graph(), a.dtype(), kBlock, kBlock);
  const Array inverses =
      substitute(diagonal, broadcast_to(identity, diagonal.shape()), unit_diagonal);
  const Array before = where(count_along(rows, -1) < block * kBlock, rows, 0);
  const Array sides = in_blocks(padded(b, -2), -2);
  const auto step = [](const Array& k, const Arrays& constants, const Arrays& carries) {
    const Array rest =
        take(constants[2], k, -3) - matmul(take(constants[1], k, -3), merged(carries[0]));
    return Arrays{with_block(carries[0], k, matmul(take(constants[0], k, -3), rest))};
  };
  const Array start = full(a.graph(), sides.type(), 0);
  return corner(merged(loop(size_of(rows, -3), {inverses, before, sides}, {start}, step)[0]), b);
}

Array cholesky(const Array& a) {
  if (size_of(a, -1) <= kBlock) return transposed(cholesky_rows(transposed(a), origin(a)));
  const std::int64_t phases = std::clamp<std::int64_t>(size_of(a, -1) / 200, 1, 4);
  return transposed(corner(cholesky_blocks(padded_square(transposed(a)), phases), a));
}

Lu lu(const Array& a) {
  const std::int64_t count = std::min(size_of(a, -1), size_of(a, -2));
  Arrays done;
  if (count <= kBlock) {
    done = lu_columns(transposed(a), unmoved(transposed(a)), origin(a), count);
    done[0] = transposed(done[0]);
  } else {
    // Rows and columns of zeros are never chosen, and change nothing.
    const Array whole = padded(padded(a, -1), -2);
    const Array start = unmoved(transposed(whole));
    done = loop(ceil_div(count, kBlock).value(), {}, {whole, start, start}, lu_block);
  }
  return {corner(done[0], a), slice(squeeze(done[1], {-2}), -1, 0, count),
          slice(squeeze(done[2], {-2}), -1, 0, a.size(-2))};
}

std::pair<Array, Array> qr(const Array& a, bool complete) {
  const std::int64_t count = std::min(size_of(a, -1), size_of(a, -2));
  const Array columns = transposed(a);
  const Array none = full(a.graph(), slice(columns, -2, 0, count).type(), 0);
  const Arrays done = iterate(count, {}, {columns, none}, householder);

  Shape shape = columns.shape();
  const Dim kept = shape.end()[-2] = complete ? a.size(-2) : count;
  const Array start = broadcast_to(identity_matrix(a.graph(), a.dtype(), kept, a.size(-2)), shape);
  const auto step = [](const Array& j, const Arrays& constants, const Arrays& carries) {
    return Arrays{reflected(carries[0], at(constants[0], -2, j))};
  };
  return {transposed(iterate(count, {flip(done[1], -2)}, {start}, step)[0]),
          triangle_of(slice(transposed(done[0]), -2, 0, kept), false)};
}

}  // namespace treadle::ops::elimination
