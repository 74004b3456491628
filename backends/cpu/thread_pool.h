#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "base/fork.h"
#include "codegen/llvm_abi.h"

namespace treadle::cpu {

/// One launch of a kernel.
struct Task {
  CpuKernel kernel = nullptr;
  const std::int64_t* arguments = nullptr;
  std::int64_t workgroups = 0;
  /// Thread `t` has its workgroup memory at `memory + t * memory_stride`.
  std::byte* memory = nullptr;
  std::int64_t memory_stride = 0;

  /// `continues` if the thread has run other workgroups of this launch, and nothing since.
  void run(int thread, std::int64_t first, std::int64_t end, bool continues = false) const {
    std::byte* const own = memory + thread * memory_stride;
    if (!continues) std::memset(own, 0, sizeof(std::int64_t));
    kernel(arguments, own, first, end);
  }
};

/// Workgroup memory for some threads. It only grows.
class Scratch {
 public:
  explicit Scratch(int threads) : threads_(threads) {}

  /// Gives each thread at least so many bytes.
  void reserve(std::int64_t bytes);
  Task lend_to(Task task) const {
    task.memory = static_cast<std::byte*>(block_.get());
    task.memory_stride = stride_;
    return task;
  }

 private:
  int threads_;
  std::int64_t stride_ = 0;
  std::shared_ptr<void> block_;
};

/// Threads that help one caller at a time, which holds the pool as it would a mutex. They spin
/// between tasks, so a sequence of tasks wakes them once, and they sleep soon after the last.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;
  /// Long enough to bridge an uneven task, or the caller's own work between two runs.
  static constexpr auto kSpinTime = std::chrono::microseconds(500);

  /// The caller counts as thread 0. The others start when they are first needed.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  bool try_lock() { return threads_ > 1 && turn_.try_lock(); }
  void unlock() { turn_.unlock(); }
  /// Comes before `run`, with the workgroup memory that its tasks need.
  void prepare(std::int64_t workgroup_bytes);
  /// Returns when every workgroup has run. It waits for no thread that has not taken any.
  void run(const Task& task);
  /// As `run`, on the caller's thread alone.
  void run_alone(const Task& task);
  bool is_asleep() const;
  /// Has the threads spin again. `run` does so too.
  void wake();

 private:
  class Crew;

  int threads_;
  Turn turn_;
  std::unique_ptr<Crew> crew_;
  unsigned crew_generation_ = 0;
};

}  // namespace treadle::cpu
