#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/exchange.h"
#include "device/launcher.h"

namespace treadle {

/// The launcher's MPI library, opened at run time, and a communicator of all ranks that is
/// Treadle's own. One thread calls it at a time, and all ranks make the same calls.
class Mpi {
 public:
  /// Starts MPI, unless the program has. `at_end` is called as MPI ends, whoever ends it.
  Mpi(const Launcher& launcher, void (*at_end)());
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;
  ~Mpi();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Whether all ranks give the same number. It leaves the core to others while some are late.
  bool agree_on(std::uint64_t number, bool beside_kernels);
  /// What each rank gives.
  std::vector<std::string> gather(const std::string& text);
  void exchange(const Exchange& exchange, HostTensors inputs, HostTensors outputs);
  /// Ends MPI, if it was started here.
  void finalize();

 private:
  struct Api;

  void exchange_one(const Exchange& exchange, const HostTensor& input, const HostTensor& output);

  std::unique_ptr<const Api> api_;
  bool owns_ = false;
  std::intptr_t communicator_ = 0;
  int rank_ = 0;
  int size_ = 1;
  std::vector<std::byte> packed_;
};

}  // namespace treadle
