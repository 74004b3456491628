#pragma once

#include <memory>
#include <vector>

#include "api/domain.h"
#include "device/registry.h"
#include "formats/catalog.h"
#include "kernel/program.h"
#include "onnx/model.h"
#include "runtime/kernel_cache.h"
#include "tuning/tuning.h"

namespace treadle {

/// What a compiled file has for one device. Compiling the model for `kernels.target` and one of the
/// `examples` gives a program whose kernels are all ready.
struct Shipped {
  using Example = formats::Catalog::Example;

  /// Null unless the model came from a compiled file whose kernels suit the device and options.
  static std::shared_ptr<const Shipped> choose(const onnx::Model& model, const NamedDevice& device,
                                               const SessionOptions& options);

  /// Whether a program was compiled for just these sizes.
  bool lists(const Bindings& sizes) const;
  /// The examples whose programs may serve these sizes, the likeliest first.
  std::vector<const Example*> candidates(const Bindings& sizes) const;
  /// What the graph's kernels were compiled with.
  Tuning tuning_of(const Graph& graph) const;
  /// Whether `device` has the cores for a program that was compiled for `kernels.target`.
  bool fits(const Program& program, const Target& device) const;

  ReadyKernels kernels;  ///< They lie in the model's file.
  std::vector<Example> examples;
  /// For a model that runs in stages, which depend on its data: the inputs of some runs. Doing them
  /// again gives the stages whose kernels are ready.
  std::vector<std::vector<Tensor>> rehearsals;
  std::map<std::string, Tuning> tunings = {};  ///< By `structure_of`.
};

/// The name of the member that holds one input of a rehearsal.
std::string rehearsal_member(std::size_t run, std::size_t input);
std::vector<Feed> feeds_of(std::span<const Port> ports, std::span<const Tensor> inputs);

Domain domain_of(const Shipped::Example& example);
Shipped::Example example_of(const Domain& domain, const Bindings& sizes);

}  // namespace treadle
