#pragma once

#include <treadle/offload.h>

/// Five kernels, each with a function that launches it. Their buffers may be host containers or
/// memory objects. None reads anything that can change, so the longer ones are frozen, which spares
/// each launch from recording them again.
namespace example {

using namespace treadle::offload;  // NOLINT(*-using-namespace)

inline constexpr int kThreads = 256;

// y = a * x + y

inline const Kernel kSaxpy{[](Float a, In<float> x, Region<float, Linear> y) {
  y.mine([&](Ref<float> element, Index i) { element = fma(a, x[i], element); });
}};

void saxpy(std::string_view device, std::int64_t length, float a, const auto& x, auto& y) {
  launch(kSaxpy, {.workgroups = groups(length, kThreads), .threads = kThreads, .device = device}, a,
         x, y);
}

// One step of heat flow: each inner pixel moves towards the mean of its four neighbours.

inline const Kernel kStencil{[](In<float> image, Region<float, Tiled2D> result) {
  const Index width = result.sizes().x;
  const Index height = result.sizes().y;
  result.mine([&](Ref<float> pixel, Index x, Index y) {
    const Index i = y * width + x;
    Var<float> value = image[i];
    if_(x > 0 && x < width - 1 && y > 0 && y < height - 1, [&] {
      const Float around = (image[i - 1] + image[i + 1]) + (image[i - width] + image[i + width]);
      value = fma(around, 0.125F, value * 0.5F);
    });
    pixel = value;
  });
}};

void stencil(std::string_view device, int width, int height, const auto& image, auto& result) {
  static const auto kFrozen = kStencil.frozen();
  launch(kFrozen,
         {.workgroups = {groups(width, 128), groups(height, 2)},
          .threads = {128, 2},
          .device = device},
         image, Region<float, Tiled2D>(result, {width, height}));
}

/// A strategy of our own. Each workgroup has one run of elements, and its threads take turns in it.
struct Striped {
  static constexpr int kEach = 32;

  template <class I>
  static I index(const Place<I>& at) {
    return at.workgroup.x * at.threads.x * kEach + at.thread.x;
  }
  template <class I, class Visit>
  static void view(const Place<I>& at, const Visit& visit) {
    at.repeat(kEach, [&](I turn) { visit(index(at) + turn * at.threads.x); });
  }
  static std::string check_launch(std::int64_t length, Grid workgroups, Grid threads) {
    return Chunked{kEach}.check_launch(length, workgroups, threads);
  }
  static std::int64_t workgroups(std::int64_t length) { return groups(length, kThreads * kEach); }
};

// Counts bytes, first in each workgroup's own memory.

inline const Kernel kHistogram{
    [](Region<const std::uint8_t, Striped> bytes, AtomicRegion<int> counts) {
      static_assert(kThreads == 256, "each thread looks after one bin");
      const Shared<int> own(256);
      const Index bin = thread_id().x;
      own[bin] = 0;
      barrier();
      bytes.read([&](Traced<std::uint8_t> byte) { own.atomic(cast<int>(byte)).add(1); });
      barrier();
      counts[bin].add(own[bin]);
    }};

void histogram(std::string_view device, std::int64_t length, const auto& bytes, auto& counts) {
  static const auto kFrozen = kHistogram.frozen();
  launch(kFrozen,
         {.workgroups = Striped::workgroups(length), .threads = kThreads, .device = device}, bytes,
         counts);
}

// Each workgroup sums its run of elements, as a tree in shared memory.

inline const Kernel kReduction{
    [](Region<const float, Striped> values, Region<float, PerWorkgroup> sums) {
      Var<float> sum = 0;
      values.read([&](Float value) { sum += value; });

      const Shared<float> partial(kThreads);
      const Index thread = thread_id().x;
      partial[thread] = sum;
      barrier();
      for (int half = kThreads / 2; half > 0; half /= 2) {
        if_(thread < half, [&] { partial[thread] += partial[thread + half]; });
        barrier();
      }
      sums.mine([&](Ref<float> total) { total = partial[0]; });
    }};

/// `sums` has `Striped::workgroups(length)` elements.
void reduce(std::string_view device, std::int64_t length, const auto& values, auto& sums) {
  static const auto kFrozen = kReduction.frozen();
  launch(kFrozen,
         {.workgroups = Striped::workgroups(length), .threads = kThreads, .device = device}, values,
         sums);
}

// c = a · b. A workgroup computes a tile of c from tiles of a and b that it keeps in shared memory,
// and each thread a few rows of one column.

inline constexpr int kTile = 32;
inline constexpr int kRows = 8;

inline const Kernel kMatmul{[](Index depth, In<float> a, In<float> b,
                               Region<float, Tiled<1, kRows>> c) {
  const Shared<float> a_tile(kTile * kTile);
  const Shared<float> b_tile(kTile * kTile);
  const Index columns = c.sizes().x;
  const Index rows = c.sizes().y;
  const Index x = thread_id().x;
  const Index top = thread_id().y * kRows;
  const auto element = [](const In<float>& matrix, Index i, Index height, Index j, Index width) {
    Var<float> value = 0;
    if_(i < height && j < width, [&] { value = matrix[i * width + j]; });
    return value.get();
  };

  Local<float, kRows> sums;
  for_(0, depth, kTile, [&](Index start) {
    for_(0, kRows, [&](Index row) {
      const Index y = top + row;
      a_tile[y * kTile + x] = element(a, workgroup_id().y * kTile + y, rows, start + x, depth);
      b_tile[y * kTile + x] = element(b, start + y, depth, global_id().x, columns);
    });
    barrier();
    for_(0, kTile, [&](Index k) {
      const Float right = b_tile[k * kTile + x];
      for (int row = 0; row < kRows; ++row) {
        sums[row] = fma(a_tile[(top + row) * kTile + k], right, sums[row]);
      }
    });
    barrier();
  });
  c.mine([&](Ref<float> result, Index, Index, int row) { result = sums[row]; });
}};

void matmul(std::string_view device, int rows, int depth, int columns, const auto& a, const auto& b,
            auto& c) {
  static const auto kFrozen = kMatmul.frozen();
  launch(kFrozen,
         {.workgroups = {groups(columns, kTile), groups(rows, kTile)},
          .threads = {kTile, kTile / kRows},
          .device = device},
         depth, a, b, Region<float, Tiled<1, kRows>>(c, {columns, rows}));
}

}  // namespace example
