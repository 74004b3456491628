#include "device/registry.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <map>

#include "base/error.h"
#include "base/fork.h"
#include "device/launcher.h"
#include "device/modules.h"

namespace treadle {
namespace {

/// What `auto` tries before the CPU. A vendor's own driver comes before the portable one.
constexpr std::array<std::string_view, 3> kPreferred{"cuda", "oneapi", "webgpu"};

/// The generation of the process that started a GPU's driver, or 0.
std::atomic<unsigned> driver_generation = 0;
constexpr std::string_view kInherited =
    "this process was forked after its parent had opened a GPU, and drivers do not survive that. "
    "Fork first, or start the process with \"spawn\"";

bool drivers_are_inherited() {
  const unsigned started = driver_generation.load(std::memory_order_relaxed);
  return started != 0 && started != fork_generation();
}

int count_devices(std::string_view backend) {
  if (backend != kHost && drivers_are_inherited()) fail(ErrorKind::device, kInherited);
  const NoFork no_fork;
  const int count = load_backend(backend).count();
  if (backend != kHost) driver_generation = fork_generation();
  return count;
}

/// Throws the bare reason if the device is not available.
NamedDevice open_ordinal(std::string_view backend_name, int ordinal) {
  static Mutex mutex;
  // Never destroyed, because drivers may shut down before static destructors run.
  static auto& opened = *new std::map<std::string, std::shared_ptr<Device>>;

  const bool is_host = backend_name == kHost && ordinal == 0;
  const std::string name = is_host ? std::string(kHost) : cat(backend_name, ':', ordinal);
  const std::scoped_lock lock(mutex);
  if (opened.empty()) loosen_default_binding();
  if (!opened.contains(name)) {
    const int count = count_devices(backend_name);
    if (ordinal >= count) fail(ErrorKind::device, "the last is ", backend_name, ':', count - 1);
    opened.emplace(name, load_backend(backend_name).open(ordinal));
  }
  require_usable(*opened.at(name));
  return {name, opened.at(name)};
}

DeviceInfo probe(std::string_view backend, int ordinal) {
  try {
    const auto [name, device] = open_ordinal(backend, ordinal);
    // A GPU whose compiler is missing can still be named, to run the kernels of a compiled file.
    if (name != kHost) device->compiler();
    const Target& target = device->target();
    return {name,
            true,
            device->description(),
            target.architecture,
            target.cores,
            device->is_software()};
  } catch (const Error& error) {
    return {cat(backend, ':', ordinal), false, error.what()};
  }
}

/// A back end's devices in order, or else one entry that says why it has none.
std::vector<DeviceInfo> probe(std::string_view backend) {
  try {
    std::vector<DeviceInfo> found(count_devices(backend));
    for (int ordinal = 0; DeviceInfo& info : found) info = probe(backend, ordinal++);
    return found;
  } catch (const Error& error) {
    return {{std::string(backend), false, error.what()}};
  }
}

/// The ranks on a machine take turns at its devices.
int own_among(int devices) { return launcher() ? launcher()->local_rank % devices : 0; }

NamedDevice open_best() {
  for (const std::string_view backend : kPreferred) {
    std::vector<int> usable;
    for (int ordinal = 0; const DeviceInfo& info : probe(backend)) {
      if (info.available && !info.software) usable.push_back(ordinal);
      ++ordinal;
    }
    if (usable.empty()) continue;
    return open_ordinal(backend, usable[own_among(static_cast<int>(usable.size()))]);
  }
  return open_ordinal(kHost, 0);
}

NamedDevice open_named(std::string_view name) {
  if (name == "auto") {
    const NoFork no_fork;
    static const auto& best = *new NamedDevice(open_best());  // Looking for drivers is slow.
    require_usable(*best.device);
    return best;
  }
  const std::string_view backend = name.substr(0, name.find(':'));
  if (std::ranges::find(kBackends, backend) == kBackends.end()) {
    fail(ErrorKind::device, "the kinds of device are ", join(kBackends, ", "), " and auto");
  }
  int ordinal = 0;
  if (backend.size() < name.size()) {
    const std::string_view digits = name.substr(backend.size() + 1);
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), ordinal);
    if (error != std::errc() || end != digits.end() || ordinal < 0) {
      fail(ErrorKind::device, "a number must follow the colon, as in ", backend, ":0");
    }
  } else if (launcher()) {
    ordinal = own_among(count_devices(backend));
  }
  return open_ordinal(backend, ordinal);
}

}  // namespace

NamedDevice open_device(std::string_view name) {
  const char* variable = std::getenv("TREADLE_DEVICE");
  const bool from_variable = name.empty() && variable != nullptr && *variable != '\0';
  if (name.empty()) name = from_variable ? variable : kHost;
  try {
    return open_named(name);
  } catch (const Error& error) {
    std::vector<std::string> available;
    for (const DeviceInfo& info : probe_devices()) {
      if (info.available) available.push_back(info.name);
    }
    fail(error.kind(), "device \"", name, from_variable ? "\" (from TREADLE_DEVICE)" : "\"",
         " is not available: ", error.what(),
         ". Available: ", available.empty() ? "none" : join(available, ", "));
  }
}

bool is_inherited(const Device& device) {
  return drivers_are_inherited() && !device.uses_host_memory();
}

void require_usable(const Device& device) {
  if (is_inherited(device)) fail(ErrorKind::device, kInherited);
}

std::vector<DeviceInfo> probe_devices() {
  std::vector<DeviceInfo> found;
  for (const std::string_view backend : kBackends) {
    std::ranges::move(probe(backend), std::back_inserter(found));
  }
  return found;
}

}  // namespace treadle
