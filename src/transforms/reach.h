#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "transforms/transforms.h"

namespace treadle::transforms {

/// Whether no tangent passes `node`. One with several results leaves that to each of them.
bool has_zero_derivative(const Node& node);

/// Finds which values some marked ones reach, also round the carries of loops. A transform asks
/// first, so that it writes each body once. Answers are kept, or each level of nesting would double
/// the time.
class Reach {
 public:
  /// What it is that spreads.
  enum class Kind : std::uint8_t {
    batch,       ///< Having a batch axis.
    tangent,     ///< Perhaps having a tangent.
    dependence,  ///< Being computed from a marked value.
  };
  explicit Reach(Kind kind) : kind_(kind) {}

  /// For each node of `f`. One with several results is marked if an operand is.
  Mask values(const Graph& f, const Mask& inputs);
  /// For each output of `f`.
  const Mask& outputs(const Subgraph& f, const Mask& inputs);
  /// For each result of a node.
  Mask results(const Primitive& primitive, const Mask& operands);
  /// For each input of a loop's body, in any step.
  Mask settled(const prim::Scan& scan, const Mask& operands);
  Mask settled(const prim::While& loop, const Mask& operands);

 private:
  Mask settled(const Subgraph& body, Mask inputs, int constants, int carries);
  bool is_opaque(const Primitive& primitive) const;

  Kind kind_;
  std::map<std::pair<Subgraph, Mask>, Mask> answers_;
};

}  // namespace treadle::transforms
