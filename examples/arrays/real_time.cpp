// An LSTM and a cascade of filters after it, as an audio callback would run them.

#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "treadle/arrays.h"

using treadle::Array;
using treadle::Arrays;
namespace np = treadle::numpy;
namespace nn = treadle::nn;

namespace {

constexpr int kHidden = 32;
constexpr int kLongestBlock = 256;
constexpr int kSampleRate = 48'000;

/// A fourth-order Butterworth low-pass at 6 kHz. Each section is b0, b1, b2, a1 and a2.
constexpr std::array<std::array<double, 5>, 2> kSections{{
    {0.01020948, 0.02041896, 0.01020948, -0.85539793, 0.20971536},
    {1.0, 2.0, 1.0, -1.11302985, 0.57406192},
}};

/// Stands in for trained weights. A `treadle::ModelFunction` would bring a whole model from ONNX.
Array made_up(const treadle::Sizes& shape, double seed) {
  const Array count = np::arange(np::zeros(shape).count());
  return (0.3 * np::sin(seed * count * count)).reshape(shape);
}

struct Amplifier {
  Array input_weight = made_up({4, kHidden}, 0.7);
  Array hidden_weight = made_up({kHidden, 4 * kHidden}, 1.3);
  Array output_weight = made_up({kHidden}, 2.9);

  /// Takes the state (h, c), and gives the next one and a block of sound.
  std::pair<Arrays, Array> operator()(const Arrays& state, const Array& block) const {
    const auto cell = [&](const Arrays& hc, const Array& x) {
      const Array gates = x * input_weight + np::matmul(hc[0], hidden_weight).reshape({4, kHidden});
      const Array c = nn::sigmoid(gates[1]) * hc[1] + nn::sigmoid(gates[0]) * np::tanh(gates[2]);
      const Array h = nn::sigmoid(gates[3]) * np::tanh(c);
      return std::pair(Arrays{h, c}, h);
    };
    const auto [next, hidden] = treadle::scan(cell, state, block);
    return {next, np::matmul(hidden, output_weight)};
  }
};

/// The state is two numbers for each section.
std::pair<Arrays, Array> low_pass(const Arrays& state, const Array& block) {
  const auto step = [](const Arrays& z, Array x) {
    Arrays next;
    for (const auto& [b0, b1, b2, a1, a2] : kSections) {
      const Array y = b0 * x + z[next.size()];
      next.push_back(b1 * x - a1 * y + z[next.size() + 1]);
      next.push_back(b2 * x - a2 * y);
      x = y;
    }
    return std::pair(next, x);
  };
  return treadle::scan(step, state, block);
}

/// Plays one second of a tone in blocks of the given lengths, as the audio driver would ask for it.
std::vector<float> play(treadle::BlockProcessor& stream, const std::vector<int>& lengths) {
  std::array<float, kLongestBlock> buffer{};
  float gain = 0.8F;
  stream.bind_input(0, std::span<const float>(buffer));
  stream.bind_input(1, std::span(&gain, 1));
  stream.bind_output(0, std::span<float>(buffer));

  std::vector<float> sound(kSampleRate);
  for (int done = 0, call = 0; done < kSampleRate; ++call) {
    const int length = std::min(lengths[call % lengths.size()], kSampleRate - done);
    for (int i = 0; i < length; ++i) buffer.at(i) = std::sin(0.05F * static_cast<float>(done + i));
    stream.process(length);  // This is all that the callback does.
    std::copy_n(buffer.begin(), length, sound.begin() + done);
    done += length;
  }
  return sound;
}

}  // namespace

int main() try {
  const Amplifier amplifier;
  const auto effect = [&](const Arrays& state, const Arrays& inputs) {
    auto [next, loud] = amplifier({state[0], state[1]}, inputs[0] * inputs[1]);
    const auto [filters, soft] = low_pass({state.begin() + 2, state.end()}, loud);
    next.insert(next.end(), filters.begin(), filters.end());
    return treadle::flat::Step{next, {soft}};
  };
  Arrays silence(2, np::zeros({kHidden}));
  silence.resize(2 + 2 * kSections.size(), np::zeros({}));
  treadle::BlockProcessor left(effect, silence,
                               {{treadle::DType::f32, {kLongestBlock}},
                                {treadle::DType::f32, {}, std::nullopt}});  // The sound and a gain.
  treadle::BlockProcessor right = left;

  const auto start = std::chrono::steady_clock::now();
  const std::vector<float> even = play(left, {64});
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  const std::vector<float> uneven = play(right, {256, 1, 97, 30});

  float difference = 0;
  for (int i = 0; i < kSampleRate; ++i)
    difference = std::max(difference, std::abs(even[i] - uneven[i]));
  std::printf("One second of sound took %.1f ms. Other block lengths change it by %g.\n",
              time.count(), difference);
  return difference < 1e-4F ? 0 : 1;
} catch (const treadle::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
