#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/executable.h"
#include "runtime/script.h"

namespace treadle {

/// `Device::allocate`, with an error that says what the memory was for.
std::shared_ptr<void> allocate(Device& device, std::int64_t bytes, std::string_view purpose,
                               Placement placement = Placement::device);

/// What a user's kernel has reported: an index in the low half of the word, and in the high half
/// the place in `sites`, counted from 1, of the access that refused it.
std::string describe_fault(std::int64_t report, std::span<const std::string> sites);

/// An executable for one binding of its sizes: planned and recorded. The arena, inputs and outputs
/// are slots of the recordings, so none of them is fixed. One thread uses it at a time.
class Instance {
 public:
  Instance(std::shared_ptr<const Executable> executable, Bindings sizes);

  struct Output {
    DType dtype = DType::f32;
    std::vector<std::int64_t> sizes;
    std::int64_t bytes = 0;
    /// The donated input in whose memory it is left, or -1. With one, its own binding is ignored.
    int donor = -1;
  };
  std::span<const Output> outputs() const { return outputs_; }
  const Executable& executable() const { return *executable_; }
  const Bindings& sizes() const { return sizes_; }

  /// The memory is the device's, aligned as kernels need it.
  void bind_input(int number, const void* data);
  void bind_output(int number, void* data) { slots_[first_output_ + number] = data; }

 private:
  friend class Context;

  std::vector<Address> assign_addresses(const ArenaPlan& plan);

  std::shared_ptr<const Executable> executable_;
  Bindings sizes_;
  std::vector<Output> outputs_;
  std::int64_t arena_bytes_ = 0;
  std::int64_t weight_bytes_ = 0;
  std::int64_t output_bytes_ = 0;
  std::vector<void*> slots_;
  int first_output_ = 0;
  std::unique_ptr<Script> script_;
};

struct HostInput {
  const void* data;
  std::int64_t bytes;
  DType dtype;
};

/// The memory that one run at a time writes. A steady run allocates nothing.
class Context {
 public:
  /// With a `limit`, it refuses an instance whose weights, arena and outputs take more bytes.
  explicit Context(std::shared_ptr<Device> device, std::int64_t limit = 0)
      : device_(std::move(device)), limit_(limit) {}

  /// Whether kernels can read a tensor that lies at `data` on the device.
  bool is_aligned(const void* data, DType dtype) const;
  /// Where kernels can read host memory: the place itself, or else a copy that this context holds.
  const void* stage_input(int number, const HostInput& input);
  /// Device memory that this context holds for an input or an output.
  void* stage_input(int number, std::int64_t bytes);
  void* stage_output(int number, std::int64_t bytes);
  void reserve(std::int64_t arena_bytes, std::size_t checks);
  void reserve(const Instance& instance);
  /// Writes all of an arena in host memory, so that its pages do not fault during a run.
  void touch();

  /// Gives back what recent requests have had no use for. Call it between two requests.
  void trim() noexcept;
  /// Makes `trim` spare what it holds now.
  void keep();
  std::int64_t held_bytes() const;

  /// Runs to the end, and then throws if an index was out of range.
  void run(Instance& instance);
  /// Queues a run, and need not wait for it. Nothing reports its faults, so its indices must be
  /// known to be in range. Until the device has been waited for, the context may only `submit`
  /// more, of instances that it has reserved for.
  void submit(Instance& instance);
  /// Runs, and gives the time that each step took.
  StepTimes profile(Instance& instance);

 private:
  struct Memory {
    std::shared_ptr<void> data;
    std::int64_t bytes = 0;
    std::int64_t wanted = 0;  ///< The most that a recent request has asked for.
    std::int64_t kept = 0;    ///< Up to this size it is never given back.
  };

  void* grow(Memory& memory, std::int64_t bytes, std::string_view purpose,
             Placement placement = Placement::device);
  void bind(Instance& instance);
  void play(Instance& instance, std::span<StepTime> times);
  void check(const Instance& instance) const;

  std::shared_ptr<Device> device_;
  std::int64_t limit_;
  int requests_ = 0;  ///< Those that count as recent.
  bool large_is_usual_ = false;
  Memory arena_;
  Memory status_;
  std::vector<Memory> inputs_;
  std::vector<Memory> outputs_;
  std::vector<std::byte> staging_;  ///< For host functions.
};

}  // namespace treadle
