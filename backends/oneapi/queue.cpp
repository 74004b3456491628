#include "oneapi/queue.h"

#include <cstring>

namespace treadle::oneapi {
namespace {

using ze::api;
using ze::check;

constexpr std::string_view kOpening = "opening the device";

constexpr std::string_view kRunning = "running kernels";
constexpr std::size_t kAlignment = 256;

constexpr ze::ContextDesc kContext{};
constexpr ze::EventPoolDesc kEvents{.flags = ze::kHostVisible, .count = 1};
constexpr ze::EventDesc kEvent{.signal = ze::kHostScope, .wait = ze::kHostScope};

/// Calls `create` as `ze::make` does, with the description of a queue in `group`.
template <class Handle, class Create>
ze::Owned<Handle> make_queue(ze::Result (*destroy)(Handle*), Create create, ze::Context* context,
                             ze::Device* device, std::uint32_t group) {
  const ze::QueueDesc description{.ordinal = group, .mode = ze::kAsynchronous};
  return ze::make(kOpening, destroy, create, context, device, &description);
}

}  // namespace

Queue::Queue(const Gpu& gpu)
    : gpu_(gpu),
      group_(gpu.compute_group()),
      has_relaxed_limits_(gpu.has_extension(ze::kRelaxedLimits)),
      context_(
          ze::make(kOpening, api().zeContextDestroy, api().zeContextCreate, gpu.driver, &kContext)),
      queue_(make_queue(api().zeCommandQueueDestroy, api().zeCommandQueueCreate, context(),
                        gpu.device, group_)),
      events_(ze::make(kOpening, api().zeEventPoolDestroy, api().zeEventPoolCreate, context(),
                       &kEvents, 1, &gpu_.device)),
      idle_(ze::make(kOpening, api().zeEventDestroy, api().zeEventCreate, events_.get(), &kEvent)),
      immediate_(make_queue(api().zeCommandListDestroy, api().zeCommandListCreateImmediate,
                            context(), gpu.device, group_)) {}

std::shared_ptr<void> Queue::allocate(std::int64_t bytes, Placement placement) {
  const ze::RelaxedDesc relaxed{.flags = ze::kAnySize};
  const bool large = static_cast<std::uint64_t>(bytes) > gpu_.properties.maxMemAllocSize;
  const void* extension = large && has_relaxed_limits_ ? &relaxed : nullptr;
  const ze::DeviceMemoryDesc on_device{.pNext = extension};
  const ze::HostMemoryDesc on_host{.pNext = extension};

  void* data = nullptr;
  ze::Result result = ze::kSuccess;
  if (placement == Placement::shared) {
    // It never moves, so the host may use it while kernels run.
    result = api().zeMemAllocHost(context(), &on_host, bytes, kAlignment, &data);
  } else if (placement == Placement::boundary || gpu_.is_integrated()) {
    const ze::HostMemoryDesc plain{};
    result = api().zeMemAllocShared(context(), &on_device, &plain, bytes, kAlignment, gpu_.device,
                                    &data);
  } else {
    result = api().zeMemAllocDevice(context(), &on_device, bytes, kAlignment, gpu_.device, &data);
  }
  check(result, cat("allocating ", bytes, " bytes"));
  return {data, [queue = shared_from_this()](void* freed) {
            queue->drain();
            api().zeMemFree(queue->context(), freed);
          }};
}

std::uint32_t Queue::memory_type(const void* data) const {
  ze::AllocationProperties properties{};
  check(api().zeMemGetAllocProperties(context(), data, &properties, nullptr), "looking up memory");
  return properties.type;
}

void Queue::copy(void* to, const void* from, std::size_t bytes) {
  constexpr std::string_view kCopying = "copying memory";
  if (bytes == 0) return;
  const std::uint32_t target = memory_type(to);
  const std::uint32_t source = memory_type(from);
  const bool with_host = target == ze::kUnknownMemory || source == ze::kUnknownMemory;
  if (with_host && target != ze::kDeviceMemory && source != ze::kDeviceMemory) {
    // A submission may move shared memory to a discrete device, so none may come in between.
    const std::scoped_lock lock(mutex_);
    check(finish_immediate(), kCopying);
    std::memcpy(to, from, bytes);
    return;
  }
  enqueue([&](ze::CommandList* list) {
    check(api().zeCommandListAppendMemoryCopy(list, to, from, bytes, nullptr, 0, nullptr),
          kCopying);
  });
  synchronize();
}

void Queue::synchronize() {
  const std::scoped_lock lock(mutex_);
  check(finish_immediate(), kRunning);
}

void Queue::drain() noexcept {
  const std::scoped_lock lock(mutex_);
  finish_immediate();
  api().zeCommandQueueSynchronize(queue_.get(), ze::kForever);
}

ze::Result Queue::finish_immediate() {
  if (!busy_) return ze::kSuccess;
  ze::Result result = api().zeCommandListAppendBarrier(immediate_.get(), idle_.get(), 0, nullptr);
  if (result == ze::kSuccess) result = api().zeEventHostSynchronize(idle_.get(), ze::kForever);
  if (result == ze::kSuccess) result = api().zeEventHostReset(idle_.get());
  busy_ = result != ze::kSuccess;
  return result;
}

ze::Owned<ze::CommandList> Queue::make_list() const {
  const ze::ListDesc description{.commandQueueGroupOrdinal = group_};
  return ze::make(kRecording, api().zeCommandListDestroy, api().zeCommandListCreate, context(),
                  gpu_.device, &description);
}

ze::Owned<ze::Fence> Queue::make_fence() const {
  const ze::FenceDesc description{};
  return ze::make(kRecording, api().zeFenceDestroy, api().zeFenceCreate, queue_.get(),
                  &description);
}

void Queue::execute(ze::CommandList* list, ze::Fence* fence) {
  {
    const std::scoped_lock lock(mutex_);
    check(finish_immediate(), kRunning);
    check(api().zeCommandQueueExecuteCommandLists(queue_.get(), 1, &list, fence), kRunning);
  }
  check(api().zeFenceHostSynchronize(fence, ze::kForever), kRunning);
  check(api().zeFenceReset(fence), kRunning);
}

void Queue::append_barrier(ze::CommandList* list) {
  check(api().zeCommandListAppendBarrier(list, nullptr, 0, nullptr), kRecording);
}

}  // namespace treadle::oneapi
