#pragma once

#include <array>
#include <string>

#include "treadle/error.h"
#include "treadle/offload/control.h"

/// Partitioning strategies, which say what part of a region each thread may touch.
namespace treadle::offload {

/// Counts along three axes, of which x varies fastest. Those left out are 1.
struct Grid {
  constexpr Grid() = default;
  template <Integer X, Integer Y = int, Integer Z = int>
  constexpr Grid(X along_x, Y along_y = 1, Z along_z = 1)  // NOLINT(*-explicit-*)
      : x(static_cast<std::int64_t>(along_x)),
        y(static_cast<std::int64_t>(along_y)),
        z(static_cast<std::int64_t>(along_z)) {}

  bool operator==(const Grid&) const = default;

  std::int64_t x = 1;
  std::int64_t y = 1;
  std::int64_t z = 1;
};

/// How many groups of `size` it takes to hold `count`.
template <Integer A, Integer B>
constexpr std::int64_t groups(A count, B size) {
  const auto all = static_cast<std::int64_t>(count);
  const auto each = static_cast<std::int64_t>(size);
  if (each < 1) {
    throw Error(ErrorKind::argument,
                "a group's size must be at least 1, but it is " + std::to_string(each));
  }
  return all / each + (all % each > 0 ? 1 : 0);
}

/// One thread of a launch, as a strategy sees it. `I` is `Index` in a kernel, and `std::int64_t`
/// when the same code runs on the host.
template <class I>
struct Place {
  Xyz<I> thread;
  Xyz<I> workgroup;
  Xyz<I> threads;
  Xyz<I> workgroups;
  Xyz<I> global;  ///< workgroup * threads + thread
  I length;       ///< The region's.
  Xyz<I> sizes;   ///< What the strategy's `sizes()` gave.

  template <class Condition, class Body>
  static void when(const Condition& condition, const Body& body) {
    if constexpr (std::same_as<I, Index>) {
      if_(condition, body);
    } else if (condition) {
      body();
    }
  }
  /// Runs `body` for 0, 1, ... `count` - 1.
  template <class Body>
  static void repeat(I count, const Body& body) {
    if constexpr (std::same_as<I, Index>) {
      for_(0, count, body);
    } else {
      for (I i = 0; i < count; ++i) body(i);
    }
  }
};

/// A strategy has
/// - `index(at)`, the position at which a thread's view starts;
/// - `view(at, visit)`, which calls `visit(position)` for each element of that view. Any further
///   arguments reach the kernel in place of the position. The region makes both the read-only and
///   the mutable view from it, and leaves out the positions that lie past the end;
/// - `check_launch(length, workgroups, threads)`, which gives the reason why the views would
///   overlap, leave an element out or overflow an `Index`, or else an empty string;
/// - optionally `sizes()`, up to three numbers that reach `at.sizes` with no new compilation.
template <class S>
concept Strategy = requires(const S strategy, const Place<Index> at, const Place<std::int64_t> host,
                            void (*visit)(...), std::int64_t length, Grid grid) {
  { S::index(at) } -> std::same_as<Index>;
  { S::index(host) } -> std::same_as<std::int64_t>;
  S::view(at, visit);
  S::view(host, visit);
  { strategy.check_launch(length, grid, grid) } -> std::same_as<std::string>;
};

/// Thread `i` of a 1-D launch has element `i`.
struct Linear {
  template <class I>
  static I index(const Place<I>& at) {
    return at.global.x;
  }
  template <class I, class Visit>
  static void view(const Place<I>& at, const Visit& visit) {
    visit(index(at));
  }
  TREADLE_API static std::string check_launch(std::int64_t length, Grid workgroups, Grid threads);
};

/// Thread `i` of the `n` in a 1-D launch has elements i, i + n, i + 2n and so on.
struct GridStride {
  template <class I>
  static I index(const Place<I>& at) {
    return at.global.x;
  }
  template <class I, class Visit>
  static void view(const Place<I>& at, const Visit& visit) {
    const I stride = at.workgroups.x * at.threads.x;
    at.repeat((at.length + stride - 1) / stride,
              [&](I round) { visit(round * stride + index(at)); });
  }
  TREADLE_API static std::string check_launch(std::int64_t length, Grid workgroups, Grid threads);
};

/// Each thread of a 1-D launch has `size` consecutive elements.
struct Chunked {
  std::int64_t size;

  Grid sizes() const { return size; }
  template <class I>
  static I index(const Place<I>& at) {
    return at.global.x * at.sizes.x;
  }
  template <class I, class Visit>
  static void view(const Place<I>& at, const Visit& visit) {
    at.repeat(at.sizes.x, [&](I i) { visit(index(at) + i); });
  }
  TREADLE_API std::string check_launch(std::int64_t length, Grid workgroups, Grid threads) const;
};

/// The first thread of each workgroup has one element. The launch may have any shape.
struct PerWorkgroup {
  template <class I>
  static I index(const Place<I>& at) {
    return (at.workgroup.z * at.workgroups.y + at.workgroup.y) * at.workgroups.x + at.workgroup.x;
  }
  template <class I, class Visit>
  static void view(const Place<I>& at, const Visit& visit) {
    at.when(at.thread.x + at.thread.y + at.thread.z == 0, [&] { visit(index(at)); });
  }
  TREADLE_API static std::string check_launch(std::int64_t length, Grid workgroups, Grid threads);
};

/// `Tiled::check_launch`, for tiles of `tile` elements in an array of `rank` axes and `sizes`.
TREADLE_API std::string check_tiles(int rank, Grid tile, Grid sizes, std::int64_t length,
                                    Grid workgroups, Grid threads);

/// The region is a row-major array of width × height (× depth) elements, and each thread has a
/// tile of `kTile` of them. The kernel gets an element's x, y (and z), and then as a plain `int`
/// its number in the tile.
template <int... kTile>
  requires((sizeof...(kTile) == 2 || sizeof...(kTile) == 3) && ((kTile >= 1) && ...))
class Tiled {
 public:
  template <Integer... Sizes>
    requires(sizeof...(Sizes) == sizeof...(kTile))
  Tiled(Sizes... sizes) : sizes_(sizes...) {}  // NOLINT(*-explicit-*): it has two or three.

  Grid sizes() const { return sizes_; }
  template <class I>
  static I index(const Place<I>& at) {
    return (at.global.z * kOne.z * at.sizes.y + at.global.y * kOne.y) * at.sizes.x +
           at.global.x * kOne.x;
  }
  template <class I, class Visit>
  static void view(const Place<I>& at, const Visit& visit) {
    for (int n = 0; n < (kTile * ...); ++n) {
      const I x = coordinate<kOne.x>(at.global.x, n);
      const I y = coordinate<kOne.y>(at.global.y, n / kOne.x);
      const auto inside = x < at.sizes.x && y < at.sizes.y;
      if constexpr (sizeof...(kTile) == 2) {
        at.when(inside, [&] { visit(y * at.sizes.x + x, x, y, n); });
      } else {
        const I z = coordinate<kOne.z>(at.global.z, n / (kOne.x * kOne.y));
        at.when(inside && z < at.sizes.z,
                [&] { visit((z * at.sizes.y + y) * at.sizes.x + x, x, y, z, n); });
      }
    }
  }
  std::string check_launch(std::int64_t length, Grid workgroups, Grid threads) const {
    return check_tiles(sizeof...(kTile), kOne, sizes_, length, workgroups, threads);
  }

 private:
  static constexpr Grid kOne{kTile...};

  template <std::int64_t kSide, class I>
  static I coordinate(I thread, std::int64_t n) {
    if constexpr (kSide == 1) return thread;
    return thread * kSide + n % kSide;
  }

  Grid sizes_;
};

/// One element for each thread, so that a workgroup has a tile.
using Tiled2D = Tiled<1, 1>;
using Tiled3D = Tiled<1, 1, 1>;

/// In place of a strategy: all threads share the region, and may only update it atomically.
struct Atomic {};

template <class S>
Grid sizes_of(const S& strategy) {
  if constexpr (requires { strategy.sizes(); }) return strategy.sizes();
  return {};
}

/// Whether a strategy's own tests keep its positions inside the region, so that none need follow.
template <class S>
inline constexpr bool kStaysInside = false;
template <int... kTile>
inline constexpr bool kStaysInside<Tiled<kTile...>> = true;

/// The view of the thread `at`, less the positions that lie outside the region.
template <Strategy S, class I, class Visit>
void visit_view(const Place<I>& at, const Visit& visit) {
  S::view(at, [&](I position, const auto&... more) {
    if constexpr (kStaysInside<S>) {
      visit(position, more...);
    } else {
      at.when(position >= 0 && position < at.length, [&] { visit(position, more...); });
    }
  });
}

/// Runs a strategy on the host: calls `visit(position)` for each element of each thread's view.
template <Strategy S, class Visit>
void visit_views(const S& strategy, std::int64_t length, Grid workgroups, Grid threads,
                 const Visit& visit) {
  using Point = Xyz<std::int64_t>;
  const auto point = [](Grid grid) { return Point{grid.x, grid.y, grid.z}; };
  const auto each = [](Grid grid, const auto& body) {
    for (std::int64_t i = 0; i < grid.x * grid.y * grid.z; ++i) {
      body(Point{i % grid.x, i / grid.x % grid.y, i / (grid.x * grid.y)});
    }
  };
  each(workgroups, [&](Point w) {
    each(threads, [&](Point t) {
      const Point global{w.x * threads.x + t.x, w.y * threads.y + t.y, w.z * threads.z + t.z};
      const Place<std::int64_t> at{t,      w,      point(threads),           point(workgroups),
                                   global, length, point(sizes_of(strategy))};
      visit_view<S>(at, [&](std::int64_t position, const auto&...) { visit(position); });
    });
  });
}

}  // namespace treadle::offload
