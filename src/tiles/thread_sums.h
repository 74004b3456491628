#pragma once

#include <vector>

#include "tiles/thread_plan.h"
#include "tiles/thread_slab.h"

namespace treadle::kernel {

/// Where a thread stands in a plan's block. Subgroups take turns at bands of 16 rows.
struct Seat {
  Seat(Builder& builder, const ThreadPlan& plan);

  int bands() const { return plan.rows / 16 / plan.row_groups; }
  int row_slots() const { return 2 * bands(); }
  Dim band_row(int band) const { return (row_group + band * plan.row_groups) * 16; }
  Dim row(int slot) const { return band_row(slot / 2) + slot % 2 * 8 + line; }
  /// How far apart the members that share a row are.
  int pair_stride() const { return plan.matrix == Target::Matrix::none ? 2 : 1; }

  Builder& builder;
  ThreadPlan plan;
  Dim member;  ///< The thread's number in its subgroup.
  Dim pair;    ///< Which of the four pairs in each 8 columns it has.
  Dim line;    ///< Which of each 8 rows.
  Dim row_group;
  Dim column_group;
  Dim depth_group;
};

/// A tile in registers, in the layout of matrix instructions. A slot holds a pair of columns.
class RegisterTile final : public Tile {
 public:
  /// Starts as zeros. Any width but 1 is `padded`.
  RegisterTile(const Seat& seat, int width, DType dtype);
  /// Gives each subgroup a multiple of 16 columns.
  static int padded(const ThreadPlan& plan, int width) {
    return static_cast<int>(round_up(width, std::int64_t{16} * plan.column_groups).value());
  }

  Value get(const Fragment& at) override { return slot(at.row_slot, at.column_slot).get(); }
  void set(const Fragment& at, Value value) override {
    slot(at.row_slot, at.column_slot).set(value);
  }

  int width() const { return 8 * column_slots_ * seat_.plan.column_groups; }
  int column_slots() const { return column_slots_; }
  Dim first_column() const { return seat_.column_group * (8 * column_slots_); }
  /// The first of the slot's two columns.
  Dim column(int slot) const { return first_column() + 8 * slot + 2 * seat_.pair; }
  /// Has multiply-adds give each thread 8 consecutive columns of every 32, in place of 4 pairs.
  void interleave() { interleaved_ = true; }
  const Variable& slot(int row, int column) const;
  std::span<const Variable> slots() const { return slots_; }

  /// Adds the product of two slabs. A quad product is only started.
  void add_product(const Slabs& left, const Slabs& right, const Dim& stage);
  /// Adds the product of a tile, whose unused columns must be zeros, and a slab.
  void add_product(const RegisterTile& left, const Slabs& right, const Dim& stage);

 private:
  using QuadRows = std::function<QuadFactor(int band, int depth)>;

  std::span<const Variable> band(int number) const;
  void add_by_threads(const Slabs& left, const Slabs& right, const Dim& stage);
  void add_by_subgroups(std::span<const Value> lefts, const Slabs& right, const Dim& stage,
                        const Dim& depth);
  void add_by_quads(const QuadRows& left, const Slabs& right, const Dim& stage);

  const Seat& seat_;
  int column_slots_;
  bool interleaved_ = false;
  std::vector<Variable> slots_;
};

}  // namespace treadle::kernel
