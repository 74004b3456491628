// The WebGPU device, on wgpu-native and a Vulkan driver.

#include "device/device.h"

#include <bit>

#include "base/error.h"
#include "device/cross_compiler.h"
#include "device/pool.h"
#include "treadle/export.h"
#include "webgpu/describe.h"
#include "webgpu/launch.h"
#include "webgpu/recording.h"

namespace treadle::webgpu {
namespace {

class WebGpuDevice final : public Device {
 public:
  explicit WebGpuDevice(WGPUAdapter adapter)
      : queue_(std::make_shared<Queue>(adapter)),
        pool_(std::make_shared<Pool>(std::bind_front(&Queue::allocate, queue_))),
        target_(describe(queue_)) {}

  std::string description() const override { return queue_->gpu().name; }
  const Target& target() const override { return target_; }
  bool uses_host_memory() const override { return false; }
  bool is_software() const override { return queue_->gpu().type == WGPUAdapterType_CPU; }
  bool can_reach(const void* data) override {
    const auto [block, offset] = queue_->find(data);
    return block && offset < block->bytes;
  }

  std::shared_ptr<void> allocate(std::int64_t bytes, Placement placement) override {
    if (placement != Placement::shared) return pool_->allocate(bytes, Placement::device);
    return queue_->allocate(bytes, placement);
  }
  void upload(void* to, std::int64_t offset, std::span<const std::byte> from) override {
    if (from.empty()) return;
    const auto lock = queue_->lock();
    queue_->upload(locate(to, offset, from.size()), from);
  }
  void download(std::span<std::byte> to, const void* from, std::int64_t offset) override {
    if (to.empty()) return;
    const auto lock = queue_->lock();
    queue_->download(to, locate(from, offset, to.size()));
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    const auto lock = queue_->lock();
    queue_->copy(locate(to, 0, bytes), locate(from, 0, bytes), static_cast<std::int64_t>(bytes));
  }

  // WebGPU has no binaries, but drivers keep a cache of their own.
  std::string compiler() const override { return cat("wgpu-native ", wgpuGetVersion()); }
  std::string compile(const std::string& source) override {
    wgsl::Source::parse(source);
    return source;
  }
  std::unique_ptr<LoadedKernel> load(std::string_view binary) override {
    return std::make_unique<Kernel>(queue_, wgsl::Source::parse(binary));
  }

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    return webgpu::record(queue_, std::move(commands));
  }

  void launch(const Dispatch& dispatch) override {
    for (const Stream stream : dispatch.streams) join(stream);
    const auto& kernel = static_cast<const Kernel&>(*dispatch.kernel);
    const int count = kernel.interface().buffer_count;
    std::vector<Extent> extents;
    for (const std::int64_t address : dispatch.arguments.first(count)) {
      extents.push_back({queue_->find(std::bit_cast<const void*>(address))});
    }
    const auto lock = queue_->lock();
    const Launch launch(*queue_, kernel,
                        {dispatch.workgroups, dispatch.workgroup_bytes, extents,
                         dispatch.arguments.subspan(count)});
    Encoder encoder(*queue_);
    launch.encode(encoder);
    queue_->submit(encoder.finish());
  }
  void join(Stream stream) override {
    if (stream != nullptr) fail(ErrorKind::argument, "a buffer on webgpu can have no stream");
  }
  void synchronize() override {
    const auto lock = queue_->lock();
    queue_->finish();
  }

 private:
  Location locate(const void* data, std::int64_t offset, std::size_t bytes) const {
    const Location start = queue_->find(data) + offset;
    if (!start.block || start.offset + static_cast<std::int64_t>(bytes) > start.block->bytes) {
      fail(ErrorKind::argument, bytes, " bytes to be copied do not lie in the memory of ",
           description());
    }
    return start;
  }

  std::shared_ptr<Queue> queue_;
  std::shared_ptr<Pool> pool_;
  Target target_;
};

int count_devices() { return static_cast<int>(adapters().size()); }

std::shared_ptr<Device> open_device(int ordinal) {
  return std::make_shared<WebGpuDevice>(adapters().at(ordinal));
}

std::vector<Hardware> hardware() { return {{"baseline", describe_baseline()}}; }

/// An adapter with subgroups could run the baseline's text too. But it runs its own much faster,
/// and writing that takes no compiler.
bool runs(const Target& /*built*/, const Target& present) {
  return present.wgsl.shuffle_width == 1 && present.wgsl.max_iterations == 0;
}

std::string cross_compile(const std::string& source, const Target& /*built*/) { return source; }

}  // namespace
}  // namespace treadle::webgpu

extern "C" TREADLE_API const treadle::Backend* treadle_backend() {
  static constexpr treadle::Backend kBackend{
      treadle::Backend::kVersion, treadle::webgpu::count_devices, treadle::webgpu::open_device};
  return &kBackend;
}

extern "C" TREADLE_API const treadle::CrossCompiler* treadle_cross_compiler() {
  using namespace treadle::webgpu;
  static constexpr treadle::CrossCompiler kCompiler{hardware, runs, cross_compile, "wgsl"};
  return &kCompiler;
}
