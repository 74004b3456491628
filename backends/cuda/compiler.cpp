#include "cuda/compiler.h"

#include <nvrtc.h>

#include <array>
#include <memory>
#include <vector>

#include "device/shared_library.h"

namespace treadle::cuda {
namespace {

/// The runtime caches kernels, so NVRTC need not keep a second copy through the driver.
constexpr std::array kOptions{"--fmad=false", "--minimal", "--no-cache"};

struct Nvrtc : Library {
  Nvrtc() : Library("libnvrtc.so.13", "install treadle[cuda], or the CUDA 13 toolkit") {
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    version = cat(major, ".", minor);
    // NVRTC opens this by name, and would not look in NVIDIA's wheel as this module does.
    dlopen(cat("libnvrtc-builtins.so.", version).c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  std::string version;

  TREADLE_IMPORT(nvrtcVersion);
  TREADLE_IMPORT(nvrtcGetErrorString);
  TREADLE_IMPORT(nvrtcCreateProgram);
  TREADLE_IMPORT(nvrtcDestroyProgram);
  TREADLE_IMPORT(nvrtcCompileProgram);
  TREADLE_IMPORT(nvrtcGetProgramLogSize);
  TREADLE_IMPORT(nvrtcGetProgramLog);
  TREADLE_IMPORT(nvrtcGetCUBINSize);
  TREADLE_IMPORT(nvrtcGetCUBIN);
};

const Nvrtc& nvrtc() {
  static const Nvrtc library;
  return library;
}

void check(nvrtcResult result, std::string_view log = {}) {
  if (result == NVRTC_SUCCESS) return;
  const ErrorKind kind = result == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorKind::memory
                         : result == NVRTC_ERROR_COMPILATION ? ErrorKind::internal
                                                             : ErrorKind::device;
  fail(kind, "NVRTC failed with ", nvrtc().nvrtcGetErrorString(result), "\n", log);
}

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

}  // namespace

Target describe(int capability, int multiprocessors, std::int64_t shared_bytes) {
  const bool hopper = capability == 90;
  return {.language = Target::Language::cuda,
          .architecture = cat("sm_", capability, hopper ? "a" : ""),
          .cores = multiprocessors,
          .subgroup = 32,
          .vector_bytes = 16,
          .vector_registers = 64,
          .workgroup_bytes = shared_bytes,
          .matrix = hopper ? Target::Matrix::quad : Target::Matrix::subgroup,
          .byte_dot = Target::ByteDot::any};
}

std::string compiler_identity() { return cat("NVRTC ", nvrtc().version, " ", join(kOptions, " ")); }

std::string compile(const std::string& source, const Target& target) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);

  const std::string architecture = "--gpu-architecture=" + target.architecture;
  std::vector<const char*> options(kOptions.begin(), kOptions.end());
  options.push_back(architecture.c_str());
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  check(result, fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
  return fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace treadle::cuda
