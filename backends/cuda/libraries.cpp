#include <cstdlib>

#include "cuda/vendor.h"

namespace treadle::cuda {
namespace {

template <void (*open)()>
bool is_installed() {
  static const bool installed = [] {
    try {
      open();
      return true;
    } catch (const Error&) {
      return false;
    }
  }();
  return installed;
}

}  // namespace

bool has_library(const LibraryCall& call) {
  const char* wanted = std::getenv("TREADLE_LIBRARIES");  // NOLINT(concurrency-mt-unsafe)
  if (wanted != nullptr && std::string_view(wanted) == "0") return false;
  if (call.convolution) return call.dtype == DType::f16 && is_installed<open_dnn>();
  return (call.dtype == DType::f32 || call.dtype == DType::f64) && is_installed<open_blas>();
}

std::unique_ptr<PreparedCall> prepare(const LibraryCall& call,
                                      std::span<const std::int64_t> sizes) {
  return call.convolution ? prepare_convolution(*call.convolution, sizes)
                          : prepare_product(call, sizes);
}

}  // namespace treadle::cuda
