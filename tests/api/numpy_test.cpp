// What only C++ has of the function library. Its numerics are compared with JAX from Python.

#include "treadle/numpy.h"

#include <gtest/gtest.h>

#include <complex>

#include "treadle/lax.h"
#include "treadle/nn.h"

namespace treadle::numpy {
namespace {

using Floats = std::vector<float>;

Array matrix() { return arange(12, DType::f32).reshape({3, 4}); }

TEST(Numpy, OperatorsPromoteAsInPython) {
  const Array whole = Array::of<int>({-7, 7});
  EXPECT_EQ((whole / 2).values<float>(), (Floats{-3.5, 3.5}));
  EXPECT_EQ((whole % 3).values<int>(), (std::vector{2, 1}));
  EXPECT_EQ(lax::div(whole, 2).values<int>(), (std::vector{-3, 3}));
  EXPECT_EQ(((whole > 0) & (whole != 3)).values<bool>(), (std::vector{false, true}));
  EXPECT_EQ((whole.astype(DType::f16) * 0.5).dtype(), DType::f16);
  EXPECT_EQ((whole * std::complex(0.0, 1.0)).values<std::complex<float>>()[1],
            std::complex(0.F, 7.F));
}

TEST(Numpy, SubscriptsReadAndUpdate) {
  const Array x = matrix();
  const Array ends = Array::of<int>({0, -1});
  EXPECT_EQ(x[-1].values<float>(), (Floats{8, 9, 10, 11}));
  EXPECT_EQ((x[{Slice{.step = -2}, ends}]).values<float>(), (Floats{8, 11, 0, 3}));
  EXPECT_EQ((x[{Ellipsis{}, NewAxis{}, 0}]).shape(), (Sizes{3, 1}));
  EXPECT_EQ(x[x > 9].values<float>(), (Floats{10, 11}));
  EXPECT_EQ(x.at({Slice{1}, ends}).add(10)[1].values<float>(), (Floats{14, 5, 6, 17}));
  EXPECT_THROW(x[ends + 3], Error);
  EXPECT_EQ(take(x[0], ends + 4, 0, Mode::fill, -1).values<float>(), (Floats{-1, 3}));
}

TEST(Numpy, AxesAreOneSeveralOrAll) {
  const Array x = matrix();
  EXPECT_EQ(sum(x).item().real, 66);
  EXPECT_EQ(sum(x, 0).values<float>(), (Floats{12, 15, 18, 21}));
  EXPECT_EQ(mean(x, {0, -1}, {.keep_dims = true}).shape(), (Sizes{1, 1}));
  EXPECT_EQ(max(x, 1, {.where = x < 6, .initial = -1}).values<float>(), (Floats{3, 5, -1}));
  EXPECT_NEAR(sum(nn::softmax(matmul(x, x.transpose()) / 100)).item().real, 3, 1e-6);
}

}  // namespace
}  // namespace treadle::numpy
