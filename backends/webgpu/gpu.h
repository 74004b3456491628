#pragma once

#include <wgpu.h>

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::webgpu {

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

inline WGPUStringView view(std::string_view text) { return {text.data(), text.size()}; }

/// The Vulkan adapters, the most capable kind first. Throws if there is none.
const std::vector<WGPUAdapter>& adapters();

/// Whether TREADLE_WEBGPU_WITHOUT asks to do without `what`.
bool is_declined(std::string_view what);

/// Has this thread's next `Gpu::check` throw.
void note_failure(WGPUErrorType type, WGPUStringView message);

/// A WebGPU device with all that its adapter offers, whose errors are exceptions.
class Gpu {
 public:
  explicit Gpu(WGPUAdapter adapter);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  WGPUDevice device() const { return device_.get(); }
  WGPUQueue queue() const { return queue_.get(); }
  bool has(unsigned feature) const;

  /// Throws if a call of this thread's has failed since the last check, or if the device is lost.
  void check(std::string_view doing) const;
  template <class Handle>
  Owned<Handle> own(Handle handle, void (*release)(Handle), std::string_view doing) const {
    Owned<Handle> owned(handle, release);
    check(doing);
    return owned;
  }

  Owned<WGPUBuffer> make_buffer(std::int64_t bytes, WGPUBufferUsage usage,
                                bool mapped = false) const;
  /// They must have passed `check`: any fault here costs the device.
  void submit(std::span<const WGPUCommandBuffer> commands) const;
  /// Waits for all that was submitted, and runs its callbacks.
  void wait() const;

  std::string name;
  std::string driver;
  WGPUAdapterType type = WGPUAdapterType_Unknown;
  std::uint32_t vendor = 0;
  WGPULimits limits{};
  int push_bytes = 0;

 private:
  template <class Call>
  void risk(std::string_view doing, const Call& call) const;

  std::vector<WGPUFeatureName> features_;
  mutable std::atomic<bool> lost_ = false;
  Owned<WGPUDevice> device_;
  Owned<WGPUQueue> queue_;
};

}  // namespace treadle::webgpu
