#pragma once

#include <vector>

#include "kernel/builder.h"

/// Small Fourier transforms in registers.
namespace treadle::kernel {

struct Complex {
  Value re;
  Value im;
};

Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);

/// e^(-2 pi i k / period), for k from 0 to `period`.
Complex unit_root(Builder& builder, DType dtype, const Dim& k, std::int64_t period);

/// e^(-2 pi i k t / period) for t from 1 up to `count`, where `k * count` is at most `period`.
/// They are computed and not looked up, which costs less than the loads would.
std::vector<Complex> twiddles(Builder& builder, DType dtype, const Dim& k, int count,
                              std::int64_t period);

/// The forward transform.
std::vector<Complex> butterfly(const std::vector<Complex>& x);

}  // namespace treadle::kernel
