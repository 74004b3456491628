#pragma once

#include <string_view>

#include "ops/array.h"

namespace treadle::ops {

/// [batch..., rows..., depth...] times [batch..., depth..., columns...], as `prim::Dot`.
Array dot(const Array& a, const Array& b, int batch, int depth);
Array matmul(const Array& a, const Array& b);
/// Contracts the operands from left to right.
Array einsum(std::string_view equation, const Arrays& operands);

}  // namespace treadle::ops
