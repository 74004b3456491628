#pragma once

#include <string_view>

namespace treadle::ops {

/// A composite of two equal operands in the gradients of `attention`: weights that are computed for
/// one product alone, and a view of those that another has. The compiler picks.
inline constexpr std::string_view kOwnOrShared = "own_or_shared_weights";

}  // namespace treadle::ops
