#include <cmath>
#include <future>
#include <numeric>

#include "digits.h"
#include "treadle/report.h"

namespace treadle::test {
namespace {

/// The example model's layer, in plain loops over the weights that the session reports.
std::vector<double> dense(const Session& session, const std::string& layer,
                          const std::vector<double>& x) {
  const Tensor weight = session.weight(layer + ".weight");
  const Tensor bias = session.weight(layer + ".bias");
  std::vector<double> y(bias.values<float>().begin(), bias.values<float>().end());
  for (std::size_t i = 0; i < x.size() * y.size(); ++i) {
    y[i % y.size()] += x[i / y.size()] * weight.values<float>()[i];
  }
  return y;
}

void expect_right_logits(Session& session, std::int64_t batch) {
  const Tensor images = random_images(batch);
  const Tensor logits = session.run({{"image", images}}, {"logits"}).at(0);
  ASSERT_EQ(logits.shape(), (std::vector<std::int64_t>{batch, 10}));
  std::vector<double> x;
  for (const float pixel : images.values<float>().last(64)) x.push_back(pixel / 16);
  x = dense(session, "hidden", x);
  for (double& value : x) value = std::max(value, 0.0);
  x = dense(session, "output", x);
  for (int i = 0; i < 10; ++i) EXPECT_NEAR(logits.values<float>().last(10)[i], x[i], 1e-4);
}

template <class Call>
std::optional<ErrorKind> failure_of(const Call& call) {
  try {
    call();
    return std::nullopt;
  } catch (const Error& error) {
    return error.kind();
  }
}

TEST(Floors, FollowTheFactorsTheCachesAndTheLaunches) {
  const DeviceRates rates{.flops = 10, .bytes = 1, .int8_flops = 40, .cached = {{64, 8}}};
  const Plan plan{
      .steps = {{.flops = 80, .launches = 3},
                {.flops = 80, .arithmetic = DType::i8, .launches = 1},
                {.bytes = 32, .launches = 1},
                {.bytes = 32, .launches = 1},  // Half are weights, which the next step evicts.
                {.bytes = 1000, .launches = 1},
                {.flops = 80}},
      .weight_bytes = 1016,
      .outside = {{.bytes = 16, .place = Plan::Value::Place::weight, .readers = {3}},
                  {.bytes = 1000, .place = Plan::Value::Place::weight, .readers = {4}}},
      .runs = 1};
  std::vector<double> seconds;
  for (const Floor& floor : find_floors(plan, rates)) seconds.push_back(floor.seconds);
  EXPECT_EQ(seconds, (std::vector<double>{24, 2, 4, 18, 1000, 0}));
}

TEST_P(Digits, ThreadsRunAnyBatch) {
  std::vector<std::future<void>> threads(4);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (const int batch : {1, 7, 2, 33, 7}) expect_right_logits(*session_, batch);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST_P(Digits, PreparedRangesSurviveANewWeight) {
  session_->prepare({{"batch", {1, 9}}}, {"logits"});
  std::vector<float> bias(10);
  std::iota(bias.begin(), bias.end(), 1.0F);
  session_->set_weight("output.bias", Tensor::of({10}, bias));
  EXPECT_EQ(session_->weight("output.bias").values<float>()[9], 10);
  const int compilations = session_->compilations();
  for (int batch = 1; batch <= 9; ++batch) expect_right_logits(*session_, batch);
  EXPECT_EQ(session_->compilations(), compilations);
}

TEST_P(Digits, ResultsLieWhereTheFeedsDo) {
  const Tensor images = random_images(3);
  const Tensor on_host = session_->run({{"image", images}}).at(0);
  const Tensor on_device = session_->run({{"image", images.to(GetParam())}}).at(0);
  EXPECT_EQ(on_host.device(), "cpu");
  EXPECT_EQ(on_device.device(), session_->device());
  EXPECT_TRUE(std::ranges::equal(on_host.values<float>(), on_device.to("cpu").values<float>()));
}

TEST_P(Digits, BadViewsAreErrorsThatLeaveItUsable) {
  const Tensor images = random_images(1);
  const std::vector<std::int64_t> negative{-1, 8, 8};
  const auto feed = [&](const TensorView& view) {
    return failure_of([&] { session_->run({{"image", view}}); });
  };
  EXPECT_EQ(feed({DType::f32, negative, images.data()}), ErrorKind::argument);
  EXPECT_EQ(feed({DType::f32, images.shape(), nullptr}), ErrorKind::argument);
  EXPECT_EQ(feed({DType::f32, images.shape(), images.data(), "cuda:9"}), ErrorKind::argument);
  expect_right_logits(*session_, 1);
}

INSTANTIATE_TEST_SUITE_P(, Digits, kDevices,
                         [](const auto& info) { return std::string(info.param); });

TEST(Tensor, ChecksWhatItIsGivenAndAsked) {
  const Tensor tensor = Tensor::of<std::int64_t>({2}, {4, 5});
  EXPECT_EQ(tensor.values<std::int64_t>()[1], 5);
  EXPECT_EQ(failure_of([&] { tensor.values<float>(); }), ErrorKind::argument);
  EXPECT_EQ(failure_of([] { Tensor::of<float>({3}, {1, 2}); }), ErrorKind::argument);
  EXPECT_EQ(failure_of([] { return Tensor(DType::f32, {1 << 30, 1 << 30, 8}); }),
            ErrorKind::memory);
}

}  // namespace
}  // namespace treadle::test
