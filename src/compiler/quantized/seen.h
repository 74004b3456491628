#pragma once

#include <optional>
#include <vector>

#include "ops/array.h"

namespace treadle {

/// The bounds of a value whose elements are provably whole numbers.
std::optional<Range> whole_range(const Graph& graph, ValueId value);

inline bool is_byte(const Range& range) {
  return range.min >= 0 ? range.max <= 255 : range.min >= -128 && range.max <= 127;
}

/// A value as a product's factor sees it: through views, and through casts that change no number.
class Seen {
 public:
  /// The factor itself. Its views may include padding with zeros.
  Seen(const Graph& graph, ValueId factor);

  ValueId source() const { return source_; }
  Node node() const { return (*graph_)[source_]; }
  /// An operand of the source, which is element-wise.
  Seen operand(int number) const;

  /// The views and pads, outermost first.
  const std::vector<ValueId>& views() const { return views_; }
  bool is_padded() const;
  /// Where the factor's element at `index` lies in the source, unless that is too long a formula.
  std::optional<Index> locate(Index index) const;
  /// Whether the source's element depends on `symbol`, which is a part of `index`.
  bool varies(const Index& index, const Dim& symbol) const;
  /// How many consecutive elements along `axis` of the factor are the same: all, or a power of two.
  std::int64_t block_along(const Shape& shape, int axis) const;

  /// The source in the factor's shape, and in its own type. There must be no padding.
  ops::Array whole(Graph& graph) const;

 private:
  void descend(bool through_padding);

  const Graph* graph_;
  DType dtype_;
  ValueId source_;
  std::vector<ValueId> views_;
};

/// `(codes - zero) * scale`, where the codes and the zero points are bytes within `range`.
struct Quantized {
  Seen codes;
  Range range;
  std::optional<Seen> zero;
  std::optional<Seen> scale;
};

std::optional<Quantized> match_quantized(const Graph& graph, ValueId factor);

}  // namespace treadle
