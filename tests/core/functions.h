#pragma once

#include "table.h"

namespace treadle::test {

/// A function to transform, and where it is smooth. Its floats may be of any one type.
struct Transformable {
  std::string name;
  std::function<Outputs(In)> body;
  std::vector<Source> sources;
  bool reverses = true;  ///< Whether it has a reverse mode.
};

const std::vector<Transformable>& function_table();

}  // namespace treadle::test
