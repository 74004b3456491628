#pragma once

#include <functional>
#include <vector>

#include "schedules/context.h"

namespace treadle::kernel {

/// Element-wise work, reductions and running reductions: for each point of an outer space, any
/// number of passes over an inner one. Axes are in memory order, and none has size 1.
struct Sweep {
  Shape outer;
  Shape inner;
  /// Whether vectors run along the last inner axis, and not along the last outer one.
  bool lanes_inner = false;
  /// Whether each pass must go in row-major order. One thread then makes it, unless vectors run
  /// along the inner axis.
  bool ordered = false;
  /// Whether neighbours on the last outer axis but one read the same data, as windows do.
  bool overlapping = false;
  /// If not 0, a team takes a square of those neighbours and of lanes, so that it can transpose
  /// what it loads. This is its side, of which a GPU may take a divisor. Both axes must be that
  /// long.
  int square = 0;
  /// Whether the steps of a pass leave nothing to the next but what they store. A CPU can then take
  /// a step for a whole row of vectors before it takes the next.
  bool stateless = false;
  /// How many registers of elements a CPU should work on together, to overlap long chains of work.
  /// On a GPU, how many outer points a team may take to make up for vectors that must be narrow.
  int overlap = 1;
  /// Whether its loads are narrow whatever its vectors are, as those of packed weights.
  bool unpacks = false;
  /// Whether a GPU's threads must do without vectors.
  bool scalar = false;
  /// Whether teams combine nothing but f32, so that one may span several cores of a GPU.
  bool combines_floats = false;
  /// The size of the smallest element that is stored.
  int element_bytes = 4;
  /// If not 0, one workgroup of a GPU does it all, with so many threads. Sizes must be constant.
  int threads = 0;
};

/// One element, or with a lane in the index several.
struct Point {
  Index index;
  Value mask;
};

/// A running reduction over one step of a pass.
struct Accumulated {
  Value prefix;  ///< Up to each element, and including it.
  Value total;
};

/// The threads that share some outer points. On a CPU it is one thread.
struct Team {
  using Visit = std::function<void(const Point& inner)>;

  std::vector<Point> points;
  int lanes = 1;
  /// Makes a pass: visits this thread's share of the inner space.
  std::function<void(const Visit&)> each;
  /// Combines what the threads gathered in a pass, and gives the result to all of them.
  std::function<Value(Fn, Value)> combine;
  /// Combines the terms of one step of an ordered pass, as far as they lie on the inner axis.
  std::function<Accumulated(Fn, Value)> accumulate;
  /// Off in a team that only makes up the numbers, and must store nothing.
  Value active;
  /// Set in one thread of an active team, which stores what all of them have.
  Value leader;
};

using TeamWork = std::function<void(const Team&)>;

void sweep_with_vectors(const Context& context, const Sweep& sweep, const TeamWork& work);
void sweep_with_threads(const Context& context, const Sweep& sweep, const TeamWork& work);

inline void schedule(const Context& context, const Sweep& sweep, const TeamWork& work) {
  (context.target.is_gpu() ? sweep_with_threads : sweep_with_vectors)(context, sweep, work);
}

/// Visits every index of `shape` in order, in one thread. Short trailing axes are unrolled.
void each_index(Builder& builder, std::span<const Dim> shape,
                const std::function<void(const Index&)>& visit, const Index& prefix = {},
                int most_unrolled = 9);

/// The running reduction across the lanes of one vector.
Accumulated accumulate_lanes(Fn fn, Value terms);

/// The number of neighbouring outer points that a thread takes together, at most `most`.
int neighbours(const Sweep& sweep, int most);

/// The `count` points of the run that `first` numbers, along the last outer axis but one.
std::vector<Point> neighbouring_points(Builder& builder, const Sweep& sweep, const Point& first,
                                       int count);

}  // namespace treadle::kernel
