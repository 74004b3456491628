#include "tiles/thread_sums.h"

#include <algorithm>
#include <array>

namespace treadle::kernel {
namespace {

/// The depth of one matrix instruction.
constexpr int kMatrixDepth = 16;

/// Reads 16 x 16 elements as four blocks, of which this thread's address is in the one that is
/// `across` blocks along the outer axis and `down` blocks along the depth.
Value load_blocks(const Seat& seat, const Slabs& slabs, const Dim& stage, const Dim& outer,
                  const Dim& depth, const Dim& across, const Dim& down) {
  const bool along_depth = slabs.shape().along_depth;
  const Dim line = seat.member % 8;
  const Dim offset = slabs.offset(stage, outer + 8 * across + (along_depth ? line : 0),
                                  depth + 8 * down + (along_depth ? 0 : line));
  return load_matrices(address(seat.builder, slabs.memory(), offset), !along_depth);
}

/// For each of `count` steps along the depth, `width` consecutive elements of the outer axis.
std::vector<Value> load_elements(Builder& builder, const Slabs& slabs, const Dim& stage,
                                 const Dim& outer, int width, const Dim& depth, int count) {
  const auto load = [&](const Dim& across, const Dim& down) {
    const Dim offset = slabs.offset(stage, outer + across, depth + down);
    return cast(builder.load(slabs.memory(), offset, builder.always()),
                compute_type(slabs.shape().dtype));
  };
  std::vector<Value> steps;
  if (!slabs.shape().along_depth) {
    for (int k = 0; k < count; ++k) steps.push_back(load(builder.lane(width), k));
    return steps;
  }
  std::vector<Value> lines;
  for (int i = 0; i < width; ++i) lines.push_back(load(i, builder.lane(count)));
  for (int k = 0; k < count; ++k) {
    steps.push_back(width == 1 ? slice(lines[0], k, 1) : permute(lines, {k, count + k}));
  }
  return steps;
}

}  // namespace

Seat::Seat(Builder& builder, const ThreadPlan& plan) : builder(builder), plan(plan) {
  const auto digit = [&](int unit, int count) {
    return builder.name(builder.value(builder.thread() / unit % count), {0, count - 1});
  };
  member = digit(1, 32);
  pair = digit(1, 4);
  row_group = digit(32, plan.row_groups);
  column_group = digit(32 * plan.row_groups, plan.column_groups);
  depth_group = digit(32 * plan.row_groups * plan.column_groups, plan.depth_groups);
}

RegisterTile::RegisterTile(const Seat& seat, int width, DType dtype)
    : seat_(seat),
      column_slots_(width == 1 ? 1 : padded(seat.plan, width) / seat.plan.column_groups / 8) {
  const Value zero = seat.builder.constant(Scalar{dtype, 0}, width == 1 ? 1 : 2);
  for (int i = 0; i < seat.row_slots() * column_slots_; ++i) {
    slots_.push_back(seat.builder.variable(zero));
  }
}

const Variable& RegisterTile::slot(int row, int column) const {
  return band(row / 2)[2 * (column_slots_ == 1 ? 0 : column) + row % 2];
}

std::span<const Variable> RegisterTile::band(int number) const {
  const std::size_t size = std::size_t{2} * column_slots_;
  return slots().subspan(number * size, size);
}

void RegisterTile::add_product(const Slabs& left, const Slabs& right, const Dim& stage) {
  const ThreadPlan& plan = seat_.plan;
  if (plan.matrix == Target::Matrix::none) return add_by_threads(left, right, stage);
  if (plan.matrix == Target::Matrix::quad) {
    const auto rows = [&](int band, int depth) {
      return left.describe(stage, seat_.band_row(band) / 64 * 64, depth);
    };
    return add_by_quads(rows, right, stage);
  }
  for (int first = 0; first < left.shape().depth; first += kMatrixDepth * plan.depth_groups) {
    const Dim depth = seat_.depth_group * kMatrixDepth + first;
    std::vector<Value> blocks;
    blocks.reserve(seat_.bands());
    for (int band = 0; band < seat_.bands(); ++band) {
      blocks.push_back(load_blocks(seat_, left, stage, seat_.band_row(band), depth,
                                   seat_.member / 8 % 2, seat_.member / 16));
    }
    add_by_subgroups(blocks, right, stage, depth);
  }
}

void RegisterTile::add_product(const RegisterTile& left, const Dim& depth, const Slabs& right) {
  Builder& builder = seat_.builder;
  const DType factors = right.shape().dtype;
  const auto column = [&](int slot) { return left.column(slot) + builder.lane(2); };
  const auto pair = [&](int row, int slot) {
    const Value value = left.slot(row, slot).get();
    return cast(select(builder.less(column(slot), depth), value, value.like(0)), factors);
  };
  if (seat_.plan.matrix == Target::Matrix::none || seat_.plan.column_groups > 1) {
    const Slabs shared(builder, {factors, seat_.plan.rows, left.width(), 1, true});
    for (int row = 0; row < seat_.row_slots(); ++row) {
      for (int slot = 0; slot < left.column_slots(); ++slot) {
        builder.store(shared.memory(), shared.offset(0, seat_.row(row), column(slot)),
                      builder.always(), pair(row, slot));
      }
    }
    builder.barrier();
    return add_product(shared, right, 0);
  }
  // A sum has the layout of a left factor, so it never leaves its registers.
  std::vector<std::vector<Value>> steps;
  for (int slot = 0; slot < left.column_slots(); slot += 2) {
    std::vector<Value>& bands = steps.emplace_back();
    for (int row = 0; row < seat_.row_slots(); row += 2) {
      const std::array pairs{pair(row, slot), pair(row + 1, slot), pair(row, slot + 1),
                             pair(row + 1, slot + 1)};
      bands.push_back(permute(pairs, {0, 1, 2, 3, 4, 5, 6, 7}));
    }
  }
  if (seat_.plan.matrix == Target::Matrix::subgroup) {
    for (int i = 0; i < std::ssize(steps); ++i)
      add_by_subgroups(steps[i], right, 0, i * kMatrixDepth);
    return;
  }
  add_by_quads([&](int band, int first) { return QuadFactor{steps[first / kMatrixDepth][band]}; },
               right, 0);
  order(builder, Op::await_products, 0, slots_);
}

void RegisterTile::add_by_threads(const Slabs& left, const Slabs& right, const Dim& stage) {
  Builder& builder = seat_.builder;
  const int count = std::min(16 / byte_width(left.shape().dtype), 4);
  const int groups = seat_.plan.depth_groups;
  builder.loop(left.shape().depth / count / groups, [&](const Dim& round) {
    const Dim depth = (round * groups + seat_.depth_group) * count;
    std::vector<std::vector<Value>> rows;
    for (int row = 0; row < seat_.row_slots(); ++row) {
      rows.push_back(load_elements(builder, left, stage, seat_.row(row), 1, depth, count));
    }
    for (int j = 0; j < column_slots_; ++j) {
      const auto pairs = load_elements(builder, right, stage, column(j), 2, depth, count);
      for (int i = 0; i < seat_.row_slots(); ++i) {
        Value sum = slot(i, j).get();
        for (int k = 0; k < count; ++k) {
          sum =
              is_float(sum.dtype()) ? fma(rows[i][k], pairs[k], sum) : sum + rows[i][k] * pairs[k];
        }
        slot(i, j).set(sum);
      }
    }
  });
}

void RegisterTile::add_by_subgroups(std::span<const Value> lefts, const Slabs& right,
                                    const Dim& stage, const Dim& depth) {
  for (int j = 0; j < column_slots_; j += 2) {
    const Value blocks = load_blocks(seat_, right, stage, first_column() + 8 * j, depth,
                                     seat_.member / 16, seat_.member / 8 % 2);
    for (int i = 0; i < seat_.bands(); ++i) {
      for (const int half : {0, 1}) {
        subgroup_product(right.shape().dtype, lefts[i], slice(blocks, 2 * half, 2),
                         band(i).subspan(std::size_t{2} * (j + half), 2));
      }
    }
  }
}

void RegisterTile::add_by_quads(const QuadRows& left, const Slabs& right, const Dim& stage) {
  Builder& builder = seat_.builder;
  order(builder, Op::begin_products, 0, slots_);
  for (int depth = 0; depth < right.shape().depth; depth += kMatrixDepth) {
    for (int i = 0; i < seat_.bands(); ++i) {
      const QuadFactor rows = left(i, depth);
      quad_product(right.shape().dtype, rows, right.describe(stage, first_column(), depth),
                   band(i));
    }
  }
  order(builder, Op::commit_products);
}

}  // namespace treadle::kernel
