// A reorder is one nest of loops over the digits of both layouts, in the destination's order. It is
// written at the level of lanes, since a graph's outputs cannot have gaps.

#include "api/reorder_kernel.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "api/axis_parts.h"
#include "schedules/sweep.h"
#include "tiles/vector_loads.h"

namespace treadle {
namespace {

using kernel::Builder;
using kernel::Value;

struct Loop {
  std::int64_t size;
  std::int64_t from_stride;
  std::int64_t to_stride;
  /// The `Nest::watched` axis on whose position a step is worth `weight`, or -1.
  int axis = -1;
  std::int64_t weight = 0;
};

/// An axis whose position the kernel must know.
struct Watched {
  std::int64_t size;    ///< Past it lies padding.
  std::int64_t padded;  ///< Past it lies nothing.
  /// The source's digits, if its blocks and the destination's do not nest, as 3 and 4 do not.
  std::vector<AxisPart> divided;
};

struct Nest {
  std::vector<Loop> loops;  ///< From the outermost in. None has size 1.
  std::vector<Watched> watched;
};

void add_axis(Nest& nest, const Descriptor& from, const Descriptor& to, int axis) {
  const std::vector<AxisPart> source = parts_of(from, axis);
  const std::vector<AxisPart> destination = parts_of(to, axis);
  Watched watched{to.dims()[axis], to.padded_dims()[axis]};
  std::set<std::int64_t> weights;
  for (const AxisPart& part : destination) weights.insert(part.weight);
  std::set<std::int64_t> both = weights;
  for (const AxisPart& part : source) {
    if (part.weight < watched.size) both.insert(part.weight);
  }
  const auto straddles = [](std::int64_t low, std::int64_t high) { return high % low != 0; };
  const bool nests = std::ranges::adjacent_find(both, straddles) == both.end();
  if (nests) {
    weights = both;
  } else {
    watched.divided = source;
  }

  const bool plain = nests && watched.size == watched.padded &&
                     (weights.empty() || watched.padded % *weights.rbegin() == 0);
  for (auto weight = weights.begin(); weight != weights.end(); ++weight) {
    const auto next = std::next(weight);
    const std::int64_t end = next == weights.end() ? watched.padded : *next;
    // Only padding lies at a weight past the axis's size, and that is never read.
    const bool reads = nests && *weight < watched.size;
    nest.loops.push_back({ceil_div(end, *weight).value(), reads ? offset_of(source, *weight) : 0,
                          offset_of(destination, *weight),
                          plain ? -1 : static_cast<int>(nest.watched.size()), *weight});
  }
  if (!plain) nest.watched.push_back(std::move(watched));
}

Nest plan_nest(const Descriptor& from, const Descriptor& to) {
  Nest nest;
  for (int axis = 0; axis < to.rank(); ++axis) add_axis(nest, from, to, axis);
  std::ranges::stable_sort(nest.loops, std::greater(), &Loop::to_stride);
  for (std::size_t i = nest.loops.size(); i-- > 1;) {
    const Loop inner = nest.loops[i];
    Loop& outer = nest.loops[i - 1];
    if (inner.axis < 0 && outer.axis < 0 && outer.to_stride == inner.size * inner.to_stride &&
        outer.from_stride == inner.size * inner.from_stride) {
      outer = {outer.size * inner.size, inner.from_stride, inner.to_stride};
      nest.loops.erase(nest.loops.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  return nest;
}

/// The loop along which the source is contiguous, or else the innermost.
std::size_t reading_loop(const std::vector<Loop>& loops) {
  const auto contiguous = std::ranges::find(loops, 1, &Loop::from_stride);
  const bool differs = loops.back().from_stride != 1 && contiguous != loops.end();
  return differs ? contiguous - loops.begin() : loops.size() - 1;
}

/// Cuts the lowest `size` steps off a loop, and returns them as a loop of their own.
Loop split_off(Loop& loop, std::int64_t size) {
  Loop inner = loop;
  inner.size = size;
  loop = {loop.size / size, loop.from_stride * size, loop.to_stride * size, loop.axis,
          loop.weight * size};
  return inner;
}

/// For a transposition on a GPU, puts a patch of both directions innermost, so that neighbouring
/// threads use whole sectors of 32 bytes on both sides.
void interleave_directions(std::vector<Loop>& loops, DType from, DType to) {
  if (loops.empty() || reading_loop(loops) == loops.size() - 1) return;
  const auto patch = [](const Loop& loop, std::int64_t most) {
    return loop.size <= most ? loop.size : std::gcd(loop.size, most);
  };
  Loop& reading = loops[reading_loop(loops)];
  const std::int64_t width = patch(loops.back(), 64 / byte_width(to));
  if (width < loops.back().size && width * byte_width(to) < 32) return;
  const Loop read = split_off(reading, patch(reading, 32 / byte_width(from)));
  const Loop written = split_off(loops.back(), width);
  loops.insert(loops.end(), {read, written});
  std::erase_if(loops, [](const Loop& loop) { return loop.size == 1; });
}

/// Reads and writes the elements at an index of the nest.
class Mover {
 public:
  Mover(Builder& builder, const Nest& nest, DType from, DType to)
      : builder_(builder), nest_(nest), from_(from), to_(to) {
    // What needs no conversion moves as bits, so that every NaN stays what it was.
    if (from == to) from_ = to_ = find_dtype('u', bit_width(from)).value();
    source_ = builder.buffer(kReorderSource, kernel::Memory::Kind::input, from_);
    destination_ = builder.buffer(kReorderDestination, kernel::Memory::Kind::output, to_);
  }

  int to_bytes() const { return byte_width(to_); }

  /// In the narrower of the two types, in which shuffles are cheaper.
  Value load(const Index& index, Value mask) const {
    Dim offset = sum(index, &Loop::from_stride);
    Value real = builder_.always();
    for (int axis = 0; axis < std::ssize(nest_.watched); ++axis) {
      const Dim at = position(index, axis);
      real = real & builder_.less(at, nest_.watched[axis].size);
      offset += offset_of(nest_.watched[axis].divided, at);
    }
    Value element = builder_.load(source_, offset, mask & real);
    if (!real.is_true()) element = select(mask & real, element, element.like(0));
    return bit_width(to_) < bit_width(from_) ? cast(element, to_) : element;
  }

  void store(const Index& index, Value mask, Value element) const {
    for (int axis = 0; axis < std::ssize(nest_.watched); ++axis) {
      mask = mask & builder_.less(position(index, axis), nest_.watched[axis].padded);
    }
    builder_.store(destination_, sum(index, &Loop::to_stride), mask, cast(element, to_));
  }

 private:
  Dim sum(const Index& index, std::int64_t Loop::* factor, int axis = -1) const {
    Dim total;
    for (std::size_t i = 0; i < index.size(); ++i) {
      if (axis < 0 || nest_.loops[i].axis == axis) total += index[i] * nest_.loops[i].*factor;
    }
    return total;
  }
  Dim position(const Index& index, int axis) const { return sum(index, &Loop::weight, axis); }

  Builder& builder_;
  const Nest& nest_;
  DType from_;
  DType to_;
  kernel::MemoryRef source_;
  kernel::MemoryRef destination_;
};

void move_with_threads(Builder& builder, const Target& target, const Nest& nest,
                       const Mover& mover) {
  kernel::Sweep sweep{.element_bytes = mover.to_bytes()};
  for (const Loop& loop : nest.loops) sweep.outer.emplace_back(loop.size);
  Guards guards;
  sweep_with_threads({builder, target, guards}, sweep, [&](const kernel::Team& team) {
    const auto& [index, mask] = team.points[0];
    mover.store(index, mask & team.active, mover.load(index, mask));
  });
}

/// On a CPU, vectors run along the innermost loop. If the source is contiguous along another, a
/// tile of the two is read in one direction, transposed in registers, and written in the other.
class VectorSchedule {
 public:
  VectorSchedule(Builder& builder, const Target& target, const Nest& nest, const Mover& mover)
      : builder_(builder), loops_(nest.loops), mover_(mover), extents_(loops_.size(), 1) {
    if (loops_.empty()) return;
    read_ = reading_loop(loops_);
    written_ = loops_.size() - 1;
    for (const std::size_t i : {read_, written_}) {
      const std::uint64_t most = std::min<std::int64_t>(loops_[i].size, target.vector_bytes / 4);
      extents_[i] = static_cast<int>(std::bit_ceil(most));
    }
    if (read_ != written_ || written_ == 0 || !nest.watched.empty()) return;
    const Loop& row = loops_.back();
    if (row.size == extents_.back() && loops_[written_ - 1].to_stride == row.size) {
      joined_ =
          static_cast<int>(std::gcd(loops_[written_ - 1].size, target.vector_bytes / 4 / row.size));
      extents_[written_ - 1] = joined_;
    }
  }

  void run() {
    if (loops_.empty()) return mover_.store({}, always(), mover_.load({}, always()));
    // A workgroup has the loops inside `cut` whole, and a run of `cut` itself.
    constexpr std::int64_t kGrain = 8192;
    std::int64_t elements = 1;
    for (const int extent : extents_) elements *= extent;
    std::size_t cut = loops_.size() - 1;
    for (; cut > 0 && elements * steps(cut) <= kGrain; --cut) elements *= steps(cut);
    const std::int64_t run = std::clamp<std::int64_t>(kGrain / elements, 1, steps(cut));

    Shape groups;
    for (std::size_t i = 0; i < cut; ++i) groups.emplace_back(steps(i));
    groups.push_back(ceil_div(steps(cut), run));
    Index index = coordinates(builder_, builder_.workgroups(product(groups)), groups);
    const Dim first = index.back() * run;
    builder_.loop(builder_.min(steps(cut) - first, run), [&](const Dim& step) {
      index.back() = builder_.name(builder_.value(first + step), {0, steps(cut) - 1});
      descend(index);
    });
  }

 private:
  Value always() const { return builder_.always(); }
  std::int64_t steps(std::size_t i) const { return ceil_div(loops_[i].size, extents_[i]).value(); }

  void descend(Index index) {
    if (index.size() < loops_.size()) {
      index.emplace_back();
      builder_.loop(steps(index.size() - 1), [&](const Dim& step) {
        index.back() = step;
        descend(index);
      });
      return;
    }
    Value whole = always();
    for (std::size_t i = 0; i < loops_.size(); ++i) {
      index[i] *= extents_[i];
      // A loop of one step is cut short in the same way every time, which masks do for free.
      if (steps(i) > 1) whole = whole & builder_.less(index[i] + extents_[i] - 1, loops_[i].size);
    }
    if (joined_ > 1) return join_rows(index);
    builder_.branch(whole, [&] { move_tile(index, true); }, [&] { move_tile(index, false); });
  }

  void join_rows(Index corner) {
    const int width = extents_.back();
    std::vector<Value> rows;
    for (int row = 0; row < joined_; ++row) {
      Index index = corner;
      index[written_ - 1] += row;
      index.back() += builder_.lane(width);
      rows.push_back(splat(mover_.load(index, always()), width));
    }
    std::vector<int> picks(joined_ * width);
    std::iota(picks.begin(), picks.end(), 0);
    corner.back() += builder_.lane(joined_ * width);  // It runs on into the rows that follow.
    mover_.store(corner, always(), permute(rows, picks));
  }

  void move_tile(const Index& corner, bool whole) {
    // A vector that lies along the loop `along`, `offset` steps into the loop `across`.
    const auto line = [&](std::size_t along, std::size_t across, int offset) {
      kernel::Point point{corner, always()};
      point.index[along] += builder_.lane(extents_[along]);
      point.index[across] += offset;
      for (const std::size_t i : {along, across}) {
        if (whole && steps(i) > 1) continue;
        point.mask = point.mask & builder_.less(point.index[i], loops_[i].size);
      }
      return point;
    };
    std::vector<Value> lines;
    for (int row = 0; row < (read_ == written_ ? 1 : extents_[written_]); ++row) {
      const auto [index, mask] = line(read_, written_, row);
      lines.push_back(splat(mover_.load(index, mask), extents_[read_]));
    }
    if (read_ != written_) lines = transposed(std::move(lines));
    for (int column = 0; column < std::ssize(lines); ++column) {
      const auto [index, mask] = line(written_, read_, column);
      mover_.store(index, mask, lines[column]);
    }
  }

  Builder& builder_;
  const std::vector<Loop>& loops_;
  const Mover& mover_;
  std::vector<int> extents_;  ///< Of a tile, along each loop.
  std::size_t read_ = 0;      ///< The loop along which vectors are read.
  std::size_t written_ = 0;
  int joined_ = 1;  ///< Short rows that lie end to end in the destination, and go as one vector.
};

/// A GPU is much faster with 32-bit indices. Offsets that a mask turns off count too.
DType index_type(const Nest& nest, const Descriptor& from, const Target& target) {
  double count = 1;
  auto reach = static_cast<double>(from.bytes()) / from.element_bytes();
  for (const Loop& loop : nest.loops) {
    count *= static_cast<double>(loop.size);
    const std::int64_t stride = std::max(loop.from_stride, loop.to_stride);
    reach += static_cast<double>(loop.size - 1) * static_cast<double>(stride);
  }
  return target.is_gpu() && std::max(count, reach) < 2e9 ? DType::i32 : DType::i64;
}

}  // namespace

kernel::Launch reorder_kernel(const Descriptor& from, const Descriptor& to, const Target& target) {
  Nest nest = plan_nest(from, to);
  if (target.is_gpu()) interleave_directions(nest.loops, from.dtype(), to.dtype());
  Builder builder(index_type(nest, from, target));
  const Mover mover(builder, nest, from.dtype(), to.dtype());
  if (target.is_gpu()) {
    move_with_threads(builder, target, nest, mover);
  } else {
    VectorSchedule(builder, target, nest, mover).run();
  }
  return builder.finish();
}

}  // namespace treadle
