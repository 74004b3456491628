#pragma once

#include "ops/array.h"

/// Complex numbers. In a graph they are floats with a last axis of 2, and arithmetic works on the
/// two parts, so every transform and device serves them as it serves real numbers.
namespace treadle::ops {

/// Two arrays of one float type, which broadcast together.
struct Complex {
  Array real;
  Array imag;
};

/// The parts of an array of pairs. What `paired` has just joined comes apart without a node.
Complex parts_of(const Array& pairs);
Array paired(const Complex& z);

Complex operator-(const Complex& z);
Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);
/// Overflows only if the quotient does.
Complex operator/(const Complex& a, const Complex& b);
Complex conjugate(const Complex& z);

/// The principal value of a function of one operand that is not a rounding.
Complex map_complex(Fn fn, const Complex& z);
Complex power(const Complex& base, const Complex& exponent);

}  // namespace treadle::ops
