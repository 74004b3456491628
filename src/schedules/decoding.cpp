#include "schedules/decoding.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "schedules/prefetch.h"
#include "schedules/scaled.h"
#include "tiles/words.h"

namespace treadle::kernel {
namespace {

constexpr int kPanelVectors = 2;

/// Some rows of one panel. Their sums are numbered by rows, and then by vectors.
class PanelRows {
 public:
  PanelRows(const Context& context, const Product& product, Dim first_row, int rows,
            const Dim& panel)
      : b_(context.builder),
        product_(product),
        first_row_(std::move(first_row)),
        first_column_(panel * coded_panel_width(context.target)),
        rows_(rows),
        lanes_(coded_panel_width(context.target) / kPanelVectors) {}

  int rows() const { return rows_; }
  int sums() const { return rows_ * kPanelVectors; }
  int lanes() const { return lanes_; }
  Dim row(int sum) const { return first_row_ + sum / kPanelVectors; }
  /// The place of a sum's lanes among those of all the sums.
  Dim place(int sum) const { return sum * lanes_ + b_.lane(lanes_); }
  Dim column(int sum) const { return first_column_ + place(sum % kPanelVectors); }
  Cell cell(const Dim& batch, int sum) const {
    return {batch, row(sum), column(sum), b_.less(column(sum), product_.shape.columns)};
  }

 private:
  Builder& b_;
  const Product& product_;
  Dim first_row_;
  Dim first_column_;
  int rows_;
  int lanes_;
};

/// A workgroup's part of a product: a band of rows, which stay in its cache while the panels pass.
struct Band {
  Band(const Context& context, const Product& product, int most_rows) {
    Builder& builder = context.builder;
    const Shape grid{ceil_div(product.shape.rows, most_rows),
                     ceil_div(product.shape.columns, coded_panel_width(context.target))};
    const Index at = coordinates(builder, builder.workgroups(treadle::product(grid)), grid);
    first = at[0] * most_rows;
    rows = builder.min(product.shape.rows - first, most_rows);
    panel = at[1];
  }

  Dim first;
  Dim rows;
  Dim panel;
};

/// Adds the products of `run` floats from `start` on. Within such an unrolled run, shifts are
/// constants and weights share their words and scales.
void add_floats(const Product& product, const PanelRows& part, const Dim& start, int run,
                const std::vector<Variable>& totals) {
  const Value always = totals[0].declaration.builder->always();
  // Partial sums take turns, to hide the latency of each.
  const int chains = part.rows() == 1 ? 2 : 1;
  std::vector<std::vector<Value>> partials(totals.size());
  std::vector<std::optional<Value>> scales(kPanelVectors);
  // A scale that consecutive weights share multiplies their sum instead.
  const auto settle = [&](int vector) {
    for (int i = vector; i < part.sums(); i += kPanelVectors) {
      const std::vector<Value> parts = std::exchange(partials[i], {});
      if (parts.empty()) continue;
      const Scaled sum{std::accumulate(parts.begin() + 1, parts.end(), parts[0]), scales[vector]};
      totals[i].set(sum.added_to(totals[i].get()));
    }
  };
  for (int step = 0; step < run; ++step) {
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      const auto [code, scale] =
          factorized(product.right(0, part.column(vector), {start + step}, always));
      if (scale.value_or(always).id != scales[vector].value_or(always).id) settle(vector);
      scales[vector] = scale;
      for (int i = vector; i < part.sums(); i += kPanelVectors) {
        const Value term = product.left(0, part.row(i), {start + step}, always);
        if (std::ssize(partials[i]) < chains) {
          partials[i].push_back(term * code);
        } else {
          Value& chain = partials[i][step % chains];
          chain = fma(term, code, chain);
        }
      }
    }
  }
  for (int vector = 0; vector < kPanelVectors; ++vector) settle(vector);
}

/// Writes the kernel of a `BlockSum`. A block's codes are unpacked once, and all the rows of the
/// band pass them.
class BlockLoops {
 public:
  BlockLoops(const Context& context, const BlockSum& sum)
      : context_(context),
        b_(context.builder),
        sum_(sum),
        product_(sum.blocks),
        words_(static_cast<int>(product_.shape.depth[0].value())),
        width_(coded_panel_width(context.target)),
        band_(context, product_, band_rows()),
        totals_(b_.workgroup_memory(DType::f32, std::int64_t{band_rows()} * width_)) {}

  void run() const {
    const auto each_total = [&](const std::function<void(const Cell&, const Dim& place)>& visit) {
      b_.loop(band_.rows, [&](const Dim& row) {
        const PanelRows part = rows(row, 1);
        for (int i = 0; i < part.sums(); ++i) visit(part.cell(0, i), row * width_ + part.place(i));
      });
    };
    each_total([&](const Cell&, const Dim& place) {
      b_.store(totals_, place, b_.always(), b_.constant(DType::f32, 0));
    });
    // A single row uses each code as it is unpacked, and keeps its totals in registers.
    b_.branch(b_.less(band_.rows, 2), [&] { add_blocks(1); }, [&] { add_blocks(band_.rows); });
    each_total([&](const Cell& cell, const Dim& place) {
      product_.write(cell, b_.load(totals_, place, b_.always()));
    });
  }

 private:
  /// As many as leave room in the core's cache for the panels that pass.
  int band_rows() const {
    const std::int64_t row_bytes = context_.guards.example(product_.shape.batch) * words_ * 4;
    const std::uint64_t fitting = context_.target.workgroup_bytes / 2 / row_bytes;
    return static_cast<int>(std::clamp<std::uint64_t>(std::bit_floor(fitting), 32, 128));
  }

  PanelRows rows(const Dim& first, int count) const {
    return {context_, product_, band_.first + first, count, band_.panel};
  }

  void add_blocks(const Dim& count) const {
    // Several rows at a time hide the latency of their sums.
    const int together = context_.target.vector_registers / 8;
    b_.loop(product_.shape.batch, [&](const Dim& block) {
      std::vector<Value> codes;
      prefetching_weights(b_, [&] {
        const PanelRows part = rows(0, 1);
        for (int i = 0; i < words_ * kPanelVectors; ++i) {
          const Cell cell = part.cell(block, i % kPanelVectors);
          codes.push_back(product_.right(block, cell.column, {i / kPanelVectors}, cell.mask));
        }
        if (count == 1) add_block(block, codes, 0, 1);
      });
      if (count == 1) return;
      const Dim groups = count / together;
      b_.loop(groups,
              [&](const Dim& group) { add_block(block, codes, group * together, together); });
      b_.loop(count % together,
              [&](const Dim& row) { add_block(block, codes, groups * together + row, 1); });
    });
  }

  /// Where a CPU multiplies only pairs, products gather in the 16-bit halves of each lane for as
  /// many words as those cannot overflow. That takes half the multiplications.
  int words_in_halves() const {
    if (context_.target.byte_dot != Target::ByteDot::pairs) return 0;
    return std::numeric_limits<std::int16_t>::max() / (2 * 128 * std::max(sum_.greatest, 1));
  }

  void add_block(const Dim& block, std::span<const Value> codes, const Dim& first,
                 int count) const {
    const PanelRows part = rows(first, count);
    const auto zeros = [&](DType dtype) {
      return std::vector(part.sums(), b_.constant(Scalar{dtype, 0}, part.lanes()));
    };
    const int room = words_in_halves();
    std::vector<Value> sums = zeros(DType::i32);
    std::vector<Value> halves = zeros(DType::u32);
    for (int word = 0; word < words_; ++word) {
      for (int i = 0; i < part.sums(); ++i) {
        const Value left = product_.left(block, part.row(i), {word}, b_.always());
        Value& sum = room > 0 ? halves[i] : sums[i];
        sum = multiply_add(codes[word * kPanelVectors + i % kPanelVectors], left, sum, DType::u8);
      }
      if (room == 0 || ((word + 1) % room != 0 && word + 1 < words_)) continue;
      const Value ones = b_.constant(DType::i16, 0x0101);
      for (int i = 0; i < part.sums(); ++i)
        sums[i] = multiply_add(halves[i], ones, sums[i], DType::i16);
      halves = zeros(DType::u32);
    }
    for (int i = 0; i < part.sums(); ++i) {
      const Dim place = first * width_ + part.place(i);
      const Scaled term = factorized(sum_.term(part.cell(block, i), sums[i]));
      b_.store(totals_, place, b_.always(), term.added_to(b_.load(totals_, place, b_.always())));
    }
  }

  const Context& context_;
  Builder& b_;
  const BlockSum& sum_;
  const Product& product_;
  int words_;  ///< In a block.
  int width_;
  Band band_;
  MemoryRef totals_;
};

}  // namespace

bool schedule_if_thin(const Context& context, const Product& product) {
  if (context.guards.less(kMostDecodingRows, product.shape.rows)) return false;
  Builder& builder = context.builder;
  const Dim& depth = product.shape.depth[0];
  const auto run = static_cast<int>(std::gcd(depth.divisor(), 32));
  const Band band(context, product, kMostDecodingRows);
  const auto multiply = [&](const Dim& first, int rows) {
    const PanelRows part(context, product, band.first + first, rows, band.panel);
    std::vector<Variable> totals;
    while (std::ssize(totals) < part.sums())
      totals.push_back(builder.variable(builder.constant(Scalar{DType::f32, 0}, part.lanes())));
    builder.loop(depth / run, [&](const Dim& number) {
      prefetching_weights(builder, [&] { add_floats(product, part, number * run, run, totals); });
    });
    for (int i = 0; i < part.sums(); ++i) product.write(part.cell(0, i), totals[i].get());
  };
  const auto most =
      static_cast<int>(std::min<std::int64_t>(product.shape.rows.range().max, kMostDecodingRows));
  builder.branch(
      builder.less(most - 1, band.rows), [&] { multiply(0, most); },
      [&] { builder.loop(band.rows, [&](const Dim& row) { multiply(row, 1); }); });
  return true;
}

void schedule(const Context& context, const BlockSum& sum) { BlockLoops(context, sum).run(); }

}  // namespace treadle::kernel
