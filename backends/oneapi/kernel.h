#pragma once

#include <mutex>

#include "oneapi/queue.h"

namespace treadle::oneapi {

/// Has the driver compile a SPIR-V module, and returns its native binary.
std::string build(const Queue& queue, std::string_view spirv);

/// A module and its one kernel.
class Kernel final : public LoadedKernel {
 public:
  Kernel(std::shared_ptr<Queue> queue, std::string_view native);
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel() override { queue_->drain(); }

  /// Whether its one argument is the address of the real ones. See `kRecordedEntryPoint`.
  bool takes_block() const { return takes_block_; }
  /// Adds a launch to `list`. The dispatch's arguments are as the kernel takes them.
  void append(ze::CommandList* list, const Dispatch& dispatch) const;

 private:
  // They are released from the last to the first.
  std::shared_ptr<Queue> queue_;
  ze::Owned<ze::Module> module_;
  bool takes_block_;
  ze::Owned<ze::Kernel> handle_;
  std::uint32_t parameters_;
  mutable std::mutex mutex_;  ///< The handle holds the arguments until a launch is appended.
};

}  // namespace treadle::oneapi
