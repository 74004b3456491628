#include "runtime/round_trip.h"

#include <algorithm>
#include <numeric>

namespace treadle {
namespace {

constexpr std::int64_t kStagingAlignment = 64;

/// Gives the tensors from `first` up to `end` places in the host's copy, and lists their transfers.
std::vector<RoundTrip::Transfer> merge(RoundTrip& trip, int first, int end,
                                       const Executable& executable, const ArenaPlan& plan,
                                       const Bindings& sizes) {
  const std::vector<Program::Buffer>& buffers = executable.program.buffers;
  // All of the arena is one memory, and any other buffer is one by itself.
  const auto position = [&](int number) {
    const RoundTrip::Tensor& tensor = trip.tensors[number];
    return buffers[tensor.buffer].pool == Program::Pool::scratch
               ? std::pair(-1, plan.offsets[tensor.buffer] + tensor.offset)
               : std::pair(tensor.buffer, tensor.offset);
  };
  std::vector<int> order(end - first);
  std::iota(order.begin(), order.end(), first);
  std::erase_if(order, [&](int number) { return trip.tensors[number].bytes == 0; });
  std::ranges::sort(order, {}, position);

  std::vector<RoundTrip::Transfer> transfers;
  std::int64_t reach = 0;  // How far a neighbour may start.
  for (const int number : order) {
    RoundTrip::Tensor& tensor = trip.tensors[number];
    const auto [memory, start] = position(number);
    if (transfers.empty() || position(transfers.back().first).first != memory || start > reach) {
      transfers.push_back({number});
      tensor.staged = round_up(trip.staging_bytes, kStagingAlignment).value();
      reach = 0;
    }
    RoundTrip::Transfer& transfer = transfers.back();
    const std::int64_t within = start - position(transfer.first).second;
    tensor.staged = trip.tensors[transfer.first].staged + within;
    transfer.bytes = std::max(transfer.bytes, within + tensor.bytes);
    trip.staging_bytes = std::max(trip.staging_bytes, tensor.staged + tensor.bytes);
    // What pads the end of a buffer holds nothing, and so may travel both ways.
    const bool last =
        tensor.offset + tensor.bytes == buffers[tensor.buffer].bytes().evaluate(sizes);
    reach =
        std::max(reach, round_up(start + tensor.bytes, last ? executable.alignment() : 1).value());
  }
  return transfers;
}

}  // namespace

RoundTrip plan_round_trip(const Executable& executable, int step, const ArenaPlan& plan,
                          const Bindings& sizes) {
  const Program::Step& caller = executable.program.steps[step];
  const auto& call = std::get<Program::Host>(caller.control);
  RoundTrip trip;
  for (std::size_t i = 0; i < call.shapes.size(); ++i) {
    const DType dtype = executable.program.buffers[caller.buffers[i]].dtype;
    trip.tensors.push_back({dtype, evaluate(call.shapes[i], sizes),
                            product(call.shapes[i]).evaluate(sizes) * byte_width(dtype),
                            caller.buffers[i], caller.offsets[i].evaluate(sizes)});
  }
  if (executable.device->shares_memory()) return trip;
  trip.downloads = merge(trip, 0, call.inputs, executable, plan, sizes);
  trip.uploads =
      merge(trip, call.inputs, static_cast<int>(call.shapes.size()), executable, plan, sizes);
  return trip;
}

}  // namespace treadle
