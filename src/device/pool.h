#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "device/device.h"

namespace treadle {

/// Keeps some freed blocks for reuse. Every run allocates its outputs, and the driver takes longer
/// to allocate and free than a small model takes to run.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  /// Allocates from the driver, as `Device::allocate` does.
  using Source = std::function<std::shared_ptr<void>(std::int64_t bytes, Placement placement)>;

  explicit Pool(Source source) : source_(std::move(source)) {}

  std::shared_ptr<void> allocate(std::int64_t bytes, Placement placement);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    std::int64_t bytes;
    Placement placement;
  };
  /// Blocks move between lists, so that freeing one allocates nothing and cannot fail.
  using Blocks = std::list<Block>;

  Blocks reuse(std::int64_t bytes, Placement placement);
  Blocks create(std::int64_t bytes, Placement placement);
  void release(Blocks& block) noexcept;
  /// Gives the oldest idle blocks to the driver, until at most `bytes` are left.
  void trim(std::int64_t bytes) noexcept;

  Source source_;
  std::mutex mutex_;
  Blocks idle_;  ///< The latest first.
  std::int64_t idle_bytes_ = 0;
};

}  // namespace treadle
