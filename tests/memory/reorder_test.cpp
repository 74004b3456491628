#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "random_layouts.h"

namespace treadle::test {
namespace {

using Bytes = std::vector<std::uint8_t>;
constexpr std::uint8_t kUntouched = 0xa5;

/// The bits of a whole number from 0 to 127, which every type but bool holds exactly.
std::uint64_t encode(DType dtype, int number) {
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(number));
  switch (dtype) {
    case boolean: return number != 0 ? 1 : 0;
    case f16: return number == 0 ? 0 : (single >> 13) - (112 << 10);
    case bf16: return single >> 16;
    case f32: return single;
    case f64: return std::bit_cast<std::uint64_t>(static_cast<double>(number));
    default: return number;
  }
}

/// The bytes of `layout` with these numbers in it. Its padding is `padding`, and its gaps and 64
/// bytes after it are `kUntouched`.
Bytes lay_out(const Descriptor& layout, const std::vector<int>& numbers, int padding) {
  Bytes bytes(layout.bytes() + 64, kUntouched);
  const Descriptor padded =
      Descriptor::strided(layout.padded_dims(), layout.dtype(), layout.strides(), layout.blocks());
  Dims position(layout.rank());
  auto next = numbers.begin();
  do {
    const bool real = std::ranges::equal(position, layout.dims(), std::less());
    const std::uint64_t bits = encode(layout.dtype(), real ? *next++ : padding);
    std::memcpy(&bytes[padded.offset(position) * layout.element_bytes()], &bits,
                layout.element_bytes());
  } while (advance(position, padded.dims()));
  return bytes;
}

class Reorder : public OnDevice {
 protected:
  /// Compares every byte, those of padding, gaps and a margin included.
  void check(const Descriptor& from, const Descriptor& to, const std::string& from_device) {
    std::vector<int> numbers(from.count());
    std::minstd_rand random(1);
    for (int& number : numbers)
      number = static_cast<int>(random() % (from.dtype() == boolean ? 2 : 128));
    const Memory source = Memory::of(lay_out(from, numbers, 1), from_device);
    const Memory destination = Memory::of(Bytes(to.bytes() + 64, kUntouched), device_);
    reorder(Memory(from, from_device, {source.data(), from.bytes()}),
            Memory(to, device_, {destination.data(), to.bytes()}));
    EXPECT_TRUE(destination.to_vector<std::uint8_t>() == lay_out(to, numbers, 0))
        << to_string(from) << " to " << to_string(to);
  }

  template <class To, class From>
  std::vector<To> converted(const std::vector<From>& values) {
    const Memory source = Memory::of(values, device_);
    return source.reordered({source.descriptor().dims(), dtype_of<To>()}).template to_vector<To>();
  }
};
TREADLE_ON_EVERY_DEVICE(Reorder);

TEST_P(Reorder, MovesBetweenRandomLayoutsAndTypes) {
  RandomLayouts random;
  // NVRTC takes several times as long for a kernel as LLVM does.
  const int on_a_gpu = is_software(device_) && !takes_everything() ? 13 : 52;
  for (int i = 0; i < (device_ == "cpu" ? 200 : on_a_gpu); ++i) {
    const auto [from, to] = random.pair(i);
    check(from, to, i % 4 == 0 ? "cpu" : device_);
  }
}

TEST_P(Reorder, MovesBetweenUsualLayouts) {
  for (const Dims& dims : {Dims{2, 3, 30, 30}, Dims{1, 40, 24, 24}}) {
    for (const auto& [from, to] :
         {std::pair{"nchw", "nhwc"}, {"nhwc", "nchw"}, {"nchw", "nChw16c"}, {"nChw8c", "nhwc"}}) {
      check({dims, f32, from}, {dims, f32, to}, device_);
    }
  }
  check({{2, 32, 5, 7}, f32, "nChw8c"}, {{2, 32, 5, 7}, f32, "nChw16c"}, device_);
  check({{3, 24, 9}, u8, "nCw2c"}, {{3, 24, 9}, f16, "nwc"}, device_);
  check({Dims(12, 2), i16}, {Dims(12, 2), i16, "lkjihgfedcba"}, device_);
}

TEST_P(Reorder, ReadsElementsThatOverlap) {
  const Memory row = Memory::of(counting(3), device_);
  const auto view = [&](const Dims& dims, const Dims& strides) {
    const Descriptor layout = Descriptor::strided(dims, f32, strides);
    return Memory(layout, device_, {row.data(), 12}).to_vector<float>();
  };
  EXPECT_EQ(view({2, 3}, {0, 1}), (std::vector<float>{1, 2, 3, 1, 2, 3}));
  EXPECT_EQ(view({3, 2}, {1, 0}), (std::vector<float>{1, 1, 2, 2, 3, 3}));
  EXPECT_EQ(view({2, 2}, {1, 1}), (std::vector<float>{1, 2, 2, 3}));
}

TEST_P(Reorder, WorksInPlace) {
  const Memory rows({{50, 70}, f32}, device_);
  rows.write(counting(3500));
  const Memory columns({{50, 70}, i32, "ba"}, device_, {rows.data(), 14000});
  reorder(rows, columns);
  reorder(columns, columns);
  EXPECT_EQ(columns.to_vector<int>(), counting<int>(3500));
}

TEST_P(Reorder, ConvertsAsCastsDo) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  EXPECT_EQ(converted<std::int8_t>(std::vector<float>{1.9F, -1.9F, 300, -300, nan}),
            (std::vector<std::int8_t>{1, -1, 127, -128, 0}));
  EXPECT_EQ(converted<std::uint8_t>(std::vector{257, -1}), (Bytes{1, 255}));
  EXPECT_EQ(converted<bool>(std::vector<float>{0, 0.5F, nan}), (std::vector{false, true, true}));
  EXPECT_TRUE(converted<Float16Bits>(std::vector<float>{2049, 2051, 1e6}) ==
              (std::vector<Float16Bits>{{0x6800}, {0x6802}, {0x7c00}}));
}

}  // namespace
}  // namespace treadle::test
