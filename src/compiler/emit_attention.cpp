#include <algorithm>
#include <array>

#include "compiler/attention.h"
#include "compiler/emit.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "schedules/attention.h"
#include "tiles/maths.h"

namespace treadle {
namespace {

using kernel::Cell;
using kernel::Value;

std::span<const Dim> stack_of(const Shape& shape) {
  return std::span(shape).first(shape.size() - 2);
}

/// The index of an element in a stack of matrices, however its batch is cut into axes.
Index index_in_stack(const Shape& shape, const Dim& batch, const Dim& row, const Dim& column) {
  return joined(unflatten(batch, stack_of(shape)), Index{row, column});
}

/// Whether each `count` consecutive matrices of `factor` are views of the same one.
bool is_shared_by(const Graph& graph, ValueId factor, std::int64_t count) {
  const Shape& shape = graph[factor].type.shape;
  const Index at = generic_index(
      {product(stack_of(shape)) / count, count, shape[shape.size() - 2], shape.back()});
  Index index = index_in_stack(shape, at[0] * count + at[1], at[2], at[3]);
  for (; is_view(graph[factor]) || graph[factor].is<prim::Cast>();
       factor = graph[factor].operands[0]) {
    if (is_view(graph[factor])) index = index_in_operand(graph, graph[factor], index);
    if (quotient_depth(index) > kDeepestQuotient) return false;
  }
  return std::ranges::none_of(index, [&](const Dim& place) { return mentions(place, at[1]); });
}

/// How many consecutive heads have the same keys and values.
std::int64_t sharing_heads(const Graph& graph, const Group& group) {
  constexpr std::int64_t kMost = 64;
  std::vector<ValueId> products = group.attention->scores;
  products.push_back(group.anchor);
  const std::int64_t heads = product(stack_of(graph[group.anchor].type.shape)).divisor();
  for (std::int64_t count = std::min(heads, kMost); count > 1; --count) {
    const auto shares = [&](ValueId dot) {
      return is_shared_by(graph, graph[dot].operands[1], count);
    };
    if (heads % count == 0 && std::ranges::all_of(products, shares)) return count;
  }
  return 1;
}

/// One kernel of attention. Heads that share their keys become the rows of one matrix, in which
/// the queries of one position are neighbours.
class AttentionKernel {
 public:
  AttentionKernel(const Emission& emission, int number, DType index_type)
      : emission_(emission),
        graph_(emission.graph),
        group_(emission.fusion.groups[number]),
        match_(*group_.attention),
        heads_(sharing_heads(graph_, group_)),
        builder_(index_type),
        elements_(emission, builder_, number) {
    const Node& mixing = graph_[group_.anchor];
    const Shape& weights = graph_[mixing.operands[0]].type.shape;
    DType factors = emission.context.factor_type(mixing.type.dtype);
    for (const ValueId value : match_.scores) {
      const Node& dot = graph_[value];
      if (emission.context.factor_type(dot.type.dtype) != factors) factors = compute_type(factors);
      attention_.scores.push_back({left(dot.operands[0]), right(dot.operands[1]),
                                   graph_[dot.operands[0]].type.shape.back()});
    }
    attention_.shape = {product(stack_of(weights)) / heads_,
                        weights[weights.size() - 2] * heads_,
                        weights.back(),
                        {attention_.scores[0].depth},
                        factors};
    attention_.values = right(mixing.operands[1]);
    attention_.value_width = static_cast<int>(mixing.type.shape.back().value());
    attention_.weigh = std::bind_front(&AttentionKernel::weigh, this);
    attention_.softmax = match_.softmax.has_value();
    attention_.nan_is_zero = match_.softmax && match_.softmax->nan_is_zero;
    if (match_.bounds) {
      attention_.first = bound(match_.bounds->first);
      attention_.last = bound(match_.bounds->last);
    }
    attention_.partials = [this, factors] { return elements_.temporary(0, compute_type(factors)); };
    add_outputs();
  }

  kernel::Context context() { return {builder_, emission_.context.target, graph_.guards()}; }
  const kernel::Attention& attention() const { return attention_; }

  EmittedKernel finish(const Dim& flops, int splits) {
    const DType factors = attention_.shape.factors;
    EmittedKernel kernel{builder_.finish(), elements_.checks(), elements_.computed(), flops,
                         factors};
    if (splits > 1)
      kernel.temporaries = {{compute_type(factors), partials_shape(attention_, splits)}};
    return kernel;
  }

 private:
  Index index_in(ValueId value, const Dim& batch, const Dim& row, const Dim& column) const {
    return index_in_stack(graph_[value].type.shape, batch * heads_ + row % heads_, row / heads_,
                          column);
  }
  Index index_in(ValueId value, const Cell& cell) const {
    return index_in(value, cell.batch, cell.row, cell.column);
  }

  kernel::ReadFactor left(ValueId factor) {
    return [this, factor](const Dim& batch, const Dim& row, const Index& depth, Value mask) {
      return elements_.get(factor, index_in(factor, batch, row, depth[0]), mask);
    };
  }

  kernel::ReadFactor right(ValueId factor) {
    return [this, factor](const Dim& batch, const Dim& column, const Index& depth, Value mask) {
      const Shape& shape = graph_[factor].type.shape;
      return elements_.get(factor, index_in_stack(shape, batch * heads_, depth[0], column), mask);
    };
  }

  kernel::Attention::Bound bound(std::optional<ValueId> key) {
    if (!key) return nullptr;
    return [this, key = *key](const Dim& batch, const Dim& row) {
      return elements_.get(key, index_in(match_.bounds->select, batch, row, 0), builder_.always());
    };
  }

  Value weigh(const Cell& cell, std::span<const Value> scores) {
    Elements::Known known;
    for (std::size_t i = 0; i < scores.size(); ++i) known.emplace(match_.scores[i], scores[i]);
    const Index index = index_in(match_.weighed, cell);
    // Weights that are then rounded to 16 bits can do with a GPU's own exponential.
    const Target& target = emission_.context.target;
    if (!match_.softmax && target.is_gpu() && byte_width(attention_.shape.factors) == 2) {
      const ValueId exp = find_exponential(graph_, match_.weighed).back();
      const Value power = elements_.get(graph_[exp].operands[0], index, cell.mask, known);
      known.emplace(exp, kernel::softmax_weight(power, target, 0));
    }
    return cast(elements_.get(match_.weighed, index, cell.mask, known), scores[0].dtype());
  }

  void add_outputs() {
    std::array<std::vector<ValueId>, 2> outputs;  // Those of the result, and the statistics.
    for (const ValueId output : group_.outputs)
      outputs.at(emission_.fusion.membership[output].reduced ? 1 : 0).push_back(output);
    attention_.write = [this, results = outputs[0]](const Cell& cell, Value sum) {
      elements_.write(results, index_in(group_.anchor, cell), cell.mask, cell.mask,
                      {{group_.anchor, sum}});
    };
    if (outputs[1].empty()) return;
    attention_.write_statistics = [this, results = outputs[1]](const Cell& cell, Value largest,
                                                               Value total) {
      const Softmax& softmax = match_.softmax.value();
      const DType dtype = compute_type(graph_[softmax.total].type.dtype);
      elements_.write(
          results, index_in(softmax.total, cell), cell.mask, cell.mask,
          {{softmax.largest, cast(largest, dtype)}, {softmax.total, cast(total, dtype)}});
    };
  }

  const Emission& emission_;
  const Graph& graph_;
  const Group& group_;
  const AttentionMatch& match_;
  std::int64_t heads_;
  kernel::Builder builder_;
  Elements elements_;
  kernel::Attention attention_{};
};

}  // namespace

std::vector<EmittedKernel> emit_attention(const Emission& emission, int number, DType index_type) {
  AttentionKernel first(emission, number, index_type);
  const kernel::Attention& attention = first.attention();
  const int splits = schedule(first.context(), attention);
  const Dim rows = attention.shape.batch * attention.shape.rows;
  Dim terms = attention.value_width;
  for (const auto& scores : attention.scores) terms += scores.depth;
  std::vector<EmittedKernel> kernels;
  kernels.push_back(first.finish(rows * attention.shape.columns * terms * 2, splits));
  if (splits == 1) return kernels;
  AttentionKernel second(emission, number, index_type);
  schedule_join(second.context(), second.attention(), splits);
  kernels.push_back(second.finish(rows * attention.value_width * splits * 2, splits));
  return kernels;
}

}  // namespace treadle
