#include "ops/quantized.h"

#include "ops/elementwise.h"
#include "ops/reductions.h"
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

Array round_blocks(const Array& x, std::int64_t block) {
  return composite("round_blocks", {x}, {{"block", block}}, [=](const Array& x) {
    const Array blocks = split_axis(widen(x), -1, {x.size(-1) / block, block});
    const Array greatest = max(abs(blocks), {-1}, kKeepDims);
    const Array codes = cast(round(blocks * (127 / greatest)), DType::i8);
    return cast(reshape(cast(codes, blocks.dtype()) * (greatest / 127), x.shape()), x.dtype());
  });
}

}  // namespace treadle::ops
