#include "oneapi/gpu.h"

#include <algorithm>
#include <span>

namespace treadle::oneapi {
namespace {

using ze::api;

constexpr std::string_view kListing = "listing devices";
/// Schedules spread tiles over 32 threads. A kernel whose shuffles reach less far asks for less.
constexpr int kSubgroup = 32;
constexpr std::uint32_t kSpirvVersion = 1U << 16U | 2U;

}  // namespace

Target Gpu::target() const {
  const auto limits = ze::query(api().zeDeviceGetComputeProperties, device);
  const auto require = [&](bool has, std::string_view what) {
    if (!has) fail(ErrorKind::device, name(), " lacks ", what, ", which Treadle needs");
  };
  for (const int width : {kSubgroup / 2, kSubgroup}) {
    require(std::ranges::count(limits.subGroupSizes, width) > 0, cat("subgroups of ", width));
  }
  require(modules.spirvVersionSupported >= kSpirvVersion, "SPIR-V 1.2");
  require((modules.flags & ze::kHasF16) != 0, "float16");

  Target target{.language = Target::Language::spirv,
                .architecture = cat("ze-", properties.vendorId, '-', properties.deviceId),
                .cores = std::max<int>(properties.numSlices * properties.numSubslicesPerSlice, 1),
                .subgroup = kSubgroup,
                .workgroup_bytes = limits.maxSharedLocalMemory,
                .async_copies = false};
  const auto limit = [](auto& value, std::int64_t most) {
    value = std::min<std::int64_t>(value, most);
  };
  // Workgroups are launched flat, whatever their shape.
  limit(target.max_threads, std::min(limits.maxTotalGroupSize, limits.maxGroupSizeX));
  for (int& threads : target.max_threads_by_axis) limit(threads, target.max_threads);
  limit(target.max_workgroups[0], limits.maxGroupCountX);
  limit(target.max_workgroups[1], limits.maxGroupCountY);
  limit(target.max_workgroups[2], limits.maxGroupCountZ);
  return target;
}

std::uint32_t Gpu::compute_group() const {
  const auto groups = ze::list<ze::QueueGroupProperties>(
      kListing, api().zeDeviceGetCommandQueueGroupProperties, device);
  const auto found = std::ranges::find_if(
      groups, [](const auto& group) { return (group.flags & ze::kComputeGroup) != 0; });
  if (found == groups.end()) fail(ErrorKind::device, name(), " has no queue that runs kernels");
  return found - groups.begin();
}

bool Gpu::has_extension(std::string_view name) const {
  return std::ranges::any_of(
      ze::list<ze::ExtensionProperties>(kListing, api().zeDriverGetExtensionProperties, driver),
      [&](const auto& extension) { return name == extension.name; });
}

std::string Gpu::driver_identity() const {
  return cat("driver ", ze::query(api().zeDriverGetProperties, driver).driverVersion,
             std::span(modules.nativeKernelSupported));
}

std::string Gpu::build_flags() const {
  // Without the first, the compiler may address buffers with 32 bits.
  const bool rounds = (modules.fp32flags & ze::kRoundedDivision) != 0;
  return cat("-ze-opt-greater-than-4GB-buffer-required",
             rounds ? " -ze-fp32-correctly-rounded-divide-sqrt" : "");
}

std::vector<Gpu> find_gpus() {
  std::vector<Gpu> gpus;
  for (ze::Driver* driver : ze::list<ze::Driver*>(kListing, api().zeDriverGet)) {
    for (ze::Device* device : ze::list<ze::Device*>(kListing, api().zeDeviceGet, driver)) {
      const auto properties = ze::query(api().zeDeviceGetProperties, device);
      if (properties.type != ze::kGpu && properties.type != ze::kCpu) continue;
      gpus.push_back(
          {driver, device, properties, ze::query(api().zeDeviceGetModuleProperties, device)});
    }
  }
  std::ranges::stable_sort(gpus, {}, [](const Gpu& gpu) {
    return gpu.properties.type != ze::kGpu ? 2 : int{gpu.is_integrated()};
  });
  return gpus;
}

}  // namespace treadle::oneapi
