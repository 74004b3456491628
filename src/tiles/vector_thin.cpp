#include "tiles/vector_thin.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "tiles/vector_loop.h"

namespace treadle::kernel {
namespace {

bool is_consecutive(Builder& builder, const Factor& factor, const Dim& outer, const Dim& depth) {
  const int before = builder.scattered_accesses();
  factor.read(outer, {depth}, builder.always());
  return builder.scattered_accesses() == before;
}

/// Adds the lanes of `a`, and those of `b`, that are `distance` apart. The sums of `b` are in the
/// lanes that have that bit.
Value fold_pair(Value a, Value b, int distance) {
  const int lanes = a.lanes();
  std::vector<int> near(lanes);
  std::vector<int> far(lanes);
  for (int i = 0; i < lanes; ++i) {
    near[i] = ((i & distance) != 0 ? lanes : 0) + i;
    far[i] = near[i] ^ distance;
  }
  const std::array both{a, b};
  return permute(both, std::move(near)) + permute(both, std::move(far));
}

/// Rows of a product that share the loads of the right factor.
struct ThinRows {
  Builder& builder;
  const TileProduct& product;
  const Factor& ahead;
  const Tiler::Sink& sink;
  int lanes;
  int vectors;  ///< How many sums of each row the registers hold.
  Dim first_row;
  int rows;

  std::vector<Variable> zeros(int count, int width) const {
    const Value zero = builder.constant(Scalar{compute_type(product.factors), 0}, width);
    std::vector<Variable> totals(count);
    std::ranges::generate(totals, [&] { return builder.variable(zero); });
    return totals;
  }
  Value left(int row, const Dim& depth, Value mask) const {
    const Value value = product.left.tile != nullptr
                            ? product.left.tile->get({first_row + row, depth, mask})
                            : product.left.read(first_row + row, {depth}, mask);
    return select(mask, value, value.like(0));
  }
  Value right(const Dim& column, const Dim& depth, Value mask) const {
    const Value value = product.right.read(column, {depth}, mask);
    return select(mask, value, value.like(0));
  }
  std::optional<Builder::Source> source(const Factor& factor, const Dim& column,
                                        const Dim& depth) const {
    Value value = factor.read(column, {depth}, builder.always());
    if (builder[value].op == Op::cast) value.id = builder[value].operands[0];
    return builder.source_of(value);
  }
  /// Fetches the lines of `count` elements of `ahead`, from one on.
  void fetch_ahead(const Dim& column, const Dim& depth, const Dim& count) const {
    const auto start = ahead.read ? source(ahead, column, depth) : std::nullopt;
    if (!start) return;
    const int line = 64 / byte_width(builder[start->memory].dtype);
    const auto fetch = [&](const Dim& i) {
      builder.prefetch(start->memory, start->offset + i * line, 2);
    };
    builder.loop(ceil_div(count, line), fetch, /*unroll=*/0);
  }

  /// Adds up the right factor's rows, each times an element of the left.
  void along_columns() const {
    const auto most = static_cast<std::uint64_t>(product.columns.range().max);
    const int width = static_cast<int>(std::bit_ceil(
        std::clamp<std::uint64_t>(most, lanes, std::min(kThinWidth, vectors * lanes))));
    const int count = width / lanes;
    std::vector<int> all(width);
    std::iota(all.begin(), all.end(), 0);
    vector_loop(builder, product.columns, width, [&](const Dim& column, Value mask) {
      const Dim first = column - builder.lane(width);
      const std::vector<Variable> totals = zeros(rows * count, lanes);
      builder.loop(product.depth[0], [&](const Dim& depth) {
        fetch_ahead(first, depth, width);
        add_terms(totals, depth, builder.always(), [&](int i) {
          const Dim own = first + i * lanes + builder.lane(lanes);
          return right(own, depth, mask.is_true() ? mask : builder.less(own, product.columns));
        });
      });
      for (int row = 0; row < rows; ++row) {
        std::vector<Value> sums(count);
        for (int i = 0; i < count; ++i) sums[i] = totals[row * count + i].get();
        sink({first_row + row, column, mask}, permute(sums, all));
      }
    });
  }

  /// Adds each row's left factor times each of some vectors to its `totals`.
  void add_terms(const std::vector<Variable>& totals, const Dim& depth, Value mask,
                 const std::function<Value(int)>& vector) const {
    const int count = static_cast<int>(totals.size()) / rows;
    std::vector<Value> lefts(rows);
    for (int row = 0; row < rows; ++row) lefts[row] = left(row, depth, mask);
    for (int i = 0; i < count; ++i) {
      const Value terms = vector(i);
      for (int row = 0; row < rows; ++row) {
        const Variable& total = totals[row * count + i];
        total.set(fma(lefts[row], terms, total.get()));
      }
    }
  }

  /// For each row, the dot products with `count` columns, each still spread over the lanes that
  /// are a multiple of `count` apart.
  std::vector<Value> dots(const Dim& first, int count) const {
    std::vector<Value> sums;
    if (count > vectors) {
      sums = dots(first, count / 2);
      const std::vector<Value> later = dots(first + count / 2, count / 2);
      for (int row = 0; row < rows; ++row) sums[row] = fold_pair(sums[row], later[row], count / 2);
      return sums;
    }
    const std::vector<Variable> totals = zeros(rows * count, lanes);
    std::vector<Dim> columns(count);
    for (int i = 0; i < count; ++i) columns[i] = builder.min(first + i, product.columns - 1);
    const Dim later = builder.min(first + 2 * lanes, product.columns - count);
    for (const Dim& column : columns) fetch_ahead(column, 0, product.depth[0]);
    vector_loop(builder, product.depth[0], lanes, [&](const Dim& depth, Value mask) {
      add_terms(totals, depth, mask, [&](int i) {
        const auto next = source(product.right, later + i, depth - builder.lane(lanes));
        if (next && !ahead.read) builder.prefetch(next->memory, next->offset, 2);
        return right(columns[i], depth, mask);
      });
    });
    for (const Variable& total : totals) sums.push_back(total.get());
    for (int distance = 1; distance < count; distance *= 2) {
      for (std::size_t i = 0; 2 * i < sums.size(); ++i)
        sums[i] = fold_pair(sums[2 * i], sums[2 * i + 1], distance);
      sums.resize(sums.size() / 2);
    }
    return sums;
  }

  /// Takes a dot product for each lane, and adds across all of them at once.
  void along_depth() const {
    builder.loop(ceil_div(product.columns, lanes), [&](const Dim& step) {
      const Dim column = step * lanes + builder.lane(lanes);
      for (int row = 0; const Value sums : dots(step * lanes, lanes))
        sink({first_row + row++, column, builder.less(column, product.columns)}, sums);
    });
  }
};

}  // namespace

bool can_multiply_thinly(Builder& builder, const TileProduct& product, int lanes) {
  if (product.right.packed || product.depth.size() != 1 || !is_float(product.factors)) return false;
  const Dim lane = builder.lane(lanes);
  return is_consecutive(builder, product.right, lane, 0) ||
         (is_consecutive(builder, product.right, 0, lane) &&
          (product.left.tile != nullptr || is_consecutive(builder, product.left, 0, lane)));
}

void multiply_thinly(Builder& builder, const Target& target, const TileProduct& product,
                     const Factor& ahead, const Tiler::Sink& sink) {
  constexpr int kMostTogether = 4;
  const int lanes = target.vector_bytes / byte_width(compute_type(product.factors));
  const bool by_columns = is_consecutive(builder, product.right, builder.lane(lanes), 0);
  const auto multiply = [&](const Dim& first, int rows) {
    const auto vectors = static_cast<int>(std::bit_floor((target.vector_registers - 4U) / rows));
    const ThinRows some{builder, product, ahead, sink, lanes, vectors, first, rows};
    by_columns ? some.along_columns() : some.along_depth();
  };
  // Rows whose number varies go in groups that divide it.
  int together = kMostTogether;
  while (!product.rows.is_constant() && product.rows.divisor() % together != 0) --together;
  builder.loop(product.rows / together,
               [&](const Dim& number) { multiply(number * together, together); });
  if (const Dim rest = product.rows % together; rest != 0)
    multiply(product.rows - rest, static_cast<int>(rest.value()));
}

}  // namespace treadle::kernel
