#include "distributed/transfer.h"

#include <utility>

namespace treadle {

Transfer::Transfer(Device& device, const Exchange& exchange, HostTensors inputs,
                   HostTensors outputs)
    : world_(*World::get()),
      device_(device),
      exchange_(exchange),
      inputs_(inputs),
      outputs_(outputs),
      has_idle_core_(device.uses_host_memory() && device.target().cores < cores_of_rank()) {}

std::string Transfer::deed() const {
  std::string text = cat("calls ", exchange_.kind);
  if (exchange_.fn != Fn::add) text += cat(" (", exchange_.fn, ')');
  if (exchange_.averages) text += " (mean)";
  if (exchange_.axis != 0) text += cat(" along axis ", exchange_.axis);
  if (exchange_.kind == Exchange::Kind::broadcast) text += cat(" from rank ", exchange_.root);
  if (exchange_.of_derivatives) text += " for a derivative";
  if (is_linked()) text += " by NCCL";
  for (const char* before = " on "; const HostTensor& input : inputs_) {
    text += cat(std::exchange(before, ", "), input.dtype, input.shape);
  }
  if (exchange_.selection != 0)
    text += cat(World::kLastResort, exchange_.selection, " of its arrays)");
  return text;
}

void Transfer::prepare() {
  if (meeting_) return;
  if (Link* link = world_.link(device_)) channel_ = link->open_channel();
  meeting_.emplace(deed(), [this](Mpi& mpi) {
    is_linked() ? channel_->start(exchange_, inputs_, outputs_)
                : mpi.exchange(exchange_, inputs_, outputs_);
  });
}

void Transfer::start(bool overlap) {
  world_.start(*meeting_, overlap && has_idle_core_);
  // A link takes its place in the device's queue now. Other devices' tensors are on loan to the
  // host.
  if (!device_.uses_host_memory()) world_.wait(*meeting_);
  started_ = true;
}

void Transfer::finish() {
  if (!std::exchange(started_, false)) return;
  is_linked() ? channel_->finish() : world_.wait(*meeting_);
}

}  // namespace treadle
