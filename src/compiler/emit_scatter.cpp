// Updates that meet must be applied in order. Those that differ on a followed axis cannot meet, so
// such axes always go in parallel. For the others there are four ways:
//
// - Unique updates all go at once.
// - One thread takes them in turn, which suits a CPU, and a GPU if they are few.
// - A GPU uses atomic updates where the order cannot change the result.
// - Otherwise it sorts them by their place, and a thread takes each run of equal places.

#include <algorithm>

#include "compiler/index_maps.h"
#include "compiler/scatters.h"
#include "compiler/sweep_space.h"
#include "schedules/sort.h"

namespace treadle {
namespace {

using kernel::Point;
using kernel::Value;
using kernel::Variable;

/// The updates of a run that a thread fetches together, so that their loads overlap.
constexpr int kTogether = 8;

std::optional<kernel::Atomic> atomic_for(const prim::Scatter& scatter, DType dtype) {
  if (!scatter.combine || bit_width(dtype) < 32) return std::nullopt;
  if (scatter.combine == Fn::add && is_float(dtype)) return std::nullopt;
  using enum kernel::Atomic;
  for (const kernel::Atomic kind : {add, min, max, bit_and, bit_or, bit_xor}) {
    if (function_of(kind) == scatter.combine) return kind;
  }
  return std::nullopt;
}

class ScatterEmitter {
 public:
  explicit ScatterEmitter(const SweepWriter& writer)
      : writer_(writer),
        graph_(writer.emission.graph),
        value_(writer.group().anchor),
        node_(graph_[value_]),
        scatter_(*node_.as<prim::Scatter>()),
        shape_(graph_[node_.operands[1]].type.shape),
        axes_(classify_axes(graph_, node_)) {}

  std::vector<EmittedKernel> run() const {
    std::vector<EmittedKernel> kernels{
        writer_.write(writer_.space_of(value_), std::bind_front(&ScatterEmitter::copy, this))};
    const Axes order = axis_range(0, static_cast<int>(shape_.size()));
    const Target& target = writer_.emission.context.target;
    const auto atomic = atomic_for(scatter_, node_.type.dtype);
    if (scatter_.unique || !needs_many_threads(graph_, node_, target)) {
      Space space(shape_, order, scatter_.unique ? Axes{} : axes_.serial);
      const bool singly = space.sweep.lanes_inner && !target.is_gpu();
      space.sweep.ordered = true;
      space.sweep.stateless = !space.inner.empty() && !singly;
      kernels.push_back(writer_.write(singly ? space : space.ordered(),
                                      std::bind_front(&ScatterEmitter::in_turn, this)));
    } else if (atomic && (bit_width(node_.type.dtype) == 32 || has_wide_atomics(target))) {
      Space space(shape_, order, {});
      space.sweep.scalar = true;
      kernels.push_back(writer_.write(space, [&](const Sweeping& at) { at_once(at, *atomic); }));
    } else {
      add_sorted(kernels);
    }
    return kernels;
  }

 private:
  void copy(const Sweeping& at) const {
    const Point& point = at.team.points[0];
    const Index index = at.space.index(point);
    at.elements.store(value_, index, point.mask & at.team.active,
                      at.elements.get(node_.operands[0], index, point.mask));
  }

  void in_turn(const Sweeping& at) const {
    const Point& point = at.team.points[0];
    at.team.each([&](const Point& inner) {
      const Index index = at.space.index(point, &inner);
      Value mask = point.mask & inner.mask & at.team.active;
      const Value readable = mask;  // A bad index becomes 0.
      Value element = at.elements.get(node_.operands[1], index, point.mask & inner.mask);
      const Index place = at.elements.locate(value_, index, mask);
      if (at.space.sweep.lanes_inner) return by_lanes(at, place, inner.mask, element);
      if (scatter_.combine)
        element =
            at.builder.map(*scatter_.combine, {at.elements.load(value_, place, readable), element});
      at.elements.store(value_, place, mask, element);
    });
  }

  /// A vector finds and checks the places, and its lanes then update them one after another.
  void by_lanes(const Sweeping& at, const Index& place, Value mask, Value elements) const {
    const DType stored = at.emission.fusion.storage[value_].value();
    const kernel::MemoryRef memory =
        at.builder.buffer(value_, kernel::Memory::Kind::output, stored);
    const Value offsets = at.builder.value(at.elements.offset(value_, place));
    for (int lane = 0; lane < at.team.lanes; ++lane) {
      const Dim offset = at.builder.name(slice(offsets, lane, 1), {0, std::int64_t{1} << 48});
      const Value on = slice(mask, lane, 1);
      Value element = slice(elements, lane, 1);
      if (scatter_.combine)
        element =
            at.builder.map(*scatter_.combine,
                           {cast(at.builder.load(memory, offset, on), element.dtype()), element});
      at.builder.store(memory, offset, on, cast(element, stored));
    }
  }

  void at_once(const Sweeping& at, kernel::Atomic kind) const {
    const Index index = at.space.index(at.team.points[0]);
    Value mask = at.team.active;
    const Value element = at.elements.get(node_.operands[1], index, at.builder.always());
    const Index place = at.elements.locate(value_, index, mask);
    // An extreme soon settles, and then a load spares most updates their queue.
    if (is_integer(element.dtype()) &&
        (scatter_.combine == Fn::min || scatter_.combine == Fn::max)) {
      const Value seen = at.elements.load(value_, place, mask);
      mask = mask & (scatter_.combine == Fn::min ? element < seen : seen < element);
    }
    const kernel::MemoryRef memory =
        at.builder.buffer(value_, kernel::Memory::Kind::output, element.dtype());
    const Value offset = at.builder.value(at.elements.offset(value_, place));
    at.builder.emit({kernel::Op::atomic,
                     element.type(),
                     {offset.id, mask.id, element.id},
                     static_cast<int>(kind),
                     memory.id},
                    false);
  }

  /// `index`, moved to update `number` of those that may meet it.
  Index moved(Index index, const Dim& number) const {
    const Index serial = unflatten(number, pick(shape_, axes_.serial));
    for (std::size_t i = 0; i < serial.size(); ++i) index[axes_.serial[i]] = serial[i];
    return index;
  }

  void add_sorted(std::vector<EmittedKernel>& kernels) const {
    const Target& target = writer_.emission.context.target;
    const Shape rows = pick(shape_, axes_.separate);
    const Dim count = product(pick(shape_, axes_.serial));
    const DType key = writer_.index_type == DType::i32 ? DType::u32 : DType::u64;
    const kernel::SortingNetwork network(target, graph_.guards(), product(rows), count, key, true);
    const std::vector<TensorType> temporaries{{key, {network.padded_count()}},
                                              {DType::u32, {network.padded_count()}},
                                              {key, {product(rows), count}},
                                              {DType::u32, {product(rows), count}}};
    for (int part = 0; part < network.kernel_count(); ++part) {
      kernel::Builder builder(writer_.index_type);
      Elements elements(writer_.emission, builder, writer_.number);
      const auto buffer = [&](int i) { return elements.temporary(i, temporaries[i].dtype); };
      const auto key_of = [&](const Dim& row, const Dim& number, Value mask) {
        Index index(shape_.size());
        for (int i = 0; const Dim& position : unflatten(row, rows))
          index[axes_.separate[i++]] = position;
        const Index place = elements.locate(value_, moved(index, number), mask);
        return cast(builder.value(flatten(place, node_.type.shape)), key);
      };
      const auto put = [&](const Dim& row, const Dim& number, Value mask,
                           std::span<const Value> words) {
        for (const int i : {0, 1})
          builder.store(buffer(2 + i), row * count + number, mask, words[i]);
      };
      network.schedule({builder, target, graph_.guards()}, part, {key_of, put, buffer});
      kernels.push_back(
          {builder.finish(), elements.checks(), elements.computed(), product(rows) * count * 2});
    }
    Space space(shape_, axis_range(0, static_cast<int>(shape_.size())), {});
    space.keeps_axes = true;
    space.sweep.scalar = std::ranges::count(axes_.shared, space.outer.back()) == 0;
    kernels.push_back(writer_.write(space, [&](const Sweeping& at) { by_runs(at, key, count); }));
    for (EmittedKernel& kernel : kernels) kernel.temporaries = temporaries;
  }

  /// The serial axes of a point number the sorted updates.
  void by_runs(const Sweeping& at, DType key_type, const Dim& count) const {
    kernel::Builder& builder = at.builder;
    const Index index = at.space.index(at.team.points[0]);
    const Dim row = flatten(pick(index, axes_.separate), pick(shape_, axes_.separate)) * count;
    const Dim first = flatten(pick(index, axes_.serial), pick(shape_, axes_.serial));
    const auto key_at = [&](const Dim& number, Value mask) {
      return builder.load(at.elements.temporary(2, key_type), row + number, mask);
    };
    const Value key = key_at(first, builder.always());
    const auto in_run = [&](const Dim& number) {
      const Value exists = builder.less(-1, number) & builder.less(number, count);
      return exists & builder.map(Fn::equal, {key_at(number, exists), key});
    };
    const auto index_of = [&](const Dim& number) {
      const Dim offset = row + builder.min(number, count - 1);
      const Value source =
          builder.load(at.elements.temporary(3, DType::u32), offset, builder.always());
      return moved(index, builder.name(source, {0, count.range().max - 1}));
    };
    // Without a way to combine, only the last update of a run counts.
    builder.branch(at.team.active & ~in_run(first + (scatter_.combine ? -1 : 1)), [&] {
      Value valid = builder.always();
      const Index own = index_of(first);
      const Index place = at.elements.locate(value_, own, valid);
      if (!scatter_.combine) {
        const Value last = at.elements.get(node_.operands[1], own, builder.always());
        return at.elements.store(value_, place, valid, last);
      }
      const Variable total =
          builder.variable(splat(at.elements.load(value_, place, valid), at.team.lanes));
      const Variable cursor = builder.variable(builder.value(first));
      const Variable again = builder.variable(builder.always());
      builder.repeat(again, [&] {
        const Dim start = builder.name(cursor.get(), {0, count.range().max - 1});
        Value sum = total.get();
        for (int i = 0; i < kTogether; ++i) {
          const Value belongs = in_run(start + i);
          const Value update = at.elements.get(node_.operands[1], index_of(start + i), belongs);
          sum = select(belongs, builder.map(*scatter_.combine, {sum, update}), sum);
        }
        total.set(sum);
        cursor.set(builder.value(start + kTogether));
        again.set(in_run(start + kTogether));
      });
      at.elements.store(value_, place, valid, total.get());
    });
  }

  const SweepWriter& writer_;
  const Graph& graph_;
  ValueId value_;
  const Node& node_;
  const prim::Scatter& scatter_;
  const Shape& shape_;
  UpdateAxes axes_;
};

}  // namespace

std::vector<EmittedKernel> emit_scatter(const SweepWriter& writer) {
  return ScatterEmitter(writer).run();
}

}  // namespace treadle
