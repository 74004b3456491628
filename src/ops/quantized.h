#pragma once

#include "ops/array.h"

/// Weights of few bits. A product whose right factor is a constant of this form keeps it packed.
namespace treadle::ops {

/// `(codes - zero) * scale`, in the type of the scales. The codes are integers of [..., blocks,
/// length], and the others have an element for each block. The result joins the last two axes.
Array dequantize_blocks(const Array& codes, const Array& scales, const Array& zeros);

}  // namespace treadle::ops
