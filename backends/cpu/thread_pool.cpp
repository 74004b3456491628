#include "thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "allocator.h"
#include "float_mode.h"

namespace treadle::cpu {
namespace {

using Clock = std::chrono::steady_clock;

/// Two lines, since cores fetch them in pairs.
constexpr std::size_t kApart = 128;
constexpr int kPiecesPerShare = 63;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Spins for some microseconds at most, and then offers the core to whoever else needs it.
template <class Condition>
bool spin_for(const Condition& holds) {
  for (int i = 0; i < 512; ++i) {
    if (holds()) return true;
    relax();
  }
  std::this_thread::yield();
  return false;
}

/// What the caller announces: a task's number, and how many pieces its workgroups are cut into.
struct Round {
  std::uint64_t number : 48;
  std::uint64_t pieces : 16;  ///< 0 tells the threads to end.
};

/// The pieces of one thread's share that nobody has taken. In a later round than `round`, all are
/// free, so that nothing has to be reset.
struct Untaken {
  std::uint64_t round : 48;
  std::uint64_t first : 8;
  std::uint64_t end : 8;
};

static_assert(ThreadPool::kMaxThreads * kPiecesPerShare < 1 << 16);

}  // namespace

class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : shares_(threads), scratch_(threads) {
    workers_.reserve(threads);
    try {
      for (int thread = 1; thread < threads; ++thread)
        workers_.emplace_back(&Crew::serve, this, thread);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // The shares of threads that the system refused get stolen.
    }
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() { announce(0); }

  Scratch& scratch() { return scratch_; }

  bool is_asleep() const { return any_asleep_.load(); }

  void wake() {
    {
      const std::scoped_lock lock(mutex_);
      any_asleep_ = false;
      ++wakings_;
    }
    wake_.notify_all();
  }

  void run(const Task& task) {
    const std::int64_t pieces = std::min(task.workgroups, std::ssize(shares_) * kPiecesPerShare);
    task_ = scratch_.lend_to(task);
    announced_ += pieces;
    work(0, announce(pieces));
    while (!spin_for([&] { return finished_.load(std::memory_order_acquire) == announced_; })) {
    }
  }

 private:
  struct alignas(kApart) Share {
    std::atomic<Untaken> untaken{};
  };

  Round announce(std::uint64_t pieces) {
    const Round round{round_.load(std::memory_order_relaxed).number + 1U, pieces};
    round_.store(round);
    if (is_asleep()) wake();
    return round;
  }

  Round await_round_after(Round last) {
    const auto announced = [&] { return round_.load().number != last.number; };
    while (!announced()) {
      const auto deadline = Clock::now() + kSpinTime;
      while (Clock::now() < deadline) {
        if (spin_for(announced)) return round_.load();
      }
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&, before = wakings_] {
        if (wakings_ != before) return true;
        any_asleep_ = true;
        return announced();
      });
    }
    return round_.load();
  }

  void serve(int thread) {
    pthread_setname_np(pthread_self(), "treadle");
    const StandardMode mode;  // A thread starts with that of its maker.
    for (Round round = await_round_after({}); round.pieces != 0; round = await_round_after(round)) {
      work(thread, round);
    }
  }

  void work(int thread, Round round) {
    const int threads = static_cast<int>(shares_.size());
    for (int i = 0; i < threads; ++i) {
      if (const std::int64_t pieces = drain(thread, (thread + i) % threads, round); pieces > 0) {
        finished_.fetch_add(pieces, std::memory_order_release);
      }
    }
  }

  /// Runs what is left of `owner`'s share and counts the pieces. The owner takes them from the
  /// front, so that its workgroups ascend, and others from the back.
  std::int64_t drain(int thread, int owner, Round round) {
    const std::int64_t pieces = round.pieces;
    const std::int64_t base = pieces * owner / std::ssize(shares_);
    const std::uint64_t size = pieces * (owner + 1) / std::ssize(shares_) - base;
    std::atomic<Untaken>& untaken = shares_[owner].untaken;
    std::int64_t done = 0;
    for (;;) {
      Untaken seen = untaken.load(std::memory_order_relaxed);
      Untaken left = seen.round < round.number ? Untaken{round.number, 0, size} : seen;
      if (left.round != round.number || left.first == left.end) return done;
      const int count = static_cast<int>(left.end - left.first + 2) / 3;
      const std::int64_t first = base + (thread == owner ? left.first : left.end - count);
      thread == owner ? left.first += count : left.end -= count;
      if (!untaken.compare_exchange_weak(seen, left, std::memory_order_relaxed)) continue;
      // The round cannot end before these pieces do, so only now is `task_` safe to read.
      task_.run(thread, task_.workgroups * first / pieces,
                task_.workgroups * (first + count) / pieces, /*continues=*/done > 0);
      done += count;
    }
  }

  alignas(kApart) std::atomic<Round> round_{};
  Task task_;
  /// Pieces, over all rounds.
  alignas(kApart) std::atomic<std::int64_t> finished_ = 0;
  alignas(kApart) std::int64_t announced_ = 0;
  std::atomic<bool> any_asleep_ = false;
  std::mutex mutex_;
  std::uint64_t wakings_ = 0;  ///< The mutex guards it.
  std::condition_variable wake_;
  alignas(kApart) std::vector<Share> shares_;
  Scratch scratch_;
  std::vector<std::jthread> workers_;
};

void Scratch::reserve(std::int64_t bytes) {
  bytes = std::max(bytes, kWorkgroupAlignment);
  if (bytes <= stride_) return;
  const auto stride = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(bytes));
  block_ = allocate_memory(stride * threads_, kWorkgroupAlignment);
  stride_ = stride;
}

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

ThreadPool::~ThreadPool() {
  // A parent's threads do not exist in its child, and cannot be joined.
  if (crew_generation_ != fork_generation()) std::ignore = crew_.release();
}

void ThreadPool::prepare(std::int64_t workgroup_bytes) {
  if (crew_generation_ != fork_generation()) {
    std::ignore = std::exchange(crew_, std::make_unique<Crew>(threads_)).release();
    crew_generation_ = fork_generation();
  }
  crew_->scratch().reserve(workgroup_bytes);
}

void ThreadPool::run(const Task& task) {
  task.workgroups == 1 ? run_alone(task) : crew_->run(task);
}

void ThreadPool::run_alone(const Task& task) {
  crew_->scratch().lend_to(task).run(0, 0, task.workgroups);
}

bool ThreadPool::is_asleep() const { return crew_->is_asleep(); }
void ThreadPool::wake() { crew_->wake(); }

}  // namespace treadle::cpu
