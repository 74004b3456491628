// Convolutional networks on a CPU whose cache is so small that small images go in bands.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "device/choices.h"
#include "devices.h"
#include "harness.h"
#include "ops/resize.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)

class Network {
 public:
  explicit Network(const Shape& image) : trace_(sizes_), input_(trace_.add(normal(image))) {}

  Array input() const { return input_; }

  Array convolved(const Array& x, const Dim& outputs, const Ints& window = {1, 1}, int stride = 1,
                  int dilation = 1, std::int64_t groups = 1) {
    const Shape filter{outputs, x.size(1) / groups, window[0], window[1]};
    const auto terms = static_cast<double>((product(filter) / outputs).value());
    const Shape pads{window[0] / 2 * dilation, window[1] / 2 * dilation};
    const Array weights = trace_.add(weight(normal(filter, DType::f32, 1 / std::sqrt(terms))));
    const Array y = conv(x, weights, {{stride, stride}, {dilation, dilation}, pads, pads}, groups);
    return maximum(y + trace_.add(weight(normal({outputs, 1, 1}))), -0.5);
  }

  Array depthwise(const Array& x, int side, int stride = 1, int dilation = 1) {
    return convolved(x, x.size(1), {side, side}, stride, dilation, x.size(1).value());
  }

  /// Compares `result` with the interpreter's, and gives the labels of the steps.
  std::vector<std::string> check(const Array& result, DType precision = DType::f32) {
    trace_.graph.add_output(result.id());
    const std::shared_ptr<Device> device = open_device("cpu").device;
    Target target = device->target();
    target.cores = 2;
    target.workgroup_bytes = 48 << 10;
    target.bf16_dot = true;
    Choices asked;
    target.choices = &asked;
    compile(trace_.graph, target, {precision});
    Choices::Answers answers;
    for (const auto& [work, candidates, sites] : asked.questions()) {
      if (work.starts_with("Bands")) answers[work] = "eagerly";
      if (work.starts_with("Winograd"))
        answers[work] = candidates[std::hash<std::string>()(work) % candidates.size()];
    }
    Choices given(answers);
    target.choices = &given;
    Program program = compile(trace_.graph, target, {precision});
    std::vector<std::string> labels;
    for (const Program::Step& step : program.steps) labels.push_back(step.label);
    SCOPED_TRACE(cat(labels));
    const std::vector inputs{trace_.inputs[0].sample(sizes_, 0)};
    expect_close(execute(device, std::move(program), inputs, sizes_)[0],
                 reference::interpret(trace_.graph, inputs, sizes_)[0],
                 precision == DType::f32 ? 1e-4 : 5e-2);
    return labels;
  }

 private:
  Bindings sizes_{{"n", 2}};
  Trace trace_;
  Array input_;
};

Array shuffled(const Array& x) {
  return merge_axes(swap_axes(split_axis(x, 1, {2, x.size(1) / 2}), 1, 2), 1, 3);
}

Array random_layer(Network& net, const Array& x, Random& random) {
  const int channels = random.pick(std::array{16, 20, 32});
  const int stride = random.pick(std::array{1, 1, 2});
  const int dilation = random.pick(std::array{1, 1, 2});
  const int side = random.pick(std::array{2, 3, 3, 5, 7});
  switch (random.between(0, 8)) {
    case 0: return net.depthwise(x, side, stride, dilation);
    case 1: return net.convolved(x, 2 * channels, {std::min(side, 3), 3}, 1, dilation, stride);
    case 2: return net.convolved(x, 16, stride == 1 ? Ints{1, side} : Ints{side, 1}, 1, dilation);
    case 3:
      return net.convolved(x, x.size(1), {3, 3}, stride, 1,
                           x.size(1).value() / random.pick(std::array{2, 4}));
    case 4: {
      const Sliding sliding{{stride, stride}, {}, {1, side / 2}, {random.between(0, 1), side / 2}};
      return random.one_in(2) ? pool(Fn::max, x, {3, side}, sliding)
                              : average_pool(x, {3, side}, sliding);
    }
    case 5: return net.convolved(concatenate({x, net.depthwise(x, 3)}, 1), channels);
    case 6: return net.convolved(shuffled(concatenate({net.depthwise(x, 3), x}, 1)), channels);
    case 7: return net.convolved(x, channels, Ints(2, random.between(3, 5)), 2);
    default: return net.convolved(x * net.convolved(mean(x, {2, 3}, kKeepDims), x.size(1)), 16);
  }
}

TEST(Networks, RandomOnesMatchTheReference) {
  const std::string count = variable("TREADLE_RANDOM_NETWORKS");
  for (int seed = 0; seed < (count.empty() ? 8 : std::stoi(count)) && !HasFailure(); ++seed) {
    SCOPED_TRACE(cat("seed ", seed));
    Random random(seed);
    const Dim batch = seed % 4 == 3 ? kN : 1;
    Network net({batch, 3, random.between(1, 25), random.between(5, 35)});
    Array x = net.convolved(net.input(), 4 * random.between(4, 9));
    for (int layer = 0; layer < 2; ++layer) x = random_layer(net, x, random);
    net.check(net.convolved(x, 4), seed % 3 == 2 ? DType::bf16 : DType::f32);
  }
}

TEST(Networks, AnInvertedResidualIsOneKernel) {
  Network net({1, 2, 45, 13});
  const Array narrow = net.convolved(net.depthwise(net.convolved(net.input(), 48), 3, 2), 4);
  const std::vector<std::string> labels = net.check(narrow);
  EXPECT_EQ(labels.size(), 1) << cat(labels);
}

TEST(Networks, JoinedChannelsAreNotCopied) {
  Network net({kN, 2, 5, 6});
  Arrays features{net.convolved(net.input(), 16)};
  for (int layer = 0; layer < 10; ++layer)
    features.push_back(net.convolved(concatenate(features, 1), 16));
  for (const std::string& label : net.check(features.back()))
    EXPECT_EQ(label.find("concat"), std::string::npos);
}

TEST(Networks, ResampledImagesMatchTheReference) {
  Network net({1, 2, 5, 6});
  Array x = net.convolved(net.input(), 20);
  for (const int axis : {3, 2})
    x = resample(x, axis, cast(iota(x.graph(), 11), DType::f32) * 0.45,
                 {Interpolation::Kind::linear});
  net.check(net.convolved(x, 4));
}

}  // namespace
}  // namespace treadle::test
