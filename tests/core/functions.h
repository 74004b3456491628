#pragma once

#include "table_control.h"

namespace treadle::test {

/// What `body` does to arrays like these.
Subgraph subgraph(In like, const Body& body);
Arrays scan(In constants, In carries, In sequences, const Body& body, bool reverse = false,
            bool checkpointed = false);
Arrays checkpoint(In in, const Body& body);

/// A function to transform, and where it is smooth. Its floats may be of any one type.
struct Transformable {
  std::string name;
  Body body;
  std::vector<Source> sources;
  bool reverses = true;  ///< Whether it has a reverse mode.
};

const std::vector<Transformable>& function_table();

}  // namespace treadle::test
