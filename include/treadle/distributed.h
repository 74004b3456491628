#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "treadle/transforms.h"

namespace treadle::detail {

/// `x`, with what `exchange` makes of its arrays. A number on its own counts as one.
template <class Tree>
auto exchanged(const Tree& x, const auto& exchange) {
  if constexpr (std::is_convertible_v<Tree, Array>) {
    return Array(exchange(Arrays{Array(x)})[0]);
  } else {
    return tree::with_leaves(x, exchange(tree::leaves(x)));
  }
}

}  // namespace treadle::detail

/// One program on several ranks, which `mpirun` starts. Without it there is one rank, and MPI is
/// not needed. All ranks must make the same exchanges in the same order, with equal shapes.
/// docs/distributed.md is the manual.
namespace treadle::distributed {

/// The first call of anything here waits for all ranks.
TREADLE_API int rank();
TREADLE_API int size();
/// Among the ranks on this machine. The device "cuda" is the GPU of this number.
TREADLE_API int local_rank();
/// What carries the exchanges of arrays on `device`: "nccl", "mpi", or without a launcher "none".
/// All ranks must ask.
TREADLE_API std::string transport(std::string_view device = {});

enum class Reduction : std::uint8_t { sum, mean, max, min };

// Each of the next four is one exchange, of all the arrays in a list or any other tree. A gradient
// through them is that of the sum of all ranks' values.

/// Combines the ranks' arrays element by element, and gives every rank the result.
TREADLE_API Arrays all_reduce(const Arrays& arrays, Reduction reduction = Reduction::sum);
/// Concatenates the ranks' arrays along `axis`. Scalars become a vector.
TREADLE_API Arrays all_gather(const Arrays& arrays, int axis = 0);
/// Takes the sum or the mean, cuts it into equal parts along `axis`, and gives each rank its own.
TREADLE_API Arrays reduce_scatter(const Arrays& arrays, int axis = 0,
                                  Reduction reduction = Reduction::sum);
/// Gives every rank the arrays of `root`.
TREADLE_API Arrays broadcast(const Arrays& arrays, int root = 0);

/// Returns once every rank has called it.
TREADLE_API void barrier();

/// From the gradient of each rank's loss, that of their mean. Under `jit` the arrays travel in
/// buckets, each as soon as the backward pass has made it.
///
/// All ranks hold the same parameters, except those that are `sharded`, of which each has a part of
/// its own. That list is empty, or has an entry for each array.
TREADLE_API Arrays average_gradients(const Arrays& gradients,
                                     const std::vector<bool>& sharded = {});

auto all_reduce(const auto& x, Reduction reduction = Reduction::sum) {
  return detail::exchanged(x, [&](const Arrays& all) { return all_reduce(all, reduction); });
}
auto all_gather(const auto& x, int axis = 0) {
  return detail::exchanged(x, [&](const Arrays& all) { return all_gather(all, axis); });
}
auto reduce_scatter(const auto& x, int axis = 0, Reduction reduction = Reduction::sum) {
  return detail::exchanged(x,
                           [&](const Arrays& all) { return reduce_scatter(all, axis, reduction); });
}
auto broadcast(const auto& x, int root = 0) {
  return detail::exchanged(x, [&](const Arrays& all) { return broadcast(all, root); });
}
auto average_gradients(const auto& gradients, const std::vector<bool>& sharded = {}) {
  return detail::exchanged(gradients,
                           [&](const Arrays& all) { return average_gradients(all, sharded); });
}

/// As `treadle::value_and_grad`, for the mean of `f` over the ranks: with each rank's share of a
/// batch, that is data-parallel training. Auxiliary data stays each rank's own.
template <std::size_t Position = 0>
auto value_and_grad(auto f, std::vector<bool> sharded = {}) {
  if (!sharded.empty()) sharded.push_back(false);
  return detail::by_argument<Position>(detail::typed_from(std::move(f)), [=](auto by) {
    flat::Differentiated all = flat::value_and_grad(by.function(), by.leaves());
    all.derivatives.push_back(all.results.values[0]);
    const Arrays means = average_gradients(all.derivatives, sharded);
    return std::pair(by.with_aux(means.back(), all.results), by.like_argument(means));
  });
}

}  // namespace treadle::distributed
