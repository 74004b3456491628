#pragma once

#include "ops/array.h"

/// Logarithms of sums of exponentials, which keep their precision where one term makes up nearly
/// all of the sum.
namespace treadle::ops {

/// log(sum(exp(x))), for an `x` whose largest element along `axes` is 0.
Array log_sum_exp_shifted(const Array& x, const Axes& axes, bool keep_dims);
/// log(x). If `x` is the sum in a spelled-out log-softmax, it is taken as above.
Array precise_log(const Array& x);
/// The inclusive running log(sum(exp(x))).
Array cumulative_log_sum_exp(const Array& x, int axis);

}  // namespace treadle::ops
