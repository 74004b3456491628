#pragma once

#include <mutex>
#include <vector>

#include "cuda/driver.h"
#include "device/device.h"

namespace treadle::cuda {

/// One order for all of a device's launches, whichever streams they go to. The queue lies on one
/// stream at a time and moves by an event, so launches that stay on a stream cost nothing extra.
class Queue {
 public:
  explicit Queue(CUcontext context);

  void launch(const Dispatch& dispatch);
  /// Puts what is on `stream` into the order, and leaves the queue on the legacy default stream.
  /// Copies run there, and the streams of recordings wait for it.
  void join(Stream stream);
  void synchronize();
  /// The same for destructors. A failure stays with the context, so the next call reports it.
  void drain() noexcept;

 private:
  void move_to(Stream stream);

  CUcontext context_;
  Owned<CUevent> event_;
  std::mutex mutex_;
  Stream stream_ = nullptr;
  std::vector<void*> parameters_;
};

}  // namespace treadle::cuda
