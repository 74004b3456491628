// Classifies a drawing of a digit: classify [MODEL]. With no MODEL, it uses the compiled one that
// the build embedded in it.

#include <treadle/treadle.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "digits.h"

namespace {

constexpr std::string_view kDrawing =
    "  #####+\n"
    "  +..+#.\n"
    "     #+ \n"
    "  .+##+.\n"
    "  +###+ \n"
    "   .#.  \n"
    "   ##   \n"
    "  .#.   \n";

/// The model takes shades from 0 to 16.
treadle::Tensor image_of(std::string_view drawing) {
  constexpr std::string_view kShades = " .+#";
  std::vector<float> pixels;
  for (const char shade : drawing) {
    if (shade != '\n') pixels.push_back(static_cast<float>(kShades.find(shade)) * 16 / 3);
  }
  return treadle::Tensor::of({1, 8, 8}, pixels);
}

double microseconds_since(std::chrono::steady_clock::time_point start) {
  const auto elapsed = std::chrono::steady_clock::now() - start;
  return std::chrono::duration<double, std::micro>(elapsed).count();
}

void classify(const char* model) {
  const treadle::Tensor image = image_of(kDrawing);

  auto start = std::chrono::steady_clock::now();
  treadle::Session session =
      model != nullptr ? treadle::Session(model) : treadle::Session::from_embedded(digits());
  const std::vector<treadle::Tensor> outputs = session.run({{"image", image}});
  const double first = microseconds_since(start);

  constexpr int kRuns = 1000;
  start = std::chrono::steady_clock::now();
  for (int i = 0; i < kRuns; ++i) session.run({{"image", image}});
  const double steady = microseconds_since(start) / kRuns;

  const std::span<float> probabilities = outputs[0].values<float>();
  const auto best = std::ranges::max_element(probabilities);
  std::printf("%s\nPrediction: %td, with probability %.3f\n", std::string(kDrawing).c_str(),
              best - probabilities.begin(), *best);
  std::printf("Time on %s: %.1f ms to the first result, then %.1f us a run\n",
              session.device().c_str(), first / 1e3, steady);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    classify(argc > 1 ? argv[1] : nullptr);
    return 0;
  } catch (const treadle::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
