#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "api/programs.h"
#include "runtime/context.h"

namespace treadle {

struct Held;
class StageInstances;

/// Serves one request at a time. It remembers how it served each of the recent shapes, so that a
/// steady run is a look-up and a submission.
class Worker {
 public:
  Worker(const Setup& setup, std::shared_ptr<Programs> programs)
      : setup_(setup),
        programs_(std::move(programs)),
        context_(setup.device.device, setup.options.memory_limit) {}

  Context& context() { return context_; }
  const std::shared_ptr<Programs>& programs() const { return programs_; }
  /// Turns to other programs, and keeps its memory.
  void use(const std::shared_ptr<Programs>& programs) {
    if (programs == programs_) return;
    instances_.clear();
    cost_ = 0;
    stage_instances_.reset();
    programs_ = programs;
  }

  std::vector<Tensor> run(std::span<const Feed> feeds, std::span<const std::string> outputs);
  /// Has each output written where `destination` says, in the device's memory.
  void run(std::span<const Feed> feeds, std::span<const std::string> outputs,
           const std::function<void*(int, const Instance::Output&)>& destination);
  /// Only for a model that has sequences or optionals.
  std::vector<PortValue> run_values(const std::map<std::string, PortValue>& feeds,
                                    std::span<const std::string> outputs);
  Plan profile(std::span<const Feed> feeds, std::span<const std::string> outputs, int repeats);
  /// Takes the runs of `Shipped::rehearsals` through these stages.
  void rehearse(Stages& stages);
  /// Takes all the memory that a request of up to these sizes needs, its outputs aside.
  void reserve(const Request& largest, std::int64_t arena_bytes);

 private:
  struct Entry {
    std::shared_ptr<const Variant> variant;
    std::optional<Instance> instance;  ///< Stages have their own.
    std::uint64_t last_use;
  };

  /// Calls `work` with the entry for a request, and with a direct one if its data is `Untamed`.
  template <class Work>
  auto serve(std::span<const Feed> feeds, std::span<const std::string> outputs, const Work& work);
  Entry& entry_for(std::span<const std::string> outputs, bool direct);
  std::vector<Tensor> run(Entry& entry);
  void run(Entry& entry, const std::function<void*(int, const Instance::Output&)>& destination);
  Plan profile(Entry& entry, int repeats);
  Instance& bind_feeds(Entry& entry);
  /// With `timed`, it leaves there the plan of this run, with its times.
  std::vector<Held> run_stages(Stages& stages, Plan* timed = nullptr);
  Plan profile_stages(Stages& stages, int repeats);
  bool has_fed_values(const Variant& variant);
  void read_input(int input, std::vector<std::byte>& bytes) const;
  const void* stage(int input);
  void stage_outputs(Instance& instance);

  const Setup& setup_;
  std::shared_ptr<Programs> programs_;
  Context context_;
  /// By the bytes of the inputs' shapes and the outputs' names.
  std::unordered_multimap<std::string, Entry> instances_;
  std::size_t cost_ = 0;  ///< Of their recordings.
  std::uint64_t uses_ = 0;
  std::shared_ptr<StageInstances> stage_instances_;

  // These describe the current request, and are kept for their capacity.
  std::vector<const TensorView*> tensors_;
  std::string key_;
  std::vector<std::byte> value_;
};

}  // namespace treadle
