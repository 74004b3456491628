#pragma once

#include <algorithm>
#include <random>

#include "fixture.h"

namespace treadle::test {

class RandomLayouts {
 public:
  /// The source's type is the one that `number` counts to.
  std::pair<Descriptor, Descriptor> pair(int number) {
    const Dims sizes = dims();
    const auto from = DType(number % kPlainDTypes);
    const DType to = below(3) == 0 ? from : DType(below(kPlainDTypes));
    return {layout(sizes, from), layout(sizes, to)};
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  Dims dims() {
    Dims sizes(1 + below(4));
    constexpr std::array kSizes{1, 2, 3, 4, 5, 7, 8, 16, 17, 24, 32, 37, 64, 100};
    do {
      for (std::int64_t& size : sizes) size = kSizes.at(below(kSizes.size()));
    } while (Descriptor(sizes, u8).count() > 20'000);
    return sizes;
  }

  /// Any order of the axes, sometimes with blocks and sometimes with gaps.
  Descriptor layout(const Dims& dims, DType dtype) {
    const int rank = static_cast<int>(dims.size());
    std::vector<Descriptor::Block> blocks(std::max(below(5) - 2, 0));
    std::int64_t stride = 1;
    Dims tile(rank, 1);
    for (auto& [axis, size] : blocks) {
      axis = below(rank);
      size = std::array{2, 3, 4, 8, 16}.at(below(blocks.size() == 1 ? 5 : 3));
      stride *= size;
      tile[axis] *= size;
    }
    std::vector<int> order = counting<int>(rank);
    std::ranges::shuffle(order, random_);
    Dims strides(rank);
    const bool gaps = below(4) == 0;
    for (const int number : order) {
      const int axis = number - 1;
      strides[axis] = stride + (gaps ? below(3) : 0);
      stride = strides[axis] * ((dims[axis] - 1) / tile[axis] + 1);
    }
    return Descriptor::strided(dims, dtype, strides, blocks);
  }

  std::mt19937 random_{1};
};

}  // namespace treadle::test
