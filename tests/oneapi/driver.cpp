// A Level Zero driver for tests, which runs kernels on PoCL. Device 0 imitates an integrated GPU,
// and device 1 a discrete one without f64.
//
// It is as unforgiving as the specification allows. Work runs only when the host waits for it, so a
// missing wait gives wrong results. The host cannot touch the discrete device's own memory.
// Commands without a barrier between them, and handles released out of order, end the process.

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "oneapi/level_zero.h"
#include "program.h"
#include "treadle/export.h"

/// What tests/python/test_oneapi.py can see and set.
struct Controls {
  std::atomic<int> builds;   ///< Modules made from SPIR-V.
  std::atomic<int> modules;  ///< Modules that have not been destroyed.
  std::atomic<int> closed_lists;
  std::atomic<int> submissions;
  std::atomic<int> copies;
  std::atomic<bool> refuses_builds;
  std::atomic<bool> is_lost;  ///< Waiting for work fails, and the work is dropped.
};

extern "C" {
TREADLE_API Controls treadle_test_controls;
}

namespace treadle::ze {

using test::Program;
using test::require;
using Work = std::vector<std::function<void()>>;

struct Driver {};
struct Context {};
struct EventPool {};
struct Device {
  bool integrated;
};
struct CommandQueue {
  Work pending;
};
struct CommandList {
  bool immediate = false;
  bool closed = false;
  bool needs_barrier = false;
  int running = 0;
  Work work;
};
struct Fence {
  CommandQueue* queue;
  bool submitted = false;
};
struct Event {
  CommandList* signaller = nullptr;
};
struct BuildLog {
  std::string text;
};
struct Module {
  Program program;
  int kernels = 0;
};
struct Kernel {
  Module* module;
  std::vector<std::optional<uint64_t>> arguments;
  uint32_t threads = 0;
  uint32_t indirect = 0;
  std::shared_ptr<bool> alive = std::make_shared<bool>();
};

namespace {

constexpr uint64_t kLargestOrdinaryAllocation = uint64_t{1} << 32U;
constexpr uint64_t kLargestAllocation = uint64_t{1} << 34U;
constexpr uint32_t kWorkgroupBytes = 64 << 10;
constexpr uint32_t kComputeOrdinal = 1;
constexpr std::string_view kNativeMark = "native";

struct Allocation {
  size_t bytes;
  uint32_t type;
};

auto& controls = treadle_test_controls;
Driver driver;
std::array<Device, 2> devices{{{true}, {false}}};
/// Modules and kernels have a lock of their own. PoCL forks while it runs work, and a fork waits
/// for the threads that are loading kernels.
enum class Lock : uint8_t { work, code };
auto& locks = *new std::array<std::mutex, 2>;
/// From the highest address down, so that `lower_bound` finds the one that holds an address.
auto& allocations = *new std::map<const char*, Allocation, std::greater<>>;

uint32_t type_of(const void* data) {
  const auto found = allocations.lower_bound(static_cast<const char*>(data));
  const bool inside = found != allocations.end() && data < found->first + found->second.bytes;
  return inside ? found->second.type : kUnknownMemory;
}

void protect_device_memory(int access) {
  for (const auto& [start, allocation] : allocations) {
    if (allocation.type == kDeviceMemory)
      mprotect(const_cast<char*>(start), allocation.bytes, access);
  }
}

Result finish(Work& pending) {
  protect_device_memory(PROT_READ | PROT_WRITE);
  for (const auto& command : std::exchange(pending, {})) command();
  protect_device_memory(PROT_NONE);
  return controls.is_lost ? kDeviceLost : kSuccess;
}

Result append(CommandList* list, std::function<void()> command) {
  require(!list->closed, "a closed list takes no commands");
  require(!std::exchange(list->needs_barrier, true),
          "commands without a barrier between them may overlap");
  list->work.emplace_back([command = std::move(command)] {
    if (!controls.is_lost) command();
  });
  return kSuccess;
}

Result allocate(const void* extension, size_t bytes, uint32_t type, void** out) {
  const auto* relaxed = static_cast<const RelaxedDesc*>(extension);
  const bool any_size =
      relaxed != nullptr && relaxed->stype == RelaxedDesc().stype && relaxed->flags == kAnySize;
  if (bytes == 0 || (bytes > kLargestOrdinaryAllocation && !any_size)) return kUnsupportedSize;
  if (bytes > kLargestAllocation) return kOutOfDeviceMemory;
  *out = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
              -1, 0);
  if (*out == MAP_FAILED) return kOutOfHostMemory;
  std::memset(*out, 0xCD, std::min<size_t>(bytes, 1U << 20U));
  if (type == kDeviceMemory) mprotect(*out, bytes, PROT_NONE);
  allocations[static_cast<char*>(*out)] = {bytes, type};
  return kSuccess;
}

template <class Item, class Count, class Items>
Result give(const Items& items, Count* count, Item* out) {
  if (*count == 0 || *count > std::size(items)) *count = std::size(items);
  if (out != nullptr) std::copy_n(std::begin(items), *count, out);
  return kSuccess;
}

template <class Handle>
Result give(Handle* made, Handle** out) {
  *out = made;
  return kSuccess;
}

template <class Handle>
Result destroy(Handle* handle) {
  delete handle;
  return kSuccess;
}

// Drivers and devices

Result init(uint32_t /*flags*/) { return kSuccess; }
Result get_drivers(uint32_t* count, Driver** out) { return give(std::array{&driver}, count, out); }
Result get_version(Driver*, uint32_t* version) {
  *version = 1U << 16U | 3U;
  return kSuccess;
}
Result get_driver_properties(Driver*, DriverProperties* out) {
  out->driverVersion = 1;
  return kSuccess;
}
Result get_extensions(Driver*, uint32_t* count, ExtensionProperties* out) {
  ExtensionProperties relaxed{.version = 1};
  std::strncpy(relaxed.name, kRelaxedLimits, sizeof relaxed.name - 1);
  return give(std::array{relaxed}, count, out);
}
Result get_devices(Driver*, uint32_t* count, Device** out) {
  return give(std::array{&devices[0], &devices[1]}, count, out);
}

Result get_device_properties(Device* device, DeviceProperties* out) {
  *out = {.stype = out->stype,
          .pNext = out->pNext,
          .type = std::getenv("TREADLE_TEST_POSE_AS_GPU") != nullptr ? kGpu : kCpu,
          .deviceId = device->integrated ? 0U : 1U,
          .flags = device->integrated ? kIntegrated : 0,
          .maxMemAllocSize = kLargestOrdinaryAllocation,
          .numSubslicesPerSlice = 4,
          .numSlices = 2,
          .timerResolution = 1'000'000'000,
          .timestampValidBits = 36};
  std::strncpy(
      out->name,
      device->integrated ? "Test driver on PoCL (integrated)" : "Test driver on PoCL (discrete)",
      sizeof out->name - 1);
  return kSuccess;
}

Result get_compute_properties(Device*, ComputeProperties* out) {
  *out = {out->stype, out->pNext,      1024, 1024,    1024, 1024, ~0U, ~0U,
          ~0U,        kWorkgroupBytes, 2,    {16, 32}};
  return kSuccess;
}

Result get_module_properties(Device* device, ModuleProperties* out) {
  *out = {.spirvVersionSupported = 1U << 16U | 2U,
          .flags = kHasF16 | (device->integrated ? kHasF64 : 0),
          .fp32flags = kRoundedDivision,
          .maxArgumentsSize = 2048};
  return kSuccess;
}

Result get_queue_groups(Device*, uint32_t* count, QueueGroupProperties* out) {
  constexpr uint32_t kCopyGroup = 2;
  return give(std::array<QueueGroupProperties, 2>{{{.flags = kCopyGroup},
                                                   {.flags = kCopyGroup | kComputeGroup}}},
              count, out);
}

Result create_context(Driver*, const ContextDesc*, Context** out) { return give(new Context, out); }

// Queues, lists, fences and events

Result create_queue(Context*, Device*, const QueueDesc* description, CommandQueue** out) {
  require(description->ordinal == kComputeOrdinal, "this group of queues only copies");
  return give(new CommandQueue, out);
}

Result execute(CommandQueue* queue, uint32_t count, CommandList** lists, Fence* fence) {
  require(fence->queue == queue && !std::exchange(fence->submitted, true),
          "a fence must be the queue's, and reset");
  ++controls.submissions;
  for (CommandList* list : std::span(lists, count)) {
    require(list->closed && list->running++ == 0, "a list must be closed, and not running");
    queue->pending.insert(queue->pending.end(), list->work.begin(), list->work.end());
    queue->pending.emplace_back([list] { --list->running; });
  }
  return kSuccess;
}
Result await_queue(CommandQueue* queue, uint64_t /*timeout*/) { return finish(queue->pending); }

Result create_list(Context*, Device*, const ListDesc* description, CommandList** out) {
  require(description->commandQueueGroupOrdinal == kComputeOrdinal,
          "this group of queues only copies");
  return give(new CommandList, out);
}
Result create_immediate_list(Context*, Device*, const QueueDesc* description, CommandList** out) {
  require(description->ordinal == kComputeOrdinal, "this group of queues only copies");
  return give(new CommandList{.immediate = true}, out);
}
Result destroy_list(CommandList* list) {
  require(list->immediate ? list->work.empty() : list->running == 0,
          "a list was destroyed while it ran");
  return destroy(list);
}
Result close_list(CommandList* list) {
  ++controls.closed_lists;
  list->closed = true;
  return kSuccess;
}

Result append_barrier(CommandList* list, Event* event, uint32_t, Event**) {
  list->needs_barrier = false;
  if (event != nullptr) {
    require(event->signaller == nullptr || controls.is_lost,
            "an event must be reset before it is used again");
    event->signaller = list;
  }
  return kSuccess;
}

Result append_timestamp(CommandList* list, uint64_t* to, Event*, uint32_t, Event**) {
  require(type_of(to) != kUnknownMemory, "a timestamp must go to the driver's memory");
  return append(list, [to] {
    *to = std::chrono::steady_clock::now().time_since_epoch().count() % (uint64_t{1} << 36U);
  });
}

Result append_copy(CommandList* list, void* to, const void* from, size_t bytes, Event*, uint32_t,
                   Event**) {
  ++controls.copies;
  return append(list, [=] { std::memcpy(to, from, bytes); });
}

Result append_launch(CommandList* list, Kernel* kernel, const GroupCount* count, Event*, uint32_t,
                     Event**) {
  Program& program = kernel->module->program;
  const std::array<size_t, 3> groups{count->groupCountX, count->groupCountY, count->groupCountZ};
  require(std::ranges::count(groups, 0) == 0, "a launch needs workgroups");
  require(kernel->threads == program.threads, "the group size must be the kernel's");
  require(!program.makes_pointers ||
              kernel->indirect == (kIndirectHost | kIndirectDevice | kIndirectShared),
          "a kernel that makes pointers needs indirect access");
  std::vector<uint64_t> arguments;
  for (const auto& argument : kernel->arguments) {
    require(argument.has_value(), "an argument was not set");
    arguments.push_back(*argument);
  }
  return append(list, [&program, groups, arguments, alive = std::weak_ptr(kernel->alive)] {
    require(!alive.expired(), "a kernel was destroyed before it ran");
    program.run(arguments, groups);
  });
}

Result create_fence(CommandQueue* queue, const FenceDesc*, Fence** out) {
  return give(new Fence{queue}, out);
}
Result await_fence(Fence* fence, uint64_t /*timeout*/) {
  require(fence->submitted, "nothing will signal this fence");
  const Result result = finish(fence->queue->pending);
  fence->submitted = result == kSuccess;  // Tests bring a lost device back.
  return result;
}
Result reset_fence(Fence* fence) {
  fence->submitted = false;
  return kSuccess;
}

Result create_events(Context*, const EventPoolDesc* description, uint32_t, Device**,
                     EventPool** out) {
  require(description->flags == kHostVisible, "the host waits only for events that it can see");
  return give(new EventPool, out);
}
Result create_event(EventPool*, const EventDesc* description, Event** out) {
  require(description->signal == kHostScope, "an event must flush caches for the host");
  return give(new Event, out);
}
Result await_event(Event* event, uint64_t /*timeout*/) {
  require(event->signaller != nullptr, "nothing will signal this event");
  const Result result = finish(event->signaller->work);
  if (result != kSuccess) event->signaller = nullptr;  // Tests bring a lost device back.
  return result;
}
Result reset_event(Event* event) {
  event->signaller = nullptr;
  return kSuccess;
}

// Memory

Result allocate_shared(Context*, const DeviceMemoryDesc* description, const HostMemoryDesc*,
                       size_t bytes, size_t, Device*, void** out) {
  return allocate(description->pNext, bytes, kSharedMemory, out);
}
Result allocate_on_device(Context*, const DeviceMemoryDesc* description, size_t bytes, size_t,
                          Device*, void** out) {
  return allocate(description->pNext, bytes, kDeviceMemory, out);
}
Result allocate_on_host(Context*, const HostMemoryDesc* description, size_t bytes, size_t,
                        void** out) {
  return allocate(description->pNext, bytes, kHostMemory, out);
}
Result free_memory(Context*, void* data) {
  const auto allocation = allocations.extract(static_cast<char*>(data));
  require(!allocation.empty(), "only an allocation can be freed, and only once");
  munmap(data, allocation.mapped().bytes);
  return kSuccess;
}
Result get_allocation(Context*, const void* data, AllocationProperties* out, Device**) {
  out->type = type_of(data);
  return kSuccess;
}

// Modules and kernels

Result create_module(Context*, Device* device, const ModuleDesc* description, Module** out,
                     BuildLog** log) {
  std::string_view code(static_cast<const char*>(description->pInputModule),
                        description->inputSize);
  std::string unasked;
  std::string& text = log != nullptr ? (*log = new BuildLog)->text : unasked;
  const bool native = description->format == kNative;
  if (native && !code.starts_with(kNativeMark)) return kInvalidBinary;
  std::unique_ptr<Module> module(
      new Module{Program(std::string(code.substr(native ? kNativeMark.size() : 0)))});
  require(device->integrated || !module->program.uses_f64, "this device has no f64");
  if (!native) {
    ++controls.builds;
    require(std::strstr(description->pBuildFlags, "-ze-opt-greater-than-4GB-buffer-required") !=
                nullptr,
            "offsets would have 32 bits");
    text = controls.refuses_builds ? "error: told to refuse"
                                   : module->program.objections(description->pBuildFlags);
    if (!text.empty()) return kBuildFailure;
  }
  ++controls.modules;
  return give(module.release(), out);
}
Result destroy_module(Module* module) {
  require(module->kernels == 0, "a module was destroyed before its kernels");
  --controls.modules;
  return destroy(module);
}
Result get_binary(Module* module, size_t* size, uint8_t* out) {
  return give(std::string(kNativeMark) + module->program.spirv, size, out);
}
Result get_kernel_names(Module* module, uint32_t* count, const char** out) {
  return give(std::array{module->program.name.c_str()}, count, out);
}
Result get_log(BuildLog* log, size_t* size, char* out) { return give(log->text + '\0', size, out); }

Result create_kernel(Module* module, const KernelDesc* description, Kernel** out) {
  require(module->program.name == description->pKernelName, "there is no such kernel");
  ++module->kernels;
  return give(
      new Kernel{module, std::vector<std::optional<uint64_t>>(module->program.parameters.size())},
      out);
}
Result destroy_kernel(Kernel* kernel) {
  --kernel->module->kernels;
  return destroy(kernel);
}
Result set_group_size(Kernel* kernel, uint32_t x, uint32_t y, uint32_t z) {
  kernel->threads = y == 1 && z == 1 ? x : 0;
  return kSuccess;
}
Result set_argument(Kernel* kernel, uint32_t number, size_t size, const void* value) {
  require(number < kernel->arguments.size(), "there is no such argument");
  const Program::Parameter kind = kernel->module->program.parameters[number];
  uint64_t word = size;
  if (kind == Program::Parameter::local) {
    require(value == nullptr && size > 0 && size <= kWorkgroupBytes,
            "workgroup memory takes a size that fits");
  } else {
    require(value != nullptr && size == sizeof word, "an argument has 64 bits");
    std::memcpy(&word, value, size);
  }
  require(kind != Program::Parameter::global || word == 0 ||
              type_of(std::bit_cast<void*>(word)) != kUnknownMemory,
          "a kernel can reach only the driver's memory");
  kernel->arguments[number] = word;
  return kSuccess;
}
Result set_indirect_access(Kernel* kernel, uint32_t flags) {
  kernel->indirect = flags;
  return kSuccess;
}
Result get_kernel_properties(Kernel* kernel, KernelProperties* out) {
  out->numKernelArgs = kernel->arguments.size();
  return kSuccess;
}

template <auto Function, Lock Which = Lock::work>
void* const kLocked = []<class... Parameters>(Result (*)(Parameters...)) {
  return reinterpret_cast<void*>(+[](Parameters... arguments) {
    const std::scoped_lock lock(locks[static_cast<int>(Which)]);
    return Function(arguments...);
  });
}(Function);
template <auto Function>
void* const& kForCode = kLocked<Function, Lock::code>;

Result fill(void** table, std::initializer_list<std::pair<int, void*>> entries) {
  for (const auto& [position, function] : entries) table[position] = function;
  return kSuccess;
}

}  // namespace

// The loader asks for tables of functions, whose positions are those in Intel's ze_ddi.h.
#define TABLE(name, ...)                                                             \
  extern "C" TREADLE_API Result zeGet##name##ProcAddrTable(uint32_t, void** table) { \
    return fill(table, {__VA_ARGS__});                                               \
  }
// clang-format off
TABLE(Global, {0, kLocked<init>})
TABLE(Driver, {0, kLocked<get_drivers>}, {1, kLocked<get_version>}, {2, kLocked<get_driver_properties>},
      {4, kLocked<get_extensions>})
TABLE(Device, {0, kLocked<get_devices>}, {2, kLocked<get_device_properties>}, {3, kLocked<get_compute_properties>},
      {4, kLocked<get_module_properties>}, {5, kLocked<get_queue_groups>})
TABLE(Context, {0, kLocked<create_context>}, {1, kLocked<destroy<Context>>})
TABLE(CommandQueue, {0, kLocked<create_queue>}, {1, kLocked<destroy<CommandQueue>>}, {2, kLocked<execute>},
      {3, kLocked<await_queue>})
TABLE(CommandList, {0, kLocked<create_list>}, {1, kLocked<create_immediate_list>}, {2, kLocked<destroy_list>},
      {3, kLocked<close_list>}, {5, kLocked<append_timestamp>}, {6, kLocked<append_barrier>},
      {8, kLocked<append_copy>}, {22, kLocked<append_launch>})
TABLE(Fence, {0, kLocked<create_fence>}, {1, kLocked<destroy<Fence>>}, {2, kLocked<await_fence>},
      {4, kLocked<reset_fence>})
TABLE(EventPool, {0, kLocked<create_events>}, {1, kLocked<destroy<EventPool>>})
TABLE(Event, {0, kLocked<create_event>}, {1, kLocked<destroy<Event>>}, {3, kLocked<await_event>},
      {5, kLocked<reset_event>})
TABLE(Mem, {0, kLocked<allocate_shared>}, {1, kLocked<allocate_on_device>}, {2, kLocked<allocate_on_host>},
      {3, kLocked<free_memory>}, {4, kLocked<get_allocation>})
TABLE(Module, {0, kForCode<create_module>}, {1, kForCode<destroy_module>}, {3, kForCode<get_binary>},
      {5, kForCode<get_kernel_names>})
TABLE(ModuleBuildLog, {0, kForCode<destroy<BuildLog>>}, {1, kForCode<get_log>})
TABLE(Kernel, {0, kForCode<create_kernel>}, {1, kForCode<destroy_kernel>},
      {3, kForCode<set_group_size>}, {6, kForCode<set_argument>},
      {7, kForCode<set_indirect_access>}, {10, kForCode<get_kernel_properties>})
TABLE(Image) TABLE(Sampler) TABLE(PhysicalMem) TABLE(VirtualMem)
// clang-format on

}  // namespace treadle::ze
