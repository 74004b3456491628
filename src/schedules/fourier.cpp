#include "schedules/fourier.h"

#include <algorithm>
#include <numeric>

#include "schedules/fourier_passes.h"

namespace treadle::kernel {
namespace stockham {

std::vector<int> radices_of(std::int64_t length, int most) {
  std::vector<int> radices;
  for (std::int64_t left = length; left > 1; left /= radices.back()) {
    int radix = most;
    while (left % radix != 0) --radix;
    if (radix == 1) {
      for (radix = most + 1; left % radix != 0;) ++radix;
    }
    radices.push_back(radix);
  }
  std::ranges::sort(radices, std::greater());
  // A pass costs more than the few registers that two small radices lack.
  if (radices.size() > 1 && radices.back() * radices.end()[-2] <= 12) {
    radices.end()[-2] *= radices.back();
    radices.pop_back();
    std::ranges::sort(radices, std::greater());
  }
  return radices;
}

std::vector<Pass> passes_of(std::span<const int> radices) {
  const int length = std::reduce(radices.begin(), radices.end(), 1, std::multiplies());
  std::vector<Pass> passes;
  for (std::int64_t done = 1; const int radix : radices) {
    passes.push_back({radix, done, length / radix});
    done *= radix;
  }
  return passes;
}

int most_threads(const Target& target, DType dtype) {
  return std::min(target.max_threads, 2048 / byte_width(dtype));
}

// A CPU keeps two copies and the twiddles, and a GPU pads.
std::int64_t capacity(const Target& target, DType dtype) {
  const std::int64_t room = target.workgroup_bytes / byte_width(dtype) / 2;
  if (!target.is_gpu()) return room / 4;
  return std::min<std::int64_t>(room * 7 / 8, std::int64_t{most_threads(target, dtype)} * kRadix);
}

std::vector<Complex> turned_butterfly(std::vector<Complex> x, const std::vector<Complex>& turns) {
  for (std::size_t t = 0; t < turns.size(); ++t) x[t + 1] = x[t + 1] * turns[t];
  return butterfly(x);
}

std::array<Complex, 2> untangle(const Complex& z, const Complex& mirrored, const Complex& turn) {
  const Value half = z.re.like(0.5);
  const Complex even{(z.re + mirrored.re) * half, (z.im - mirrored.im) * half};
  const Complex odd = Complex{(z.im + mirrored.im) * half, (mirrored.re - z.re) * half} * turn;
  return {{even + odd, {even.re - odd.re, odd.im - even.im}}};
}

}  // namespace stockham

std::int64_t longest_fourier(const Target& target, DType dtype, bool across) {
  const int together =
      target.is_gpu() ? stockham::kFewestAcross : target.vector_bytes / byte_width(dtype);
  return stockham::capacity(target, dtype) / (across ? together : 1);
}

int largest_radix(const Target& target) { return target.is_gpu() ? 23 : 127; }

void schedule(const Context& context, const Fourier& fourier) {
  context.target.is_gpu() ? stockham::with_threads(context, fourier)
                          : stockham::with_vectors(context, fourier);
}

}  // namespace treadle::kernel
