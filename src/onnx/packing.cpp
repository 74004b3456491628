#include "onnx/packing.h"

namespace treadle::onnx {

std::vector<std::int64_t> packed_sizes(DType dtype, std::vector<std::int64_t> sizes) {
  const int bits = bit_width(dtype);
  if (bits == 8) return sizes;
  if (sizes.empty() || sizes.back() % 8 * bits % 8 != 0) {
    sizes = {product(Shape(sizes.begin(), sizes.end())).value()};
  }
  sizes.back() = sizes.back() / 8 * bits + (sizes.back() % 8 * bits + 7) / 8;
  return sizes;
}

Literal pack(const Literal& narrow) {
  const int bits = bit_width(narrow.dtype());
  if (bits == 8) return retyped(narrow, DType::u8);
  std::vector<std::byte> bytes;
  unsigned pending = 0;
  int filled = 0;
  for (const std::byte element : narrow.bytes()) {
    pending |= (std::to_integer<unsigned>(element) & ((1U << bits) - 1)) << filled;
    filled += bits;
    if (filled < 8) continue;
    bytes.push_back(static_cast<std::byte>(pending));
    pending >>= 8U;
    filled -= 8;
  }
  if (filled > 0) bytes.push_back(static_cast<std::byte>(pending));
  return {DType::u8, packed_sizes(narrow.dtype(), narrow.sizes()), std::move(bytes)};
}

Literal unpack(const Literal& bytes, const TensorType& type) {
  const int bits = bit_width(type.dtype);
  if (bits == 8) return retyped(bytes, type.dtype);
  std::vector<std::byte> elements(product(type.shape).value());
  const std::byte* next = bytes.bytes().data();
  unsigned pending = 0;
  int filled = 0;
  for (std::byte& element : elements) {
    if (filled < bits) {
      pending |= std::to_integer<unsigned>(*next++) << filled;
      filled += 8;
    }
    element = static_cast<std::byte>(pending & ((1U << bits) - 1));
    pending >>= bits;
    filled -= bits;
  }
  return {type.dtype, evaluate(type.shape, {}), std::move(elements)};
}

Literal retyped(const Literal& literal, DType dtype) {
  const auto owner = std::make_shared<Literal>(literal);
  return {dtype, literal.sizes(), std::shared_ptr<const std::byte>(owner, owner->bytes().data())};
}

}  // namespace treadle::onnx
