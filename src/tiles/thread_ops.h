#pragma once

#include <span>

#include "kernel/builder.h"

/// The lane instructions that only GPUs have.
///
/// Matrix instructions spread a matrix over a subgroup in blocks of 8 x 8: thread t has the pair of
/// elements at row t / 4 and columns 2 * (t % 4) and the next. Each variable of a sum is such a
/// pair. They are listed by eights of columns, and within those the upper 8 rows come first.
namespace treadle::kernel {

Value estimate(Estimate function, Value value);

/// An index of up to `most` about which nothing is known, with which to see how memory is read.
Dim any_index(Builder& builder, std::int64_t most);

Value address(Builder& builder, MemoryRef memory, const Dim& offset);

/// Starts to copy the `lanes` consecutive elements of `from` to the address `to`, or zeros if its
/// mask is off.
void copy(Builder& builder, const Builder::Source& from, int lanes, Value to);

/// Reads four blocks. Threads 8 * i to 8 * i + 7 give the addresses of the rows of block i.
Value load_matrices(Value address, bool transposed);

/// `left` has the upper and lower blocks of the first half of the depth, and then those of the
/// second. `right` has the two halves of the depth, each with the product's columns as its rows.
void subgroup_product(DType factors, Value left, Value right, std::span<const Variable> sum);

struct QuadFactor {
  /// A u64 that describes workgroup memory, or for a left factor what `subgroup_product` takes.
  Value source;
  bool transposed = false;  ///< Whether it is contiguous across the depth instead of along it.
};
/// Each of the four subgroups has 16 rows of the sum.
void quad_product(DType factors, QuadFactor left, QuadFactor right, std::span<const Variable> sum);

/// This thread's among the `parts` of its workgroup.
Dim own_part(Builder& builder, int parts);
Value load_part(Value address, int part);

/// Emits an instruction that has no result, such as `Op::await_copies`.
void order(Builder& builder, Op op, int immediate = 0, std::span<const Variable> variables = {});

}  // namespace treadle::kernel
