#pragma once

#include <atomic>
#include <mutex>

/// A forked child has only the thread that forked, and must find no lock held by another.
namespace treadle {

/// 1 in the first process, and one more in each forked child.
unsigned fork_generation();

/// While one lives, a fork in another thread waits. So it must not span a user's function, nor wait
/// for a thread that has yet to make one.
class NoFork {
 public:
  NoFork() { begin(); }
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork() { end(); }

 private:
  friend class Mutex;
  static void begin();
  static void end();
};

/// Guards data. Holding it is a `NoFork`, so a child finds it free and the data whole.
class Mutex {
 public:
  void lock() {
    NoFork::begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    NoFork::end();
  }

 private:
  std::mutex mutex_;
};

/// Keeps threads from doing the same long work at once. A fork does not wait for it, and a child
/// finds it free, so the holder changes shared data only inside a `NoFork`.
class Turn {
 public:
  /// The wait can be interrupted.
  void lock();
  bool try_lock() {
    return holder_.exchange(fork_generation(), std::memory_order_acquire) != fork_generation();
  }
  void unlock() { holder_.store(0, std::memory_order_release); }

 private:
  std::atomic<unsigned> holder_ = 0;  ///< The generation of the process that holds it.
};

}  // namespace treadle
