#pragma once

#include <optional>
#include <string>

#include "api/signature.h"
#include "base/guards.h"

namespace treadle {

/// A set of sizes: those in a box for which some guards hold.
struct Domain {
  /// A symbol with one value here was compiled as a constant.
  Box box;
  std::shared_ptr<Guards> guards;

  /// Just the example. Or, if `symbolic`, all sizes that are 0 where it is, and only there.
  static Domain around(const Bindings& example, bool symbolic);

  /// `shape` with its symbols held to their ranges in the box.
  Shape narrow(const Shape& shape) const;
  bool contains(const Bindings& sizes) const;
  /// Nothing if the domain provably holds all of `part`. Otherwise the symbol along which `part`
  /// is best split. The domain must contain a point of `part`.
  std::optional<std::string> doubt(const Box& part) const;
};

/// Records a condition of other guards in `guards`, if it holds for their example. Says whether.
bool require_again(const Guards::Condition& condition, Guards& guards);

}  // namespace treadle
