#include <algorithm>
#include <cmath>

#include "compiler/bands.h"
#include "compiler/index_maps.h"
#include "compiler/paired_factor.h"
#include "compiler/rewrite.h"
#include "device/choices.h"

namespace treadle {
namespace {

constexpr int kMostStages = 4;

/// How an axis of a group's space reads one of the previous group's: at `scale` times its position,
/// plus something within `reach`.
struct AxisLink {
  int axis;
  int stored_axis;
  std::int64_t scale;
  Range reach;
};

/// What planning needs to know about a group. Sizes are the example's.
struct GroupFacts {
  Shape space;
  Axes cuttable;      ///< Slowest first.
  Axes rows;          ///< Those of a product.
  double cycles = 0;  ///< On one core, with its data at hand.
  double weight_bytes = 0;
  /// What a convolution spends to find its windows, unless its rows lie along one axis.
  double search_cycles = 0;
  bool pairs = false;  ///< Whether it is a product that may pair its terms.
  double result_bytes = 0;
  /// What it would save to keep the result in the core that makes it.
  double traffic_cycles = 0;
  /// By axis of the space. It is empty unless the group can follow the one before it in a chain.
  std::map<int, AxisLink> links = {};
};

class BandFinder {
 public:
  BandFinder(const Emission& emission, const Aliases& aliases)
      : emission_(emission),
        graph_(emission.graph),
        groups_(emission.fusion.groups),
        aliases_(aliases),
        target_(emission.context.target),
        cache_(static_cast<double>(target_.workgroup_bytes)),
        readers_(graph_.size()) {
    for (const ValueId output : graph_.outputs()) readers_[output] = 2;
    for (const Group& group : groups_) {
      for (const ValueId input : group.inputs) ++readers_[input];
    }
    for (int number = 0; number < std::ssize(groups_); ++number) {
      facts_.push_back(facts_of(groups_[number]));
      if (number > 0) link(number);
    }
  }

  /// Divides the groups into the chains that gain most together.
  std::map<int, Bands> run() const {
    std::vector<Plan> best(groups_.size() + 1);  // For so many groups: the sum, and the last chain.
    for (int end = 1; end <= std::ssize(groups_); ++end) {
      best[end].gain = best[end - 1].gain;
      for (int first = end - 1; first >= std::max(end - kMostStages, 0); --first) {
        if (first < end - 1 && facts_[first + 1].links.empty()) break;
        Plan plan = plan_chain(first, end - 1);
        plan.gain += best[first].gain;
        if (!plan.stages.empty() && plan.gain > best[end].gain) best[end] = std::move(plan);
      }
    }
    std::map<int, Bands> found;
    for (std::size_t end = groups_.size(); end > 0;) {
      const Bands& stages = best[end].stages;
      if (!stages.empty()) found[stages[0].group] = stages;
      end -= std::max<std::size_t>(stages.size(), 1);
    }
    return found;
  }

 private:
  struct Plan {
    Bands stages;
    double gain = 0;  ///< In cycles, over all cores.
  };

  double count(std::span<const Dim> sizes) const {
    return static_cast<double>(graph_.guards().example(product(sizes)));
  }
  double bytes_of(ValueId value) const {
    return count(graph_[value].type.shape) * byte_width(emission_.fusion.storage[value].value());
  }

  /// It has no cuttable axes if it cannot be a stage.
  GroupFacts facts_of(const Group& group) const {
    const Node& anchor = graph_[group.anchor];
    const auto* reduce = anchor.as<prim::Reduce>();
    const auto* mix = anchor.as<prim::Mix>();
    const auto* dot = anchor.as<prim::Dot>();
    const auto shares_memory = [&](ValueId output) {
      return aliases_.continues[output] ||
             (aliases_.homes[output] != output && !emission_.layouts.embedded().contains(output));
    };
    if (group.attention || std::ranges::any_of(group.outputs, shares_memory) ||
        (dot ? !is_plain_product(group) : !mix && !is_plain_sweep(anchor))) {
      return {};
    }
    const ValueId space = reduce != nullptr ? anchor.operands[0] : group.anchor;
    GroupFacts facts{graph_[space].type.shape, emission_.layouts.order(space)};
    const double lanes = target_.vector_bytes / 4.0;
    for (const ValueId output : group.outputs) facts.result_bytes += bytes_of(output);
    facts.cycles = facts.result_bytes / lanes + count(facts.space) / lanes;
    for (const ValueId member : group.members) {
      const auto* map = graph_[member].as<prim::Map>();
      if (map != nullptr && is_transcendental(map->fn))
        facts.cycles += 8 * count(graph_[member].type.shape) / lanes;
    }
    Axes whole = reduce ? reduce->axes : axis_range(0, mix ? mix->axes : 0);
    if (dot != nullptr) {
      const Shape& left = graph_[anchor.operands[0]].type.shape;
      facts.rows = axis_range(dot->batch, static_cast<int>(left.size()) - dot->depth);
      facts.cuttable = facts.rows;
      facts.cycles += count(facts.space) * count(std::span(left).last(dot->depth)) / (2 * lanes);
      facts.weight_bytes = count(graph_[anchor.operands[1]].type.shape) * 4;
      if (count(std::span(left).last(dot->depth)) > count(std::span(left).last(1)))
        facts.search_cycles = 16 * count(std::span(left).first(left.size() - dot->depth));
      facts.pairs = paired_copy(emission_, anchor.operands[1]).has_value();
    }
    std::erase_if(facts.cuttable, [&](int axis) { return facts.space[axis] == 1; });
    // Vectors run along the last.
    if (dot == nullptr && !facts.cuttable.empty()) facts.cuttable.pop_back();
    std::erase_if(facts.cuttable, [&](int axis) { return std::ranges::count(whole, axis) > 0; });
    return facts;
  }

  bool is_plain_product(const Group& group) const {
    const ValueId right = graph_[group.anchor].operands[1];
    const auto reduces = [&](ValueId member) { return graph_[member].is<prim::Reduce>(); };
    return emission_.packed[right] && !is_coded(emission_, right) &&
           std::ranges::none_of(group.members, reduces);
  }

  /// The indices at which a group reads `value`, at the generic index of its space. There are none
  /// if it also reads it after its first sum.
  std::vector<Index> find_reads(int number, ValueId value) const {
    const Group& group = groups_[number];
    std::vector<ValueId> roots = group.outputs;
    if (is_anchor(graph_[group.anchor])) {
      std::vector<ValueId> operands;
      for (const ValueId member : group.members) {
        std::ranges::copy_if(graph_[member].operands, std::back_inserter(operands), [&](ValueId v) {
          return emission_.fusion.membership[v].group != number;
        });
      }
      roots = {operands[0]};
      const auto later = find_sources(graph_, emission_.fusion, std::span(operands).subspan(1));
      if (std::ranges::count(later, value) > 0) return {};
    }
    std::vector<Index> reads;
    kernel::Builder builder(DType::i64);
    Elements elements(emission_, builder, number);
    elements.divert(value, [&](ValueId, const Index& index, kernel::Value) {
      reads.push_back(index);
      return builder.constant(compute_type(graph_[value].type.dtype), 0);
    });
    for (const ValueId root : roots)
      elements.get(root, generic_index(graph_[root].type.shape), builder.always());
    return reads;
  }

  /// How all `reads` follow `symbol` along one of their axes, if they do so evenly.
  static std::optional<AxisLink> follow(std::span<const Index> reads, const Dim& symbol, int axis) {
    constexpr std::int64_t kFarthest = 1 << 24;
    AxisLink link{0, axis, coefficient(reads[0][axis], symbol), {kFarthest, -kFarthest}};
    for (const Index& read : reads) {
      const Dim rest = read[axis] - link.scale * symbol;
      const auto [low, high] = rest.range();
      if (link.scale <= 0 || mentions(rest, symbol) || low < -kFarthest || high > kFarthest)
        return std::nullopt;
      link.reach = {std::min(link.reach.min, low), std::max(link.reach.max, high)};
    }
    return link;
  }

  void link(int number) {
    GroupFacts& before = facts_[number - 1];
    GroupFacts& facts = facts_[number];
    const std::vector<ValueId>& outputs = groups_[number - 1].outputs;
    if (facts.cuttable.empty() || before.cuttable.empty() || outputs.size() != 1 ||
        readers_[outputs[0]] != 1 || aliases_.homes[outputs[0]] != outputs[0] ||
        before.result_bytes < cache_ / 8) {
      return;
    }
    const std::vector<Index> reads = find_reads(number, outputs[0]);
    if (reads.empty()) return;
    const Index& position = emission_.fusion.membership[outputs[0]].position;
    const Index here = generic_index(facts.space);
    const Index there = generic_index(before.space);
    for (const int source : before.cuttable) {
      const auto stored = std::ranges::find(position, there[source]) - position.begin();
      if (stored == std::ssize(position) ||
          graph_[outputs[0]].type.shape[stored] != before.space[source]) {
        continue;
      }
      for (const int axis : facts.cuttable) {
        auto found = follow(reads, here[axis], static_cast<int>(stored));
        if (!found) continue;
        found->axis = source;
        facts.links.emplace(axis, *found);
        break;
      }
    }
    if (!facts.links.empty()) before.traffic_cycles = traffic_between(number - 1, number);
  }

  /// To write a value to the shared cache and read it again, as far as no work hides that. Nothing
  /// does in a Mix, whose many streams the hardware does not follow.
  double traffic_between(int writer, int reader) const {
    const double bytes = facts_[writer].result_bytes;
    const double caches = cache_ * target_.cores;
    double rate = bytes < 0.4 * caches ? 64 : bytes < 2 * caches ? 24 : 16;  // Bytes a cycle.
    if (graph_[groups_[reader].anchor].is<prim::Mix>()) rate = std::min(rate, 16.0);
    if (graph_[groups_[writer].anchor].is<prim::Mix>()) rate = rate < 64 ? 5 : 16;
    const double cycles = bytes / rate;
    const std::string work = cat("Bands through ", graph_[groups_[writer].outputs[0]].type);
    std::string when;
    for (const int number : {writer, reader}) {
      const Choices::Site site(graph_[groups_[number].anchor].origin);
      when = choose<std::string>(target_, work, "sparingly", {"never", "eagerly"});
    }
    return when == "sparingly" ? cycles : when == "eagerly" ? 32 * cycles : -bytes;
  }

  /// The stages for bands that have `cuts` in the last. There are none if those do not carry over.
  Bands stages_for(int first, int last, std::vector<Cut> cuts) const {
    Bands stages{{last, facts_[last].space, cuts}};
    for (int number = last; number > first; --number) {
      const Shape& space = facts_[number - 1].space;
      Shape result = graph_[groups_[number - 1].outputs[0]].type.shape;
      for (Cut& cut : cuts) {
        const auto link = facts_[number].links.find(cut.axis);
        if (link == facts_[number].links.end()) return {};
        const auto& [axis, stored_axis, scale, reach] = link->second;
        const std::int64_t span = scale * (cut.extent - 1) + reach.max - reach.min + 1;
        if (span > 1 && !space[axis].is_constant()) return {};
        cut = {axis, std::min(span, space[axis].range().max), scale, reach.min, stored_axis};
        result[stored_axis] = cut.extent;
      }
      if (!product(result).is_constant()) return {};
      stages.insert(stages.begin(), {number - 1, space, cuts});
    }
    return stages;
  }

  /// Tries bands of many sizes. They have one position of the slowest axes, and some of the next.
  Plan plan_chain(int first, int last) const {
    Plan best;
    const auto multiplies = [](const GroupFacts& facts) { return facts.weight_bytes > 0; };
    if (std::none_of(&facts_[first], &facts_[last] + 1, multiplies)) return best;
    if (first == last && facts_[first].search_cycles < facts_[first].cycles / 16) return best;
    std::vector<Cut> cuts;
    double bytes = 0;
    for (int number = first; number <= last; ++number) bytes += facts_[number].result_bytes;
    for (const int axis : facts_[last].cuttable) {
      cuts.push_back({axis, 1});
      const std::int64_t size = facts_[last].space[axis].constant().value_or(1);
      for (std::int64_t pieces = 1;; pieces += 1 + pieces / 16) {
        const std::int64_t extent = ceil_div(size, pieces).value();
        if (pieces > 1 && extent == cuts.back().extent) continue;
        cuts.back() = {axis, extent, extent};
        Bands stages = stages_for(first, last, cuts);
        const double gain = stages.empty() ? 0 : gain_of(stages);
        if (gain > best.gain) best = {std::move(stages), gain};
        if (bytes / static_cast<double>(pieces) < cache_ / 128) return best;
        if (extent == 1) break;
      }
      bytes /= count({{facts_[last].space[axis]}});
    }
    return best;
  }

  static double search_cycles(const GroupFacts& facts, const Shape& extent) {
    const auto varies = [&](int axis) { return extent[axis] != 1; };
    return std::ranges::count_if(facts.rows, varies) > 1 ? facts.search_cycles : 0;
  }

  double gain_of(const Bands& stages) const {
    double bands = 1;
    for (const Cut& cut : stages.back().cuts)
      bands *= count({{ceil_div(stages.back().space[cut.axis], cut.extent)}});
    double apart = 0;
    double cycles = 0;  // These three are for one band.
    double kept = 0;
    double weights = 0;
    for (const auto& [group, space, cuts] : stages) {
      const GroupFacts& facts = facts_[group];
      Shape extent = space;
      for (const Cut& cut : cuts) extent[cut.axis] = cut.extent;
      const double share = count(extent) / count(space);
      // A last register block is part empty.
      const double idle = facts.rows.empty() ? 0 : 2 / count(pick(extent, facts.rows));
      const double unpaired = facts.pairs && overlap(stages) ? 1.2 : 1;
      cycles += facts.cycles * share * (1 + idle) * unpaired + 300;
      cycles += share * search_cycles(facts, extent);
      weights += facts.weight_bytes;
      apart += facts.cycles + search_cycles(facts, space);
      if (group == stages.back().group) break;
      kept += facts.result_bytes * share;
      apart += facts.traffic_cycles;
    }
    if (kept > cache_ * 0.55 || weights > 4 * cache_) return 0;
    // A smaller band leaves more of the cache to what it reads and writes.
    cycles += kept * kept / cache_ / 24;
    if (kept + weights > cache_ * 0.8) cycles += weights / 32;
    return apart - cycles * std::ceil(bands / target_.cores) * target_.cores;
  }

  const Emission& emission_;
  const Graph& graph_;
  const std::vector<Group>& groups_;
  const Aliases& aliases_;
  const Target& target_;
  double cache_;                   ///< The bytes of a core's own.
  std::vector<int> readers_;       ///< By value: how many groups.
  std::vector<GroupFacts> facts_;  ///< By group.
};

}  // namespace

std::map<int, Bands> find_bands(const Emission& emission, const Aliases& aliases) {
  const PassContext& context = emission.context;
  if (context.target.is_gpu() || !context.options.fuse || !emission.starts.empty()) return {};
  return BandFinder(emission, aliases).run();
}

}  // namespace treadle
