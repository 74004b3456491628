#pragma once

#include <optional>

#include "distributed/world.h"

namespace treadle {

/// One exchange of a program, with its sizes known. One thread uses it at a time.
class Transfer {
 public:
  /// The tensors outlive it, and have their addresses whenever it is started.
  Transfer(Device& device, const Exchange& exchange, HostTensors inputs, HostTensors outputs);

  /// Finds out, the first time, whether a link carries it. The tensors then lie on the device and
  /// nothing waits for that. Otherwise MPI does, and they lie in host memory.
  void prepare();
  bool is_linked() const { return channel_ != nullptr; }

  /// The tensors are in use until `finish`, if they are the device's own. Before that, it makes
  /// progress only if it may `overlap`.
  void start(bool overlap);
  /// Does nothing unless it was started.
  void finish();

 private:
  std::string deed() const;

  World& world_;
  Device& device_;
  Exchange exchange_;
  HostTensors inputs_;
  HostTensors outputs_;
  /// MPI polls as it waits. On a core with kernels, that costs more than overlapping them gains.
  bool has_idle_core_;
  std::unique_ptr<Link::Channel> channel_;
  std::optional<World::Meeting> meeting_;
  bool started_ = false;
};

}  // namespace treadle
