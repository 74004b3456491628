#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "treadle/dtype.h"

namespace treadle {

/// A size as a model declares it: unknown, a number or a name.
using Extent = std::variant<std::monostate, std::int64_t, std::string>;

/// An input or output, as the model declares it.
struct Port {
  std::string name;
  DType dtype = DType::f32;
  std::optional<std::vector<Extent>> shape;  ///< Empty if even the rank is unknown.
};

}  // namespace treadle
