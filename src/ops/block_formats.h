#pragma once

#include <string_view>

#include "ops/array.h"

/// llama.cpp's encodings of weights, by names such as "q8_0" and "q4_k". Each is only arithmetic,
/// which the compiler fuses into the products and lookups that read it.
namespace treadle::ops {

/// The f32 weights that the bytes [..., blocks, bytes of a block] stand for, along one last axis.
Array decode_blocks(std::string_view format, const Array& bytes);

/// The length of the blocks that `quantize_blocks` makes.
inline constexpr int kQuantizedBlock = 32;

/// Throws unless `quantize_blocks` has the format.
void check_quantizable(std::string_view format);

/// `x` in f32 after encoding and decoding, in blocks along its last axis. As a constant factor it
/// takes only the format's bits.
Array quantize_blocks(std::string_view format, const Array& x);

}  // namespace treadle::ops
