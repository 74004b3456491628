// The oneAPI device: LLVM makes SPIR-V, and Level Zero builds and runs it.

#include "device/device.h"

#include <algorithm>
#include <bit>

#include "device/cross_compiler.h"
#include "device/pool.h"
#include "llvm/compiler.h"
#include "oneapi/kernel.h"
#include "oneapi/recording.h"
#include "treadle/export.h"

namespace treadle::oneapi {
namespace {

constexpr std::string_view kSpirvMagic = "\x03\x02\x23\x07";

class OneApiDevice final : public Device {
 public:
  explicit OneApiDevice(const Gpu& gpu)
      : target_(gpu.target()),
        queue_(std::make_shared<Queue>(gpu)),
        pool_(std::make_shared<Pool>(std::bind_front(&Queue::allocate, queue_))) {}

  std::string description() const override { return gpu().name(); }
  const Target& target() const override { return target_; }
  bool uses_host_memory() const override { return false; }
  bool shares_memory() const override { return gpu().is_integrated(); }
  bool is_software() const override { return gpu().properties.type != ze::kGpu; }
  bool can_reach(const void* data) override {
    return queue_->memory_type(data) != ze::kUnknownMemory;
  }

  std::shared_ptr<void> allocate(std::int64_t bytes, Placement placement) override {
    std::shared_ptr<void> block = pool_->allocate(bytes, placement);
    // Launches may still be using a freed block. The host is not in their queue, so it must wait.
    if (placement == Placement::shared || shares_memory()) queue_->synchronize();
    return block;
  }
  void upload(void* to, std::int64_t offset, std::span<const std::byte> from) override {
    copy(static_cast<std::byte*>(to) + offset, from.data(), from.size());
  }
  void download(std::span<std::byte> to, const void* from, std::int64_t offset) override {
    copy(to.data(), static_cast<const std::byte*>(from) + offset, to.size());
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    queue_->copy(to, from, bytes);
  }

  std::string compiler() const override {
    return cat(TREADLE_LLVM_IDENTITY, ' ', gpu().driver_identity(), ' ', gpu().build_flags());
  }
  std::string compile(const std::string& source) override {
    // The driver would refuse too, but with a log that names no remedy.
    if ((gpu().modules.flags & ze::kHasF64) == 0 && source.find("double") != std::string::npos) {
      fail(ErrorKind::unsupported, description(),
           " cannot compute in float64. Use float32, or the device cpu");
    }
    return build(*queue_, llvm_library::compiler().compile_spirv(source));
  }
  std::unique_ptr<LoadedKernel> load(std::string_view binary) override {
    // A compiled file holds SPIR-V, which serves every GPU and driver.
    if (binary.starts_with(kSpirvMagic))
      return std::make_unique<Kernel>(queue_, build(*queue_, binary));
    return std::make_unique<Kernel>(queue_, binary);
  }

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    return record_list(*this, queue_, std::move(commands));
  }

  void launch(const Dispatch& dispatch) override {
    for (Stream stream : dispatch.streams) join(stream);
    if (std::ranges::count(dispatch.workgroups, 0) > 0) return;
    const auto& kernel = static_cast<const Kernel&>(*dispatch.kernel);
    Dispatch given = dispatch;
    std::shared_ptr<void> block;
    std::int64_t address = 0;
    if (kernel.takes_block()) {
      block = allocate(dispatch.arguments.size_bytes(), Placement::device);
      upload(block.get(), 0, std::as_bytes(dispatch.arguments));
      address = std::bit_cast<std::int64_t>(block.get());
      given.arguments = {&address, 1};
    }
    queue_->enqueue([&](ze::CommandList* list) { kernel.append(list, given); });
  }
  void join(Stream stream) override {
    if (stream != nullptr)
      fail(ErrorKind::argument, "a oneapi device has one queue, and takes no stream");
  }
  void synchronize() override { queue_->synchronize(); }

 private:
  const Gpu& gpu() const { return queue_->gpu(); }

  Target target_;
  std::shared_ptr<Queue> queue_;
  std::shared_ptr<Pool> pool_;
};

int count_devices() {
  const int count = static_cast<int>(find_gpus().size());
  if (count == 0) fail(ErrorKind::device, "Level Zero's drivers see no GPU");
  return count;
}

std::shared_ptr<Device> open_device(int ordinal) {
  return std::make_shared<OneApiDevice>(find_gpus().at(ordinal));
}

/// What all of Intel's GPUs since Xe have.
std::vector<Hardware> hardware() {
  return {{"xe",
           {.language = Target::Language::spirv,
            .architecture = "xe",
            .cores = 32,
            .subgroup = 32,
            .workgroup_bytes = 64 << 10,
            .async_copies = false,
            .max_threads = 512,
            .max_threads_by_axis = {512, 512, 64}}}};
}

bool runs(const Target& built, const Target& present) {
  return built.workgroup_bytes <= present.workgroup_bytes &&
         built.max_threads <= present.max_threads;
}

std::string cross_compile(const std::string& source, const Target& /*built*/) {
  return llvm_library::compiler().compile_spirv(source);
}

}  // namespace
}  // namespace treadle::oneapi

extern "C" TREADLE_API const treadle::Backend* treadle_backend() {
  static constexpr treadle::Backend kBackend{
      treadle::Backend::kVersion, treadle::oneapi::count_devices, treadle::oneapi::open_device};
  return &kBackend;
}

extern "C" TREADLE_API const treadle::CrossCompiler* treadle_cross_compiler() {
  using namespace treadle::oneapi;
  static constexpr treadle::CrossCompiler kCompiler{hardware, runs, cross_compile, "spv"};
  return &kCompiler;
}
