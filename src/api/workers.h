#pragma once

#include <memory>
#include <vector>

#include "api/worker.h"
#include "base/fork.h"

namespace treadle {

/// A session's workers: one for each run in flight, and some idle ones. Any thread may call it.
class Workers {
  struct GiveBack {
    Workers* home;
    void operator()(Worker* worker) const { home->take_back(std::unique_ptr<Worker>(worker)); }
  };

 public:
  Workers(const Setup& setup, std::shared_ptr<Programs> programs);

  /// A worker that no other thread has.
  std::unique_ptr<Worker, GiveBack> borrow();
  std::shared_ptr<Programs> programs();
  /// Runs in flight finish with the old programs.
  void use(std::shared_ptr<Programs> programs);

 private:
  void take_back(std::unique_ptr<Worker> worker) noexcept;
  std::unique_ptr<Worker> take_surplus() noexcept;

  const Setup& setup_;
  Mutex mutex_;  ///< Guards what follows.
  std::shared_ptr<Programs> programs_;
  std::vector<std::unique_ptr<Worker>> idle_;  ///< The latest last.
};

}  // namespace treadle
