// Which sums a host's results need is found by trial: its results are computed from stand-ins for
// the sums, and the indices that they are asked for are noted.

#include <algorithm>

#include "base/error.h"
#include "compiler/hosts.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "compiler/thin_product.h"
#include "kernel/splice.h"
#include "schedules/thin.h"

namespace treadle {
namespace {

using kernel::Value;

/// The most points of an item, as for the four gates of a recurrent cell.
constexpr int kMostPartners = 4;

/// An element of a thin product.
struct Need {
  ValueId total;
  Index index;
  bool operator==(const Need&) const = default;
};

Axes row_axes(const Dealing& dealing) {
  Axes axes = axis_range(0, static_cast<int>(dealing.space.size()));
  std::erase_if(axes, [&](int axis) { return std::ranges::count(dealing.columns, axis) > 0; });
  return axes;
}

Dim rows_of(const Dealing& dealing) { return product(pick(dealing.space, row_axes(dealing))); }

Shape items_of(const Dealing& dealing) {
  Shape shape = dealing.space;
  if (dealing.partners > 1) shape[dealing.shared] = shape[dealing.shared] / dealing.partners;
  return pick(shape, dealing.columns);
}

std::vector<Index> points_of(const Dealing& dealing, const Dim& row, const Dim& item) {
  Index point(dealing.space.size());
  const auto fill = [&](const Axes& axes, const Index& index) {
    for (std::size_t i = 0; i < axes.size(); ++i) point[axes[i]] = index[i];
  };
  const Axes rows = row_axes(dealing);
  fill(rows, unflatten(row, pick(dealing.space, rows)));
  fill(dealing.columns, unflatten(item, items_of(dealing)));
  std::vector<Index> points(dealing.partners, point);
  for (int i = 0; dealing.partners > 1 && i < dealing.partners; ++i) {
    Dim& position = points[i][dealing.shared];
    position = position * (dealing.distance == 1 ? dealing.partners : 1) + i * dealing.distance;
  }
  return points;
}

/// The code of a host's results.
class HostWriter {
 public:
  HostWriter(const Emission& emission, int number, const std::vector<int>& products,
             DType index_type)
      : builder(index_type),
        elements(emission, builder, number, products),
        emission_(emission),
        group_(emission.fusion.groups[number]),
        anchor_(emission.graph[group_.anchor]),
        own_(ThinProduct::of(emission, number)) {
    for (const int product : products) thin.push_back(ThinProduct::of(emission, product).value());
    for (const ValueId output : group_.outputs) {
      const bool early = own_ && own_->is_blocked() && !emission.fusion.membership[output].reduced;
      if (!early) outputs_.push_back(output);
    }
  }

  Shape space() const {
    const ValueId value = anchor_.is<prim::Scatter>() ? anchor_.operands[1] : group_.anchor;
    return emission_.graph[own_ ? own_->total() : value].type.shape;
  }

  const ThinProduct& product_of(const Need& need) const {
    return *std::ranges::find(thin, need.total, &ThinProduct::total);
  }

  /// What the results at `points` need. Their other loads are written here, and so start early.
  std::vector<Need> find_needs(std::span<const Index> points) {
    std::vector<Need> needs;
    masked = false;
    elements.supply([&](ValueId total, const Index& index, Value mask) {
      if (const Need need{total, index}; std::ranges::count(needs, need) == 0)
        needs.push_back(need);
      masked = masked || !mask.is_true();
      return builder.constant(compute_type(emission_.graph[total].type.dtype), 0);
    });
    for (const Index& point : points) {
      const Elements::Known known = own_sum(point);
      if (anchor_.is<prim::Scatter>()) {
        for (const ValueId operand : std::span(anchor_.operands).subspan(1))
          elements.try_out(operand, point, known);
        continue;
      }
      for (const ValueId output : outputs_) {
        const Index& position = emission_.fusion.membership[output].position;
        elements.try_out(output, instantiate(position, point), known);
      }
    }
    return needs;
  }

  void write(const Index& point, Value mask) {
    if (!anchor_.is<prim::Scatter>())
      return elements.write(outputs_, point, builder.always(), mask, own_sum(point));
    const Value update = elements.get(anchor_.operands[1], point, builder.always());
    Value valid = builder.always();
    const Index place = elements.locate(group_.anchor, point, valid);
    elements.store(group_.anchor, place, mask & valid, update);
  }

  kernel::Builder builder;
  Elements elements;
  std::vector<ThinProduct> thin;
  bool masked = false;  ///< Whether some of the last needs may be out of range, or chosen by data.

 private:
  Elements::Known own_sum(const Index& point) {
    if (!own_) return {};
    return {{own_->total(), elements.get(own_->total(), point, builder.always())}};
  }

  const Emission& emission_;
  const Group& group_;
  const Node& anchor_;
  std::optional<ThinProduct> own_;
  std::vector<ValueId> outputs_;
};

/// Completes `dealing`, if its items together need as many sums as there are.
bool needs_each_once(HostWriter& writer, Dealing& dealing, const Graph& graph) {
  const Dim items = product(items_of(dealing));
  const Index generic = generic_index({rows_of(dealing), items});
  const std::vector<Need> needs = writer.find_needs(points_of(dealing, generic[0], generic[1]));
  dealing.step_bytes = 0;
  for (const Need& need : needs) dealing.step_bytes += writer.product_of(need).step_bytes();
  const auto fits = [&](const ThinProduct& thin) {
    return thin.rows() == (dealing.spreads ? 1 : rows_of(dealing)) &&
           std::ranges::count(needs, thin.total(), &Need::total) * items ==
               product(thin.columns(graph[thin.total()].type.shape));
  };
  return !writer.masked && std::ranges::all_of(writer.thin, fits);
}

/// Whether a host's results are few enough to do without vectors, and lie item by item in memory.
bool may_spread(const Emission& emission, int number, const Dealing& dealing) {
  constexpr std::int64_t kMostResults = 1 << 20;
  const Group& group = emission.fusion.groups[number];
  const auto runs_along_items = [&](ValueId output) {
    Axes order = emission.layouts.order(output);
    std::erase_if(order, [&](int axis) { return dealing.space[axis] == 1; });
    return !order.empty() && std::ranges::count(dealing.columns, order.back()) > 0;
  };
  return !is_anchor(emission.graph[group.anchor]) &&
         product(dealing.space).range().max <= kMostResults &&
         std::ranges::all_of(group.outputs, runs_along_items);
}

/// Puts the groups of a prologue before `kernel`, with their outputs in the workgroup's memory.
void add_prologue(const Emission& emission, std::span<const int> groups, EmittedKernel& kernel) {
  const int threads = kernel.launch.kernel.threads;
  const DType index_type = kernel.launch.kernel.index_type;
  for (auto number = groups.rbegin(); number != groups.rend(); ++number) {
    EmittedKernel sweep = std::move(emit_sweeps(emission, *number, index_type, threads)[0]);
    kernel.absorb(sweep);
    kernel.launch = after(std::move(sweep.launch), std::move(kernel.launch));
    for (const ValueId output : emission.fusion.groups[*number].outputs) {
      make_private(kernel.launch, output, emission.fusion.bytes(emission.graph, output).value());
    }
  }
}

}  // namespace

std::optional<Dealing> deal_out(const Emission& emission, int number,
                                const std::vector<int>& products) {
  HostWriter writer(emission, number, products, DType::i64);
  Dealing dealing{.space = writer.space()};
  const Index generic = generic_index(dealing.space);
  const std::vector<Need> needs = writer.find_needs({&generic, 1});
  for (int axis = 0; axis < std::ssize(generic); ++axis) {
    const auto chooses = [&](const Need& need) {
      return std::ranges::any_of(writer.product_of(need).columns(need.index),
                                 [&](const Dim& at) { return mentions(at, generic[axis]); });
    };
    if (std::ranges::any_of(needs, chooses)) dealing.columns.push_back(axis);
  }
  if (needs_each_once(writer, dealing, emission.graph)) return dealing;
  if (may_spread(emission, number, dealing)) {
    Dealing spread = dealing;
    spread.spreads = true;
    if (needs_each_once(writer, spread, emission.graph)) return spread;
  }
  const Axes columns = dealing.columns;
  for (dealing.partners = 2; dealing.partners <= kMostPartners; ++dealing.partners) {
    for (int axis = static_cast<int>(generic.size()) - 1; axis >= 0; --axis) {
      if (dealing.space[axis] % dealing.partners != 0) continue;
      // Results that need the very same sums may lie along an axis of their own.
      dealing.columns = columns;
      if (std::ranges::count(columns, axis) == 0) dealing.columns.push_back(axis);
      dealing.shared = axis;
      for (const Dim& distance : {dealing.space[axis] / dealing.partners, Dim(1)}) {
        dealing.distance = distance;
        if (needs_each_once(writer, dealing, emission.graph)) return dealing;
      }
    }
  }
  return std::nullopt;
}

EmittedKernel emit_host(const Emission& emission, int number, const Host& host, DType index_type) {
  HostWriter writer(emission, number, host.products, index_type);
  kernel::Builder& builder = writer.builder;
  Guards& guards = emission.graph.guards();
  const Dealing& dealing = host.dealing;
  const Dim rows = rows_of(dealing);

  std::vector<Index> points;
  std::vector<Value> masks;
  std::vector<Need> needs;
  const auto ask = [&](std::span<const kernel::ThinProducts::Row> own_rows, const Dim& own) {
    for (const auto& [row, exists] : own_rows) {
      for (Index& point : points_of(dealing, row, own)) points.push_back(std::move(point));
      masks.resize(points.size(), exists);
    }
    needs = writer.find_needs(points);
    std::vector<kernel::ThinSum> sums;
    for (const Need& need : needs) {
      const ThinProduct& thin = writer.product_of(need);
      const auto term = [&, name = to_string(own)](const Dim& item, const Dim& step) {
        Index index = need.index;
        for (Dim& position : index) {
          position = position.substitute([&](const Dim::Atom& symbol) {
            return symbol.name == name ? std::optional(item) : std::nullopt;
          });
        }
        return thin.term(builder, writer.elements, index, step);
      };
      sums.push_back({thin.steps(), term});
    }
    return sums;
  };
  const auto write = [&](std::span<const Value> sums) {
    writer.elements.supply([&](ValueId total, const Index& index, Value /*mask*/) {
      const auto found = std::ranges::find(needs, Need{total, index});
      ensure(found != needs.end(), "a result needs a sum that its trial did not");
      return sums[found - needs.begin()];
    });
    for (std::size_t i = 0; i < points.size(); ++i) writer.write(points[i], masks[i]);
  };

  std::int64_t steps = 1;
  Dim flops;
  std::vector<ValueId> weights;
  for (const ThinProduct& thin : writer.thin) {
    steps = std::max(steps, guards.example(thin.steps()));
    flops += thin.rows() * thin.weight_count() * 2;
    std::ranges::copy(thin.weights(), std::back_inserter(weights));
  }
  // Each workgroup rounds the rows for blocks of integers anew, so there should be few.
  const bool blocked = writer.thin[0].is_blocked();
  const int threads = blocked ? 512 : 256;
  schedule({builder, emission.context.target, guards},
           kernel::ThinProducts{rows, dealing.spreads, product(items_of(dealing)), steps,
                                dealing.step_bytes, threads, ask, write});
  EmittedKernel kernel{builder.finish(), writer.elements.checks(), writer.elements.computed(),
                       flops, blocked ? DType::i8 : DType::f32};
  for (kernel::Memory& memory : kernel.launch.kernel.memories) {
    memory.streamed = memory.kind == kernel::Memory::Kind::weight &&
                      std::ranges::count(weights, kernel.launch.buffers[memory.position]) > 0;
  }
  add_prologue(emission, host.prologue, kernel);
  return kernel;
}

}  // namespace treadle
