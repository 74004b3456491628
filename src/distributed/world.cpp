#include "distributed/world.h"

#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <thread>
#include <utility>

#include "base/fork.h"

namespace treadle {
namespace {

/// `deed`, without most of a long list of tensors, but with the place where `other` differs.
std::string abridged(const std::string& deed, const std::string& other) {
  constexpr std::size_t kMostLetters = 120;
  const std::size_t same = std::ranges::mismatch(deed, other).in1 - deed.begin();
  const std::size_t tail = deed.rfind(World::kLastResort);
  std::string text = deed.substr(0, same <= tail ? tail : std::string::npos);
  if (const std::size_t end = text.find("], ", same + kMostLetters); end != std::string::npos) {
    text.replace(end + 3, std::string::npos, "...");
  }
  const std::size_t first = text.find("], ");
  if (const std::size_t last = text.rfind("], ", same);
      same > kMostLetters && first < last && last < same) {
    text.replace(first + 3, last - first - 2, "...");
  }
  return text;
}

}  // namespace

World::Meeting::Meeting(std::string deed, std::function<void(Mpi&)> work)
    : deed_(std::move(deed)), signature_(std::hash<std::string>()(deed_)), work_(std::move(work)) {}

World* World::get() {
  // It is never destroyed, since it takes part in the process's exit.
  static World* const world = launcher() ? new World(*launcher()) : nullptr;
  return world;
}

World::World(const Launcher& launcher)
    : mpi_(launcher, [] { get()->leave(); }), generation_(fork_generation()) {
  on_exit(at_exit, this);
}

/// A rank that fails does not wait for the others. Its launcher ends them, once it is gone.
void World::at_exit(int status, void* world) {
  World& self = *static_cast<World*>(world);
  if (self.generation_ != fork_generation()) return;
  if (status == 0) return self.mpi_.finalize();
  std::fprintf(stderr, "treadle: rank %d of %d ends with status %d, which ends the job\n",
               self.rank(), self.size(), status);
}

/// Ranks that still expect this one at an exchange learn that it will not come, and report that.
void World::leave() noexcept {
  try {
    hold({"has ended", [&](Mpi&) { failure_ = "MPI has been finalized"; }});
  } catch (const std::exception&) {
    return;
  }
}

void World::start(Meeting& meeting, bool overlap) {
  if (generation_ != fork_generation()) {
    fail(ErrorKind::unsupported,
         "a forked process is no rank, and cannot exchange with the others");
  }
  const std::scoped_lock lock(mutex_);
  if (overlap && !has_thread_) {
    // MPI moves data only while a thread is inside it.
    std::thread([this] {
      pthread_setname_np(pthread_self(), "treadle ranks");
      for (std::unique_lock own(mutex_);; run_next(own)) {
        changed_.wait(own, [&] { return !busy_ && !queue_.empty(); });
      }
    }).detach();
    has_thread_ = true;
  }
  queue_.push_back(&meeting);
  meeting.overlaps_ = overlap;
  meeting.pending_ = true;
  if (overlap) changed_.notify_all();
}

void World::wait(Meeting& meeting) {
  std::unique_lock lock(mutex_);
  while (meeting.pending_) busy_ ? changed_.wait(lock) : run_next(lock);
  if (meeting.error_) std::rethrow_exception(std::exchange(meeting.error_, nullptr));
}

void World::hold(Meeting meeting) {
  start(meeting, /*overlap=*/false);
  wait(meeting);
}

void World::run_next(std::unique_lock<std::mutex>& lock) {
  Meeting& meeting = *queue_.front();
  queue_.erase(queue_.begin());
  busy_ = true;
  lock.unlock();
  try {
    require_agreement(meeting);
    meeting.work_(mpi_);
  } catch (...) {
    meeting.error_ = std::current_exception();
  }
  lock.lock();
  meeting.pending_ = busy_ = false;
  changed_.notify_all();
}

void World::require_agreement(const Meeting& meeting) {
  if (failure_.empty() && !mpi_.agree_on(meeting.signature_, meeting.overlaps_)) {
    const std::vector<std::string> deeds = mpi_.gather(meeting.deed_);
    const auto other = std::ranges::adjacent_find(deeds, std::not_equal_to()) + 1;
    // It lasts, or a rank that went on could pair its next exchange with another's present one.
    failure_ = cat("the ranks disagree: rank 0 ", abridged(deeds[0], *other), ", but rank ",
                   other - deeds.begin(), ' ', abridged(*other, deeds[0]),
                   ". All must make the same exchanges in the same order, with equal shapes");
  }
  if (!failure_.empty()) fail(ErrorKind::argument, failure_);
}

Link* World::link(Device& device) {
  auto* linkable = dynamic_cast<Linkable*>(&device);
  if (linkable == nullptr) return nullptr;
  const std::scoped_lock lock(linking_);
  if (const auto known = links_.find(&device); known != links_.end()) return known->second.get();
  std::unique_ptr<Link> link;
  hold({"exchanges arrays that lie on a CUDA device", [&](Mpi& mpi) {
          const std::vector<std::string> all = mpi.gather(linkable->identity());
          const std::set<std::string> distinct(all.begin(), all.end());
          if (distinct.size() < all.size() || distinct.contains("")) return;
          const std::string invitation = mpi.gather(rank() == 0 ? linkable->invitation() : "")[0];
          link = linkable->connect(invitation, rank(), size());
        }});
  return (links_[&device] = std::move(link)).get();
}

}  // namespace treadle
