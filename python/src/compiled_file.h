#pragma once

#include "bindings.h"

namespace treadle::python {

void bind_compiled_file(nb::module_& module);

}  // namespace treadle::python
