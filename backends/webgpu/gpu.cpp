#include "webgpu/gpu.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "webgpu/panic.h"

namespace treadle::webgpu {
namespace {

constexpr std::uint32_t kNvidia = 0x10DE;

constexpr auto kFeatures = std::to_array<std::pair<std::string_view, unsigned>>({
    {"f16", WGPUFeatureName_ShaderF16},
    {"f64", WGPUNativeFeature_ShaderF64},
    {"int64", WGPUNativeFeature_ShaderInt64},
    {"push-constants", WGPUNativeFeature_PushConstants},
    {"subgroups", WGPUNativeFeature_Subgroup},
    {"timestamps", WGPUFeatureName_TimestampQuery},
});
constexpr std::array<std::string_view, 3> kOtherChoices{"high-limits", "long-loops", "all"};

/// A thread that sleeps in the driver wakes too late for a small model.
constexpr std::chrono::microseconds kSpin(3000);
/// A software driver needs the core that spins.
constexpr std::chrono::microseconds kSoftwareSpin(50);

struct Failure {
  WGPUErrorType type;
  std::string message;
};
/// wgpu-native reports an error within the call that caused it.
thread_local std::optional<Failure> failure;

std::string text_of(WGPUStringView text) {
  if (text.data == nullptr) return {};
  return text.length == WGPU_STRLEN ? std::string(text.data) : std::string(text.data, text.length);
}

WGPUAdapterType type_of(WGPUAdapter adapter) {
  WGPUAdapterInfo info{};
  wgpuAdapterGetInfo(adapter, &info);
  wgpuAdapterInfoFreeMembers(info);
  return info.adapterType;
}

std::vector<WGPUAdapter> find_adapters() {
  // Left to itself, it would take OpenGL where there is no Vulkan.
  WGPUInstanceExtras extras{.chain = {.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras)},
                            .backends = WGPUInstanceBackend_Vulkan,
                            .flags = WGPUInstanceFlag_DiscardHalLabels};
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  static const WGPUInstance instance = wgpuCreateInstance(&descriptor);
  std::vector<WGPUAdapter> found(wgpuInstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (found.empty()) return found;
  wgpuInstanceEnumerateAdapters(instance, nullptr, found.data());
  std::ranges::stable_sort(found, {}, [](WGPUAdapter adapter) {
    return std::pair(type_of(adapter) == WGPUAdapterType_CPU, type_of(adapter));
  });
  return found;
}

/// The limits that every WebGPU device has.
void lower_to_defaults(WGPULimits& limits) {
  limits.maxStorageBuffersPerShaderStage = 8;
  limits.maxStorageBufferBindingSize = 128 << 20;
  limits.maxBufferSize = 256 << 20;
  limits.maxComputeWorkgroupStorageSize = 16 << 10;
  limits.maxComputeInvocationsPerWorkgroup = 256;
  limits.maxComputeWorkgroupSizeX = limits.maxComputeWorkgroupSizeY = 256;
  limits.maxComputeWorkgroupSizeZ = 64;
  limits.maxComputeWorkgroupsPerDimension = 65'535;
}

}  // namespace

const std::vector<WGPUAdapter>& adapters() {
  static const auto& found = *new std::vector(find_adapters());  // It outlives every device.
  if (found.empty()) {
    fail(ErrorKind::device,
         "no Vulkan device was found (install libvulkan.so.1 and the GPU's Vulkan driver)");
  }
  return found;
}

bool is_declined(std::string_view what) {
  const char* variable = std::getenv("TREADLE_WEBGPU_WITHOUT");
  bool declined = false;
  for (const auto part :
       std::string_view(variable != nullptr ? variable : "") | std::views::split(',')) {
    const std::string_view choice(part.begin(), part.end());
    if (std::ranges::count(kFeatures | std::views::keys, choice) +
            std::ranges::count(kOtherChoices, choice) ==
        0) {
      fail(ErrorKind::device, "TREADLE_WEBGPU_WITHOUT has \"", choice, "\", but takes only ",
           join(kFeatures | std::views::keys, ", "), ", ", join(kOtherChoices, ", "));
    }
    declined = declined || choice == what || choice == "all";
  }
  return declined;
}

void note_failure(WGPUErrorType type, WGPUStringView message) {
  if (!failure) failure = {type, text_of(message)};
}

Gpu::Gpu(WGPUAdapter adapter) {
  WGPUAdapterInfo info{};
  wgpuAdapterGetInfo(adapter, &info);
  name = text_of(info.device);
  driver = text_of(info.description);
  type = info.adapterType;
  vendor = info.vendorID;
  wgpuAdapterInfoFreeMembers(info);

  for (const auto& [choice, feature] : kFeatures) {
    // NVIDIA's Vulkan compiler (580) gets some 64-bit arithmetic wrong, and pairs of words right.
    if (vendor == kNvidia && (choice == "int64" || choice == "f64")) continue;
    const auto wanted = static_cast<WGPUFeatureName>(feature);
    if (!is_declined(choice) && wgpuAdapterHasFeature(adapter, wanted) != 0)
      features_.push_back(wanted);
  }
  WGPUNativeLimits native{.chain = {.sType = static_cast<WGPUSType>(WGPUSType_NativeLimits)}};
  limits.nextInChain = &native.chain;
  wgpuAdapterGetLimits(adapter, &limits);
  if (is_declined("high-limits")) lower_to_defaults(limits);
  if (!has(WGPUNativeFeature_PushConstants)) native.maxPushConstantSize = 0;
  push_bytes = static_cast<int>(native.maxPushConstantSize);

  const auto on_loss = [](const WGPUDevice*, WGPUDeviceLostReason, WGPUStringView, void* lost,
                          void*) { *static_cast<std::atomic<bool>*>(lost) = true; };
  const auto on_error = [](const WGPUDevice*, WGPUErrorType kind, WGPUStringView message, void*,
                           void*) { note_failure(kind, message); };
  const auto on_opening = [](WGPURequestDeviceStatus, WGPUDevice device, WGPUStringView message,
                             void* to, void*) {
    *static_cast<WGPUDevice*>(to) = device;
    if (device == nullptr) note_failure(WGPUErrorType_Unknown, message);
  };
  const WGPUDeviceDescriptor descriptor{
      .requiredFeatureCount = features_.size(),
      .requiredFeatures = features_.data(),
      .requiredLimits = &limits,
      .deviceLostCallbackInfo = {.callback = on_loss, .userdata1 = &lost_},
      .uncapturedErrorCallbackInfo = {.callback = on_error}};
  WGPUDevice opened = nullptr;
  wgpuAdapterRequestDevice(adapter, &descriptor,
                           {.callback = on_opening, .userdata1 = static_cast<void*>(&opened)});
  limits.nextInChain = nullptr;
  check("opening the device");
  device_ = {opened, wgpuDeviceRelease};
  queue_ = {wgpuDeviceGetQueue(opened), wgpuQueueRelease};
}

bool Gpu::has(unsigned feature) const {
  return std::ranges::count(features_, static_cast<WGPUFeatureName>(feature)) > 0;
}

void Gpu::check(std::string_view doing) const {
  const std::optional<Failure> failed = std::exchange(failure, std::nullopt);
  if (lost_) {
    fail(ErrorKind::device, "WebGPU failed while ", doing, ": ", name,
         " has been lost, with all that lay on it. Restart the process to use it again");
  }
  if (!failed) return;
  // wgpu-native takes a buffer that does not fit for a validation error.
  const bool exhausted = failed->type == WGPUErrorType_OutOfMemory ||
                         failed->message.find("Not enough memory") != std::string::npos;
  fail(exhausted ? ErrorKind::memory : ErrorKind::device, "WebGPU failed while ", doing, ": ",
       failed->message);
}

Owned<WGPUBuffer> Gpu::make_buffer(std::int64_t bytes, WGPUBufferUsage usage, bool mapped) const {
  const WGPUBufferDescriptor descriptor{
      .usage = usage, .size = static_cast<std::uint64_t>(bytes), .mappedAtCreation = mapped};
  return own(wgpuDeviceCreateBuffer(device(), &descriptor), wgpuBufferRelease,
             cat("allocating ", bytes, " bytes"));
}

template <class Call>
void Gpu::risk(std::string_view doing, const Call& call) const {
  check(doing);
  if (!survives([](const void* self) { (*static_cast<const Call*>(self))(); }, &call)) lost_ = true;
  check(doing);
}

void Gpu::submit(std::span<const WGPUCommandBuffer> commands) const {
  risk("submitting work", [&] { wgpuQueueSubmit(queue(), commands.size(), commands.data()); });
}

void Gpu::wait() const {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end =
      Clock::now() + (type == WGPUAdapterType_CPU ? kSoftwareSpin : kSpin);
  for (bool done = false; !done;) {
    const bool sleeps = Clock::now() > end;
    // Whatever its header says, it returns a single byte.
    risk("running kernels",
         [&] { done = (wgpuDevicePoll(device(), sleeps, nullptr) & 0xFFU) != 0; });
  }
}

}  // namespace treadle::webgpu
