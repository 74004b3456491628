#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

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

  void run(int thread, std::int64_t first, std::int64_t end) const {
    kernel(arguments, memory + thread * memory_stride, first, end);
  }
};

/// Threads that help one caller at a time, which holds the pool as it would a mutex. They spin
/// between tasks, so a sequence of tasks wakes them once, and they sleep soon after the last.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  /// The caller counts as thread 0.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }
  bool try_lock();
  void unlock() { holder_.store(0, std::memory_order_release); }
  /// Returns when every workgroup has run. It waits for no thread that has not taken any.
  void run(const Task& task);

 private:
  class Crew;

  int threads_;
  /// The generation of the process that holds the pool, so that a forked child finds it free.
  std::atomic<unsigned> holder_ = 0;
  std::unique_ptr<Crew> crew_;
  unsigned crew_generation_;
};

}  // namespace treadle::cpu
