#include <algorithm>
#include <functional>
#include <map>
#include <mutex>

#include "cuda/vendor.h"

namespace treadle::cuda {
namespace {

constexpr Status kDeviceAllocationFailed = 4004;
constexpr int kF32 = 0;
constexpr int kF16 = 2;
constexpr int kChannelsLast = 1;
constexpr int kCrossCorrelation = 1;
constexpr int kTensorCores = 1;
constexpr int kRelu = 1;
constexpr int kDropNan = 0;  // The fused call offers nothing else.
constexpr int kImplicitProduct = 1;

struct Dnn : Vendor {
  Dnn() : Vendor("cuDNN", "libcudnn.so.9", "cudnnGetErrorString", kDeviceAllocationFailed) {}

  using Create = Entry<Handle*>;
  using Destroy = Entry<Handle>;
  using Describe = Entry<Handle, int, int, int, int, int, int>;

  TREADLE_IMPORT_AS(cudnnCreate, Create);
  TREADLE_IMPORT_AS(cudnnDestroy, Destroy);
  TREADLE_IMPORT_AS(cudnnSetStream, Entry<Handle, CUstream>);
  TREADLE_IMPORT_AS(cudnnCreateTensorDescriptor, Create);
  TREADLE_IMPORT_AS(cudnnSetTensor4dDescriptor, Describe);
  TREADLE_IMPORT_AS(cudnnDestroyTensorDescriptor, Destroy);
  TREADLE_IMPORT_AS(cudnnCreateFilterDescriptor, Create);
  TREADLE_IMPORT_AS(cudnnSetFilter4dDescriptor, Describe);
  TREADLE_IMPORT_AS(cudnnDestroyFilterDescriptor, Destroy);
  TREADLE_IMPORT_AS(cudnnCreateConvolutionDescriptor, Create);
  TREADLE_IMPORT_AS(cudnnSetConvolution2dDescriptor,
                    Entry<Handle, int, int, int, int, int, int, int, int>);
  TREADLE_IMPORT_AS(cudnnSetConvolutionMathType, Entry<Handle, int>);
  TREADLE_IMPORT_AS(cudnnDestroyConvolutionDescriptor, Destroy);
  TREADLE_IMPORT_AS(cudnnCreateActivationDescriptor, Create);
  TREADLE_IMPORT_AS(cudnnSetActivationDescriptor, Entry<Handle, int, int, double>);
  TREADLE_IMPORT_AS(cudnnDestroyActivationDescriptor, Destroy);
  TREADLE_IMPORT_AS(
      cudnnConvolutionBiasActivationForward,
      Entry<Handle, const float*, Handle, void*, Handle, void*, Handle, int, void*, std::size_t,
            const float*, Handle, void*, Handle, void*, Handle, Handle, void*>);
};

const Dnn& dnn() {
  static const Dnn library;
  return library;
}

constexpr std::string_view kCapturing = "recording a convolution";

CUcontext current_context() {
  CUcontext context = nullptr;
  check(driver().cuCtxGetCurrent(&context), kCapturing);
  return context;
}

/// Turns calls into graphs, since each takes cuDNN longer on the host than on the GPU. A handle is
/// costly to make, so the calls in a context take turns with one.
class Recorder {
 public:
  static std::shared_ptr<Recorder> shared() {
    static std::mutex mutex;
    static std::map<CUcontext, std::weak_ptr<Recorder>> known;
    const std::scoped_lock lock(mutex);
    std::weak_ptr<Recorder>& entry = known[current_context()];
    std::shared_ptr<Recorder> recorder = entry.lock();
    if (!recorder) entry = recorder = std::make_shared<Recorder>();
    return recorder;
  }

  Recorder() { dnn().check(dnn().cudnnSetStream(handle_.get(), stream_.get())); }

  Owned<CUgraphExec> record(const std::function<Status(Handle)>& call) {
    const std::scoped_lock lock(turn_);
    check(driver().cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_RELAXED), kCapturing);
    const Status status = call(handle_.get());
    const auto end =
        +[](CUgraph* graph, CUstream stream) { return driver().cuStreamEndCapture(stream, graph); };
    const auto graph = make(context_, kCapturing, driver().cuGraphDestroy, end, stream_.get());
    dnn().check(status);
    return make(context_, kCapturing, driver().cuGraphExecDestroy,
                driver().cuGraphInstantiateWithFlags, graph.get(), 0ULL);
  }

 private:
  CUcontext context_ = current_context();
  Owned<CUstream> stream_ = make(context_, kCapturing, driver().cuStreamDestroy,
                                 driver().cuStreamCreate, unsigned{CU_STREAM_NON_BLOCKING});
  Object handle_ = dnn().create(dnn().cudnnCreate, dnn().cudnnDestroy);
  std::mutex turn_;
};

class Convolution final : public PreparedCall {
 public:
  Convolution(const LibraryCall::Convolution& call, std::span<const std::int64_t> sizes)
      : images_(tensor(sizes.first<4>())),
        bias_(tensor(std::array<std::int64_t, 4>{1, 1, 1, sizes.back()})),
        result_(tensor(sizes.last<4>())) {
    api_.check(api_.cudnnSetFilter4dDescriptor(filters_.get(), kF16, kChannelsLast, sizes[4],
                                               sizes[7], sizes[5], sizes[6]));
    api_.check(api_.cudnnSetConvolution2dDescriptor(
        sliding_.get(), call.padding[0], call.padding[1], call.strides[0], call.strides[1], 1, 1,
        kCrossCorrelation, kF32));
    api_.check(api_.cudnnSetConvolutionMathType(sliding_.get(), kTensorCores));
    api_.check(api_.cudnnSetActivationDescriptor(relu_.get(), kRelu, kDropNan, 0));
  }

  /// Its buffers lie in the arena or among the weights, and so seldom move.
  void launch(std::span<const std::int64_t> addresses, CUstream stream) override {
    if (!std::ranges::equal(addresses, recorded_for_)) {
      graph_ = recorder_->record([&](Handle handle) { return call(handle, addresses); });
      recorded_for_.assign(addresses.begin(), addresses.end());
    }
    check(driver().cuGraphLaunch(graph_.get(), stream), "launching a convolution");
  }

 private:
  Status call(Handle handle, std::span<const std::int64_t> addresses) const {
    static constexpr float kOne = 1;
    static constexpr float kZero = 0;
    const auto buffer = [&](int index) { return std::bit_cast<void*>(addresses[index]); };
    return api_.cudnnConvolutionBiasActivationForward(
        handle, &kOne, images_.get(), buffer(0), filters_.get(), buffer(1), sliding_.get(),
        kImplicitProduct, workspace_at(addresses[4]), kUsableBytes, &kZero, result_.get(),
        buffer(3), bias_.get(), buffer(2), relu_.get(), result_.get(), buffer(3));
  }

  Object tensor(std::span<const std::int64_t, 4> shape) const {
    Object object =
        api_.create(api_.cudnnCreateTensorDescriptor, api_.cudnnDestroyTensorDescriptor);
    api_.check(api_.cudnnSetTensor4dDescriptor(object.get(), kChannelsLast, kF16, shape[0],
                                               shape[3], shape[1], shape[2]));
    return object;
  }

  const Dnn& api_ = dnn();
  std::shared_ptr<Recorder> recorder_ = Recorder::shared();
  Owned<CUgraphExec> graph_;
  std::vector<std::int64_t> recorded_for_;
  Object images_;
  Object bias_;
  Object result_;
  Object filters_ =
      api_.create(api_.cudnnCreateFilterDescriptor, api_.cudnnDestroyFilterDescriptor);
  Object sliding_ =
      api_.create(api_.cudnnCreateConvolutionDescriptor, api_.cudnnDestroyConvolutionDescriptor);
  Object relu_ =
      api_.create(api_.cudnnCreateActivationDescriptor, api_.cudnnDestroyActivationDescriptor);
};

}  // namespace

void open_dnn() { dnn(); }

std::unique_ptr<PreparedCall> prepare_convolution(const LibraryCall::Convolution& convolution,
                                                  std::span<const std::int64_t> sizes) {
  return std::make_unique<Convolution>(convolution, sizes);
}

}  // namespace treadle::cuda
