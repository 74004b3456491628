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
  bool is_sequence = false;                  ///< Of tensors, which have that type and shape.
  bool is_optional = false;                  ///< Whether it may be absent.

  bool is_tensor() const { return !is_sequence && !is_optional; }
};

/// What a dynamic axis is called: the model's name for it, or else as in "image[0]".
inline std::optional<std::string> dimension_name(const Port& port, std::size_t axis) {
  if (!port.shape || axis >= port.shape->size()) return std::nullopt;
  const Extent& extent = (*port.shape)[axis];
  if (std::holds_alternative<std::int64_t>(extent)) return std::nullopt;
  const auto* name = std::get_if<std::string>(&extent);
  // Exporters write "?" for sizes that they do not know, and do not mean that those are equal.
  const bool named = name != nullptr && !name->empty() && *name != "?";
  return named ? *name : port.name + '[' + std::to_string(axis) + ']';
}

}  // namespace treadle
