#pragma once

#include <array>
#include <vector>

#include "schedules/fourier.h"

/// What the Fourier schedules of CPUs and GPUs share.
namespace treadle::kernel::stockham {

/// The elements that a thread holds at once, unless a prime needs more.
inline constexpr int kRadix = 16;
/// The fewest neighbouring lines that fill a sector of a GPU's memory.
inline constexpr int kFewestAcross = 4;

/// Joins `radix` transforms of `done` elements. Butterfly `q * done + k` reads every `count`-th
/// element from its own number on.
struct Pass {
  int radix;
  std::int64_t done;
  std::int64_t count;

  bool is_first() const { return done == 1; }
  bool is_last() const { return done == count; }
  Dim source(const Dim& q, const Dim& k, const Dim& t) const { return q * done + k + t * count; }
  Dim destination(const Dim& q, const Dim& k, const Dim& t) const {
    return (q * radix + t) * done + k;
  }
  std::vector<Complex> twiddles_at(Builder& builder, DType dtype, const Dim& k) const {
    return twiddles(builder, dtype, k, is_first() ? 1 : radix, done * radix);
  }
};

/// Factors of `length`, the greatest first. Few but primes exceed `most`.
std::vector<int> radices_of(std::int64_t length, int most);
std::vector<Pass> passes_of(std::span<const int> radices);

int most_threads(const Target& target, DType dtype);
/// The complex numbers that a workgroup can transform.
std::int64_t capacity(const Target& target, DType dtype);

std::vector<Complex> turned_butterfly(std::vector<Complex> x, const std::vector<Complex>& turns);

/// Terms k and `length` - k of a transform of pairs, from the same two of the complex one and root
/// k of twice the length.
std::array<Complex, 2> untangle(const Complex& z, const Complex& mirrored, const Complex& turn);

/// The inverse transform is the forward one between two of these.
inline Complex exchanged(const Complex& z) { return {z.im, z.re}; }

void with_vectors(const Context& context, const Fourier& fourier);
void with_threads(const Context& context, const Fourier& fourier);

}  // namespace treadle::kernel::stockham
