// Recognises the reductions that are stencils, and gives their schedule its hooks.

#include <algorithm>

#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "compiler/sweep_space.h"
#include "schedules/stencil.h"

namespace treadle {
namespace {

using kernel::Value;

/// A position, at the generic index of the terms, that is padding unless it lies in [0, size).
struct PaddedAxis {
  Dim position;
  Dim size;
};

/// How the terms of a reduction read a stored image.
struct ImageView {
  ValueId value;
  Index index;
  std::vector<PaddedAxis> padded = {};
};

/// There is none unless `value` is windows of an image whose only padding is `neutral`.
std::optional<ImageView> view_image(const Emission& emission, ValueId value, Scalar neutral) {
  const Graph& graph = emission.graph;
  ImageView image{value, generic_index(graph[value].type.shape)};
  for (std::size_t axis = 0; axis < image.index.size(); ++axis) {
    if (graph[value].type.shape[axis] == 1) image.index[axis] = 0;
  }
  bool slides = false;
  for (; !emission.fusion.storage[value]; value = graph[value].operands[0]) {
    const Node& node = graph[value];
    slides = slides || node.is<prim::Windows>();
    if (is_view(node)) {
      image.index = index_in_operand(graph, node, image.index);
    } else if (const auto* pad = node.as<prim::Pad>()) {
      const auto filler = uniform_value(graph, node.operands[1]);
      if (!filler || filler->to_double() != neutral.to_double()) return std::nullopt;
      image.index[pad->axis] += -pad->before;
      image.padded.push_back(
          {image.index[pad->axis], graph[node.operands[0]].type.shape[pad->axis]});
    } else if (!is_widening(graph, node)) {
      return std::nullopt;
    }
  }
  return slides ? std::optional(image) : std::nullopt;
}

/// A position in the image as a function of the column and the tap.
struct ColumnMap {
  std::int64_t start = 0;
  std::int64_t stride = 0;
  std::int64_t dilation = 0;

  std::int64_t at(std::int64_t column, std::int64_t tap) const {
    return start + column * stride + tap * dilation;
  }
};

class StencilEmitter {
 public:
  StencilEmitter(const SweepWriter& writer, const Space& space)
      : writer_(writer),
        graph_(writer.emission.graph),
        group_(writer.group()),
        space_(space),
        generic_(generic_index(graph_[graph_[group_.anchor].operands[0]].type.shape)),
        fn_(graph_[group_.anchor].as<prim::Reduce>()->fn),
        identity_(Scalar::identity(fn_, compute_type(graph_[group_.anchor].type.dtype))),
        inner_(space.inner) {}

  std::optional<EmittedKernel> run() {
    if (!find_image() || !find_columns()) return std::nullopt;
    kernel::Builder builder(writer_.index_type);
    Elements elements(writer_.emission, builder, writer_.number);
    kernel::Stencil stencil{pick(space_.shape, space_.outer), pick(space_.shape, inner_),
                            identity_};
    if (stencil.space.size() == 2) stencil.space.insert(stencil.space.begin(), 1);
    if (!slides_) stencil.window.emplace_back(1);
    if (!weights_) stencil.pools = fn_;
    stencil.epilogue = epilogue_instructions(graph_, group_);
    stencil.source = std::bind_front(&StencilEmitter::source, this);
    stencil.is_inside = [&](const Index& point, const Index& tap) {
      Value inside = builder.always();
      for (const auto& [generic, size] : rows_) {
        const Dim position = instantiate({generic}, index_of(point, tap))[0];
        inside = inside & builder.less(-1, position) & builder.less(position, size);
      }
      return inside;
    };
    stencil.gather = [&](const Index& point, const Index& tap, Value partial) {
      const Index index = index_of(point, tap);
      Value term;
      elements.without_padding([&] { term = elements.get(image_.value, index, builder.always()); });
      return weights_ ? fma(term, elements.get(*weights_, index, builder.always()), partial)
                      : builder.map(fn_, {partial, term});
    };
    stencil.write = [&](const Index& point, Value mask, Value result) {
      elements.write(group_.outputs, index_of(point, Index(inner_.size())), mask, mask,
                     {{group_.anchor, result}});
    };
    if (!schedule_if_suited({builder, writer_.emission.context.target, graph_.guards()}, stencil))
      return std::nullopt;
    EmittedKernel kernel{builder.finish(), elements.checks(), elements.computed(),
                         product(space_.shape) * 2};
    if (weights_) kernel.computed.insert(graph_[group_.anchor].operands[0]);
    return kernel;
  }

 private:
  bool find_image() {
    const Emission& emission = writer_.emission;
    const ValueId term = graph_[group_.anchor].operands[0];
    const bool weighted =
        fn_ == Fn::add && graph_[term].is(Fn::mul) && !emission.fusion.storage[term];
    const std::vector<ValueId> factors = weighted ? graph_[term].operands : std::vector{term};
    for (std::size_t side = 0; side < factors.size(); ++side) {
      auto image = view_image(emission, factors[side], identity_);
      if (!image) continue;
      image_ = std::move(*image);
      if (weighted) weights_ = factors[1 - side];
      return true;
    }
    return false;
  }

  /// Finds the axis of the window that slides along the columns, and sorts the padding by whether
  /// it lies along them.
  bool find_columns() {
    const Dim& column = generic_[space_.outer.end()[-2]];
    const auto along = std::ranges::find_if(
        image_.index, [&](const Dim& position) { return mentions(position, column); });
    if (along == image_.index.end() || space_.origin[space_.outer.end()[-2]] != 0) return false;
    std::ranges::sort(inner_);
    slides_ = !std::ranges::stable_partition(inner_, [&](int axis) {
                 return !mentions(*along, generic_[axis]);
               }).empty();
    const auto columns = map_of(*along);
    if (!columns) return false;
    columns_ = *columns;
    return std::ranges::all_of(image_.padded, [&](const PaddedAxis& axis) {
      if (const auto map = map_of(axis.position); map && axis.size.is_constant()) {
        sides_.emplace_back(*map, axis.size.value());
        return true;
      }
      rows_.push_back(axis);
      return !mentions(axis.position, column) &&
             !mentions(axis.position, generic_[space_.outer.back()]) &&
             !(slides_ && mentions(axis.position, generic_[inner_.back()]));
    });
  }

  std::optional<ColumnMap> map_of(Dim position) const {
    const auto take_out = [&](int axis) {
      const std::int64_t step = coefficient(position, generic_[axis]);
      position += -step * generic_[axis];
      return step;
    };
    const std::int64_t stride = take_out(space_.outer.end()[-2]);
    const std::int64_t dilation = slides_ ? take_out(inner_.back()) : 0;
    if (!position.is_constant()) return std::nullopt;
    return ColumnMap{position.value(), stride, dilation};
  }

  std::optional<std::int64_t> source(std::int64_t column, std::int64_t tap) const {
    for (const auto& [map, size] : sides_) {
      if (map.at(column, tap) < 0 || map.at(column, tap) >= size) return std::nullopt;
    }
    return columns_.at(column, tap);
  }

  Index index_of(const Index& point, const Index& tap) const {
    Index index = space_.index({{point.end() - std::ssize(space_.outer), point.end()}});
    for (std::size_t i = 0; i < inner_.size(); ++i) index[inner_[i]] = tap[i];
    return index;
  }

  const SweepWriter& writer_;
  const Graph& graph_;
  const Group& group_;
  const Space& space_;
  Index generic_;
  Fn fn_;
  Scalar identity_;
  ImageView image_{};
  std::optional<ValueId> weights_;
  Axes inner_;
  bool slides_ = false;  ///< Whether the last of those axes runs along the columns.
  ColumnMap columns_;
  std::vector<std::pair<ColumnMap, std::int64_t>> sides_;
  std::vector<PaddedAxis> rows_;
};

}  // namespace

std::optional<EmittedKernel> emit_stencil(const SweepWriter& writer, const Space& space) {
  const Emission& emission = writer.emission;
  const Group& group = writer.group();
  const auto follows = [&](ValueId member) {
    return member == group.anchor ||
           (emission.fusion.membership[member].reduced && !is_anchor(emission.graph[member]));
  };
  if (emission.context.target.is_gpu() || space.sweep.lanes_inner || space.outer.size() < 2 ||
      compute_type(emission.graph[group.anchor].type.dtype) != DType::f32 ||
      !std::ranges::all_of(group.members, follows)) {
    return std::nullopt;
  }
  return StencilEmitter(writer, space).run();
}

}  // namespace treadle
