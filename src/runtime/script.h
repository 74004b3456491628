#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/executable.h"

namespace treadle {

/// What a step took, over all the times that a run came to it.
struct StepTime {
  double seconds = 0;
  std::int64_t launches = 0;

  StepTime operator+(const StepTime& other) const {
    return {seconds + other.seconds, launches + other.launches};
  }
};
using StepTimes = std::vector<StepTime>;

/// What one run gives to the parts of a script.
struct Run {
  std::span<void* const> slots;
  /// Host memory through which the tensors of host functions travel.
  std::byte* staging = nullptr;
  /// Throws if a kernel has found a fault. It is called before the host acts on any result.
  std::function<void()> check;
  /// If it is not empty, each step's time is added to it.
  std::span<StepTime> times;
};

/// A program for one binding of its sizes, as a tree: recordings of straight segments, joined by
/// loops, branches and calls of host functions. Most are one segment.
class Script {
 public:
  class Part;

  /// `addresses` has one for each of the program's buffers.
  Script(const Executable& executable, const Bindings& sizes, const ArenaPlan& plan,
         std::span<const Address> addresses);
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;
  ~Script();

  std::int64_t staging_bytes() const { return staging_bytes_; }
  /// Runs to the end, or without `wait` until its last kernels are queued. It allocates nothing,
  /// unless it is timed.
  void play(const Run& run, bool wait = true);

 private:
  std::unique_ptr<Part> root_;
  std::int64_t staging_bytes_ = 0;
};

}  // namespace treadle
