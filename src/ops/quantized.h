#pragma once

#include "ops/array.h"

/// Weights of few bits. A product whose right factor is a constant of this form keeps it packed.
namespace treadle::ops {

/// `(codes - zero) * scale`, in the type of the scales. The codes are integers of [..., blocks,
/// length], and the others have an element for each block. The result joins the last two axes.
Array dequantize_blocks(const Array& codes, const Array& scales, const Array& zeros);

/// `x` rounded to signed bytes, with a scale for each `block` along its last axis, which that must
/// divide. Its product by such weights is done on integers.
Array round_blocks(const Array& x, std::int64_t block);

}  // namespace treadle::ops
