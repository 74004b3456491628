#pragma once

#include <cstddef>
#include <cstdint>

/// The part of Level Zero 1.2's binary interface that Treadle uses, since the loader's package has
/// no headers. tests/python/test_oneapi.py compares it with Intel's. Fields keep the
/// specification's names.
namespace treadle::ze {

using std::size_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

using Result = uint32_t;
inline constexpr Result kSuccess = 0;
inline constexpr Result kDeviceLost = 0x70000001;
inline constexpr Result kOutOfHostMemory = 0x70000002;
inline constexpr Result kOutOfDeviceMemory = 0x70000003;
inline constexpr Result kBuildFailure = 0x70000004;
inline constexpr Result kNoPermission = 0x70010000;
inline constexpr Result kUninitialized = 0x78000001;
inline constexpr Result kUnsupportedFeature = 0x78000003;
inline constexpr Result kUnsupportedSize = 0x78000009;
inline constexpr Result kInvalidBinary = 0x7800000f;

inline constexpr uint32_t kGpusOnly = 1;
inline constexpr uint32_t kGpu = 1, kCpu = 2;
inline constexpr uint32_t kIntegrated = 1;
inline constexpr uint32_t kHasF16 = 1, kHasF64 = 2;
inline constexpr uint32_t kRoundedDivision = 64;
inline constexpr uint32_t kComputeGroup = 1;
inline constexpr uint32_t kAsynchronous = 2;
inline constexpr uint32_t kHostVisible = 1, kHostScope = 4;
inline constexpr uint32_t kUnknownMemory = 0, kHostMemory = 1, kDeviceMemory = 2, kSharedMemory = 3;
inline constexpr uint32_t kSpirv = 0, kNative = 1;
inline constexpr uint32_t kIndirectHost = 1, kIndirectDevice = 2, kIndirectShared = 4;
inline constexpr uint32_t kAnySize = 1;
inline constexpr const char* kRelaxedLimits = "ZE_experimental_relaxed_allocation_limits";
inline constexpr uint64_t kForever = ~uint64_t{0};

struct Driver;
struct Device;
struct Context;
struct CommandQueue;
struct CommandList;
struct Fence;
struct EventPool;
struct Event;
struct Module;
struct BuildLog;
struct Kernel;

// clang-format off
struct DriverProperties {
  uint32_t stype = 0x1; void* pNext;
  uint8_t uuid[16];
  uint32_t driverVersion;
};
struct ExtensionProperties { char name[256]; uint32_t version; };
struct DeviceProperties {
  uint32_t stype = 0x20006; void* pNext;  // With this type, the timer's resolution is in hertz.
  uint32_t type, vendorId, deviceId, flags, subdeviceId, coreClockRate;
  uint64_t maxMemAllocSize;
  uint32_t maxHardwareContexts, maxCommandQueuePriority, numThreadsPerEU, physicalEUSimdWidth;
  uint32_t numEUsPerSubslice, numSubslicesPerSlice, numSlices;
  uint64_t timerResolution;
  uint32_t timestampValidBits, kernelTimestampValidBits;
  uint8_t uuid[16];
  char name[256];
};
struct ComputeProperties {
  uint32_t stype = 0x4; void* pNext;
  uint32_t maxTotalGroupSize, maxGroupSizeX, maxGroupSizeY, maxGroupSizeZ;
  uint32_t maxGroupCountX, maxGroupCountY, maxGroupCountZ;
  uint32_t maxSharedLocalMemory, numSubGroupSizes, subGroupSizes[8];
};
struct ModuleProperties {
  uint32_t stype = 0x5; void* pNext;
  uint32_t spirvVersionSupported, flags, fp16flags, fp32flags, fp64flags;
  uint32_t maxArgumentsSize, printfBufferSize;
  uint8_t nativeKernelSupported[16];
};
struct QueueGroupProperties {
  uint32_t stype = 0x6; void* pNext;
  uint32_t flags;
  size_t maxMemoryFillPatternSize;
  uint32_t numQueues;
};
struct AllocationProperties {
  uint32_t stype = 0x17; void* pNext;
  uint32_t type;
  uint64_t id, pageSize;
};
struct KernelProperties {
  uint32_t stype = 0x1e; void* pNext;
  uint32_t numKernelArgs, requiredGroupSizeX, requiredGroupSizeY, requiredGroupSizeZ;
  uint32_t requiredNumSubGroups, requiredSubgroupSize, maxSubgroupSize, maxNumSubgroups;
  uint32_t localMemSize, privateMemSize, spillMemSize;
  uint8_t uuid[32];
};

struct ContextDesc      { uint32_t stype = 0xd;     const void* pNext; uint32_t flags; };
struct QueueDesc        { uint32_t stype = 0xe;     const void* pNext; uint32_t ordinal, index, flags, mode, priority; };
struct ListDesc         { uint32_t stype = 0xf;     const void* pNext; uint32_t commandQueueGroupOrdinal, flags; };
struct EventPoolDesc    { uint32_t stype = 0x10;    const void* pNext; uint32_t flags, count; };
struct EventDesc        { uint32_t stype = 0x11;    const void* pNext; uint32_t index, signal, wait; };
struct FenceDesc        { uint32_t stype = 0x12;    const void* pNext; uint32_t flags; };
struct DeviceMemoryDesc { uint32_t stype = 0x15;    const void* pNext; uint32_t flags, ordinal; };
struct HostMemoryDesc   { uint32_t stype = 0x16;    const void* pNext; uint32_t flags; };
struct RelaxedDesc      { uint32_t stype = 0x20001; const void* pNext; uint32_t flags; };
struct KernelDesc       { uint32_t stype = 0x1d;    const void* pNext; uint32_t flags; const char* pKernelName; };
struct ModuleDesc {
  uint32_t stype = 0x1b; const void* pNext;
  uint32_t format;
  size_t inputSize;
  const void* pInputModule;
  const char* pBuildFlags;
  const void* pConstants;
};
struct GroupCount { uint32_t groupCountX, groupCountY, groupCountZ; };

/// Calls `X(name, parameters...)` for each function. All return a `Result`.
#define TREADLE_LEVEL_ZERO_FUNCTIONS(X) \
  X(zeInit, uint32_t) \
  X(zeDriverGet, uint32_t*, Driver**) \
  X(zeDriverGetProperties, Driver*, DriverProperties*) \
  X(zeDriverGetExtensionProperties, Driver*, uint32_t*, ExtensionProperties*) \
  X(zeDeviceGet, Driver*, uint32_t*, Device**) \
  X(zeDeviceGetProperties, Device*, DeviceProperties*) \
  X(zeDeviceGetComputeProperties, Device*, ComputeProperties*) \
  X(zeDeviceGetModuleProperties, Device*, ModuleProperties*) \
  X(zeDeviceGetCommandQueueGroupProperties, Device*, uint32_t*, QueueGroupProperties*) \
  X(zeContextCreate, Driver*, const ContextDesc*, Context**) \
  X(zeContextDestroy, Context*) \
  X(zeCommandQueueCreate, Context*, Device*, const QueueDesc*, CommandQueue**) \
  X(zeCommandQueueDestroy, CommandQueue*) \
  X(zeCommandQueueExecuteCommandLists, CommandQueue*, uint32_t, CommandList**, Fence*) \
  X(zeCommandQueueSynchronize, CommandQueue*, uint64_t) \
  X(zeCommandListCreate, Context*, Device*, const ListDesc*, CommandList**) \
  X(zeCommandListCreateImmediate, Context*, Device*, const QueueDesc*, CommandList**) \
  X(zeCommandListDestroy, CommandList*) \
  X(zeCommandListClose, CommandList*) \
  X(zeCommandListAppendBarrier, CommandList*, Event*, uint32_t, Event**) \
  X(zeCommandListAppendMemoryCopy, CommandList*, void*, const void*, size_t, Event*, uint32_t, Event**) \
  X(zeCommandListAppendLaunchKernel, CommandList*, Kernel*, const GroupCount*, Event*, uint32_t, Event**) \
  X(zeCommandListAppendWriteGlobalTimestamp, CommandList*, uint64_t*, Event*, uint32_t, Event**) \
  X(zeFenceCreate, CommandQueue*, const FenceDesc*, Fence**) \
  X(zeFenceDestroy, Fence*) \
  X(zeFenceHostSynchronize, Fence*, uint64_t) \
  X(zeFenceReset, Fence*) \
  X(zeEventPoolCreate, Context*, const EventPoolDesc*, uint32_t, Device**, EventPool**) \
  X(zeEventPoolDestroy, EventPool*) \
  X(zeEventCreate, EventPool*, const EventDesc*, Event**) \
  X(zeEventDestroy, Event*) \
  X(zeEventHostSynchronize, Event*, uint64_t) \
  X(zeEventHostReset, Event*) \
  X(zeMemAllocShared, Context*, const DeviceMemoryDesc*, const HostMemoryDesc*, size_t, size_t, Device*, void**) \
  X(zeMemAllocDevice, Context*, const DeviceMemoryDesc*, size_t, size_t, Device*, void**) \
  X(zeMemAllocHost, Context*, const HostMemoryDesc*, size_t, size_t, void**) \
  X(zeMemFree, Context*, void*) \
  X(zeMemGetAllocProperties, Context*, const void*, AllocationProperties*, Device**) \
  X(zeModuleCreate, Context*, Device*, const ModuleDesc*, Module**, BuildLog**) \
  X(zeModuleDestroy, Module*) \
  X(zeModuleGetNativeBinary, Module*, size_t*, uint8_t*) \
  X(zeModuleGetKernelNames, Module*, uint32_t*, const char**) \
  X(zeModuleBuildLogDestroy, BuildLog*) \
  X(zeModuleBuildLogGetString, BuildLog*, size_t*, char*) \
  X(zeKernelCreate, Module*, const KernelDesc*, Kernel**) \
  X(zeKernelDestroy, Kernel*) \
  X(zeKernelGetProperties, Kernel*, KernelProperties*) \
  X(zeKernelSetGroupSize, Kernel*, uint32_t, uint32_t, uint32_t) \
  X(zeKernelSetArgumentValue, Kernel*, uint32_t, size_t, const void*) \
  X(zeKernelSetIndirectAccess, Kernel*, uint32_t)
// clang-format on

}  // namespace treadle::ze
