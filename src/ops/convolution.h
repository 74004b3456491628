#pragma once

#include "ops/array.h"

/// Convolution and pooling of [batch, channels, space...], with any number of spatial axes.
namespace treadle::ops {

/// How a window moves. Each member has an entry for each spatial axis, or none for the default.
struct Sliding {
  Ints strides;
  Ints dilations;
  Shape before;  ///< Padding.
  Shape after;
};

/// `weight` is [output channels, input channels / groups, window...].
Array conv(const Array& x, const Array& weight, Sliding sliding = {}, std::int64_t groups = 1);
/// `weight` is [input channels, output channels / groups, window...]. Padding crops the result,
/// and negative padding extends it.
Array conv_transpose(const Array& x, const Array& weight, Sliding sliding = {},
                     std::int64_t groups = 1);

/// The same as `conv` on `x` with its elements `spread` apart by zeros, which cost no work.
Array conv_spread(const Array& x, const Array& weight, const Ints& spread, Sliding sliding = {},
                  std::int64_t groups = 1);

/// The windows of `x` padded with `fill`, as [batch, channels, positions..., window...].
Array patches(const Array& x, const Shape& window, Sliding sliding, const Operand& fill);
/// Reduces each window by `fn`. Padding takes no part.
Array pool(Fn fn, const Array& x, const Shape& window, const Sliding& sliding = {});
/// Averages each window. Padding counts as zeros as far as `counted` pads, and else takes no part.
Array average_pool(const Array& x, const Shape& window, Sliding sliding = {}, Sliding counted = {});

}  // namespace treadle::ops
