#pragma once

#include <map>
#include <vector>

#include "api/stages.h"
#include "runtime/context.h"

namespace treadle {

/// The recordings that one worker has made of stages.
class StageInstances {
 public:
  /// It lasts until the next call. `is_new` says whether it had to be made.
  Instance& get(const std::shared_ptr<const Executable>& executable, const Bindings& sizes,
                bool& is_new);
  void clear() { *this = {}; }

 private:
  std::map<const Executable*, std::map<Bindings, Instance>> instances_;
  std::size_t cost_ = 0;
};

/// Takes one request through the stages. Tensors stay on the device, and the host reads only what
/// decides a size, a branch or the end of a loop.
class StagedRun {
 public:
  /// With `visits`, it times each step, and leaves there what it passed.
  StagedRun(Stages& stages, Device& device, Context& context, StageInstances& instances,
            Visits* visits = nullptr)
      : stages_(stages),
        device_(device),
        context_(context),
        instances_(instances),
        visits_(visits) {}

  /// The outputs may share memory with the inputs and with one another.
  std::vector<Held> run(std::vector<Held> inputs);

  using Data = std::vector<DatumPtr>;
  Data run(const onnx::Outline& outline, Data arguments);

 private:
  void compute(Position position, const std::shared_ptr<const Stage>& stage, const Bindings& sizes);
  Held fetch(const Stage::Source& source, std::vector<Held>& outputs, const Bindings& sizes);
  void release(std::span<const int> slots);

  void direct(const Stage& stage);
  Data take(const onnx::HostStep& step, Data operands);
  Data loop(const onnx::HostStep& step, Data operands);
  Data scan(const onnx::HostStep& step, Data operands);
  /// The rows of a loop that took no trip. `trial` gives the results of one, if that is needed.
  Data no_rows(const onnx::HostStep& step, const std::function<Data()>& trial);
  DatumPtr edit(const onnx::HostStep& step, Data operands);
  std::int64_t number(const DatumPtr& datum, std::string_view role);

  Stages& stages_;
  Device& device_;
  Context& context_;
  StageInstances& instances_;
  Visits* visits_;
  Slots slots_;
};

}  // namespace treadle
