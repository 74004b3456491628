#include <algorithm>
#include <utility>

#include "compiler/adopt_repeats.h"
#include "compiler/attention.h"
#include "compiler/index_maps.h"
#include "compiler/quantized/word_reader.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

/// Bounds the size of a kernel, and so the time to compile it.
constexpr std::size_t kMostMembers = 96;

/// A node joins only the latest group that it depends on. Its other operands then come from earlier
/// groups, so no cycle can form.
class Grouper {
 public:
  Grouper(const Graph& graph, const PassContext& context)
      : graph_(graph),
        target_(context.target),
        fuse_(context.options.fuse),
        users_(users_of(graph)),
        latest_(graph.size(), Membership::kNone) {
    fusion_.membership.resize(graph.size());
  }

  Fusion run() && {
    for (ValueId value = 0; value < graph_.size(); ++value) {
      const Node& node = graph_[value];
      for (const ValueId operand : node.operands) {
        latest_[value] = std::max(latest_[value], latest_[operand]);
      }
      if (node.is<prim::Result>()) {
        enter(value, {latest_[value], generic_index(node.type.shape)});
      } else if (auto place = fuse_ ? place_in(latest_[value], node) : std::nullopt) {
        enter(value, std::move(*place));
      } else if (is_anchor(node)) {
        start_group(value);
      }
    }
    if (fuse_) adopt_repeats(fusion_, graph_, users_);
    return std::move(fusion_);
  }

 private:
  void enter(ValueId value, Membership place) {
    latest_[value] = place.group;
    fusion_.groups[place.group].members.push_back(value);
    fusion_.membership[value] = std::move(place);
  }

  void start_group(ValueId value) {
    const Node& node = graph_[value];
    const int group = static_cast<int>(fusion_.groups.size());
    auto attention =
        fuse_ ? match_attention(graph_, fusion_, users_, value, target_) : std::nullopt;
    fusion_.groups.push_back({.anchor = value});
    if (attention) dissolve(std::move(*attention), group);
    enter(value, {group, generic_index(node.type.shape), node.is<prim::Reduce>()});
  }

  /// The scores and the softmax are never stored, so their groups dissolve into that of attention.
  void dissolve(AttentionMatch match, int group) {
    std::vector<ValueId> inner = match.scores;
    if (match.softmax) inner.push_back(match.softmax->largest);
    for (const ValueId anchor : inner) {
      for (const ValueId member : std::exchange(group_of(anchor).members, {})) {
        const Membership& was = fusion_.membership[member];
        enter(member, was.reduced ? Membership{group, was.position, true} : Membership{group});
      }
    }
    if (match.bounds && fusion_.membership[match.bounds->select].group != group) {
      const ValueId select = match.bounds->select;
      if (fusion_.membership[select].group != Membership::kNone)
        std::erase(group_of(select).members, select);
      enter(select, {group});
    }
    fusion_.groups[group].attention = std::make_shared<const AttentionMatch>(std::move(match));
  }

  Group& group_of(ValueId value) { return fusion_.groups[fusion_.membership[value].group]; }

  /// Whether `node` is the first sum over a batch of products of blocks, given its operand's place.
  bool sums_blocks(const Group& group, const Node& node, const Membership& terms) const {
    const Node& anchor = graph_[group.anchor];
    const auto is_sum = [&](ValueId member) { return graph_[member].is<prim::Reduce>(); };
    return node.is<prim::Reduce>() && *node.as<prim::Reduce>() == prim::Reduce{Fn::add, {0}} &&
           node.type.dtype == DType::f32 && WordReader::is_blocked(graph_, anchor) &&
           terms.position == generic_index(anchor.type.shape) &&
           std::ranges::none_of(group.members, is_sum);
  }

  /// Whether `node` cuts the ends off a Mix's results, which nothing else reads. Its kernel then
  /// masks them.
  bool crops_mix(const Node& node) const {
    const auto* slice = node.as<prim::Slice>();
    if (slice == nullptr || slice->start != 0 || slice->step != 1) return false;
    ValueId value = node.operands[0];
    while (is_view(graph_[value]) && users_[value].size() == 1) value = graph_[value].operands[0];
    return graph_[value].is<prim::Mix>() && users_[value].size() == 1;
  }

  /// Where `node` is computed in `group`, if each of its elements can be, exactly once.
  std::optional<Membership> place_in(int group, const Node& node) const {
    if (group == Membership::kNone) return std::nullopt;
    const Node& anchor = graph_[fusion_.groups[group].anchor];
    if (anchor.is<prim::Scatter>() || has_results(anchor.primitive) ||
        fusion_.groups[group].members.size() >= kMostMembers) {
      return std::nullopt;
    }
    std::optional<Membership> place;
    for (const ValueId operand : node.operands) {
      if (latest_[operand] != group) continue;
      const Membership& other = fusion_.membership[operand];
      if (other.group != group || (place && place->position != other.position)) return std::nullopt;
      if (other.reduced && fusion_.groups[group].attention) return std::nullopt;
      place = other;
    }
    if (!place || node.is<prim::Map, prim::Cast, prim::Bitcast, prim::Stored>() || crops_mix(node))
      return place;

    const Shape& from = graph_[node.operands[0]].type.shape;
    if (const auto* transpose = node.as<prim::Transpose>()) {
      return Membership{group, pick(place->position, transpose->order), place->reduced};
    }
    if (node.is<prim::Reshape>()) {
      place->position = reshape_index(place->position, from, node.type.shape);
      return quotient_depth(place->position) <= kDeepestQuotient ? place : std::nullopt;
    }
    if (sums_blocks(fusion_.groups[group], node, *place))
      return Membership{group, generic_index(node.type.shape), true};
    if (!anchor.is<prim::Reduce>()) return std::nullopt;

    // A result goes back to the terms that it came from, and those are reduced again.
    const Shape& space = graph_[anchor.operands[0]].type.shape;
    Membership term{group, generic_index(space), false};
    Membership result{group, generic_index(anchor.type.shape), true};
    if (node.is<prim::Broadcast>() && node.type.shape == space && from == anchor.type.shape &&
        place->position == result.position) {
      return term;
    }
    if (node.is<prim::Reduce>() && node.type.shape == anchor.type.shape && from == space &&
        place->position == term.position) {
      return result;
    }
    return std::nullopt;
  }

  const Graph& graph_;
  const Target& target_;
  bool fuse_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<int> latest_;
  Fusion fusion_;
};

}  // namespace

Fusion form_groups(const Graph& graph, const PassContext& context) {
  return Grouper(graph, context).run();
}

}  // namespace treadle
