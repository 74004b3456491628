#include "webgpu/describe.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "base/text.h"
#include "kernel/ir.h"
#include "webgpu/launch.h"

namespace treadle::webgpu {
namespace {

constexpr std::uint32_t kIntel = 0x8086;
constexpr std::int64_t kUsualCoreBytes = 64 << 10;
/// Intel's compiler picks a width for each kernel, from this one up.
constexpr int kNarrowestSubgroup = 8;
/// Older versions of lavapipe silently end a kernel's loops after this many iterations.
constexpr int kShortLoop = 65'535;
/// Where a kernel that pauses counts its votes.
constexpr int kVoteBytes = 64;

struct Findings {
  std::uint32_t subgroup = 1;
  std::uint32_t iterations = kShortLoop + 10;
  /// Two ties, a subnormal and an overflow, each of which then becomes its f16.
  std::array<std::uint32_t, 4> halves{0x3F801000, 0x3F803000, 0x34200000, 0x477FF000};
  std::uint32_t widened = 1;  ///< The least f16, which then becomes its f32.

  bool converts_exactly() const {
    return halves == std::array<std::uint32_t, 4>{0x3C00, 0x3C02, 0x0002, 0x7C00} &&
           widened == 0x33800000;
  }
};

Findings probe(const std::shared_ptr<Queue>& queue) {
  const Gpu& gpu = queue->gpu();
  const bool subgroups = gpu.has(WGPUNativeFeature_Subgroup);
  const bool f16 = gpu.has(WGPUFeatureName_ShaderF16);
  wgsl::Source source{{.buffers = {{}}},
                      cat(f16 ? "enable f16;\n" : "", "@compute @workgroup_size(32) fn ",
                          kEntryPoint, "(@builtin(local_invocation_index) thread: u32",
                          subgroups ? ", @builtin(subgroup_size) width: u32" : "", R"() {
  if thread != 0u { return; }
)",
                          subgroups ? "  m0_store1(0u, width);" : "",
                          f16 ? R"(
  for (var i = 2u; i < 6u; i++) {
    m0_store1(i, pack2x16float(vec2f(f32(f16(bitcast<f32>(m0_load1(i)))), 0f)));
  }
  m0_store1(6u, bitcast<u32>(unpack2x16float(m0_load1(6u)).x));)"
                              : "",
                          gpu.type == WGPUAdapterType_CPU ? R"(
  let count = m0_load1(1u);
  for (var i = 1u; i <= count; i++) { m0_store1(1u, i); })"
                                                          : "",
                          "\n}\n")};
  for (const auto access : {wgsl::Access::load1, wgsl::Access::store1})
    source.interface.buffers[0].accesses.add(access);
  const Kernel kernel(queue, std::move(source));

  Findings findings;
  const auto bytes = std::as_writable_bytes(std::span(&findings, 1));
  const auto lock = queue->lock();
  const std::array extents{Extent{{queue->make_block(sizeof findings)}}};
  queue->upload(extents[0].start, bytes);
  Encoder encoder(*queue);
  Launch(*queue, kernel, {{1, 1, 1}, 0, extents, {}}).encode(encoder);
  queue->download(bytes, extents[0].start, encoder.finish());
  return findings;
}

/// WebGPU does not count cores. Too high a guess only makes the blocks of small products smaller.
int guess_cores(const Gpu& gpu) {
  if (gpu.type == WGPUAdapterType_CPU)
    return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  return gpu.type == WGPUAdapterType_DiscreteGPU ? 128 : 16;
}

Target describe(const char* architecture, int cores, int threads, std::int64_t workgroup_bytes,
                const Target::Wgsl& features) {
  const int width = features.shuffle_width;
  // Shuffles that the hardware cannot do take a word for each thread.
  const bool reserves = width < kernel::kWidestSubgroup || features.max_iterations > 0;
  return {.language = Target::Language::wgsl,
          .architecture = architecture,
          .cores = cores,
          .subgroup = width >= kNarrowestSubgroup ? width : kernel::kWidestSubgroup,
          .workgroup_bytes = workgroup_bytes - (reserves ? 4 * threads + kVoteBytes : 0),
          .core_bytes = std::max(workgroup_bytes, kUsualCoreBytes),
          .async_copies = false,
          .maths_library = false,
          .max_threads = threads,
          .max_threads_by_axis = {threads, threads, 64},
          .wgsl = features};
}

}  // namespace

Target describe_baseline() { return describe("vulkan", 16, 256, 16 << 10, {}); }

Target describe(const std::shared_ptr<Queue>& queue) {
  const Gpu& gpu = queue->gpu();
  const Findings findings = probe(queue);
  const WGPULimits& limits = gpu.limits;
  const auto threads = static_cast<int>(std::bit_floor(std::min(
      {limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX, 1024U})));
  const int width = std::min(static_cast<int>(findings.subgroup),
                             gpu.vendor == kIntel ? kNarrowestSubgroup : kernel::kWidestSubgroup);
  const bool cuts_loops = findings.iterations != Findings().iterations || is_declined("long-loops");

  return describe(
      gpu.type == WGPUAdapterType_CPU ? wgsl::kSoftwareArchitecture : "vulkan", guess_cores(gpu),
      threads, limits.maxComputeWorkgroupStorageSize,
      {.f16 = findings.converts_exactly(),
       .f64 = gpu.has(WGPUNativeFeature_ShaderF64) && gpu.has(WGPUNativeFeature_ShaderInt64),
       .int64 = gpu.has(WGPUNativeFeature_ShaderInt64),
       .shuffle_width = width,
       .push_bytes = gpu.push_bytes,
       .max_iterations = cuts_loops ? kShortLoop : 0});
}

}  // namespace treadle::webgpu
