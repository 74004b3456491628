#include "tiles/thread_sums.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "tiles/words.h"

namespace treadle::kernel {
namespace {

/// How many multiply-adds the body of a loop may have.
constexpr int kMostUnrolled = 2048;

/// The depth of one matrix instruction.
int matrix_depth(const Slabs& slabs) { return 32 / byte_width(slabs.shape().dtype); }

/// Reads 16 lines of that depth as four blocks, of which this thread's address is in the one that
/// is `across` blocks along the outer axis and `down` blocks along the depth.
Value load_blocks(const Seat& seat, const Slabs& slabs, const Dim& stage, const Dim& outer,
                  const Dim& depth, const Dim& across, const Dim& down) {
  const bool along_depth = slabs.shape().along_depth;
  const Dim line = seat.member % 8;
  const Dim offset =
      slabs.offset(stage, outer + 8 * across + (along_depth ? line : 0),
                   depth + matrix_depth(slabs) / 2 * down + (along_depth ? 0 : line));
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
  // Workgroup memory serves 16-byte loads twice as fast if each four neighbours ask for only two
  // places. So multiply-adds seat them in squares, where matrix instructions need them in a row.
  pair = digit(pair_stride(), 4);
  line = pair_stride() == 1 ? digit(4, 8)
                            : builder.name(builder.value(digit(1, 2) + 2 * digit(8, 4)), {0, 7});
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
  for (int first = 0; first < left.shape().depth; first += matrix_depth(left) * plan.depth_groups) {
    const Dim depth = seat_.depth_group * matrix_depth(left) + first;
    std::vector<Value> blocks;
    blocks.reserve(seat_.bands());
    for (int band = 0; band < seat_.bands(); ++band) {
      blocks.push_back(load_blocks(seat_, left, stage, seat_.band_row(band), depth,
                                   seat_.member / 8 % 2, seat_.member / 16));
    }
    add_by_subgroups(blocks, right, stage, depth);
  }
}

void RegisterTile::add_product(const RegisterTile& left, const Slabs& right, const Dim& stage) {
  Builder& builder = seat_.builder;
  const DType factors = right.shape().dtype;
  const auto column = [&](int slot) { return left.column(slot) + builder.lane(2); };
  const auto pair = [&](int row, int slot) { return cast(left.slot(row, slot).get(), factors); };
  if (seat_.plan.matrix == Target::Matrix::none || seat_.plan.column_groups > 1) {
    const Slabs shared(builder, {factors, seat_.plan.rows, left.width(), 1, true});
    for (int row = 0; row < seat_.row_slots(); ++row) {
      for (int slot = 0; slot < left.column_slots(); ++slot) {
        builder.store(shared.memory(), shared.offset(0, seat_.row(row), column(slot)),
                      builder.always(), pair(row, slot));
      }
    }
    builder.barrier();
    return add_product(shared, right, stage);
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
      add_by_subgroups(steps[i], right, stage, i * matrix_depth(right));
    return;
  }
  add_by_quads(
      [&](int band, int first) { return QuadFactor{steps[first / matrix_depth(right)][band]}; },
      right, stage);
  order(builder, Op::await_products, 0, slots_);
}

void RegisterTile::add_by_threads(const Slabs& left, const Slabs& right, const Dim& stage) {
  Builder& builder = seat_.builder;
  const int count = std::min(16 / byte_width(left.shape().dtype), 4);
  const int groups = seat_.plan.depth_groups;
  const int joined = interleaved_ ? count / 2 : 1;
  const auto add_round = [&](const Dim& round) {
    const Dim depth = (round * groups + seat_.depth_group) * count;
    std::vector<std::vector<Value>> rows;
    for (int row = 0; row < seat_.row_slots(); ++row) {
      rows.push_back(load_elements(builder, left, stage, seat_.row(row), 1, depth, count));
    }
    std::vector<std::vector<Value>> pairs;
    for (int j = 0; j < column_slots_; j += joined) {
      const Dim first =
          interleaved_ ? first_column() + j / 4 * 32 + 8 * seat_.pair + j % 4 * 2 : column(j);
      const auto steps = load_elements(builder, right, stage, first, 2 * joined, depth, count);
      for (int part = 0; part < joined; ++part) {
        pairs.emplace_back();
        for (const Value step : steps) pairs.back().push_back(slice(step, 2 * part, 2));
      }
    }
    // Each row goes back the way that the last came, so that a factor stays at hand throughout.
    for (int k = 0; k < count; ++k) {
      for (int i = 0; i < seat_.row_slots(); ++i) {
        for (int along = 0; along < column_slots_; ++along) {
          const int j = i % 2 == 0 ? along : column_slots_ - 1 - along;
          slot(i, j).set(multiply_add(rows[i][k], pairs[j][k], slot(i, j).get(), seat_.plan.terms));
        }
      }
    }
  };
  // Unrolled, one round's loads go on during the sums of the round before.
  const int rounds = left.shape().depth / count / groups;
  const int unrolled = kMostUnrolled / (2 * count * static_cast<int>(slots_.size()));
  builder.loop(rounds, add_round, std::gcd(rounds, std::max(unrolled, 1)));
}

void RegisterTile::add_by_subgroups(std::span<const Value> lefts, const Slabs& right,
                                    const Dim& stage, const Dim& depth) {
  for (int j = 0; j < column_slots_; j += 2) {
    const Value blocks = load_blocks(seat_, right, stage, first_column() + 8 * j, depth,
                                     seat_.member / 16, seat_.member / 8 % 2);
    for (int i = 0; i < seat_.bands(); ++i) {
      for (const int half : {0, 1}) {
        subgroup_product(seat_.plan.terms.value_or(right.shape().dtype), lefts[i],
                         slice(blocks, 2 * half, 2),
                         band(i).subspan(std::size_t{2} * (j + half), 2));
      }
    }
  }
}

void RegisterTile::add_by_quads(const QuadRows& left, const Slabs& right, const Dim& stage) {
  Builder& builder = seat_.builder;
  order(builder, Op::begin_products, 0, slots_);
  for (int depth = 0; depth < right.shape().depth; depth += matrix_depth(right)) {
    for (int i = 0; i < seat_.bands(); ++i) {
      const QuadFactor rows = left(i, depth);
      quad_product(seat_.plan.terms.value_or(right.shape().dtype), rows,
                   right.describe(stage, first_column(), depth), band(i));
    }
  }
  order(builder, Op::commit_products);
}

}  // namespace treadle::kernel
