#include "cuda/blas.h"

#include <array>
#include <bit>
#include <cstdlib>
#include <optional>

namespace treadle::cuda {
namespace {

// The little of cuBLASLt's stable interface that is used here. Its header comes only with the
// library, which is far larger than all that the build needs.
using Status = int;
using Handle = void*;
struct Algorithm {
  std::array<std::uint64_t, 8> opaque;
  std::size_t workspace_bytes;
  std::array<int, 6> rest;
};
constexpr Status kSuccess = 0;
constexpr Status kAllocationFailed = 3;
enum DataType : std::uint8_t { kF32 = 0, kF64 = 1 };
enum ComputeType : std::uint8_t { kComputeF32 = 68, kComputeF64 = 70 };
enum ProductAttribute : std::uint8_t { kTransposeA = 3, kTransposeB = 4 };
enum LayoutAttribute : std::uint8_t { kBatchCount = 5, kBatchStride = 6 };
enum Preference : std::uint8_t { kMostWorkspace = 1, kAlignmentOfA = 5, kAlignmentOfD = 8 };

/// The workspace must be aligned more strictly than the arena aligns it.
constexpr std::int64_t kWorkspaceAlignment = 256;
constexpr std::int64_t kUsableBytes = LibraryCall::kWorkspaceBytes - kWorkspaceAlignment;

struct Blas : Library {
  Blas() : Library("libcublasLt.so.13", "install cuBLAS 13, or turn libraries off") {}

  template <class... Parameters>
  using Function = Status (*)(Parameters...);
  using Destroy = Function<Handle>;
  using Set = Function<Handle, int, const void*, std::size_t>;

  TREADLE_IMPORT_AS(cublasLtGetStatusString, const char* (*)(Status));
  TREADLE_IMPORT_AS(cublasLtCreate, Function<Handle*>);
  TREADLE_IMPORT_AS(cublasLtDestroy, Destroy);
  TREADLE_IMPORT_AS(cublasLtMatmulDescCreate, Function<Handle*, int, int>);
  TREADLE_IMPORT_AS(cublasLtMatmulDescSetAttribute, Set);
  TREADLE_IMPORT_AS(cublasLtMatmulDescDestroy, Destroy);
  TREADLE_IMPORT_AS(cublasLtMatrixLayoutCreate,
                    Function<Handle*, int, std::int64_t, std::int64_t, std::int64_t>);
  TREADLE_IMPORT_AS(cublasLtMatrixLayoutSetAttribute, Set);
  TREADLE_IMPORT_AS(cublasLtMatrixLayoutDestroy, Destroy);
  TREADLE_IMPORT_AS(cublasLtMatmulPreferenceCreate, Function<Handle*>);
  TREADLE_IMPORT_AS(cublasLtMatmulPreferenceSetAttribute, Set);
  TREADLE_IMPORT_AS(cublasLtMatmulPreferenceDestroy, Destroy);
  TREADLE_IMPORT_AS(
      cublasLtMatmulAlgoGetHeuristic,
      Function<Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Algorithm*, int*>);
  TREADLE_IMPORT_AS(
      cublasLtMatmul,
      Function<Handle, Handle, const void*, void*, Handle, void*, Handle, const void*, void*,
               Handle, void*, Handle, const Algorithm*, void*, std::size_t, CUstream>);
};

const Blas& blas() {
  static const Blas library;
  return library;
}

void check(Status status) {
  if (status == kSuccess) return;
  fail(status == kAllocationFailed ? ErrorKind::memory : ErrorKind::device,
       "cuBLASLt failed: ", blas().cublasLtGetStatusString(status),
       ". With libraries turned off, generated kernels do its work");
}

using Object = std::unique_ptr<void, Blas::Destroy>;

template <class Create, class... Arguments>
Object create(Create function, Blas::Destroy destroy, Arguments... arguments) {
  Handle handle = nullptr;
  check(function(&handle, arguments...));
  return {handle, destroy};
}

template <class T>
void set(Blas::Set function, const Object& object, int attribute, T value) {
  check(function(object.get(), attribute, &value, sizeof(value)));
}

/// cuBLASLt stores matrices column by column, so it is given the transposed product: its A is the
/// right factor, and its B the left.
class Product final : public LibraryProduct {
 public:
  Product(const LibraryCall& call, std::int64_t batch, std::int64_t rows, std::int64_t columns,
          std::int64_t depth)
      : wide_(call.dtype == DType::f64),
        handle_(create(api_.cublasLtCreate, api_.cublasLtDestroy)),
        product_(create(api_.cublasLtMatmulDescCreate, api_.cublasLtMatmulDescDestroy,
                        wide_ ? kComputeF64 : kComputeF32, wide_ ? kF64 : kF32)),
        left_(call.left_transposed ? layout(batch, depth, rows) : layout(batch, rows, depth)),
        right_(call.right_transposed ? layout(batch, columns, depth)
                                     : layout(batch, depth, columns)),
        result_(layout(batch, rows, columns)) {
    set<int>(api_.cublasLtMatmulDescSetAttribute, product_, kTransposeA, call.right_transposed);
    set<int>(api_.cublasLtMatmulDescSetAttribute, product_, kTransposeB, call.left_transposed);
    choose_algorithm();
  }

  void launch(std::span<const std::int64_t> addresses, CUstream stream) override {
    static constexpr std::array<float, 2> kNarrow{0, 1};
    static constexpr std::array<double, 2> kWide{0, 1};
    const auto number = [&](int value) {
      return wide_ ? static_cast<const void*>(&kWide.at(value)) : &kNarrow.at(value);
    };
    const auto buffer = [&](int index) { return std::bit_cast<void*>(addresses[index]); };
    auto* workspace =
        std::bit_cast<void*>((addresses[3] + kWorkspaceAlignment - 1) & -kWorkspaceAlignment);
    check(api_.cublasLtMatmul(handle_.get(), product_.get(), number(1), buffer(1), right_.get(),
                              buffer(0), left_.get(), number(0), buffer(2), result_.get(),
                              buffer(2), result_.get(), &algorithm_, workspace, kUsableBytes,
                              stream));
  }

 private:
  Object layout(std::int64_t batch, std::int64_t lines, std::int64_t length) const {
    Object object = create(api_.cublasLtMatrixLayoutCreate, api_.cublasLtMatrixLayoutDestroy,
                           wide_ ? kF64 : kF32, length, lines, length);
    set(api_.cublasLtMatrixLayoutSetAttribute, object, kBatchCount, static_cast<int>(batch));
    set(api_.cublasLtMatrixLayoutSetAttribute, object, kBatchStride, lines * length);
    return object;
  }

  void choose_algorithm() {
    constexpr std::uint32_t kAlignment = 16;  // All that a caller's tensor promises.
    const Object wishes =
        create(api_.cublasLtMatmulPreferenceCreate, api_.cublasLtMatmulPreferenceDestroy);
    const Blas::Set wish = api_.cublasLtMatmulPreferenceSetAttribute;
    set(wish, wishes, kMostWorkspace, kUsableBytes);
    for (int matrix = kAlignmentOfA; matrix <= kAlignmentOfD; ++matrix) {
      set(wish, wishes, matrix, kAlignment);
    }
    int found = 0;
    check(api_.cublasLtMatmulAlgoGetHeuristic(handle_.get(), product_.get(), right_.get(),
                                              left_.get(), result_.get(), result_.get(),
                                              wishes.get(), 1, &algorithm_, &found));
    if (found == 0) {
      fail(ErrorKind::device, "cuBLASLt cannot do a product of these sizes. Turn libraries off");
    }
  }

  const Blas& api_ = blas();
  bool wide_;
  Object handle_;
  Object product_;
  Object left_;
  Object right_;
  Object result_;
  Algorithm algorithm_{};
};

bool is_installed() {
  try {
    blas();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool has_library(const LibraryCall& call) {
  const char* wanted = std::getenv("TREADLE_LIBRARIES");  // NOLINT(concurrency-mt-unsafe)
  if (wanted != nullptr && std::string_view(wanted) == "0") return false;
  static const bool installed = is_installed();
  return installed && (call.dtype == DType::f32 || call.dtype == DType::f64);
}

std::unique_ptr<LibraryProduct> prepare(const LibraryCall& call,
                                        std::span<const std::int64_t> sizes) {
  return std::make_unique<Product>(call, sizes[0], sizes[1], sizes[2], sizes[3]);
}

}  // namespace treadle::cuda
