#pragma once

#include <functional>

#include "compiler/emit.h"
#include "compiler/portion.h"
#include "schedules/sweep.h"

namespace treadle {

/// A shape split into outer and inner axes. Trailing ones of the kind that vectors run along may be
/// merged into one, to fill vectors where the last axis is short.
struct Space {
  Shape shape;
  Axes outer;
  Axes inner;
  kernel::Sweep sweep;
  int merged = 1;
  bool keeps_axes = false;  ///< None may be merged.
  Index origin;             ///< Where the shape begins, if it is a `Portion`.

  /// `order` has the axes in memory order.
  Space(Shape whole, const Axes& order, const Axes& inner_axes);

  /// The same, for one thread to make each pass in order.
  Space ordered() const;
  const Axes& vector_axes() const { return sweep.lanes_inner ? inner : outer; }
  kernel::Sweep to_sweep() const;
  /// Inner axes are 0 unless `within` is given.
  Index index(const kernel::Point& point, const kernel::Point* within = nullptr) const;
};

/// What the body of a sweep works with.
struct Sweeping {
  const Emission& emission;
  const Group& group;
  const Space& space;
  kernel::Builder& builder;
  Elements& elements;
  const kernel::Team& team;

  const Node& anchor() const { return emission.graph[group.anchor]; }
};

/// Writes sweeps for one group.
struct SweepWriter {
  const Emission& emission;
  int number;
  DType index_type;
  int threads = 0;                   ///< See `Sweep::threads`.
  const Portion* portion = nullptr;  ///< If set, the kernel does only that.

  const Group& group() const { return emission.fusion.groups[number]; }
  Space space_of(ValueId value, const Axes& inner = {}) const;
  /// Merges as many axes as help to fill vectors, so long as memory is still read in whole ones.
  EmittedKernel write(Space space, const std::function<void(const Sweeping&)>& body) const;
};

/// The body of a sweep for a Mix.
void write_mix(const Sweeping& sweeping);

/// On a CPU, writes the kernel of a depthwise convolution or a pooling. There is none for a
/// reduction of another form.
std::optional<EmittedKernel> emit_stencil(const SweepWriter& writer, const Space& space);

/// Writes the kernels of a Scatter, of which the first copies the data.
std::vector<EmittedKernel> emit_scatter(const SweepWriter& writer);

}  // namespace treadle
