#pragma once

#include "bindings.h"

namespace treadle::python {

void bind_llm(nb::module_& module);

}  // namespace treadle::python
