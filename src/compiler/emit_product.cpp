#include <algorithm>
#include <array>

#include "compiler/abreast.h"
#include "compiler/emit.h"
#include "compiler/index_maps.h"
#include "compiler/paired_factor.h"
#include "compiler/portion.h"
#include "compiler/quantized/seen.h"
#include "compiler/quantized/word_reader.h"
#include "compiler/rewrite.h"
#include "schedules/decoding.h"
#include "schedules/planned_product.h"
#include "tiles/vector_loop.h"
#include "tiles/words.h"

namespace treadle {
namespace {

using kernel::Cell;
using kernel::Value;

/// A Dot seen as a batch of matrix products: its batch, row and column axes are each flattened.
class Matrices {
 public:
  Matrices(const Emission& emission, kernel::Builder& builder, Elements& elements, ValueId value,
           bool blocked = false, const Portion* portion = nullptr)
      : elements_(elements),
        words_(emission, builder, elements),
        node_(emission.graph[value]),
        factors_(node_.operands) {
    const prim::Dot& dot = *node_.as<prim::Dot>();
    const Shape& left = emission.graph[node_.operands[0]].type.shape;
    const Shape& right = emission.graph[node_.operands[1]].type.shape;
    batch_ = {left.begin(), left.begin() + dot.batch};
    rows_ = {left.begin() + dot.batch, left.end() - dot.depth};
    first_row_.resize(rows_.size());
    for (std::size_t i = 0; portion != nullptr && i < rows_.size(); ++i) {
      rows_[i] = portion->extent[dot.batch + i];
      first_row_[i] = portion->origin[dot.batch + i];
    }
    depth_ = {left.end() - dot.depth, left.end()};
    columns_ = {right.begin() + dot.batch + dot.depth, right.end()};
    const auto terms = blocked ? DType::i8 : words_.terms_of(node_);
    if (terms) depth_.back() = depth_.back() / kernel::terms_in_word(*terms);
    shape_ = {product(batch_), product(rows_), product(columns_), depth_,
              emission.context.factor_type(dot, emission.graph[node_.operands[1]].type)};
    shape_.terms = terms;
    // Decoded weights are rounded only where a tiler keeps them in a narrow type.
    const Graph& graph = emission.graph;
    if (!terms && graph[factors_[1]].is<prim::Cast>() && is_coded(emission, factors_[1]))
      factors_[1] = graph[factors_[1]].operands[0];
    const Axes& order = emission.layouts.order(node_.operands[0]);
    shape_.interleaved =
        dot.batch > 0 && std::ranges::find(order, dot.batch - 1) >
                             std::ranges::find(order, dot.batch + std::ssize(rows_) - 1);
    std::erase(shape_.depth, 1);
    if (shape_.depth.empty()) shape_.depth = {1};
    // The two words of a pixel's colours are no loop of their own, and the next pixel's follow.
    joins_depth_ = terms == DType::bf16 && shape_.depth.size() > 1 && depth_.back() == 2;
    if (joins_depth_) {
      shape_.depth.pop_back();
      shape_.depth.back() *= 2;
    }
  }

  const kernel::ProductShape& shape() const { return shape_; }
  Dim flops() const {
    const int terms = shape_.terms ? kernel::terms_in_word(*shape_.terms) : 1;
    return shape_.batch * shape_.rows * shape_.columns * product(depth_) * terms * 2;
  }

  Index result_index(const Cell& cell) const {
    return joined(unflatten(cell.batch, batch_), row_index(cell.row),
                  unflatten(cell.column, columns_));
  }

  kernel::ReadFactor left() const {
    return [this](const Dim& batch, const Dim& row, const Index& depth, Value mask) {
      const Index index = joined(unflatten(batch, batch_), row_index(row), depth_index(depth));
      return read(0, index, index.size() - 1, mask);
    };
  }

  kernel::ReadFactor right() const {
    return [this](const Dim& batch, const Dim& column, const Index& depth, Value mask) {
      const Index index =
          joined(unflatten(batch, batch_), depth_index(depth), unflatten(column, columns_));
      return read(1, index, batch_.size() + depth_.size() - 1, mask);
    };
  }

 private:
  Value read(int side, const Index& index, std::size_t last_depth, Value mask) const {
    if (!shape_.terms) return elements_.get(factors_[side], index, mask);
    return words_.read(factors_[side], index, static_cast<int>(last_depth),
                       kernel::terms_in_word(*shape_.terms), mask);
  }

  Index row_index(const Dim& row) const {
    Index index = unflatten(row, rows_);
    for (std::size_t i = 0; i < index.size(); ++i) index[i] += first_row_[i];
    return index;
  }

  /// Puts back the axes that were joined, and those of size 1.
  Index depth_index(Index depth) const {
    if (joins_depth_) {
      depth.push_back(depth.back() % 2);
      depth.end()[-2] = depth.end()[-2] / 2;
    }
    Index index;
    auto next = depth.begin();
    for (const Dim& size : depth_) index.push_back(size == 1 ? 0 : *next++);
    return index;
  }

  Elements& elements_;
  WordReader words_;
  const Node& node_;
  std::vector<ValueId> factors_;
  Shape batch_;
  Shape rows_;
  Index first_row_;
  Shape depth_;
  bool joins_depth_ = false;
  Shape columns_;
  kernel::ProductShape shape_{};
};

/// The kernel of a batch of products, in which `total` sums a function of them.
EmittedKernel emit_block_sum(const Emission& emission, int number, ValueId total,
                             kernel::Builder& builder, Elements& elements) {
  const Graph& graph = emission.graph;
  const Group& group = emission.fusion.groups[number];
  const Matrices blocks(emission, builder, elements, group.anchor, /*blocked=*/true);
  std::array<std::vector<ValueId>, 2> outputs;  // Before the sum, and after it.
  for (const ValueId output : group.outputs)
    outputs.at(emission.fusion.membership[output].reduced ? 1 : 0).push_back(output);
  const auto term = [&](const Cell& cell, Value product) {
    const Index index = blocks.result_index(cell);
    const Elements::Known known{{group.anchor, product}};
    elements.write(outputs[0], index, cell.mask, cell.mask, known);
    return elements.get(graph[total].operands[0], index, cell.mask, known);
  };
  const auto write = [&](const Cell& cell, Value sum) {
    elements.write(outputs[1], blocks.result_index(cell), cell.mask, cell.mask, {{total, sum}});
  };
  const Range codes = whole_range(graph, graph[group.anchor].operands[1]).value();
  schedule({builder, emission.context.target, graph.guards()},
           kernel::BlockSum{{blocks.shape(), blocks.left(), blocks.right(), false, write},
                            static_cast<int>(codes.max),
                            term});
  return {builder.finish(), elements.checks(), elements.computed(), blocks.flops(), DType::i8};
}

}  // namespace

int epilogue_instructions(const Graph& graph, const Group& group) {
  int count = 0;
  for (const ValueId member : group.members) {
    const auto* map = graph[member].as<prim::Map>();
    if (map != nullptr) count += is_transcendental(map->fn) ? kernel::kLongChain : 1;
  }
  return count;
}

bool is_coded(const Emission& emission, ValueId factor) {
  const Graph& graph = emission.graph;
  if (paired_copy(emission, factor)) return false;
  while (is_view(graph[factor]) || graph[factor].is<prim::Cast>())
    factor = graph[factor].operands[0];
  return emission.packed[factor] && !graph[factor].is<prim::Input>();
}

EmittedKernel emit_product(const Emission& emission, int number, DType index_type) {
  return emit_product(emission, number, index_type, nullptr);
}

EmittedKernel emit_product(const Emission& emission, int number, DType index_type,
                           const Portion* portion) {
  const Graph& graph = emission.graph;
  const Group& group = emission.fusion.groups[number];
  kernel::Builder builder(index_type);
  const kernel::Context context{builder, emission.context.target, graph.guards()};
  Elements elements(emission, builder, number);

  const auto total = std::ranges::find_if(
      group.members, [&](ValueId member) { return graph[member].is<prim::Reduce>(); });
  if (total != group.members.end())
    return emit_block_sum(emission, number, *total, builder, elements);

  const Matrices last(emission, builder, elements, group.anchor, /*blocked=*/false, portion);
  const kernel::WriteResult write = [&](const Cell& cell, Value sum) {
    elements.write(group.outputs, last.result_index(cell), cell.mask, cell.mask,
                   {{group.anchor, sum}});
  };
  const ValueId right = graph[group.anchor].operands[1];
  const bool coded = is_coded(emission, right);
  kernel::ProductShape shape = last.shape();
  shape.decodes = coded;
  shape.epilogue = epilogue_instructions(graph, group);
  kernel::Product product{shape, last.left(), last.right(), emission.packed[right] && !coded,
                          write};
  if (const auto copy = paired_copy(emission, right)) {
    product.shape.paired = true;
    product.notes = [&, copy](const Dim& batch, const Dim& column, const Dim& row) {
      const Dim width = graph[*copy].type.shape.back();
      return elements.load(*copy, {batch, column / width, row, column % width}, builder.always());
    };
  }
  if (const auto plan = plan_abreast(graph, emission.fusion, number, emission.context)) {
    schedule(context, product, *make_thread_tiler(builder, *plan));
  } else if (!coded || !schedule_if_thin(context, product)) {
    schedule(context, product);
  }
  const DType arithmetic = shape.terms && !is_float(*shape.terms) ? DType::i8 : shape.factors;
  std::set<ValueId> computed = elements.computed();
  // How the weights are kept is no part of the model's work.
  if (product.shape.paired) std::erase_if(computed, [&](ValueId v) { return emission.packed[v]; });
  return {builder.finish(), elements.checks(), std::move(computed), last.flops(), arithmetic};
}

}  // namespace treadle
