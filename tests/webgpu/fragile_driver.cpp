// A Vulkan driver that passes everything on to the one that TREADLE_TEST_VULKAN_DRIVER names, until
// a test tells it to fail. WebGPU itself has no way to lose a device.

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "treadle/export.h"

namespace {

using Function = void (*)();
using Lookup = Function (*)(void*, const char*);

constexpr int kOutOfDeviceMemory = -2;
constexpr int kDeviceLost = -4;

std::atomic<int> submissions_left = 0;
std::atomic<bool> lost = false;
std::atomic<bool> exhausted = false;

template <class Pointer>
Pointer real(const char* name) {
  static void* const driver = dlopen(std::getenv("TREADLE_TEST_VULKAN_DRIVER"), RTLD_NOW);
  return reinterpret_cast<Pointer>(dlsym(driver, name));
}

/// Stands in for a function of up to four words, which gives `Error` while `failing` is set.
template <int Number, std::atomic<bool>& failing, int Error>
struct Fragile {
  using Pointer = int (*)(void*, void*, void*, void*);
  static inline Pointer next = nullptr;

  static int call(void* a, void* b, void* c, void* d) {
    if (failing) return Error;
    const int result = next(a, b, c, d);
    if (Number == 0 && submissions_left.fetch_sub(1) == 1) lost = true;
    return result;
  }
  static Function wrap(Function function) {
    next = reinterpret_cast<Pointer>(function);
    return reinterpret_cast<Function>(call);
  }
};

Lookup next_device_lookup = nullptr;

Function device_function(void* device, const char* name) {
  const Function found = next_device_lookup(device, name);
  const std::string_view wanted = name;
  if (found == nullptr) return found;
  if (wanted == "vkQueueSubmit") return Fragile<0, lost, kDeviceLost>::wrap(found);
  if (wanted == "vkWaitSemaphores") return Fragile<1, lost, kDeviceLost>::wrap(found);
  if (wanted == "vkGetSemaphoreCounterValue") return Fragile<2, lost, kDeviceLost>::wrap(found);
  if (wanted == "vkAllocateMemory") return Fragile<3, exhausted, kOutOfDeviceMemory>::wrap(found);
  return found;
}

}  // namespace

extern "C" {

TREADLE_API int vk_icdNegotiateLoaderICDInterfaceVersion(unsigned* version) {
  return real<int (*)(unsigned*)>("vk_icdNegotiateLoaderICDInterfaceVersion")(version);
}

TREADLE_API Function vk_icdGetInstanceProcAddr(void* instance, const char* name) {
  const Function found = real<Lookup>("vk_icdGetInstanceProcAddr")(instance, name);
  if (found == nullptr || std::string_view(name) != "vkGetDeviceProcAddr") return found;
  next_device_lookup = reinterpret_cast<Lookup>(found);
  return reinterpret_cast<Function>(device_function);
}

/// The device is lost once it has taken `count` more submissions, or with 0, now.
TREADLE_API void lose_device_after(int count) {
  submissions_left = count;
  lost = count == 0;
}

TREADLE_API void set_exhausted(bool value) { exhausted = value; }
}
