#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "device/target.h"

namespace treadle {

/// A family of devices that run the same binaries.
struct Hardware {
  std::string name;  ///< Within its back end, such as "avx2" or "sm_90".
  Target target;
  /// Whether it is built for when only the back end is named.
  bool is_usual = true;
};

/// How a back end compiles for devices that need not be there. Its module offers it through
/// `extern "C" const CrossCompiler* treadle_cross_compiler()`.
struct CrossCompiler {
  /// From the least capable to the most.
  std::vector<Hardware> (*hardware)();
  /// Whether a device described by `present` should run what was compiled for `built`, leaving
  /// aside their numbers of cores.
  bool (*runs)(const Target& built, const Target& present);
  /// Turns source into what `Device::load` takes on each such device.
  std::string (*compile)(const std::string& source, const Target& built);
  /// That of a file which holds the result.
  const char* extension;
};

const CrossCompiler& load_cross_compiler(std::string_view backend);

}  // namespace treadle
