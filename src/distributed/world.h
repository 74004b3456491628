#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "device/device.h"
#include "device/link.h"
#include "distributed/mpi.h"

namespace treadle {

/// This process as one rank of a job. What the ranks do together goes through one queue, and they
/// compare what each is about to do before any of it is done. Any thread may call it.
class World {
 public:
  /// Starts the end of a deed, which a message shows only if all before it is the same.
  static constexpr std::string_view kLastResort = " (selection ";

  /// Something that all ranks do together. It can be started again once it has been waited for.
  class Meeting {
   public:
    /// `deed` goes on from "rank 1", and must be the same on all ranks.
    Meeting(std::string deed, std::function<void(Mpi&)> work);

   private:
    friend World;
    std::string deed_;
    std::uint64_t signature_;
    std::function<void(Mpi&)> work_;
    bool overlaps_ = false;
    bool pending_ = false;
    std::exception_ptr error_;
  };

  /// Null if no launcher has started this process. The first call waits for all ranks.
  static World* get();

  int rank() const { return mpi_.rank(); }
  int size() const { return mpi_.size(); }

  /// Queues it. It runs on a thread of its own if it is to `overlap`, and else within `wait`.
  void start(Meeting& meeting, bool overlap);
  /// Throws if it has failed. Once the ranks have disagreed, all meetings fail.
  void wait(Meeting& meeting);

  /// Null unless each rank has a device of its own that can be linked. The first call for such a
  /// device is a meeting.
  Link* link(Device& device);

 private:
  explicit World(const Launcher& launcher);

  void hold(Meeting meeting);
  void run_next(std::unique_lock<std::mutex>& lock);
  void require_agreement(const Meeting& meeting);
  void leave() noexcept;
  static void at_exit(int status, void* world);

  Mpi mpi_;
  unsigned generation_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Meeting*> queue_;
  bool busy_ = false;  ///< Whether a thread is in MPI. That thread alone uses the next member.
  std::string failure_;
  bool has_thread_ = false;
  std::mutex linking_;
  std::map<const Device*, std::unique_ptr<Link>> links_;
};

}  // namespace treadle
