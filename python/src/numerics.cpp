// The functions of treadle/distributed.h, fft.h, linalg.h and random.h, as submodules of
// `treadle._core`.

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "functions.h"
#include "treadle/distributed.h"
#include "treadle/fft.h"
#include "treadle/linalg.h"
#include "treadle/random.h"

namespace treadle::python {

template <>
fft::Region From<fft::Region>::convert(nb::handle value) {
  fft::Region region;
  unpack(value, region.sizes, region.axes);
  return region;
}

template <>
linalg::Triangular From<linalg::Triangular>::convert(nb::handle value) {
  linalg::Triangular how;
  unpack(value, how.lower, how.unit_diagonal, how.transposed, how.left_side);
  return how;
}

namespace {

Arrays lu(const Array& a) {
  const auto [factors, pivots, permutation] = linalg::lu(a);
  return {factors, pivots, permutation};
}

Arrays qr(const Array& a, bool complete) {
  const auto [q, r] = linalg::qr(a, complete);
  return {q, r};
}

Arrays slogdet(const Array& a) {
  const auto [sign, logarithm] = linalg::slogdet(a);
  return {sign, logarithm};
}

void bind_distributed(nb::module_ module) {
  using namespace distributed;
  module.def("rank", rank).def("size", distributed::size).def("local_rank", local_rank);
  module.def("transport", transport).def("barrier", barrier);
  bind<Arrays, const Arrays&, Reduction>(module, "all_reduce", all_reduce);
  bind<Arrays, const Arrays&, int>(module, "all_gather", all_gather);
  bind<Arrays, const Arrays&, int, Reduction>(module, "reduce_scatter", reduce_scatter);
  bind<Arrays, const Arrays&, int>(module, "broadcast", broadcast);
  bind<Arrays, const Arrays&, const std::vector<bool>&>(module, "average_gradients",
                                                        average_gradients);
}

}  // namespace

void bind_numerics(nb::module_& parent) {
  bind_distributed(parent.def_submodule("distributed"));
  nb::module_ module = parent.def_submodule("fft");
#define BIND(name) bind(module, #name, fft::name);
  // clang-format off
  BIND(fftn) BIND(ifftn) BIND(rfftn) BIND(irfftn) BIND(hfft) BIND(ihfft) BIND(fftshift)
  BIND(ifftshift) BIND(fftfreq) BIND(rfftfreq)
  // clang-format on
#undef BIND

          module = parent.def_submodule("linalg");
  bind(module, "lu", lu);
  bind(module, "qr", qr);
  bind(module, "slogdet", slogdet);
#define BIND(name) bind(module, #name, linalg::name);
  // clang-format off
  BIND(solve_triangular) BIND(cholesky) BIND(cho_solve) BIND(lu_pivots_to_permutation)
  BIND(lu_solve) BIND(solve) BIND(inv) BIND(matrix_power) BIND(vector_norm) BIND(det)
  // clang-format on
#undef BIND

          module = parent.def_submodule("random");
#define BIND(name) bind(module, #name, random::name);
  // clang-format off
  BIND(key) BIND(split) BIND(fold_in) BIND(bits) BIND(uniform) BIND(randint) BIND(normal)
  BIND(exponential) BIND(gumbel) BIND(laplace) BIND(logistic) BIND(cauchy) BIND(rademacher)
  BIND(truncated_normal) BIND(multivariate_normal) BIND(lognormal) BIND(pareto) BIND(rayleigh)
  BIND(weibull_min) BIND(gamma) BIND(loggamma) BIND(beta) BIND(dirichlet) BIND(chisquare) BIND(t)
  BIND(orthogonal) BIND(bernoulli) BIND(geometric) BIND(poisson) BIND(categorical)
  BIND(permutation) BIND(choice)
  // clang-format on
#undef BIND
}

}  // namespace treadle::python
