#pragma once

#include "schedules/product.h"

namespace treadle::kernel {

/// The columns in a panel of a factor that is decoded as it is read.
inline int coded_panel_width(const Target& target) {
  return target.is_gpu() ? 4 : target.vector_bytes / 2;
}

/// Does a product of very few rows by such a factor, with one axis of depth, and tells whether it
/// is one. Each weight is decoded in a register and used at once, so that the time goes into
/// reading its bits. The factor must be padded to whole panels.
bool schedule_if_thin(const Context& context, const Product& product);

}  // namespace treadle::kernel
