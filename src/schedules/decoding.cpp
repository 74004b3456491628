#include "schedules/decoding.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "schedules/scaled.h"
#include "tiles/words.h"

namespace treadle::kernel {
namespace {

/// The rows of a CPU's workgroup. They stay in its cache while the panels pass.
constexpr int kBandRows = 32;

/// One thread's sums, for a few rows of one panel. It takes the depth in unrolled runs, within
/// which shifts are constants and weights share their words and scales.
class PanelSums {
 public:
  PanelSums(const Context& context, const Product& product, Dim first_row, int rows,
            const Dim& panel)
      : b_(context.builder),
        target_(context.target),
        product_(product),
        first_row_(std::move(first_row)),
        first_column_(panel * coded_panel_width(target_)),
        rows_(rows),
        vectors_(target_.is_gpu() ? 1 : 2),
        lanes_(coded_panel_width(target_) / vectors_),
        totals_(zeros(DType::f32)) {}

  /// Adds the products of `run` floats from `start` on.
  void add_floats(const Dim& start, int run, Value wanted) {
    // Partial sums take turns, to hide the latency of each.
    const int chains = rows_ == 1 && !target_.is_gpu() ? 2 : 1;
    std::vector<std::vector<Value>> partials(totals_.size());
    std::vector<std::optional<Value>> scales(vectors_);
    // A scale that consecutive weights share multiplies their sum instead.
    const auto settle = [&](int vector) {
      for (int i = vector; i < std::ssize(totals_); i += vectors_) {
        const std::vector<Value> parts = std::exchange(partials[i], {});
        if (parts.empty()) continue;
        add(i, {std::accumulate(parts.begin() + 1, parts.end(), parts[0]), scales[vector]}, wanted);
      }
    };
    for (int step = 0; step < run; ++step) {
      for (int vector = 0; vector < vectors_; ++vector) {
        const auto [code, scale] =
            factorized(product_.right(0, column(vector), {start + step}, b_.always()));
        if (scale.value_or(wanted).id != scales[vector].value_or(wanted).id) settle(vector);
        scales[vector] = scale;
        for (int i = vector; i < std::ssize(totals_); i += vectors_) {
          const Value term = left(0, i, start, run, step);
          if (std::ssize(partials[i]) < chains) {
            partials[i].push_back(term * code);
          } else {
            Value& chain = partials[i][step % chains];
            chain = fma(term, code, chain);
          }
        }
      }
    }
    for (int vector = 0; vector < vectors_; ++vector) settle(vector);
  }

  /// Where a CPU multiplies only pairs, products gather in the 16-bit halves of each lane for as
  /// long as those cannot overflow. That takes half the multiplications.
  void add_block(const BlockSum& sum, const Dim& block, Value wanted) {
    const Dim& words = product_.shape.depth[0];
    const int room =
        std::numeric_limits<std::int16_t>::max() / (2 * 128 * std::max(sum.greatest, 1));
    const std::vector<Variable> products = zeros(DType::i32);
    if (target_.byte_dot == Target::ByteDot::pairs && room > 0) {
      const std::int64_t count = std::gcd(words.divisor(), std::bit_floor<unsigned>(room));
      b_.loop(words / count, [&](const Dim& number) {
        const std::vector<Variable> halves = zeros(DType::u32);
        add_words(halves, block, number * count, count);
        const Value ones = b_.constant(DType::i16, 0x0101);
        for (std::size_t i = 0; i < halves.size(); ++i)
          products[i].set(multiply_add(halves[i].get(), ones, products[i].get(), DType::i16));
      });
    } else {
      add_words(products, block, 0, words);
    }
    for (int i = 0; i < std::ssize(totals_); ++i) {
      const Cell cell{block, row(i), column(i), exists(i)};
      add(i, factorized(sum.term(cell, products[i].get())), wanted);
    }
  }

  /// `combine` adds up what the threads that share the panel have.
  void write(const std::function<Value(Value)>& combine, Value wanted) const {
    for (int i = 0; i < std::ssize(totals_); ++i) {
      const Value mask = wanted & b_.less(first_row_ + i / vectors_, product_.shape.rows);
      product_.write({0, row(i), column(i), mask & exists(i)}, combine(totals_[i].get()));
    }
  }

 private:
  std::vector<Variable> zeros(DType dtype) const {
    std::vector<Variable> variables;
    while (std::ssize(variables) < rows_ * vectors_)
      variables.push_back(b_.variable(b_.constant(Scalar{dtype, 0}, lanes_)));
    return variables;
  }

  // Sums are numbered by rows, and then by vectors. A GPU's rows past the end repeat the last.
  Dim row(int sum) const {
    const Dim number = first_row_ + sum / vectors_;
    return target_.is_gpu() ? b_.min(number, product_.shape.rows - 1) : number;
  }
  Dim column(int sum) const { return first_column_ + sum % vectors_ * lanes_ + b_.lane(lanes_); }
  Value exists(int sum) const { return b_.less(column(sum), product_.shape.columns); }

  /// A CPU broadcasts each element as it loads it, and a GPU loads the whole run.
  Value left(const Dim& batch, int sum, const Dim& start, int run, int step) const {
    if (!target_.is_gpu()) return product_.left(batch, row(sum), {start + step}, b_.always());
    return slice(product_.left(batch, row(sum), {start + b_.lane(run)}, b_.always()), step, 1);
  }

  /// With several rows, LLVM would spill the sums of a long run.
  void add_words(const std::vector<Variable>& sums, const Dim& block, const Dim& first,
                 const Dim& count) {
    const auto run =
        static_cast<int>(std::gcd(count.divisor(), rows_ == 1 || target_.is_gpu() ? 8 : 2));
    b_.loop(count / run, [&](const Dim& number) {
      const Dim start = first + number * run;
      for (int step = 0; step < run; ++step) {
        for (int i = 0; i < std::ssize(sums); ++i) {
          const Value codes = product_.right(block, column(i), {start + step}, exists(i));
          sums[i].set(
              multiply_add(codes, left(block, i, start, run, step), sums[i].get(), DType::u8));
        }
      }
    });
  }

  void add(int sum, const Scaled& term, Value wanted) {
    const Value before = totals_[sum].get();
    totals_[sum].set(select(wanted, term.added_to(before), before));
  }

  Builder& b_;
  const Target& target_;
  const Product& product_;
  Dim first_row_;
  Dim first_column_;
  int rows_;
  int vectors_;
  int lanes_;
  std::vector<Variable> totals_;
};

/// Adds step `number` of the depth, unless it is not `wanted`.
using Step = std::function<void(PanelSums&, const Dim& number, Value wanted)>;

void with_vectors(const Context& context, const Product& product, const Dim& steps,
                  const Step& step) {
  Builder& builder = context.builder;
  const Dim& rows = product.shape.rows;
  const Shape grid{ceil_div(rows, kBandRows),
                   ceil_div(product.shape.columns, coded_panel_width(context.target))};
  const Index at = coordinates(builder, builder.workgroups(treadle::product(grid)), grid);
  const Dim first = at[0] * kBandRows;
  const Dim count = builder.min(rows - first, kBandRows);
  const auto take = [&](const Dim& row, int together) {
    PanelSums sums(context, product, first + row, together, at[1]);
    builder.loop(steps, [&](const Dim& number) { step(sums, number, builder.always()); });
    sums.write(std::identity(), builder.always());
  };
  const auto most = static_cast<int>(std::min<std::int64_t>(rows.range().max, kMostDecodingRows));
  builder.loop(count / most, [&](const Dim& number) { take(number * most, most); });
  builder.loop(count % most, [&](const Dim& number) { take(count / most * most + number, 1); });
}

}  // namespace

bool schedule_if_thin(const Context& context, const Product& product) {
  if (context.guards.less(kMostDecodingRows, product.shape.rows)) return false;
  const Dim& depth = product.shape.depth[0];
  auto run = static_cast<int>(std::gcd(depth.divisor(), 32));
  with_vectors(context, product, depth / run,
               [&](PanelSums& sums, const Dim& number, Value wanted) {
                 sums.add_floats(number * run, run, wanted);
               });
  return true;
}

void schedule(const Context& context, const BlockSum& sum) {
  with_vectors(
      context, sum.blocks, sum.blocks.shape.batch,
      [&](PanelSums& sums, const Dim& block, Value wanted) { sums.add_block(sum, block, wanted); });
}

}  // namespace treadle::kernel
