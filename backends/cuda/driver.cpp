#include "cuda/driver.h"

namespace treadle::cuda {
namespace {

constexpr const char* kRemedy = "install NVIDIA's driver, release 580 or later";
constexpr int kOldestVersion = 13000;

const char* explain(const Driver& api, CUresult result) {
  const char* text = nullptr;
  return api.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}

}  // namespace

Driver::Driver() : Library("libcuda.so.1", kRemedy) {
  if (const CUresult result = cuInit(0); result != CUDA_SUCCESS) {
    fail(ErrorKind::device, "the CUDA driver did not start: ", explain(*this, result));
  }
  int version = 0;
  cuDriverGetVersion(&version);
  if (version < kOldestVersion) {
    fail(ErrorKind::device, "the driver supports only CUDA ", version / 1000, " (", kRemedy, ")");
  }
}

const Driver& driver() {
  static const Driver library;
  return library;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::memory : ErrorKind::device,
       "CUDA failed while ", doing, ": ", explain(driver(), result));
}

}  // namespace treadle::cuda
