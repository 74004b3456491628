#include "webgpu/kernel.h"

#include <algorithm>

namespace treadle::webgpu {
namespace {

constexpr std::string_view kBuilding = "building a kernel";

Owned<WGPUBindGroupLayout> group_layout(const Gpu& gpu,
                                        std::span<const WGPUBufferBindingType> types) {
  std::vector<WGPUBindGroupLayoutEntry> entries;
  for (const WGPUBufferBindingType type : types) {
    entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                       .visibility = WGPUShaderStage_Compute,
                       .buffer = {.type = type}});
  }
  const WGPUBindGroupLayoutDescriptor descriptor{.entryCount = entries.size(),
                                                 .entries = entries.data()};
  return gpu.own(wgpuDeviceCreateBindGroupLayout(gpu.device(), &descriptor),
                 wgpuBindGroupLayoutRelease, kBuilding);
}

Owned<WGPUPipelineLayout> pipeline_layout(const Gpu& gpu, const Pipeline& pipeline,
                                          int parameter_count) {
  const WGPUPushConstantRange range{WGPUShaderStage_Compute, 0, 4U * parameter_count};
  const WGPUPipelineLayoutExtras pushed{
      {.sType = static_cast<WGPUSType>(WGPUSType_PipelineLayoutExtras)}, 1, &range};
  const std::array groups{pipeline.buffers.get(), pipeline.parameters.get()};
  const WGPUPipelineLayoutDescriptor descriptor{
      .nextInChain = pipeline.parameters ? nullptr : &pushed.chain,
      .bindGroupLayoutCount = pipeline.parameters ? 2U : 1U,
      .bindGroupLayouts = groups.data()};
  return gpu.own(wgpuDeviceCreatePipelineLayout(gpu.device(), &descriptor),
                 wgpuPipelineLayoutRelease, kBuilding);
}

}  // namespace

int most_bindings(const Gpu& gpu) {
  return static_cast<int>(
      std::min(gpu.limits.maxStorageBuffersPerShaderStage, gpu.limits.maxBindingsPerBindGroup));
}

Kernel::Kernel(std::shared_ptr<Queue> queue, wgsl::Source source)
    : queue_(std::move(queue)), source_(std::move(source)) {
  if (std::ssize(interface().buffers) <= most_bindings(queue_->gpu())) {
    pipeline(plain_layout(interface()));
  }
}

const Pipeline& Kernel::pipeline(const wgsl::Layout& layout) const {
  const std::scoped_lock lock(mutex_);
  const auto found = pipelines_.find(layout);
  return (found != pipelines_.end() ? found : pipelines_.emplace(layout, build(layout)).first)
      ->second;
}

Pipeline Kernel::build(const wgsl::Layout& layout) const {
  const Gpu& gpu = queue_->gpu();
  gpu.check(kBuilding);
  std::vector<WGPUBufferBindingType> types;
  for (const wgsl::Layout::Binding& binding : layout.bindings) {
    types.push_back(binding.writable ? WGPUBufferBindingType_Storage
                                     : WGPUBufferBindingType_ReadOnlyStorage);
  }
  Pipeline pipeline{group_layout(gpu, types)};
  if (!interface().pushes)
    pipeline.parameters = group_layout(gpu, std::array{WGPUBufferBindingType_Uniform});

  const std::string text = source_.text(layout);
  const WGPUShaderSourceWGSL code{{.sType = WGPUSType_ShaderSourceWGSL}, view(text)};
  const WGPUShaderModuleDescriptor shader{.nextInChain = &code.chain};
  const auto module = gpu.own(wgpuDeviceCreateShaderModule(gpu.device(), &shader),
                              wgpuShaderModuleRelease, kBuilding);
  const auto groups = pipeline_layout(gpu, pipeline, interface().parameter_count());
  const WGPUComputePipelineDescriptor descriptor{
      .layout = groups.get(), .compute = {.module = module.get(), .entryPoint = view(kEntryPoint)}};
  pipeline.handle = gpu.own(wgpuDeviceCreateComputePipeline(gpu.device(), &descriptor),
                            wgpuComputePipelineRelease, kBuilding);
  return pipeline;
}

}  // namespace treadle::webgpu
