#pragma once

#include <optional>
#include <string>

#include "compiler/loops/loop.h"
#include "compiler/passes.h"

namespace treadle::loops {

/// Makes one kernel of a loop whose body multiplies the carries by constant matrices, and gives its
/// results. If the body has products and that cannot be or does not pay, `obstacle` says why.
std::optional<ops::Arrays> make_persistent(const Loop& loop, const PassContext& context,
                                           std::string& obstacle);

}  // namespace treadle::loops
