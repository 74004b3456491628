#pragma once

#include <functional>
#include <vector>

#include "schedules/context.h"

namespace treadle::kernel {

/// An unsigned key, and maybe a position that breaks ties.
using Words = std::vector<Value>;

Value precedes(const Words& a, const Words& b);
/// Exchanges the two in the lanes where `high` precedes `low`.
void order(Words& low, Words& high);

/// Sorts rows of u32 or u64 keys upwards with a bitonic network, whose work does not depend on the
/// data, and so fills vectors and subgroups. Rows are padded to a power of two.
///
/// A stage of the network compares elements whose positions differ in one bit. In a *round*, a
/// thread holds all the elements that differ in a few bits, and does their stages in registers.
/// Rounds on low bits meet in workgroup memory. Each of the others is a kernel of its own.
class SortingNetwork {
 public:
  struct Hooks {
    std::function<Value(const Dim& row, const Dim& column, Value mask)> key;
    /// Takes the words of an element in its final place.
    std::function<void(const Dim& row, const Dim& column, Value mask, std::span<const Value>)> put;
    /// A buffer of `padded_count` elements for each of the `words`, which all the kernels share.
    std::function<MemoryRef(int word)> spill;
  };

  /// With `positions`, each key carries its u32 column, which also breaks ties.
  SortingNetwork(const Target& target, Guards& guards, Dim rows, Dim length, DType key,
                 bool positions);

  const std::vector<DType>& words() const { return words_; }
  Dim padded_count() const { return rows_ * (std::int64_t{1} << row_bits_); }
  int kernel_count() const { return static_cast<int>(kernels_.size()); }
  void schedule(const Context& context, int kernel, const Hooks& hooks) const;

 private:
  /// Part of merging runs of 2^`level` elements.
  struct Stage {
    int level;
    int bit;
  };
  /// The bits from `low` up to `low + bits` select a register, and the lowest ones a lane.
  struct Round {
    int low;
    int bits;
    std::vector<Stage> stages;
    /// If not 0, it stands for a loop over so many levels, from that of its stages. Each ends with
    /// those of them that it has.
    int levels = 0;
  };
  class Writer;

  void add(Stage stage);

  Dim rows_;
  Dim length_;
  std::vector<DType> words_;
  int row_bits_;
  int lane_bits_;
  int register_bits_;
  int block_bits_;  ///< A workgroup holds 2^block_bits_ elements.
  std::vector<std::vector<Round>> kernels_;
};

}  // namespace treadle::kernel
