#pragma once

#include "compiler/compile.h"

/// The passes from graph to graph. Each has a file of its own, and compile.cpp lists them in order.
namespace treadle {

struct PassContext {
  const Target& target;
  const CompileOptions& options;
  /// In a subgraph, by input: whether work on it alone will be moved out, and so is done once.
  std::vector<bool> invariant = {};

  /// The type to which the factors of a product of `dtype` may be rounded.
  DType factor_type(DType dtype) const { return dtype == DType::f32 ? options.precision : dtype; }
  /// The same for one product, given its right factor.
  DType factor_type(const prim::Dot& dot, const TensorType& right) const {
    return is_shallow(dot, right) ? right.dtype : factor_type(right.dtype);
  }
  /// Whether a product sums too few terms to need a GPU's matrix units. It keeps its
  /// precision, which matters: such are the first layers of image models, whose errors all later
  /// ones magnify.
  bool is_shallow(const prim::Dot& dot, const TensorType& right) const {
    constexpr std::int64_t kMostTerms = 36;
    return target.is_gpu() && dot.batch == 0 &&
           product(std::span(right.shape).first(dot.depth)).range().max <= kMostTerms;
  }
};

using Pass = Graph (*)(const Graph&, const PassContext&);

/// All the passes, in order.
Graph optimize(const Graph& graph, const PassContext& context);

/// Does 3×3 convolutions in f32 with fewer multiplications, where that outweighs reading larger
/// weights: as products of Winograd transforms.
Graph use_winograd(const Graph& graph, const PassContext& context);

/// Inlines composites and calls, removes empty tensors and idle views, and does element-wise work
/// before a broadcast instead of after it.
Graph simplify(const Graph& graph, const PassContext& context);

/// Drops the results, carries and operands that a Scan, While or Cond does not need, and turns
/// carries that never change into constants. A scan of no step or of one, and a Cond that a
/// constant decides, go altogether. It leaves all subgraphs simplified.
Graph prune_control(const Graph& graph, const PassContext& context);

/// Gives each scan its form: parallel in time, one kernel, or replayed. Work that need not be in
/// its body moves out. compiler/loops has the steps.
Graph plan_loops(const Graph& graph, const PassContext& context);

/// Makes the outcome of each While's test its first carry, which its condition then only reads. A
/// tiny body becomes one kernel that takes many steps.
Graph carry_predicates(const Graph& graph, const PassContext& context);

/// Runs all the passes on the subgraphs of each Scan, While and Cond, and then moves out of them
/// the work that is the same at each step, such as the packing of factors. It comes late, so that
/// such work meets no pass twice.
Graph optimize_bodies(const Graph& graph, const PassContext& context);

/// Cuts a scan whose length no array bounds into pieces of some tens of milliseconds, so that no
/// kernel runs for hours, out of reach of an `Interruption`.
Graph cut_long_loops(const Graph& graph, const PassContext& context);

/// Makes one product of a batch of them that is only summed, and a multiplication of a product that
/// sums nothing, and cuts up one that has too few results for its depth. Loops come first, as the
/// steps of one may add up to a real product.
Graph shape_products(const Graph& graph, const PassContext& context);

/// Moves a constant scale from a factor of a batched product to its result, where it fuses.
Graph sink_scales(const Graph& graph, const PassContext& context);

/// Makes one wide product of those that project one input by constant matrices, as the queries,
/// keys and values of attention are.
Graph merge_projections(const Graph& graph, const PassContext& context);

/// Where axes are joined only to be reduced together, as exporters spell group norm, works on the
/// separate axes. Joining them would force a layout on the value.
Graph keep_axes(const Graph& graph, const PassContext& context);

/// Does a long reduction in two steps, which is more accurate and lets every core take part.
Graph split_reductions(const Graph& graph, const PassContext& context);

/// Does a long running reduction in chunks, where its lines are too few to fill the device.
Graph split_cumulatives(const Graph& graph, const PassContext& context);

/// On a GPU, adds many scattered floats as integers, which gives the same bits in any order.
Graph fix_scattered_sums(const Graph& graph, const PassContext& context);

/// Leaves only sorts of unsigned keys, upwards along the last axis. Finds a few first elements of a
/// long row without sorting the rest.
Graph key_sorts(const Graph& graph, const PassContext& context);

/// Builds each Fourier transform from ones that fit a workgroup and have only small prime factors.
Graph split_fouriers(const Graph& graph, const PassContext& context);

/// On a GPU, stores a convolution's image channels-last with zero channels added, if its pixels
/// could not otherwise be copied whole. That is typically the three colours of a model's input.
Graph align_channels(const Graph& graph, const PassContext& context);

/// Hands the products at which the device's vendor library is faster to that library.
Graph use_libraries(const Graph& graph, const PassContext& context);

/// Stores each constant right factor in the order in which the target's products read it.
Graph pack_factors(const Graph& graph, const PassContext& context);

}  // namespace treadle
