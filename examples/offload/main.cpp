// Runs one of the kernels, and compares its result with that of plain loops.
//
//   offload saxpy|stencil|histogram|reduction|matmul [DEVICE]

#include <cstdio>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "kernels.h"

namespace {

using treadle::Memory;

/// Small whole numbers, on which float arithmetic is exact in any order.
template <class T = float>
std::vector<T> random_numbers(int count, unsigned limit = 16) {
  static std::minstd_rand generator(1);
  std::vector<T> numbers(count);
  for (T& number : numbers) number = static_cast<T>(generator() % limit);
  return numbers;
}

bool saxpy(std::string_view device) {
  constexpr int kLength = 10'007;
  const std::vector<float> x = random_numbers(kLength);
  std::vector<float> y = random_numbers(kLength);
  std::vector<float> expected = y;
  for (int i = 0; i < kLength; ++i) expected[i] += 2.5F * x[i];

  example::saxpy(device, kLength, 2.5F, x, y);
  return y == expected;
}

bool stencil(std::string_view device) {
  constexpr int kWidth = 150;
  constexpr int kHeight = 37;
  std::vector<float> expected = random_numbers(kWidth * kHeight);

  // Memory objects stay on the device, and launches on them are queued in order.
  Memory image = Memory::of(expected, device);
  Memory next(image.descriptor(), device);
  for (int step = 0; step < 3; ++step) {
    example::stencil(device, kWidth, kHeight, image, next);
    std::swap(image, next);

    const std::vector<float> old = expected;
    for (int y = 1; y < kHeight - 1; ++y) {
      for (int i = y * kWidth + 1; i < (y + 1) * kWidth - 1; ++i) {
        expected[i] =
            old[i] / 2 + (old[i - 1] + old[i + 1] + old[i - kWidth] + old[i + kWidth]) / 8;
      }
    }
  }
  return image.to_vector<float>() == expected;
}

bool histogram(std::string_view device) {
  const auto bytes = random_numbers<std::uint8_t>(30'011, 256);
  std::vector<int> expected(256);
  for (const std::uint8_t byte : bytes) ++expected[byte];

  std::vector<int> counts(256);
  example::histogram(device, std::ssize(bytes), bytes, counts);
  return counts == expected;
}

bool reduction(std::string_view device) {
  const std::vector<float> values = random_numbers(30'011);
  Memory left = Memory::of(values, device);
  for (std::int64_t length = std::ssize(values); length > 1; length = left.descriptor().count()) {
    Memory sums({{example::Striped::workgroups(length)}, treadle::DType::f32}, device);
    example::reduce(device, length, left, sums);
    left = sums;
  }
  return left.to_vector<float>().at(0) == std::accumulate(values.begin(), values.end(), 0.0F);
}

bool matmul(std::string_view device) {
  constexpr int kRows = 37;
  constexpr int kDepth = 45;
  constexpr int kColumns = 70;
  const std::vector<float> a = random_numbers(kRows * kDepth);
  const std::vector<float> b = random_numbers(kDepth * kColumns);
  std::vector<float> expected(kRows * kColumns);
  for (int i = 0; i < kRows * kColumns; ++i) {
    for (int k = 0; k < kDepth; ++k) {
      expected[i] += a[i / kColumns * kDepth + k] * b[k * kColumns + i % kColumns];
    }
  }

  std::vector<float> c(expected.size());
  example::matmul(device, kRows, kDepth, kColumns, a, b, c);
  return c == expected;
}

}  // namespace

int main(int count, char** arguments) {
  const std::map<std::string_view, bool (*)(std::string_view)> examples{{"saxpy", saxpy},
                                                                        {"stencil", stencil},
                                                                        {"histogram", histogram},
                                                                        {"reduction", reduction},
                                                                        {"matmul", matmul}};
  if (count < 2 || count > 3 || !examples.contains(arguments[1])) {
    std::fputs("Usage: offload saxpy|stencil|histogram|reduction|matmul [DEVICE]\n", stderr);
    return 2;
  }
  try {
    const std::string device = treadle::resolve_device(count == 3 ? arguments[2] : "");
    const bool right = examples.at(arguments[1])(device);
    std::printf("%s on %s: %s\n", arguments[1], device.c_str(), right ? "right" : "WRONG");
    return right ? 0 : 1;
  } catch (const treadle::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
