#include "ops/quantized.h"

#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::ops {

Array dequantize_blocks(const Array& codes, const Array& scales, const Array& zeros) {
  const auto body = [](const Array& codes, const Array& scales, const Array& zeros) {
    const DType wide = compute_type(scales.dtype());
    const auto of_block = [&](const Array& x) { return expand_dims(cast(x, wide), {-1}); };
    const Array weights = (cast(codes, wide) - of_block(zeros)) * of_block(scales);
    return cast(merge_axes(weights, codes.rank() - 2, codes.rank()), scales.dtype());
  };
  return composite("dequantize_blocks", {codes, scales, zeros}, {}, body);
}

}  // namespace treadle::ops
