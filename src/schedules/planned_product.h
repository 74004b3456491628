#pragma once

#include "schedules/product.h"

namespace treadle::kernel {

/// Schedules a product with a tiler of the caller's choice.
void schedule(const Context& context, const Product& product, Tiler& tiler);

}  // namespace treadle::kernel
