#include "oneapi/loader.h"

#include <array>
#include <charconv>

namespace treadle::ze {
namespace {

constexpr const char* kRemedy = "install Level Zero and Intel's GPU compute runtime";

std::string explain(Result result) {
  switch (result) {
    case kDeviceLost: return "the device hung, or was reset or removed. Restart the process";
    case kOutOfHostMemory: return "the host is out of memory";
    case kOutOfDeviceMemory: return "the device is out of memory";
    case kUnsupportedSize: return "that is more than the device allows";
    case kBuildFailure: return "the driver could not build it";
    case kInvalidBinary: return "it is not a binary for this device";
    case kUnsupportedFeature: return "the driver does not support that";
    case kNoPermission: return "permission was denied. Check the access to /dev/dri";
    case kUninitialized: return cat("no driver found a GPU (", kRemedy, ')');
    default: {
      std::array<char, 9> digits{};
      std::to_chars(digits.begin(), digits.end(), result, 16);
      return cat("ze_result_t 0x", digits.data());
    }
  }
}

}  // namespace

Loader::Loader() : Library("libze_loader.so.1", kRemedy) { check(zeInit(kGpusOnly), "starting"); }

bool Loader::wraps(Device* device) const {
  constexpr int kDeviceHandle = 1;
  const auto translate =
      reinterpret_cast<Result (*)(int, void*, void**)>(find("zelLoaderTranslateHandle"));
  void* drivers = nullptr;
  return translate(kDeviceHandle, device, &drivers) != kSuccess || drivers != device;
}

const Loader& api() {
  static const Loader loader;
  return loader;
}

void check(Result result, std::string_view doing, std::string_view log) {
  if (result == kSuccess) return;
  const bool memory =
      result == kOutOfHostMemory || result == kOutOfDeviceMemory || result == kUnsupportedSize;
  fail(memory ? ErrorKind::memory : ErrorKind::device, "Level Zero failed while ", doing, ": ",
       explain(result), log.empty() ? "" : "\n", log);
}

}  // namespace treadle::ze
