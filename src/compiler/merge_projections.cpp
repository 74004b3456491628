#include <algorithm>
#include <map>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "schedules/thin.h"

namespace treadle {
namespace {

/// `input · matrix + bias`, with constant matrix and bias.
struct Projection {
  ValueId matrix;
  std::optional<ValueId> bias;  ///< Of shape [1, ..., 1, columns].
  ValueId result;
  int product_side = 0;  ///< Which operand of `result` the product is, if there is a bias.
};

class Merger {
 public:
  explicit Merger(const Graph& graph)
      : graph_(graph), users_(users_of(graph)), fixed_(find_fixed(graph)) {}

  Graph run(const Target& target) {
    std::map<std::pair<ValueId, bool>, std::vector<Projection>> by_input;
    for (ValueId value = 0; value < graph_.size(); ++value) {
      if (const auto found = match(value)) {
        by_input[{graph_[value].operands[0], found->bias.has_value()}].push_back(*found);
      }
    }
    std::unordered_map<ValueId, const std::vector<Projection>*> families;
    for (const auto& [input, family] : by_input) {
      // More than three serve several layers. A CPU saves no launches worth having, and would keep
      // all their results alive and compile each layer's reader apart.
      if (family.size() < 2 || (family.size() > 3 && !target.is_gpu())) continue;
      // Thin products share a launch anyway, each with the work that follows it.
      const Shape& left = graph_[input.first].type.shape;
      const Dim rows = product(std::span(left).first(left.size() - 1));
      if (target.is_gpu() && rows.range().max <= kernel::kMostThinFloatRows) continue;
      for (const Projection& member : family) families[member.result] = &family;
    }
    return rewrite(graph_, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
      const ValueId copy = out.add(graph_[old].primitive, std::move(operands));
      const auto family = families.find(old);
      return family == families.end() ? copy : slice_of_merged(out, *family->second, old, copy);
    });
  }

 private:
  std::optional<Projection> match(ValueId value) const {
    const Node& dot = graph_[value];
    if (!dot.is<prim::Dot>() || *dot.as<prim::Dot>() != prim::Dot{0, 1} || fixed_[value] ||
        !fixed_[dot.operands[1]] || graph_[dot.operands[1]].type.rank() != 2) {
      return std::nullopt;
    }
    Projection projection{dot.operands[1], std::nullopt, value};
    if (users_[value].size() == 1 && graph_[users_[value][0]].is(Fn::add)) {
      projection.result = users_[value][0];
      const std::vector<ValueId>& terms = graph_[projection.result].operands;
      projection.product_side = terms[0] == value ? 0 : 1;
      ValueId bias = terms[1 - projection.product_side];
      if (graph_[bias].is<prim::Broadcast>()) bias = graph_[bias].operands[0];
      const Shape& shape = graph_[bias].type.shape;
      if (!fixed_[bias] || shape.back() != dot.type.shape.back() ||
          product(shape) != shape.back()) {
        return std::nullopt;
      }
      projection.bias = bias;
    }
    // Work that follows a slice cannot be the product's epilogue, so merge only where none does.
    const std::vector<ValueId>& users = users_[projection.result];
    const auto splits_heads = [&](ValueId user) { return graph_[user].is<prim::Reshape>(); };
    if (users.empty() || !std::ranges::all_of(users, splits_heads)) return std::nullopt;
    return projection;
  }

  /// Copies a fixed value that the rewrite may not have reached yet.
  ValueId copy_fixed(Graph& out, ValueId value) {
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    std::vector<ValueId> operands = graph_[value].operands;
    for (ValueId& operand : operands) operand = copy_fixed(out, operand);
    return copies_[value] = out.add(graph_[value].primitive, std::move(operands));
  }

  ValueId slice_of_merged(Graph& out, const std::vector<Projection>& family, ValueId old,
                          ValueId copy) {
    std::vector<ValueId> matrices;
    std::vector<ValueId> biases;
    Dim start;
    Dim columns;
    ValueId dot = copy;
    for (const Projection& member : family) {
      matrices.push_back(copy_fixed(out, member.matrix));
      if (member.bias) biases.push_back(copy_fixed(out, *member.bias));
      if (member.result == old) {
        start = columns;
        if (member.bias) dot = out[copy].operands[member.product_side];
      }
      columns += graph_[member.matrix].type.shape[1];
    }
    const ValueId input = out[dot].operands[0];
    const int last = graph_[old].type.rank() - 1;
    ValueId merged = out.add(prim::Dot{0, 1}, {input, out.add(prim::Concat{1}, matrices)});
    if (!biases.empty()) {
      const ValueId bias = out.add(prim::Concat{last}, biases);
      const ValueId wide = out.add(prim::Broadcast{out[merged].type.shape}, {bias});
      merged = out.add(prim::Map{Fn::add}, {merged, wide});
    }
    out.set_origin({});  // The kernels that read the slice do not compute the projection.
    return out.add(prim::Slice{last, start, graph_[old].type.shape[last], 1}, {merged});
  }

  const Graph& graph_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<bool> fixed_;
  std::unordered_map<ValueId, ValueId> copies_;
};

}  // namespace

Graph merge_projections(const Graph& graph, const PassContext& context) {
  return Merger(graph).run(context.target);
}

}  // namespace treadle
