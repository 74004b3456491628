#include "api/staged_run.h"

#include <algorithm>
#include <limits>

#include "api/recordings.h"
#include "base/error.h"
#include "base/overloaded.h"
#include "onnx/operators.h"
#include "transforms/support.h"
#include "treadle/interruption.h"

namespace treadle {
namespace {

using onnx::HostStep;
using onnx::Outline;
using onnx::require;
using Data = std::vector<DatumPtr>;

DatumPtr folded(DType dtype, std::int64_t number) {
  const Scalar element = Scalar::of(dtype, number);
  Held tensor = Held::of(dtype, {}, {&element, 1});
  tensor.varying_elements = 1;
  return datum_of(std::move(tensor));
}

Held& tensor_in(const DatumPtr& datum, std::string_view role) {
  if (!datum || datum->is_sequence) fail(ErrorKind::model, role, " must be a tensor");
  return datum->items.front();
}

/// What the trips of a loop hand on to each other, and the rows that they put out.
class Trips {
 public:
  Trips(const HostStep& step, Data first)
      : state(std::move(first)), step_(step), rows_(step.stacks.size()) {}

  /// Takes a trip's results: the next state, then a row for each further output.
  void record(Data results) {
    const std::size_t carries = step_.bodies[0]->outputs().size() - rows_.size();
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      rows_[i].push_back(tensor_in(results[carries + i], "each row of a scan output"));
    }
    results.resize(carries);
    state = std::move(results);
  }

  Data stacked(Device& device) {
    Data all;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (step_.stacks[i].backwards) std::ranges::reverse(rows_[i]);
      all.push_back(datum_of(join(device, rows_[i], step_.stacks[i].axis, /*new_axis=*/true)));
    }
    return all;
  }

  Data state;

 private:
  const HostStep& step_;
  std::vector<std::vector<Held>> rows_;
};

/// The type that a body states for an output, with 0 for each size that it leaves open.
std::optional<Held> declared(const onnx::Body& body, const std::string& output) {
  const auto port = std::ranges::find(body.declared, output, &Port::name);
  if (port == body.declared.end() || !port->shape) return std::nullopt;
  Held row{port->dtype};
  for (const Extent& extent : *port->shape) {
    const auto* size = std::get_if<std::int64_t>(&extent);
    row.sizes.push_back(size != nullptr ? *size : 0);
  }
  return row;
}

}  // namespace

Instance& StageInstances::get(const std::shared_ptr<const Executable>& executable,
                              const Bindings& sizes, bool& is_new) {
  if (cost_ > kRecordingBudget) clear();
  const auto [place, added] = instances_[executable.get()].try_emplace(sizes, executable, sizes);
  if (added) cost_ += recording_cost(executable);
  is_new = added;
  return place->second;
}

std::vector<Held> StagedRun::run(std::vector<Held> inputs) {
  Data arguments;
  for (Held& input : inputs) arguments.push_back(datum_of(std::move(input)));
  std::vector<Held> outputs;
  for (const DatumPtr& result : run(stages_.main(), std::move(arguments))) {
    outputs.push_back(tensor_in(result, "each output of the model"));
  }
  return outputs;
}

Data StagedRun::run(const Outline& outline, Data arguments) {
  if (arguments.size() > outline.inputs().size()) {
    fail(ErrorKind::model, "its body takes ", outline.inputs().size(), " inputs, not ",
         arguments.size());
  }
  if (std::ssize(slots_) < outline.end_slot()) slots_.resize(outline.end_slot());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    slots_[outline.inputs()[i]] = std::move(arguments[i]);
  }
  Interruption::check();
  Bindings sizes;
  for (Position position{&outline, 0};;) {
    const std::shared_ptr<const Stage> stage = stages_.get(position, slots_, sizes);
    compute(position, stage, sizes);
    if (stage->host) direct(*stage);
    release(stage->spent);
    if (!stage->host && stage->end == outline.size()) break;
    position.second = stage->end;
  }
  Data results;
  for (const int slot : outline.outputs()) {
    results.push_back(slot != Outline::kNoSlot ? slots_[slot] : nullptr);
  }
  std::fill(slots_.begin() + outline.first_slot(), slots_.begin() + outline.end_slot(), nullptr);
  return results;
}

void StagedRun::release(std::span<const int> slots) {
  for (const int slot : slots) slots_[slot] = nullptr;
}

void StagedRun::compute(Position position, const std::shared_ptr<const Stage>& stage,
                        const Bindings& sizes) {
  Visit* visit = visits_ != nullptr ? &(*visits_)[position] : nullptr;
  if (visit != nullptr && visit->stage != stage) *visit = {stage};
  if (visit != nullptr) visit->sizes = sizes;
  std::vector<Held> outputs;
  if (stage->executable) {
    bool is_new = false;
    Instance& instance = instances_.get(stage->executable, sizes, is_new);
    if (is_new) stages_.note(position, {stage, sizes});
    for (int i = 0; const auto [slot, number] : stage->inputs) {
      instance.bind_input(i++, slots_[slot]->items[number].data(device_));
    }
    outputs.reserve(instance.outputs().size());
    for (int i = 0; const Instance::Output& output : instance.outputs()) {
      outputs.push_back(Held::allocate(device_, output.dtype, output.sizes));
      instance.bind_output(i++, outputs.back().on_device.get());
    }
    if (visit == nullptr) {
      context_.run(instance);
    } else {
      const StepTimes times = context_.profile(instance);
      visit->times.resize(times.size());
      std::ranges::transform(visit->times, times, visit->times.begin(), std::plus());
    }
  }
  for (const Stage::Store& store : stage->stores) {
    Datum datum{.is_sequence = store.is_sequence};
    for (const Stage::Source& item : store.items)
      datum.items.push_back(fetch(item, outputs, sizes));
    if (store.narrow) datum.items.front().dtype = *store.narrow;
    slots_[store.slot] = store.is_absent ? nullptr : std::make_shared<Datum>(std::move(datum));
  }
}

Held StagedRun::fetch(const Stage::Source& source, std::vector<Held>& outputs,
                      const Bindings& sizes) {
  const auto computed = [&](int output) {
    outputs[output].varying_axes = source.varying_axes;
    return std::move(outputs[output]);
  };
  const auto taken = [&](Stage::Item item) { return slots_[item.slot]->items[item.number]; };
  const auto evaluated = [&](const Folded& value) {
    std::vector<Scalar> elements;
    std::uint64_t varying = 0;
    for (const FoldedElement& element : value.elements) {
      const auto* size = std::get_if<Dim>(&element);
      if (size != nullptr) varying |= std::uint64_t{1} << elements.size();
      elements.push_back(size != nullptr ? Scalar::of(value.dtype, size->evaluate(sizes))
                                         : std::get<Scalar>(element));
    }
    Held tensor = Held::of(value.dtype, value.sizes, elements);
    tensor.varying_elements = varying;
    return tensor;
  };
  return std::visit(Overloaded{computed, taken, evaluated}, source.value);
}

void StagedRun::direct(const Stage& stage) {
  const HostStep& step = *stage.host;
  Data operands;
  for (const int slot : step.operands) {
    operands.push_back(slot != Outline::kNoSlot ? slots_[slot] : nullptr);
  }
  // A sequence that nothing else holds grows in place. A body may still need what is spent.
  if (step.bodies.empty()) release(stage.spent);
  try {
    Data results = take(step, std::move(operands));
    for (std::size_t i = 0; i < step.results.size(); ++i) {
      if (step.results[i] == Outline::kNoSlot) continue;
      if (i >= results.size()) fail(ErrorKind::model, "it cannot have ", i + 1, " outputs");
      slots_[step.results[i]] = std::move(results[i]);
    }
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const bool is_fault = error.kind() == ErrorKind::argument || error.kind() == ErrorKind::model;
    if (!is_fault || message.starts_with("in ")) throw;
    fail(error.kind(), "in ", step.description, ": ", message);
  }
}

Data StagedRun::take(const HostStep& step, Data operands) {
  using enum HostStep::Kind;
  if (step.kind == HostStep::Kind::loop) return this->loop(step, std::move(operands));
  if (step.kind == call) return run(*step.bodies[0], {});
  if (operands.empty()) fail(ErrorKind::model, "it has no inputs");
  switch (step.kind) {
    case branch: return run(*step.bodies[number(operands[0], "its condition") != 0 ? 1 : 0], {});
    case scan: return this->scan(step, std::move(operands));
    case identity: return operands;
    case join: {
      std::vector<Held> parts;
      for (const DatumPtr& part : operands) parts.push_back(tensor_in(part, "each of its inputs"));
      return {datum_of(treadle::join(device_, parts, step.axis, /*new_axis=*/false))};
    }
    default: return {edit(step, std::move(operands))};
  }
}

std::int64_t StagedRun::number(const DatumPtr& datum, std::string_view role) {
  Held& tensor = tensor_in(datum, role);
  require(tensor.count() == 1 && !is_float(tensor.dtype), role,
          " must be a single integer or bool, not ", tensor.dtype, tensor.sizes);
  return tensor.read(device_, 0).to_int();
}

Data StagedRun::loop(const HostStep& step, Data operands) {
  const Outline& body = *step.bodies[0];
  operands.resize(std::max<std::size_t>(operands.size(), 2));
  if (body.outputs().size() + 1 < operands.size()) {
    fail(ErrorKind::model, "its body has too few outputs");
  }
  const std::int64_t most = operands[0] ? number(operands[0], "its trip count")
                                        : std::numeric_limits<std::int64_t>::max();
  const DatumPtr yes = folded(DType::boolean, 1);
  if (!operands[1]) operands[1] = yes;
  operands.erase(operands.begin());
  Trips trips(step, std::move(operands));
  const auto run_trip = [&](std::int64_t trip, Data arguments) {
    arguments[0] = yes;
    arguments.insert(arguments.begin(), folded(DType::i64, trip));
    return run(body, std::move(arguments));
  };
  std::int64_t trip = 0;
  for (; trip < most && number(trips.state[0], "its condition") != 0; ++trip) {
    trips.record(run_trip(trip, std::move(trips.state)));
  }
  const Data rows =
      trip > 0 ? trips.stacked(device_) : no_rows(step, [&] { return run_trip(0, trips.state); });
  return transforms::joined(Data(trips.state.begin() + 1, trips.state.end()), rows);
}

Data StagedRun::scan(const HostStep& step, Data operands) {
  const Outline& body = *step.bodies[0];
  const auto count = std::ssize(step.sources);
  if (count == 0 || count > std::ssize(operands) ||
      std::ssize(body.outputs()) < std::ssize(operands) - count) {
    fail(ErrorKind::model, "num_scan_inputs does not fit its inputs and its body");
  }
  const Data sources(operands.end() - count, operands.end());
  std::vector<int> axes;
  std::int64_t length = 0;
  for (const DatumPtr& source : sources) {
    const std::vector<std::int64_t>& sizes = tensor_in(source, "each of its inputs").sizes;
    const int axis =
        ops::normalize_axis(step.sources[axes.size()].axis, static_cast<int>(sizes.size()));
    require(axes.empty() || sizes[axis] == length, "its scan inputs differ in length");
    length = sizes[axes.emplace_back(axis)];
  }
  Trips trips(step, {operands.begin(), operands.end() - count});
  for (std::int64_t trip = 0; trip < length; ++trip) {
    Data arguments = std::move(trips.state);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const std::int64_t position = step.sources[i].backwards ? length - 1 - trip : trip;
      arguments.push_back(datum_of(pick(device_, sources[i]->items[0], axes[i], position)));
    }
    trips.record(run(body, std::move(arguments)));
  }
  const auto no_trial = []() -> Data {
    fail(ErrorKind::model, "it has no steps, so its body must state the types of its outputs");
  };
  return transforms::joined(trips.state,
                            length > 0 ? trips.stacked(device_) : no_rows(step, no_trial));
}

Data StagedRun::no_rows(const HostStep& step, const std::function<Data()>& trial) {
  const onnx::Body& body = step.bodies[0]->body();
  Data tried;
  Data all;
  for (std::size_t i = 0; i < step.stacks.size(); ++i) {
    const std::size_t output = body.outputs.size() - step.stacks.size() + i;
    std::optional<Held> row = declared(body, body.outputs[output]);
    if (!row && tried.empty()) tried = trial();
    if (!row) row = tensor_in(tried[output], "each row of a scan output");
    const int rank = static_cast<int>(row->sizes.size()) + 1;
    row->sizes.insert(row->sizes.begin() + ops::normalize_axis(step.stacks[i].axis, rank), 0);
    all.push_back(datum_of(Held::allocate(device_, row->dtype, row->sizes)));
  }
  return all;
}

DatumPtr StagedRun::edit(const HostStep& step, Data operands) {
  using enum HostStep::Kind;
  operands.resize(3);
  DatumPtr list = std::move(operands[0]);
  if (!list || !list->is_sequence) fail(ErrorKind::model, "its first input must be a sequence");
  const std::int64_t size = std::ssize(list->items);
  if (step.kind == length) return folded(DType::i64, size);
  if (step.kind == join_sequence) {
    return datum_of(treadle::join(device_, list->items, step.axis, step.new_axis));
  }
  const int spare = step.kind == insert ? 1 : 0;
  const DatumPtr& given = operands[1 + spare];
  const std::int64_t position = onnx::sequence_position(
      given ? number(given, "its position") : size + spare - 1, size, spare);
  if (step.kind == item) return datum_of(list->items[position]);
  if (list.use_count() > 1) list = std::make_shared<Datum>(*list);
  if (step.kind == insert) {
    list->items.insert(list->items.begin() + position, tensor_in(operands[1], "its second input"));
  } else {
    list->items.erase(list->items.begin() + position);
  }
  return list;
}

}  // namespace treadle
