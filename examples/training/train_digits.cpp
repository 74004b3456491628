// Trains a convolutional classifier of handwritten digits, in C++ alone:
//
//     zcat "$(python -c 'import sklearn; print(sklearn.__path__[0])')"/datasets/data/digits.csv.gz
//     |
//         train_digits [CHECKPOINT]
//
// The data come with scikit-learn: "Optical Recognition of Handwritten Digits" by E. Alpaydin and
// C. Kaynak, from the UCI Machine Learning Repository. Each line has 64 pixels and a label. With a
// checkpoint's path, it saves after each epoch, and goes on from there when it is started again.

#include <treadle/arrays.h>
#include <treadle/training.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

namespace {

using namespace treadle;  // NOLINT(*-using-namespace)

constexpr int kSide = 8;
constexpr int kChannels = 16;
constexpr int kClasses = 10;
constexpr int kBatch = 32;
constexpr int kEpochs = 12;

struct Examples {
  Array images;  ///< [examples, 1, rows, columns]
  Array labels;

  auto fields() { return std::tie(images, labels); }
};

struct Weights {
  Array filters;
  Array gain;
  Array shift;
  Array dense;
  Array bias;

  auto fields() { return std::tie(filters, gain, shift, dense, bias); }
};

/// The running mean and variance of the batch norm.
using Statistics = std::pair<Array, Array>;

/// All that a checkpoint must hold.
struct Progress {
  Weights weights;
  Statistics statistics;
  optim::State state;
  Array key;

  auto fields() { return std::tie(weights, statistics, state, key); }
};

/// Every fourth example is held out, and goes to the second of the pair.
std::pair<Examples, Examples> read_examples(std::istream& input) {
  std::array<std::vector<float>, 2> pixels;
  std::array<std::vector<int>, 2> labels;
  int number = 0;
  for (std::string line; std::getline(input, line); ++number) {
    std::ranges::replace(line, ',', ' ');
    std::istringstream fields(line);
    const std::size_t part = number % 4 == 3 ? 1 : 0;
    for (int i = 0; i < kSide * kSide; ++i) fields >> pixels.at(part).emplace_back();
    if (!(fields >> labels.at(part).emplace_back()))
      throw std::runtime_error("line " + std::to_string(number + 1) + " is not 65 numbers");
  }
  if (labels[0].size() < kBatch) throw std::runtime_error("the input has too few lines of digits");
  const auto examples = [&](std::size_t part) {
    return Examples{Array::of({std::ssize(labels.at(part)), 1, kSide, kSide}, pixels.at(part)) / 16,
                    Array::of(labels.at(part))};
  };
  return {examples(0), examples(1)};
}

Weights first_weights(const Array& key) {
  constexpr int kFeatures = kChannels * kSide * kSide;
  const Array keys = random::split(key);
  return {random::normal(keys[0], {kChannels, 1, 3, 3}) / 3, numpy::ones({kChannels}),
          numpy::zeros({kChannels}),
          random::normal(keys[1], {kFeatures, kClasses}) / std::sqrt(kFeatures),
          numpy::zeros({kClasses})};
}

/// The logits, and the next statistics. With a key, it is in training.
std::pair<Array, Statistics> classify(const Weights& w, const Statistics& statistics,
                                      const Array& images, const std::optional<Array>& key = {}) {
  const Array edges = lax::conv(images, w.filters, {.padding = {{1, 1}, {1, 1}}});
  const auto [normal, mean, variance] =
      nn::batch_norm(edges, w.gain, w.shift, statistics.first, statistics.second,
                     {.training = key.has_value(), .axis = 1});
  Array features = nn::relu(normal).reshape({images.size(0), -1});
  if (key) features = nn::dropout(*key, features, 0.25);
  return {numpy::matmul(features, w.dense) + w.bias, {mean, variance}};
}

/// One step on a random batch. It also gives the loss.
std::pair<Progress, Array> take_step(const optim::Optimizer& optimizer, const Progress& now,
                                     const Examples& all) {
  const Array keys = random::split(now.key, {3});
  const Array chosen = random::randint(keys[0], {kBatch}, 0, all.labels.size(0));
  const auto loss = [&](const Weights& w) {
    const auto [logits, statistics] = classify(w, now.statistics, all.images[chosen], keys[1]);
    const Array each =
        losses::softmax_cross_entropy_with_integer_labels(logits, all.labels[chosen]);
    return std::pair(numpy::mean(each), statistics);
  };
  const auto [value, gradients] = value_and_grad(loss)(now.weights);
  const auto [weights, state] = optimizer.step(gradients, now.state, now.weights);
  return {{weights, value.second, state, keys[2]}, value.first};
}

double train(const std::string& checkpoint) {
  const auto [training, held_out] = read_examples(std::cin);
  const int steps = static_cast<int>(training.labels.size(0).value()) / kBatch;
  const optim::Optimizer optimizer =
      optim::adamw(optim::warmup_cosine_decay_schedule(0.0, 0.01, steps, kEpochs * steps), 0.01);
  const auto step =
      jit([&](const Progress& now, const Examples& all) { return take_step(optimizer, now, all); },
          {.donate = {0}});

  const Weights weights = first_weights(random::key(0));
  Progress now{weights,
               {numpy::zeros({kChannels}), numpy::ones({kChannels})},
               optimizer.init(weights),
               random::key(1)};
  int epoch = 0;
  if (std::filesystem::exists(checkpoint))
    std::tie(now, epoch) = load_checkpoint(checkpoint, std::pair(now, epoch));
  while (epoch < kEpochs) {
    Array loss = 0.0;
    for (int i = 0; i < steps; ++i) std::tie(now, loss) = step(now, training);
    ++epoch;
    if (!checkpoint.empty()) save_checkpoint(checkpoint, std::pair(now, epoch));
    std::cout << "epoch " << epoch << ": loss " << loss.item().real << '\n' << std::flush;
  }
  const Array logits = classify(now.weights, now.statistics, held_out.images).first;
  return numpy::mean(numpy::argmax(logits, 1) == held_out.labels).item().real;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const double accuracy = train(argc > 1 ? argv[1] : "");
    std::cout << "accuracy on held-out images: " << 100 * accuracy << "%\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
