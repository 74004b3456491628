#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "device/device.h"
#include "kernel/program.h"
#include "runtime/kernel_cache.h"
#include "runtime/planner.h"
#include "treadle/plan.h"

namespace treadle {

struct LoadOptions {
  Progress progress;
  /// Told of each source of a weight once it has been read, so that its pages can be given back.
  std::function<void(const Literal&)> consumed;
  /// Set if the program was compiled for their target, and not for the device's own.
  const ReadyKernels* ready = nullptr;
  std::vector<Plan::Choice> choices = {};  ///< Those that the program was compiled with.
  Listing listing = {};                    ///< The kernels that are printed already.
};

/// Adds to `listing` all that it lacks of a program's kernels, and those of its recipes.
Listing print_kernels(const Program& program, const Target& target, Listing listing = {});

/// A part of a device's allocation.
struct PackedWeight {
  std::shared_ptr<void> block;
  std::int64_t offset = 0;
};

/// A program whose kernels and weights are on a device. It is immutable, so threads share it; each
/// runs it in a `Context` of its own.
struct Executable {
  std::shared_ptr<Device> device;
  /// Without its kernels and weights, which the next two members replace.
  Program program;
  CompiledKernels kernels;
  std::vector<std::shared_ptr<const PackedWeight>> weights;
  std::vector<Plan::Choice> choices;

  /// For each of the program's buffers, its size and the steps that use it.
  std::vector<Lifetime> lifetimes(const Bindings& sizes) const;
  /// That of buffers in the arena: whole cache lines, so that no two share one.
  std::int64_t alignment() const { return device->target().is_gpu() ? 128 : 64; }
  /// Offsets for each of the program's buffers. Only those of scratch buffers mean anything.
  ArenaPlan plan(const Bindings& sizes) const;
};

/// Compiles the kernels and packs the weights that no other executable on the device has.
std::shared_ptr<const Executable> load(std::shared_ptr<Device> device, Program program,
                                       const LoadOptions& options = {});

/// Runs a program once on tensors in host memory.
std::vector<Literal> execute(std::shared_ptr<Device> device, Program program,
                             std::span<const Literal> inputs, const Bindings& sizes = {});

}  // namespace treadle
