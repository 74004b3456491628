#include <ranges>

#include "base/text.h"
#include "compiler/bands.h"
#include "compiler/index_maps.h"
#include "kernel/lines.h"
#include "kernel/replay.h"
#include "schedules/context.h"

namespace treadle {
namespace {

/// Writes each stage as a kernel for one core and one band, whose origin is symbols, and then
/// replays those in the workgroups of one kernel.
class BandEmitter {
 public:
  BandEmitter(const Emission& whole, const Bands& stages)
      : stages_(stages),
        core_(whole.context.target),
        context_{core_, whole.context.options, whole.context.invariant},
        emission_{whole.graph,
                  whole.fusion,
                  whole.layouts,
                  context_,
                  whole.weights,
                  whole.packed,
                  std::vector<Dim>(whole.graph.size())},
        portions_(stages.size()) {
    core_.cores = 1;
    if (overlap(stages)) core_.separate_adders = false;
  }

  EmittedKernel run() {
    place_bands();
    // A transpose's squares may overhang a band by less than a line, at either end.
    builder_.workgroup_memory(DType::u8, kernel::kLineBytes);
    for (std::size_t i = 0; i + 1 < stages_.size(); ++i) keep_result(stages_[i], portions_[i]);
    const kernel::Replay around{builder_.workgroup_memory(DType::u8, kernel::kLineBytes),
                                std::bind_front(&BandEmitter::memory_for, this),
                                std::bind_front(&BandEmitter::bind, this)};
    EmittedKernel whole;
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      const int number = stages_[i].group;
      const bool multiplies =
          emission_.graph[emission_.fusion.groups[number].anchor].is<prim::Dot>();
      EmittedKernel part = multiplies ? emit_product(emission_, number, DType::i64, &portions_[i])
                                      : emit_sweep(emission_, number, portions_[i]);
      // What bands repeat is no part of the work.
      part.flops = part.flops / product(portions_[i].extent) * product(stages_[i].space);
      if (multiplies) whole.arithmetic = part.arithmetic;
      whole.absorb(part);
      replay(builder_, part.launch, around);
    }
    whole.launch = builder_.finish();
    return whole;
  }

 private:
  /// All bands have one size, so the last along an axis may overlap the one before it. Both then
  /// store the same bits.
  void place_bands() {
    Shape grid;
    for (const Cut& cut : stages_.back().cuts)
      grid.push_back(ceil_div(stages_.back().space[cut.axis], cut.extent));
    Index origins = kernel::coordinates(builder_, builder_.workgroups(product(grid)), grid);
    for (std::size_t i = stages_.size(); i-- > 0;) {
      const Shape& space = stages_[i].space;
      portions_[i] = {Index(space.size()), space};
      for (auto origin = origins.begin(); const Cut& cut : stages_[i].cuts) {
        const Dim last = space[cut.axis] - cut.extent;
        *origin = -builder_.min(-builder_.min(*origin * cut.scale + cut.shift, last), 0);
        // The name is not valid UTF-8, so no model has it.
        const std::string name = cat('\xFD', origins_.size());
        origins_[name] = *origin++;
        portions_[i].origin[cut.axis] = last == 0 ? 0 : Dim::symbol(name, {0, last.range().max});
        portions_[i].extent[cut.axis] = cut.extent;
      }
    }
  }

  /// Gives the stage's result room for one band in the workgroup's memory.
  void keep_result(const BandStage& stage, const Portion& portion) {
    const ValueId value = emission_.fusion.groups[stage.group].outputs[0];
    Shape shape = emission_.graph[value].type.shape;
    const Index generic = generic_index(shape);
    Index index = generic;
    for (const Cut& cut : stage.cuts) {
      shape[cut.stored_axis] = cut.extent;
      index[cut.stored_axis] =
          cut.extent == 1 ? 0 : index[cut.stored_axis] - portion.origin[cut.axis];
    }
    // Winograd's points lie a line further apart, lest they all fall in one set of the cache.
    const DType dtype = emission_.fusion.storage[value].value();
    Dim offset;
    Dim stride = 1;
    for (const int axis : emission_.layouts.order(value) | std::views::reverse) {
      offset += shape[axis] == 1 ? 0 : index[axis] * stride;
      stride *= shape[axis];
      if (axis == stage.cuts[0].stored_axis &&
          stride * byte_width(dtype) % (2 * kernel::kLineBytes) == 0)
        stride += kernel::kLineBytes / byte_width(dtype);
    }
    emission_.starts[value] = offset - emission_.layouts.offset(value, generic);
    kept_[value] = builder_.workgroup_memory(dtype, stride.value());
  }

  kernel::MemoryRef memory_for(int tag, const kernel::Memory& declared) {
    const auto kept = kept_.find(tag);
    if (kept == kept_.end()) return builder_.buffer(tag, declared.kind, declared.dtype);
    // Pairs of narrow elements may be read as words.
    return builder_.overlay(kept->second, declared.dtype, 0);
  }

  Dim bind(const Dim& dim) const {
    return dim.substitute([&](const Dim::Atom& symbol) {
      const auto found = origins_.find(symbol.name);
      return found != origins_.end() ? std::optional(found->second) : std::nullopt;
    });
  }

  const Bands& stages_;
  Target core_;
  PassContext context_;
  Emission emission_;
  kernel::Builder builder_{DType::i64};
  std::vector<Portion> portions_;       ///< By stage.
  std::map<std::string, Dim> origins_;  ///< What their symbols stand for.
  std::map<ValueId, kernel::MemoryRef> kept_;
};

}  // namespace

EmittedKernel emit_bands(const Emission& emission, const Bands& bands) {
  return BandEmitter(emission, bands).run();
}

}  // namespace treadle
