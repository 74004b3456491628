#include "base/fork.h"

#include <pthread.h>

#include <chrono>
#include <ctime>
#include <thread>

#include "treadle/interruption.h"

namespace treadle {
namespace {

/// Each thread with a `NoFork` reads it, and a fork writes it. Writers go first, or busy threads
/// would keep a fork waiting for ever.
constexpr pthread_rwlock_t kOpenGate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = kOpenGate;
thread_local int depth = 0;
thread_local bool has_closed = false;
unsigned generation = 1;

/// A thread that forks inside a `NoFork` is in a driver that starts a program, and passes by. The
/// wait ends in any case, since a driver may itself be waiting for the thread that forks.
void before_fork() {
  constexpr int kMostSeconds = 20;
  const timespec deadline{std::time(nullptr) + kMostSeconds, 0};
  has_closed = depth == 0 && pthread_rwlock_timedwrlock(&gate, &deadline) == 0;
}

void in_parent() {
  if (has_closed) pthread_rwlock_unlock(&gate);
}

void in_child() {
  ++generation;
  if (depth == 0) gate = kOpenGate;
}

[[gnu::constructor]] void watch_forks() { pthread_atfork(before_fork, in_parent, in_child); }

}  // namespace

unsigned fork_generation() { return generation; }

void NoFork::begin() {
  if (depth++ == 0) pthread_rwlock_rdlock(&gate);
}

void NoFork::end() {
  if (--depth == 0) pthread_rwlock_unlock(&gate);
}

void Turn::lock() {
  while (!try_lock()) {
    Interruption::check();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace treadle
