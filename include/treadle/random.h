#pragma once

#include <optional>

#include "treadle/numpy/types.h"

/// Random numbers as pure functions of a key, with the same bits as JAX's default generator.
///
/// A key is a uint32[2] array. The same key gives the same numbers on every device, so `split` it
/// for each use. Parameters broadcast to the shape, which is by default theirs.
namespace treadle::random {

using AnyShape = std::optional<Sizes>;

/// From an integer scalar.
TREADLE_API Array key(const Array& seed);
/// New keys, in an array of `shape` and then 2.
TREADLE_API Array split(const Array& key, const Sizes& shape = {2});
/// A new key for each integer scalar.
TREADLE_API Array fold_in(const Array& key, const Array& data);

TREADLE_API Array bits(const Array& key, const Sizes& shape = {}, AnyType dtype = {});
/// From `low` up to, but without, `high`.
TREADLE_API Array uniform(const Array& key, const Sizes& shape = {}, AnyType dtype = {},
                          const Array& low = 0, const Array& high = 1);
TREADLE_API Array randint(const Array& key, const Sizes& shape, const Array& low, const Array& high,
                          AnyType dtype = {});

// Distributions without parameters. A normal one may be complex.

TREADLE_API Array normal(const Array& key, const Sizes& shape = {}, AnyType dtype = {});
TREADLE_API Array exponential(const Array& key, const Sizes& shape = {}, AnyType dtype = {});
TREADLE_API Array gumbel(const Array& key, const Sizes& shape = {}, AnyType dtype = {});
TREADLE_API Array laplace(const Array& key, const Sizes& shape = {}, AnyType dtype = {});
TREADLE_API Array logistic(const Array& key, const Sizes& shape = {}, AnyType dtype = {});
TREADLE_API Array cauchy(const Array& key, const Sizes& shape = {}, AnyType dtype = {});
/// -1 or 1.
TREADLE_API Array rademacher(const Array& key, const Sizes& shape = {}, AnyType dtype = {});

// Distributions of floats are differentiable by their parameters.

TREADLE_API Array truncated_normal(const Array& key, const Array& lower, const Array& upper,
                                   const AnyShape& shape = {}, AnyType dtype = {});
/// `shape` leaves out the last axis, as it does for `dirichlet`.
TREADLE_API Array multivariate_normal(const Array& key, const Array& mean, const Array& covariance,
                                      const AnyShape& shape = {}, AnyType dtype = {});
TREADLE_API Array lognormal(const Array& key, const Array& sigma = 1, const AnyShape& shape = {},
                            AnyType dtype = {});
TREADLE_API Array pareto(const Array& key, const Array& b, const AnyShape& shape = {},
                         AnyType dtype = {});
TREADLE_API Array rayleigh(const Array& key, const Array& scale, const AnyShape& shape = {},
                           AnyType dtype = {});
TREADLE_API Array weibull_min(const Array& key, const Array& scale, const Array& concentration,
                              const AnyShape& shape = {}, AnyType dtype = {});
TREADLE_API Array gamma(const Array& key, const Array& a, const AnyShape& shape = {},
                        AnyType dtype = {});
/// The logarithm of a gamma variate, which keeps its precision for a small `a`.
TREADLE_API Array loggamma(const Array& key, const Array& a, const AnyShape& shape = {},
                           AnyType dtype = {});
TREADLE_API Array beta(const Array& key, const Array& a, const Array& b, const AnyShape& shape = {},
                       AnyType dtype = {});
TREADLE_API Array dirichlet(const Array& key, const Array& alpha, const AnyShape& shape = {},
                            AnyType dtype = {});
TREADLE_API Array chisquare(const Array& key, const Array& df, const AnyShape& shape = {},
                            AnyType dtype = {});
/// Student's.
TREADLE_API Array t(const Array& key, const Array& df, const AnyShape& shape = {},
                    AnyType dtype = {});
/// Matrices whose rows or columns, whichever are fewer, are orthonormal. `shape` is the batch.
TREADLE_API Array orthogonal(const Array& key, const Size& rows, const Size& columns,
                             const Sizes& shape = {}, AnyType dtype = {});

TREADLE_API Array bernoulli(const Array& key, const Array& p = 0.5, const AnyShape& shape = {});
TREADLE_API Array geometric(const Array& key, const Array& p, const AnyShape& shape = {},
                            AnyType dtype = {});
/// It gives -1 for a rate that is negative or not finite.
TREADLE_API Array poisson(const Array& key, const Array& rate, const AnyShape& shape = {},
                          AnyType dtype = {});
/// Positions along `axis`, as likely as the softmax of `logits` says. `shape` ends with the other
/// axes. Without `replace`, the draws along the axes before those all differ.
TREADLE_API Array categorical(const Array& key, const Array& logits, int axis = -1,
                              const AnyShape& shape = {}, bool replace = true);

/// Shuffles `x` along `axis`, and if `independent` each line by itself. An integer scalar stands
/// for the numbers below it, here and in `choice`.
TREADLE_API Array permutation(const Array& key, const Array& x, int axis = 0,
                              bool independent = false);
/// Replaces `axis` by `shape`, with elements drawn evenly or else by the weights `p`.
TREADLE_API Array choice(const Array& key, const Array& x, const Sizes& shape = {},
                         bool replace = true, const std::optional<Array>& p = {}, int axis = 0);

}  // namespace treadle::random
