#include <gtest/gtest.h>
#include <treadle/arrays.h>
#include <treadle/offload.h>

#include <cfenv>
#include <cmath>
#include <complex>
#include <map>

namespace treadle::test {
namespace {

namespace np = numpy;
using Floats = std::vector<float>;

void expect_near(const Array& actual, const Floats& expected) {
  const Floats values = actual.values<float>();
  ASSERT_EQ(values.size(), expected.size());
  for (std::size_t i = 0; i < values.size(); ++i) EXPECT_NEAR(values[i], expected[i], 1e-5) << i;
}

Array cubes(const Array& x) { return np::sum(x * x * x); }

struct Parameters {
  std::map<std::string, Array> named;
  std::optional<Array> missing;
  auto fields() { return std::tie(named, missing); }
};

TEST(Arrays, HoldAndPrintTheirElements) {
  const Array z = Array::of<std::complex<float>>({{1, 2}, {3, -4}});
  EXPECT_EQ(to_string(z), "complex64[2] [1+2i, 3-4i]");
  EXPECT_EQ((z * z).values<std::complex<float>>()[0], std::complex<float>(-3, 4));
  EXPECT_THROW(z.values<float>(), Error);
}

TEST(Arrays, OnlyScansFlushSubnormalsWhateverTheCallersMode) {
  const auto decay = jit([](const Array& start) {
    const auto halve = [](const Arrays& carries, const Arrays& /*elements*/) {
      return flat::Step{{carries[0] / 2}};
    };
    return Arrays{flat::scan(halve, {start}, {}, {.length = 130}).carries[0], start / 3e38F,
                  start / 3};
  });
  const Array ones = Array::of(Floats(100'000, 1));
  decay(ones);
  std::fesetround(FE_DOWNWARD);
  const Arrays results = decay(ones);
  EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
  const volatile float one = 1;
  const volatile float rounded_down = one / 3;
  const volatile float subnormal = one / 3e38F;
  std::fesetround(FE_TONEAREST);
  EXPECT_LT(rounded_down, 1.0F / 3);
  EXPECT_GT(subnormal, 0);
  EXPECT_EQ(results[0].values<float>(), Floats(100'000, 0));
  EXPECT_EQ(results[1].values<float>(), Floats(100'000, 1 / 3e38F));
  EXPECT_EQ(results[2].values<float>(), Floats(100'000, 1.0F / 3));
}

TEST(Arrays, JitTakesTreesAndStaticArguments) {
  const auto f = jit([](Parameters p, int count) {
    for (int i = 0; i < count; ++i) p.named.at("w") = 2 * p.named.at("w");
    return p;
  });
  for (const int size : {2, 3, 4, 5}) {
    expect_near(f({{{"w", np::ones({size})}}}, 3).named.at("w"), Floats(size, 8));
  }
  EXPECT_EQ(f.compilations(), 2);
  expect_near(f({{{"w", 1.0}}}, 1).named.at("w"), {2});

  const Array given = np::ones({2});
  jit([](const Array& a, const Array& b) { return a + b; }, {.donate = {1}})(1.0, given);
  EXPECT_TRUE(given.is_released());
}

TEST(Arrays, DerivativesCompose) {
  const Array x = Array::of<float>({1, 2});
  expect_near(jit(grad(checkpoint(cubes)))(x), {3, 12});
  expect_near(hessian(cubes)(x), {6, 0, 0, 12});
  expect_near(vmap(grad(grad(cubes)))(x), {6, 12});
  expect_near(jvp(cubes, x, x).second, {27});
  expect_near(linearize(cubes, x).second(x), {27});
  expect_near(vjp(cubes, x).second(2.0), {6, 24});

  const auto with_aux = [](const Array& a, const Array& b) {
    return std::pair(cubes(stop_gradient(b) * a * b), Arrays{a + b});
  };
  const auto [slope, aux] = grad<1>(with_aux)(x, 1.0);
  expect_near(slope, {27});
  expect_near(aux[0], {2, 3});

  const auto rule = [](const Array& a, const Array& da) {
    return std::pair(cubes(a), np::sum(da));
  };
  expect_near(grad(custom_jvp(cubes, rule))(x), {1, 1});
}

TEST(Arrays, LoopsAndBranchesRun) {
  Array x = Array::of<float>({1, 2, 3});
  const auto halve = [](const Array& a) { return a / 2; };
  expect_near(while_loop([](const Array& a) { return np::max(a) > 1; }, halve, x),
              {0.25, 0.5, 0.75});
  expect_near(fori_loop(0, x.size(0), [&](auto i, auto sum) { return sum + x[i]; }, Array(0)), {6});
  expect_near(map(halve, x), {0.5, 1, 1.5});
  expect_near(associative_scan(std::multiplies(), x, /*reverse=*/true), {6, 6, 3});
  expect_near(cond(x[0] > 1, [&] { return x; }, [&] { return -x; }), {-1, -2, -3});
  expect_near(select_branch(7, {[&] { return x; }, [&] { return x * x; }}), {1, 4, 9});

  testing::internal::CaptureStdout();
  fori_loop(0, 2, [&](auto i, auto c) { return debug::print("{}: {}", {i, x}), c; }, tree::Empty());
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "0: [1, 2, 3]\n1: [1, 2, 3]\n");
}

TEST(Arrays, AUsersKernelIsBatchedAndDifferentiated) {
  using namespace offload;
  const Kernel multiply{[](In<float> a, In<float> b, Region<float, Linear> product) {
    product.mine([&](Ref<float> element, offload::Index i) { element = a[i] * b[i]; });
  }};
  const auto times = [&](const Array& a, const Array& b) {
    return call_kernels("times", {a, b}, [&](OperatorCall& call) {
      GraphTensor product = call.zeros(DType::f32, call.input(0).shape);
      call.launch(multiply, {.threads = {32}}, call.input(0), call.input(1), product);
      call.output(product);
    })[0];
  };
  const auto square = custom_vjp(
      [&](const Array& a) { return times(a, a); },
      [&](const Array& a) { return std::pair(times(a, a), a); },
      [&](const Array& a, const Array& cotangent) { return std::tuple(2 * times(a, cotangent)); });
  const auto total = [&](const Array& a) { return np::sum(square(a + 1)); };
  const auto [sums, slopes] =
      jit(vmap(value_and_grad(total)))(Array::of<float>({2, 2}, {0, 1, 2, 3}));
  expect_near(sums, {5, 25});
  expect_near(slopes, {2, 4, 6, 8});
}

}  // namespace
}  // namespace treadle::test
