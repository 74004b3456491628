#pragma once

#include "bindings.h"

namespace treadle::python {

void bind_plan(nb::module_& module);

}  // namespace treadle::python
