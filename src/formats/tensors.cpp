#include "formats/tensors.h"

#include <algorithm>

#include "formats/refuse.h"

namespace treadle::formats {

void check_size(DType dtype, std::span<const std::int64_t> shape, std::uint64_t bytes) {
  if (shape.size() > kMostAxes) refuse("it has more than ", kMostAxes, " axes");
  // An empty axis does not excuse the others, whose products become strides.
  std::int64_t needed = byte_width(dtype);
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(needed, std::max<std::int64_t>(size, 1), &needed)) {
      refuse("it has the impossible shape ", shape);
    }
  }
  if (std::ranges::count(shape, 0) > 0) needed = 0;
  if (static_cast<std::uint64_t>(needed) != bytes) {
    refuse("an array of ", dtype, ' ', shape, " takes ", needed, " bytes, but it holds ", bytes,
           ". Save it again");
  }
}

}  // namespace treadle::formats
