#pragma once

#include "compiler/lower.h"

namespace treadle {

/// Throws if a result is a donated input with a small part replaced, but all of it would be copied.
/// That is the cost which donating is meant to rule out. Where the copy takes about as long as a
/// launch or as the update, or another result has the input's memory, nothing is lost.
void check_donations(const Lowered& lowered, std::span<const int> donated);

}  // namespace treadle
