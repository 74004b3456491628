#pragma once

#include <functional>

#include "compiler/emit.h"
#include "compiler/loops/persistent/cell.h"

namespace treadle::loops::persistent {

/// Writes the parts of a cell's kernel that are the same on every device.
class Writer {
 public:
  /// By term: its value at one place, if that has been written.
  using Values = std::vector<std::optional<kernel::Value>>;
  /// Gives a term that the device keeps somewhere, as it must all states, sums and posted elements.
  using Fetch = std::function<std::optional<kernel::Value>(ValueId term)>;

  Writer(const Cell& cell, const Emission& emission, int group, DType index_type);

  /// Computes `term`, and leaves in `values` all that it needed.
  kernel::Value compute(ValueId term, const Dim& step, const Place& place, Values& values,
                        const Fetch& fetch);
  /// It is safe for any step and any place.
  kernel::Value read(const Cell::Operand& operand, const Dim& step, const Place& place);
  /// Calls an element of a sequence into the cache.
  void prefetch(const Cell::Operand& operand, const Dim& step, const Place& place);
  kernel::Value first_value(const Cell::Result& state, const Place& place);
  /// An element of the packed weights by which a board's `row` is multiplied. They are the last
  /// operands.
  kernel::Value weight(int board, const Dim& row, Index index);
  /// What a unit posts as the piece's element.
  kernel::Value posted(const Cell::Board& board, const Cell::Piece& piece, const Place& place,
                       kernel::Value element);
  /// Where in its board's row a posted element lies, and whether it exists.
  std::pair<Dim, kernel::Value> locate(const Cell::Posted& element, const Place& place,
                                       std::int64_t stride);
  /// Stores a last state, or with a `step` an output.
  void store(const Cell::Result& result, const std::optional<Dim>& step, const Place& place,
             kernel::Value mask, kernel::Value element);

  /// The same, but computed here and opaque from then on.
  Dim named(const Dim& index);
  /// The memory that workgroups share, as elements of `dtype`. It starts as zeros.
  kernel::MemoryRef cleared(DType dtype) { return elements_.temporary(0, dtype); }
  /// Gives the kernel, after one that clears that memory if there is any.
  std::vector<EmittedKernel> finish(const Dim& cleared_bytes);

  const Cell& cell;
  const Target& target;
  kernel::Builder builder;

 private:
  Dim at(const Dim& index, const Place& place) const;
  Index at(const Index& index, const std::optional<Dim>& step, const Place& place) const;
  kernel::Value inside(const Index& index, const Shape& shape);

  const Emission& emission_;
  const Group& group_;
  const std::vector<ValueId>& operands_;
  Elements elements_;
};

/// `element` before its conversion, if it is one.
kernel::Value as_stored(kernel::Value element);

/// Reads a u64 that other workgroups write. If `ordered`, all that the writer did before shows.
kernel::Value observe(kernel::Builder& builder, kernel::MemoryRef memory, const Dim& offset,
                      bool ordered);
void announce(kernel::MemoryRef memory, const Dim& offset, kernel::Value mask, kernel::Value word,
              bool ordered);

}  // namespace treadle::loops::persistent
