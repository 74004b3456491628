#pragma once

#include <optional>

#include "transforms/transforms.h"

/// The rules of the primitives that hold no graph and run no code of the user's.
namespace treadle::transforms {

/// The tangent of `result`, a float that `node` gave for `operands`. One of these has a tangent.
Tangent tangent_of(const Node& node, const Arrays& operands, const Array& result,
                   const Tangents& tangents);

/// The sum of what the readers of a value give it in reverse mode. It keeps parts in the form they
/// come in, so that each costs its own size and not that of the whole.
class Cotangent {
 public:
  explicit Cotangent(TensorType type) : type_(std::move(type)) {}

  const TensorType& type() const { return type_; }
  void add(const Array& whole);
  /// Adds `part` to the elements from `start` on along `axis`.
  void add_at(int axis, const Dim& start, const Array& part);
  /// Adds to the elements that a Gather reads. `operands` are the updates and the indices.
  void add_scattered(Axes follows, Arrays operands, bool unique);
  /// The sum of all that was added, and `base`.
  Tangent total(const Tangent& base = {}) const;

 private:
  struct Part {
    int axis;
    std::int64_t start;
    Array array;
  };
  struct Scattered {
    prim::Scatter scatter;
    Arrays operands;
  };
  Tangent sum_of_parts() const;

  TensorType type_;
  Tangent whole_;
  std::vector<Part> parts_;
  std::vector<Scattered> scattered_;
};

/// Hands the `cotangent` of a linear node to the sums of its operands. A known operand has a value
/// instead of a sum.
void transpose_primitive(const Node& node, const Array& cotangent, const Knowns& operands,
                         const std::vector<Cotangent*>& sums);

}  // namespace treadle::transforms
