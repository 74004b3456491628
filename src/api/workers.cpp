#include "api/workers.h"

namespace treadle {
namespace {

constexpr std::size_t kMostIdle = 64;
/// What the idle workers may hold together, besides the latest.
constexpr std::int64_t kMostIdleBytes = std::int64_t{256} << 20;

}  // namespace

Workers::Workers(const Setup& setup, std::shared_ptr<Programs> programs)
    : setup_(setup), programs_(std::move(programs)) {
  idle_.reserve(kMostIdle);  // So that `take_back` cannot fail.
}

std::unique_ptr<Worker, Workers::GiveBack> Workers::borrow() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return {new Worker(setup_, programs_), {this}};
  Worker* worker = idle_.back().release();
  idle_.pop_back();
  return {worker, {this}};
}

std::shared_ptr<Programs> Workers::programs() {
  const std::scoped_lock lock(mutex_);
  return programs_;
}

void Workers::use(std::shared_ptr<Programs> programs) {
  const std::scoped_lock lock(mutex_);
  programs_.swap(programs);
  for (const std::unique_ptr<Worker>& worker : idle_) worker->use(programs_);
}

void Workers::take_back(std::unique_ptr<Worker> worker) noexcept {
  worker->context().trim();
  {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() == kMostIdle) return;
    worker->use(programs_);
    idle_.push_back(std::move(worker));
    if (idle_.size() == 1) return;
  }
  while (take_surplus() != nullptr) {
  }
}

/// The caller destroys it, after the lock has gone.
std::unique_ptr<Worker> Workers::take_surplus() noexcept {
  const std::scoped_lock lock(mutex_);
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i + 1 < idle_.size(); ++i) bytes += idle_[i]->context().held_bytes();
  if (bytes <= kMostIdleBytes) return nullptr;
  std::unique_ptr<Worker> oldest = std::move(idle_.front());
  idle_.erase(idle_.begin());
  return oldest;
}

}  // namespace treadle
