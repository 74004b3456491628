// Graphs that a careless fuser turns into exponentially much code, or into a stack overflow.

#include "base/text.h"
#include "devices.h"
#include "harness.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)

struct Chain {
  const char* name;
  /// From [6, 10] to [6, 10]. The second operand holds valid column numbers.
  Array (*link)(const Array&, const Array&);
};

using Link = const Array&;
constexpr std::array kChains{
    Chain{"functions", [](Link x, Link) { return x * 3 + x / 5; }},
    Chain{"stencils", [](Link x, Link) { return x + slice(pad(x, 1, 1, 0, 1), 1, 0, 10); }},
    Chain{"shuffles", [](Link x, Link) { return reshape(transpose(x, {1, 0}), {6, 10}); }},
    Chain{"uneven_shuffles",
          [](Link x, Link) { return reshape(flip(reshape(flip(x, 1), {15, 4}), 1), {6, 10}); }},
    Chain{
        "shuffled_sums",
        [](Link x, Link) { return reshape(transpose(reshape(x, {4, 15}), {1, 0}), {6, 10}) + 1; }},
    Chain{"rotations",
          [](Link x, Link) { return concatenate({slice(x, 1, 3, 7), slice(x, 1, 0, 3)}, 1); }},
    Chain{"shifts", [](Link x, Link) { return slice(pad(x, 1, 1, 0, 1), 1, 0, 10); }},
    Chain{"gathers", [](Link x, Link columns) { return take(x, columns, 1); }},
    Chain{"reductions", [](Link x, Link) { return x + max(x, {1}, kKeepDims); }},
    Chain{"products", [](Link x, Link) { return x + matmul(x, matmul(transpose(x, {1, 0}), x)); }},
};

Case repeated(const Chain& chain, int length, bool of_constants) {
  return {chain.name, [=](Trace& trace) {
            const auto add = [&](const Source& source) {
              return trace.add(of_constants ? weight(source) : source);
            };
            Array x = add(whole({6, 10}, -99, 99, DType::i32));
            const Array columns = add(whole({10}, 0, 9));
            // What follows a product is fused forwards, and what comes before it backwards.
            for (int i = 0; i < length; ++i)
              x = i == length / 2 ? matmul(x, add(whole({10, 10}, -9, 9, DType::i32)))
                                  : chain.link(x, columns);
            return Arrays{x};
          }};
}

/// The instructions of every step, and of those that prepare the weights.
std::size_t code_size(const Program& program) {
  std::size_t size = 0;
  for (const Program::Step& step : program.steps)
    size += program.kernels[step.kernel].instructions.size();
  for (const Program::Weight& weight : program.weights)
    size += weight.recipe ? code_size(*weight.recipe) : 0;
  return size;
}

using LongChain = OnDevice<std::tuple<const char*, int>>;
TEST_P(LongChain, GivesCodeOfLinearSize) {
  TREADLE_SAMPLE(device_->is_software(), 10);
  constexpr int kLength = 200;
  constexpr int kMostInstructionsPerLink = 3000;
  const Chain& chain = kChains.at(std::get<1>(GetParam()));
  for (const bool of_constants : {false, true}) {
    const Case test = repeated(chain, kLength, of_constants);
    ASSERT_LT(code_size(compile(test.trace().graph, device_->target())),
              kLength * kMostInstructionsPerLink);
    check(test, device_);
  }
}
INSTANTIATE_TEST_SUITE_P(
    , LongChain, testing::Combine(kDevices, testing::Range(0, static_cast<int>(kChains.size()))),
    [](const auto& info) {
      return cat(std::get<0>(info.param), '_', kChains.at(std::get<1>(info.param)).name);
    });

}  // namespace
}  // namespace treadle::test
