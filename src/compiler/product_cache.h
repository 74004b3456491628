#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/emit.h"

namespace treadle {

/// The kernel of a product by coded weights is slow to write, and each layer of a model has the
/// same. So those of one graph are written once for each form.
class ProductCache {
 public:
  /// As `emit_product`.
  EmittedKernel emit(const Emission& emission, int number, DType index_type);

 private:
  struct Written {
    EmittedKernel kernel;
    std::vector<ValueId> values;  ///< Those of its excerpt.
  };

  std::map<std::string, Written> written_;
};

}  // namespace treadle
