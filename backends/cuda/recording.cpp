#include "cuda/recording.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "cuda/blas.h"

namespace treadle::cuda {
namespace {

constexpr std::string_view kRecording = "recording kernels";

/// A command that has work to do, with its arguments as the driver takes them.
class Launch {
 public:
  Launch(Command command, std::size_t number)
      : command_(std::move(command)), number_(number), arguments_(command_.buffers.size()) {
    if (command_.workgroups > std::numeric_limits<int>::max()) {
      fail(ErrorKind::memory, "a tensor is too large for a GPU's memory: its kernel needs ",
           command_.workgroups, " workgroups. Use smaller inputs");
    }
    arguments_.insert(arguments_.end(), command_.scalars.begin(), command_.scalars.end());
    if (command_.library) {
      product_ = prepare(*command_.library, command_.scalars);
    } else {
      maps_.resize(function().box_maps.size());
    }
    pointers_.resize(arguments_.size() + maps_.size());
  }

  bool is_cooperative() const { return command_.cooperative; }
  bool is_library_call() const { return product_ != nullptr; }
  void call_library(CUstream stream) { product_->launch(arguments_, stream); }

  std::size_t number() const { return number_; }

  /// Returns whether any argument changed.
  bool bind(std::span<void* const> slots) {
    bool changed = false;
    for (std::size_t i = 0; i < command_.buffers.size(); ++i) {
      const auto [slot, offset, bytes] = command_.buffers[i];
      const std::int64_t address = reinterpret_cast<std::intptr_t>(slots[slot]) + offset;
      changed |= std::exchange(arguments_[i], address) != address;
    }
    return changed;
  }

  /// Brings the descriptions of its matrices up to date with the arguments.
  void encode_maps() {
    for (std::size_t i = 0; i < maps_.size(); ++i)
      maps_[i] = encode(function().box_maps[i], arguments_);
  }

  CUDA_KERNEL_NODE_PARAMS parameters() {
    const auto address = [](auto& value) -> void* { return &value; };
    std::ranges::transform(
        maps_, std::ranges::transform(arguments_, pointers_.begin(), address).out, address);
    return {.func = function().handle,
            .gridDimX = static_cast<unsigned>(command_.workgroups),
            .gridDimY = static_cast<unsigned>(function().parts),
            .gridDimZ = 1,
            .blockDimX = static_cast<unsigned>(command_.threads),
            .blockDimY = 1,
            .blockDimZ = 1,
            .sharedMemBytes = static_cast<unsigned>(command_.workgroup_bytes),
            .kernelParams = pointers_.data()};
  }

 private:
  const Function& function() const { return static_cast<const Function&>(*command_.kernel); }

  Command command_;
  std::size_t number_;
  std::vector<std::int64_t> arguments_;
  std::vector<CUtensorMap> maps_;
  std::vector<void*> pointers_;
  std::unique_ptr<LibraryProduct> product_;
};

/// A graph whose nodes run one after another.
class Chain {
 public:
  explicit Chain(CUcontext context)
      : context_(context),
        graph_(make(context, kRecording, driver().cuGraphDestroy, driver().cuGraphCreate, 0U)) {}

  void add(Launch& launch, bool overlap) {
    const CUDA_KERNEL_NODE_PARAMS parameters = launch.parameters();
    CUgraphNode node = nullptr;
    check(driver().cuGraphAddKernelNode(&node, graph_.get(), nullptr, 0, &parameters), kRecording);
    constexpr CUgraphEdgeData kProgrammatic{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                            .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    if (launch.is_cooperative()) {
      const CUkernelNodeAttrValue on{.cooperative = 1};
      check(driver().cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &on),
            kRecording);
    }
    // A kernel that needs all the cores has them to itself.
    const bool follows_one = std::exchange(last_is_cooperative_, launch.is_cooperative());
    link(node, overlap && !follows_one && !last_is_cooperative_ ? &kProgrammatic : nullptr);
  }

  void add(CUevent event) {
    CUgraphNode node = nullptr;
    check(driver().cuGraphAddEventRecordNode(&node, graph_.get(), nullptr, 0, event), kRecording);
    link(node, nullptr);
  }

  void instantiate() {
    executable_ = make(context_, kRecording, driver().cuGraphExecDestroy,
                       driver().cuGraphInstantiateWithFlags, graph_.get(), 0ULL);
  }

  void update(std::size_t node, Launch& launch) {
    launch.encode_maps();
    const CUDA_KERNEL_NODE_PARAMS parameters = launch.parameters();
    check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), nodes_[node], &parameters),
          "binding a kernel's arguments");
  }

  std::size_t size() const { return nodes_.size(); }
  void launch(CUstream stream) {
    if (size() > 0) check(driver().cuGraphLaunch(executable_.get(), stream), "launching kernels");
  }

 private:
  void link(CUgraphNode node, const CUgraphEdgeData* edge) {
    if (!nodes_.empty()) {
      check(driver().cuGraphAddDependencies(graph_.get(), &nodes_.back(), &node, edge, 1),
            kRecording);
    }
    nodes_.push_back(node);
  }

  CUcontext context_;
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
  std::vector<CUgraphNode> nodes_;
  bool last_is_cooperative_ = false;
};

/// Chains, with a call of a library between each two. Such calls are long enough to hide their
/// launch, and inside a graph they would have to be captured anew whenever an argument moved.
class Sequence {
 public:
  explicit Sequence(CUcontext context) : context_(context) { chains_.emplace_back(context); }

  /// `launch` must stay where it is.
  void add(Launch& launch, bool overlap) {
    places_.emplace_back(chains_.size() - 1, chains_.back().size());
    if (!launch.is_library_call()) return chains_.back().add(launch, overlap);
    calls_.push_back(&launch);
    chains_.emplace_back(context_);
  }
  void add(CUevent event) { chains_.back().add(event); }
  void instantiate() { std::ranges::for_each(chains_, &Chain::instantiate); }

  /// Takes over the new arguments of the launch that was added as `number`.
  void update(std::size_t number, Launch& launch) {
    const auto [chain, node] = places_[number];
    if (!launch.is_library_call()) chains_[chain].update(node, launch);
  }

  void launch(CUstream stream) {
    for (std::size_t i = 0; i < chains_.size(); ++i) {
      chains_[i].launch(stream);
      if (i < calls_.size()) calls_[i]->call_library(stream);
    }
  }
  void run(CUstream stream) {
    launch(stream);
    check(driver().cuStreamSynchronize(stream), "running kernels");
  }

 private:
  CUcontext context_;
  std::vector<Chain> chains_;
  std::vector<Launch*> calls_;
  std::vector<std::pair<std::size_t, std::size_t>> places_;
};

class GraphRecording final : public Recording {
 public:
  GraphRecording(CUcontext context, std::shared_ptr<Queue> queue, std::vector<Command> commands,
                 bool overlap)
      : context_(context),
        queue_(std::move(queue)),
        commands_(commands.size()),
        // A blocking stream, so that what the caller queued on the default stream comes first.
        stream_(make(context, kRecording, driver().cuStreamDestroy, driver().cuStreamCreate,
                     unsigned{CU_STREAM_DEFAULT})),
        sequence_(context) {
    for (std::size_t i = 0; i < commands.size(); ++i) {
      if (commands[i].workgroups > 0) launches_.emplace_back(std::move(commands[i]), i);
    }
    for (Launch& launch : launches_) sequence_.add(launch, overlap);
    sequence_.instantiate();
  }

  void run(std::span<void* const> slots) override {
    const Current current(context_);
    bind(slots);
    queue_->join(nullptr);
    sequence_.run(stream_.get());
  }

  void submit(std::span<void* const> slots, std::int64_t times) override {
    const Current current(context_);
    bind(slots);
    queue_->join(nullptr);
    for (; times > 0; --times) sequence_.launch(nullptr);
  }

  std::vector<double> profile(std::span<void* const> slots) override {
    const Current current(context_);
    bind(slots);
    queue_->join(nullptr);
    Sequence timed(context_);
    std::vector<Owned<CUevent>> events;
    const auto mark = [&] {
      events.push_back(
          make(context_, kRecording, driver().cuEventDestroy, driver().cuEventCreate, 0U));
      timed.add(events.back().get());
    };
    mark();
    for (Launch& launch : launches_) {
      timed.add(launch, /*overlap=*/false);
      mark();
    }
    timed.instantiate();
    timed.run(stream_.get());

    std::vector<double> seconds(commands_);
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      float milliseconds = 0;
      check(driver().cuEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()),
            "timing kernels");
      seconds[launches_[i].number()] = milliseconds / 1e3;
    }
    return seconds;
  }

 private:
  void bind(std::span<void* const> slots) {
    // After a failure, a node may lag behind the arguments of its launch.
    const bool trusted = std::exchange(in_step_, false);
    for (std::size_t i = 0; i < launches_.size(); ++i) {
      if (launches_[i].bind(slots) || !trusted) sequence_.update(i, launches_[i]);
    }
    in_step_ = true;
  }

  CUcontext context_;
  std::shared_ptr<Queue> queue_;
  std::size_t commands_;
  Owned<CUstream> stream_;
  Sequence sequence_;
  std::vector<Launch> launches_;
  bool in_step_ = true;
};

}  // namespace

std::unique_ptr<Recording> record_graph(CUcontext context, std::shared_ptr<Queue> queue,
                                        std::vector<Command> commands, bool overlap) {
  const Current current(context);
  return std::make_unique<GraphRecording>(context, std::move(queue), std::move(commands), overlap);
}

}  // namespace treadle::cuda
