// Eight threads run the example model with ever new shapes, while its weights are replaced and some
// runs are interrupted: stress RUNS. It fails on a wrong result, or if memory keeps growing.

#include <treadle/treadle.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <future>
#include <random>

namespace {

using namespace treadle;

constexpr int kThreads = 8;
/// More shapes than a worker remembers.
constexpr int kLargestBatch = 1500;

double resident_megabytes() {
  std::ifstream status("/proc/self/status");
  std::string key;
  while (status >> key && key != "RssAnon:") {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

std::vector<float> dense(const Session& session, const std::string& layer,
                         const std::vector<float>& x, float least) {
  const Tensor weight = session.weight(layer + ".weight");
  const Tensor bias = session.weight(layer + ".bias");
  const std::span<const float> weights = weight.values<float>();
  const std::span<const float> biases = bias.values<float>();
  const std::size_t depth = weight.shape()[0];
  std::vector<float> y(x.size() / depth * biases.size());
  for (std::size_t i = 0; i < y.size(); ++i) {
    const std::size_t column = i % biases.size();
    double sum = biases[column];
    for (std::size_t k = 0; k < depth; ++k) {
      sum += x[i / biases.size() * depth + k] * weights[k * biases.size() + column];
    }
    y[i] = std::max(static_cast<float>(sum), least);
  }
  return y;
}

class Stress {
 public:
  Stress() : session_(DIGITS), pixels_(std::size_t{2} * kLargestBatch * 64) {
    std::mt19937 random(1);
    for (float& pixel : pixels_) pixel = static_cast<float>(random() % 17);
    std::vector<float> scaled = pixels_;
    for (float& pixel : scaled) pixel /= 16;
    logits_ = dense(session_, "output", dense(session_, "hidden", scaled, 0), -INFINITY);
  }

  /// Gives the number of wrong results.
  int run_all(int runs) {
    const int end = next_ + runs;
    std::vector<std::future<void>> threads(kThreads);
    for (std::future<void>& thread : threads) {
      thread = std::async(std::launch::async, [&] {
        while (next_ < end) run(next_++);
      });
    }
    for (std::future<void>& thread : threads) thread.get();
    return wrong_;
  }

 private:
  void run(int number) {
    std::minstd_rand random(number + 1);
    random.discard(2);
    if (number % 20'000 == 100) session_.set_weight("output.bias", session_.weight("output.bias"));
    const std::array<std::int64_t, 3> shape{std::int64_t(random() % kLargestBatch), 8, 8};
    const std::size_t first = random() % kLargestBatch;
    const Interruption interruption([&] { return number % 50 == 7 && random() % 2 == 0; });
    try {
      const Tensor result =
          session_.run({{"image", {DType::f32, shape, &pixels_[first * 64]}}}, {"logits"}).at(0);
      const auto close = [](float a, float b) { return std::abs(a - b) < 1e-3; };
      const std::span wanted = std::span(logits_).subspan(first * 10, shape[0] * 10);
      if (!std::ranges::equal(result.values<float>(), wanted, close)) ++wrong_;
    } catch (const Interrupted&) {
      if (number % 50 != 7) ++wrong_;
    }
  }

  Session session_;
  std::vector<float> pixels_;
  std::vector<float> logits_;
  std::atomic<int> next_ = 0;
  std::atomic<int> wrong_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  constexpr int kParts = 10;
  constexpr int kRunsToFillCaches = 40'000;
  const int runs = argc > 1 ? std::stoi(argv[1]) : 100'000;
  Stress stress;
  double filled = 0;
  for (int part = 1; part <= kParts; ++part) {
    const int wrong = stress.run_all(runs / kParts);
    const int done = runs / kParts * part;
    const double resident = resident_megabytes();
    std::printf("%d runs, %d wrong, %.1f MB resident\n", done, wrong, resident);
    if (done <= kRunsToFillCaches) filled = std::max(filled, resident);
    if (wrong > 0 || resident > 1.2 * filled) return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
