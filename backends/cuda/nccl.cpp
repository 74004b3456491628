#include "cuda/nccl.h"

#include <algorithm>
#include <array>
#include <utility>

namespace treadle::cuda {
namespace {

constexpr std::string_view kExchanging = "exchanging with other ranks";

// The little of NCCL's stable interface that is used here.
using Communicator = void*;
struct UniqueId {
  std::array<char, 128> bytes;
};
constexpr int kBytes = 1;

int type_for_nccl(DType dtype) {
  switch (dtype) {
    case DType::i32: return 2;
    case DType::u32: return 3;
    case DType::i64: return 4;
    case DType::u64: return 5;
    case DType::f32: return 7;
    case DType::f64: return 8;
    default: bug("a narrow type is reduced");
  }
}

int operation_for_nccl(Fn fn) {
  if (fn == Fn::add) return 0;
  return fn == Fn::max ? 2 : 3;
}

struct Nccl : Library {
  Nccl() : Library("libnccl.so.2", "install NCCL 2") {}

  template <class... Parameters>
  using Function = int (*)(Parameters...);
  /// From, to, count, type, and the operation or the root.
  using Collective = Function<const void*, void*, std::size_t, int, int, Communicator, CUstream>;

  TREADLE_IMPORT_AS(ncclGetErrorString, const char* (*)(int));
  TREADLE_IMPORT_AS(ncclGetUniqueId, Function<UniqueId*>);
  TREADLE_IMPORT_AS(ncclCommInitRank, Function<Communicator*, int, UniqueId, int>);
  TREADLE_IMPORT_AS(ncclGroupStart, Function<>);
  TREADLE_IMPORT_AS(ncclGroupEnd, Function<>);
  TREADLE_IMPORT_AS(ncclAllReduce, Collective);
  TREADLE_IMPORT_AS(ncclReduceScatter, Collective);
  TREADLE_IMPORT_AS(ncclBroadcast, Collective);
  TREADLE_IMPORT_AS(ncclAllGather,
                    Function<const void*, void*, std::size_t, int, Communicator, CUstream>);
};

const Nccl& nccl() {
  static const Nccl library;
  return library;
}

void check_nccl(int status) {
  if (status == 0) return;
  fail(ErrorKind::device, "NCCL failed: ", nccl().ncclGetErrorString(status));
}

/// Exchanges have a stream of their own, which events tie to the device's queue. Like the context,
/// the communicator is never destroyed: that would wait for ranks that may have gone.
class NcclLink final : public Link {
 public:
  NcclLink(CUcontext context, std::shared_ptr<Queue> queue, const UniqueId& id, int rank, int size)
      : context_(context),
        queue_(std::move(queue)),
        stream_(make(context, kExchanging, driver().cuStreamDestroy, driver().cuStreamCreate,
                     unsigned{CU_STREAM_NON_BLOCKING})) {
    check_nccl(nccl().ncclCommInitRank(&communicator_, size, id, rank));
  }

  std::unique_ptr<Channel> open_channel() override {
    const Current current(context_);
    return std::make_unique<NcclChannel>(*this);
  }

 private:
  class NcclChannel final : public Channel {
   public:
    explicit NcclChannel(NcclLink& link)
        : link_(link),
          event_(make(link.context_, kExchanging, driver().cuEventDestroy, driver().cuEventCreate,
                      unsigned{CU_EVENT_DISABLE_TIMING})) {}

    void start(const Exchange& exchange, HostTensors inputs, HostTensors outputs) override {
      const Current current(link_.context_);
      CUstream stream = link_.stream_.get();
      link_.queue_->join(nullptr);
      check(driver().cuEventRecord(event_.get(), nullptr), kExchanging);
      check(driver().cuStreamWaitEvent(stream, event_.get(), 0), kExchanging);
      // A group is one kernel, however many tensors it has. It must be ended even after a failure.
      int status = nccl().ncclGroupStart();
      for (std::size_t i = 0; i < inputs.size() && status == 0; ++i) {
        status = link_.enqueue(exchange, inputs[i], outputs[i]);
      }
      check_nccl(std::max(nccl().ncclGroupEnd(), status));
      check(driver().cuEventRecord(event_.get(), stream), kExchanging);
    }

    void finish() override {
      const Current current(link_.context_);
      link_.queue_->join(nullptr);
      check(driver().cuStreamWaitEvent(nullptr, event_.get(), 0), kExchanging);
    }

   private:
    NcclLink& link_;
    Owned<CUevent> event_;
  };

  int enqueue(const Exchange& exchange, const HostTensor& input, const HostTensor& output) {
    if (exchange.kind == Exchange::Kind::all_gather) {
      return nccl().ncclAllGather(input.data, output.data, input.bytes(), kBytes, communicator_,
                                  stream_.get());
    }
    if (exchange.kind == Exchange::Kind::broadcast) {
      return nccl().ncclBroadcast(input.data, output.data, input.bytes(), kBytes, exchange.root,
                                  communicator_, stream_.get());
    }
    const auto reduce = exchange.keeps_shape() ? nccl().ncclAllReduce : nccl().ncclReduceScatter;
    return reduce(input.data, output.data, output.count(), type_for_nccl(input.dtype),
                  operation_for_nccl(exchange.fn), communicator_, stream_.get());
  }

  CUcontext context_;
  std::shared_ptr<Queue> queue_;
  Owned<CUstream> stream_;
  Communicator communicator_ = nullptr;
};

}  // namespace

std::string nccl_identity(CUdevice device) {
  try {
    nccl();
  } catch (const Error&) {
    return "";
  }
  CUuuid uuid{};
  check(driver().cuDeviceGetUuid(&uuid, device), kExchanging);
  return {uuid.bytes, sizeof uuid.bytes};
}

std::string nccl_invitation() {
  UniqueId id{};
  check_nccl(nccl().ncclGetUniqueId(&id));
  return {id.bytes.begin(), id.bytes.end()};
}

std::unique_ptr<Link> nccl_connect(CUcontext context, std::shared_ptr<Queue> queue,
                                   const std::string& invitation, int rank, int size) {
  UniqueId id{};
  invitation.copy(id.bytes.data(), id.bytes.size());
  const Current current(context);
  return std::make_unique<NcclLink>(context, std::move(queue), id, rank, size);
}

}  // namespace treadle::cuda
