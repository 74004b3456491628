#pragma once

#include "compiler/elements.h"

namespace treadle {

struct EmittedKernel {
  kernel::Launch launch;  ///< Its buffers are `BufferTag`s.
  std::vector<Elements::Check> checks;
  std::set<ValueId> computed;
  Dim flops;
  DType arithmetic = DType::f32;
  /// The types of `Elements::temporary`, alike in all the kernels of a group.
  std::vector<TensorType> temporaries = {};

  /// Takes over the accounts of a kernel that is to be spliced into this one.
  void absorb(EmittedKernel& other) {
    for (int& tag : other.launch.buffers) tag -= tag < 0 ? static_cast<int>(checks.size()) : 0;
    checks.insert(checks.end(), other.checks.begin(), other.checks.end());
    computed.merge(other.computed);
    flops += other.flops;
  }
};

/// About how many instructions a group spends on each element of its anchor's result.
int epilogue_instructions(const Graph& graph, const Group& group);

/// Whether a factor is decoded from packed values as it is read.
bool is_coded(const Emission& emission, ValueId factor);

/// Writes the kernel of a group whose anchor is a Dot.
EmittedKernel emit_product(const Emission& emission, int number, DType index_type);

/// The same for attention, which takes a second kernel if its keys are split among workgroups.
std::vector<EmittedKernel> emit_attention(const Emission& emission, int number, DType index_type);

/// The same for a Sort of keys, and for a Fourier that fits a workgroup.
std::vector<EmittedKernel> emit_sort(const Emission& emission, int number, DType index_type);
EmittedKernel emit_fourier(const Emission& emission, int number, DType index_type);

/// Writes the kernels of any other group: one, or for a Scatter two. See `Sweep::threads`.
std::vector<EmittedKernel> emit_sweeps(const Emission& emission, int group, DType index_type,
                                       int threads = 0);

}  // namespace treadle
