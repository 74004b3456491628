#pragma once

#include <memory>
#include <string>

#include "base/exchange.h"

namespace treadle {

/// Joins one device of each rank, by their vendor's library.
class Link {
 public:
  /// One exchange at a time. Neither of its functions waits for the device.
  class Channel {
   public:
    virtual ~Channel() = default;
    /// It follows the work in the device's queue, and runs beside what is queued later. The tensors
    /// lie on the device.
    virtual void start(const Exchange& exchange, HostTensors inputs, HostTensors outputs) = 0;
    /// Makes the rest of the queue follow it.
    virtual void finish() = 0;
  };

  virtual ~Link() = default;
  virtual std::unique_ptr<Channel> open_channel() = 0;
};

/// A second base of the devices that can be linked.
class Linkable {
 public:
  virtual ~Linkable() = default;

  /// What no other device in the world has, or nothing if the library is not installed.
  virtual std::string identity() = 0;
  /// One rank makes it, and all ranks then `connect` with it at once.
  virtual std::string invitation() = 0;
  virtual std::unique_ptr<Link> connect(const std::string& invitation, int rank, int size) = 0;
};

}  // namespace treadle
