#pragma once

#include "bindings.h"

namespace treadle::python {

/// The bytes of a str or an os.PathLike, as the file system takes them.
std::string path_of(nb::handle path);

void bind_compiled_file(nb::module_& module);

}  // namespace treadle::python
