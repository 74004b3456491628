#include "device/modules.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.h"
#include "device/cross_compiler.h"

namespace treadle {
namespace {

/// Where modules lie: beside the library that holds this code, or in ../lib from a program that
/// does. It is found at load time, since the loader's path may be relative to the working folder.
std::filesystem::path find_module_folder() noexcept {
  static const char kInside = 0;
  Dl_info info{};
  dladdr(&kInside, &info);
  std::error_code ignored;
  const std::filesystem::path holder = info.dli_fname != nullptr ? info.dli_fname : "";
  if (holder.filename().string().starts_with("libtreadle")) {
    return std::filesystem::canonical(holder, ignored).parent_path();
  }
  return std::filesystem::canonical("/proc/self/exe", ignored).parent_path().parent_path() / "lib";
}
const std::filesystem::path kModuleFolder = find_module_folder();

std::string path_of(std::string_view name) {
  return kModuleFolder / cat("libtreadle_", name, ".so");
}

[[noreturn]] void refuse_version(std::string_view name) {
  fail(ErrorKind::device, path_of(name), " belongs to another version of Treadle");
}

}  // namespace

void* find_in_module(std::string_view name, const char* symbol) {
  void* module = dlopen(path_of(name).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) fail(ErrorKind::device, dlerror());
  void* address = dlsym(module, symbol);
  if (address == nullptr) refuse_version(name);
  return address;
}

const Backend& load_backend(std::string_view name) {
  const auto entry =
      reinterpret_cast<const Backend* (*)()>(find_in_module(name, "treadle_backend"));
  if (entry()->version != Backend::kVersion) refuse_version(name);
  return *entry();
}

const CrossCompiler& load_cross_compiler(std::string_view backend) {
  load_backend(backend);  // It checks the version.
  return *reinterpret_cast<const CrossCompiler* (*)()>(
      find_in_module(backend, "treadle_cross_compiler"))();
}

}  // namespace treadle
