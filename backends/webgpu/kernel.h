#pragma once

#include <map>
#include <mutex>

#include "codegen/wgsl_interface.h"
#include "webgpu/queue.h"

namespace treadle::webgpu {

struct Pipeline {
  Owned<WGPUBindGroupLayout> buffers;
  Owned<WGPUBindGroupLayout> parameters;  ///< Null if they are pushed.
  Owned<WGPUComputePipeline> handle;
};

/// How many storage buffers one dispatch can have.
int most_bindings(const Gpu& gpu);

/// A kernel's source, and its pipeline for each layout that launches have needed.
class Kernel final : public LoadedKernel {
 public:
  /// Builds the pipeline of the plain layout, which most launches have.
  Kernel(std::shared_ptr<Queue> queue, wgsl::Source source);

  const wgsl::Interface& interface() const { return source_.interface; }
  /// It lasts as long as the kernel. Any thread may call it.
  const Pipeline& pipeline(const wgsl::Layout& layout) const;

 private:
  Pipeline build(const wgsl::Layout& layout) const;

  std::shared_ptr<Queue> queue_;
  wgsl::Source source_;
  mutable std::mutex mutex_;
  mutable std::map<wgsl::Layout, Pipeline> pipelines_;
};

}  // namespace treadle::webgpu
