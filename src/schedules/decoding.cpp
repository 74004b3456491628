#include "schedules/decoding.h"

#include <algorithm>
#include <numeric>

#include "schedules/sweep.h"

namespace treadle::kernel {
namespace {

/// With more rows, tiles decode a slab once for all of them.
constexpr int kMostRows = 4;

/// A weight as `code * scale`, if its last step is a multiplication.
struct Scaled {
  Value code;
  std::optional<Value> scale;
};

Scaled factorized(Value weight) {
  const Instruction& last = (*weight.builder)[weight];
  if (last.op != Op::map || last.fn() != Fn::mul) return {weight};
  return {{weight.builder, last.operands[0]}, Value{weight.builder, last.operands[1]}};
}

/// What one thread does: it has all the rows of a few vectors of columns, and takes the depth in
/// unrolled runs. Within a run, shifts are constants and weights share their words and scales.
class ThinSums {
 public:
  struct Plan {
    int rows;
    int lanes;
    int vectors;
    int run;
    int chains;       ///< How many partial sums take turns, to hide the latency of each.
    bool reads_runs;  ///< Whether a run of the left factor is loaded as one vector.
  };

  ThinSums(Builder& builder, const Product& product, const Plan& plan, const Dim& block)
      : b_(builder),
        product_(product),
        plan_(plan),
        first_(block * (plan.lanes * plan.vectors)),
        zero_(builder.constant(Scalar{compute_type(product.shape.factors), 0}, plan.lanes)) {
    for (int i = 0; i < plan.rows * plan.vectors; ++i) totals_.push_back(b_.variable(zero_));
  }

  void add_run(const Dim& number, Value wanted) {
    const Dim start = b_.min(number, product_.shape.depth[0] / plan_.run - 1) * plan_.run;
    std::vector<std::vector<Value>> partials(totals_.size());
    std::vector<std::optional<Value>> scales(plan_.vectors);
    // A scale that consecutive weights share multiplies their sum instead.
    const auto settle = [&](int vector) {
      for (int i = vector; i < std::ssize(totals_); i += plan_.vectors) {
        if (partials[i].empty()) continue;
        const Value sum =
            std::accumulate(partials[i].begin() + 1, partials[i].end(), partials[i][0]);
        const Value before = totals_[i].get();
        const Value after = scales[vector] ? fma(sum, *scales[vector], before) : sum + before;
        totals_[i].set(select(wanted, after, before));
        partials[i].clear();
      }
    };
    for (int step = 0; step < plan_.run; ++step) {
      for (int vector = 0; vector < plan_.vectors; ++vector) {
        const auto [code, scale] =
            factorized(product_.right(0, column(vector), {start + step}, b_.always()));
        if (scale.value_or(zero_).id != scales[vector].value_or(zero_).id) settle(vector);
        scales[vector] = scale;
        for (int row = 0; row < plan_.rows; ++row) {
          std::vector<Value>& chains = partials[row * plan_.vectors + vector];
          const Value term = left(row, start, step);
          if (std::ssize(chains) < plan_.chains) {
            chains.push_back(term * code);
          } else {
            Value& chain = chains[step % plan_.chains];
            chain = fma(term, code, chain);
          }
        }
      }
    }
    for (int vector = 0; vector < plan_.vectors; ++vector) settle(vector);
  }

  /// `combine` adds up what the threads that share the columns have.
  void write(const std::function<Value(Value)>& combine, Value wanted) const {
    for (int i = 0; i < std::ssize(totals_); ++i) {
      const int row = i / plan_.vectors;
      const Dim columns = column(i % plan_.vectors);
      const Value exists =
          b_.less(row, product_.shape.rows) & b_.less(columns, product_.shape.columns);
      product_.write({0, row, columns, wanted & exists}, combine(totals_[i].get()));
    }
  }

 private:
  Dim column(int vector) const { return first_ + vector * plan_.lanes + b_.lane(plan_.lanes); }

  Value left(int row, const Dim& start, int step) const {
    const Dim used = b_.min(row, product_.shape.rows - 1);
    if (!plan_.reads_runs) return product_.left(0, used, {start + step}, b_.always());
    return slice(product_.left(0, used, {start + b_.lane(plan_.run)}, b_.always()), step, 1);
  }

  Builder& b_;
  const Product& product_;
  Plan plan_;
  Dim first_;
  Value zero_;
  std::vector<Variable> totals_;
};

void with_vectors(const Context& context, const Product& product, int rows) {
  Builder& builder = context.builder;
  const Dim& depth = product.shape.depth[0];
  const int width = coded_panel_width(context.target);
  const auto run = static_cast<int>(std::gcd(depth.divisor(), 32));
  ThinSums sums(builder, product, {rows, width / 2, 2, run, rows == 1 ? 2 : 1, false},
                builder.workgroups(ceil_div(product.shape.columns, width)));
  builder.loop(depth / run, [&](const Dim& number) { sums.add_run(number, builder.always()); });
  sums.write(std::identity(), builder.always());
}

/// A team shares the depth of one panel, so that its threads read consecutive words.
void with_threads(const Context& context, const Product& product, int rows) {
  const Dim& depth = product.shape.depth[0];
  const int lanes = coded_panel_width(context.target);
  const auto run = static_cast<int>(std::gcd(depth.divisor(), 8));
  const Sweep sweep{.outer = {ceil_div(product.shape.columns, lanes)},
                    .inner = {depth / run},
                    .lanes_inner = true,
                    .scalar = true};
  schedule(context, sweep, [&](const Team& team) {
    ThinSums sums(context.builder, product, {rows, lanes, 1, run, 1, true},
                  team.points[0].index[0]);
    team.each([&](const Point& inner) { sums.add_run(inner.index[0], inner.mask); });
    const auto combine = [&](Value partial) {
      std::vector<Value> columns(lanes);
      std::vector<int> picks(lanes);
      for (int i = 0; i < lanes; ++i) columns[i] = team.combine(Fn::add, slice(partial, i, 1));
      std::iota(picks.begin(), picks.end(), 0);
      return permute(columns, picks);
    };
    sums.write(combine, team.leader);
  });
}

}  // namespace

bool schedule_if_thin(const Context& context, const Product& product) {
  const Dim& rows = product.shape.rows;
  if (context.guards.less(kMostRows, rows)) return false;
  const auto block = rows.constant().value_or(context.guards.less(1, rows) ? kMostRows : 1);
  (context.target.is_gpu() ? with_threads : with_vectors)(context, product,
                                                          static_cast<int>(block));
  return true;
}

}  // namespace treadle::kernel
