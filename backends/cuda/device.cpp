// The CUDA device: NVRTC for code, and the driver API in the primary context, which PyTorch and
// other users of the CUDA runtime share.

#include "device/device.h"

#include <algorithm>
#include <array>

#include "cuda/blas.h"
#include "cuda/compiler.h"
#include "cuda/nccl.h"
#include "cuda/queue.h"
#include "cuda/recording.h"
#include "cuda/reservation.h"
#include "device/cross_compiler.h"
#include "device/pool.h"
#include "treadle/export.h"

namespace treadle::cuda {
namespace {

constexpr std::string_view kOpening = "opening the device";
constexpr int kOldestCapability = 80;
constexpr int kFirstWithDependentLaunch = 90;

std::shared_ptr<void> allocate_in(CUcontext context, std::int64_t bytes, Placement placement) {
  const bool shared = placement == Placement::shared;
  const Current current(context);
  void* pointer = nullptr;
  check(shared ? driver().cuMemHostAlloc(&pointer, bytes, CU_MEMHOSTALLOC_DEVICEMAP)
               : driver().cuMemAlloc(reinterpret_cast<CUdeviceptr*>(&pointer), bytes),
        cat("allocating ", bytes, " bytes"));
  return {pointer, [context, shared](void* block) {
            const Current freeing(context);
            shared ? driver().cuMemFreeHost(block)
                   : driver().cuMemFree(reinterpret_cast<CUdeviceptr>(block));
          }};
}

class CudaDevice final : public Device, public Linkable {
 public:
  explicit CudaDevice(int ordinal) {
    check(driver().cuDeviceGet(&device_, ordinal), kOpening);
    std::array<char, 256> name{};
    check(driver().cuDeviceGetName(name.data(), name.size() - 1, device_), kOpening);
    name_ = name.data();
    capability_ = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                  attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (capability_ < kOldestCapability) {
      fail(ErrorKind::device, name_, " is too old: Treadle needs compute capability 8.0 or later");
    }
    target_ = describe(capability_, attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                       attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
    target_.has_library = has_library;
  }

  std::string description() const override { return name_; }
  const Target& target() const override { return target_; }
  bool uses_host_memory() const override { return false; }
  bool can_reach(const void* data) override {
    const Current current(context());
    const auto address = reinterpret_cast<CUdeviceptr>(data);
    CUdeviceptr mapped = 0;
    return driver().cuPointerGetAttribute(&mapped, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address) ==
               CUDA_SUCCESS &&
           mapped == address;
  }

  std::shared_ptr<void> allocate(std::int64_t bytes, Placement placement) override {
    context();
    std::shared_ptr<void> block = pool_->allocate(bytes, placement);
    // Launches may still be using a freed block. The host is not in their queue, so it must wait.
    if (placement == Placement::shared) queue_->synchronize();
    return block;
  }
  std::unique_ptr<Reservation> reserve(std::int64_t bytes) override {
    if (attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) == 0) return nullptr;
    return reserve_addresses(context(), device_, bytes);
  }
  void upload(void* to, std::int64_t offset, std::span<const std::byte> from) override {
    copy(static_cast<std::byte*>(to) + offset, from.data(), from.size());
  }
  void download(std::span<std::byte> to, const void* from, std::int64_t offset) override {
    copy(to.data(), static_cast<const std::byte*>(from) + offset, to.size());
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    constexpr std::string_view kCopying = "copying memory";
    join(nullptr);
    const Current current(context());
    check(driver().cuMemcpy(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
                            bytes),
          kCopying);
    // A copy from pageable memory returns as soon as it is staged.
    check(driver().cuStreamSynchronize(nullptr), kCopying);
  }

  std::string compiler() const override { return compiler_identity(); }
  std::string compile(const std::string& source) override { return cuda::compile(source, target_); }

  std::unique_ptr<LoadedKernel> load(std::string_view binary) override {
    constexpr std::string_view kLoading = "loading a kernel";
    const Driver& api = driver();
    const Current current(context());
    const std::string aligned(binary);
    auto function = std::make_unique<Function>(queue_);
    function->module =
        make(context(), kLoading, api.cuModuleUnload, api.cuModuleLoadData, aligned.data());
    CUfunction& handle = function->handle;
    check(api.cuModuleGetFunction(&handle, function->module.get(), kEntryPoint), kLoading);
    int fixed = 0;
    check(api.cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle), kLoading);
    check(api.cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                 static_cast<int>(target_.workgroup_bytes) - fixed),
          kLoading);
    int parts = 0;
    check(api.cuFuncGetAttribute(&parts, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, handle),
          kLoading);
    function->parts = std::max(parts, 1);
    function->box_maps = box_maps_of(function->module.get());
    return function;
  }

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    const Current current(context());
    // A core must drain before it can divide its cache anew, which would keep recorded kernels from
    // overlapping. Those that are only launched keep the larger cache.
    for (const Command& command : commands) {
      if (command.library) continue;
      check(driver().cuFuncSetAttribute(static_cast<const Function*>(command.kernel)->handle,
                                        CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                        CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
            "recording kernels");
    }
    return record_graph(context_, queue_, std::move(commands),
                        capability_ >= kFirstWithDependentLaunch);
  }

  void launch(const Dispatch& dispatch) override {
    queue_->launch(dispatch);  // Loading the kernel has made the queue.
  }
  void join(Stream stream) override {
    context();
    queue_->join(stream);
  }
  void synchronize() override {
    context();
    queue_->synchronize();
  }

  std::string identity() override { return nccl_identity(device_); }
  std::string invitation() override { return nccl_invitation(); }
  std::unique_ptr<Link> connect(const std::string& invitation, int rank, int size) override {
    context();
    return nccl_connect(context_, queue_, invitation, rank, size);
  }

 private:
  int attribute(CUdevice_attribute which) const {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device_), kOpening);
    return value;
  }

  /// A context takes hundreds of megabytes, so merely listing devices makes none. It is never
  /// released, since memory may outlive the device object.
  CUcontext context() {
    const std::scoped_lock lock(mutex_);
    if (pool_ == nullptr) {
      check(driver().cuDevicePrimaryCtxRetain(&context_, device_), kOpening);
      queue_ = std::make_shared<Queue>(context_);
      pool_ = std::make_shared<Pool>(std::bind_front(allocate_in, context_));
    }
    return context_;
  }

  std::string name_;
  CUdevice device_ = 0;
  int capability_ = 0;
  Target target_;
  std::mutex mutex_;
  CUcontext context_ = nullptr;
  std::shared_ptr<Queue> queue_;
  std::shared_ptr<Pool> pool_;
};

int count_devices() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting devices");
  if (count == 0) fail(ErrorKind::device, "the CUDA driver sees no GPU");
  return count;
}

std::shared_ptr<Device> open_device(int ordinal) { return std::make_shared<CudaDevice>(ordinal); }

/// For each capability, a common data-centre card: the A100, A10, L4, H100, B200 and RTX PRO 6000.
std::vector<Hardware> hardware() {
  constexpr std::int64_t kSmallShared = 101'376;
  return {{"sm_80", a100()},
          {"sm_86", describe(86, 72, kSmallShared)},
          {"sm_89", describe(89, 58, kSmallShared)},
          {"sm_90", h100()},
          {"sm_100", describe(100, 148, h100().workgroup_bytes)},
          {"sm_120", describe(120, 188, kSmallShared)}};
}

bool runs(const Target& built, const Target& present) {
  return built.architecture == present.architecture &&
         built.workgroup_bytes <= present.workgroup_bytes;
}

}  // namespace
}  // namespace treadle::cuda

extern "C" TREADLE_API const treadle::Backend* treadle_backend() {
  static constexpr treadle::Backend kBackend{
      treadle::Backend::kVersion, treadle::cuda::count_devices, treadle::cuda::open_device};
  return &kBackend;
}

extern "C" TREADLE_API const treadle::CrossCompiler* treadle_cross_compiler() {
  using namespace treadle::cuda;
  static constexpr treadle::CrossCompiler kCompiler{hardware, runs, compile, "cubin"};
  return &kCompiler;
}
