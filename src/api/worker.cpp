#include "api/worker.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "api/plans.h"
#include "api/recordings.h"
#include "api/staged_run.h"
#include "base/error.h"
#include "base/host_memory.h"
#include "base/untamed.h"

namespace treadle {
namespace {

template <class T>
void append_with_length(std::string& key, std::span<const T> items) {
  const std::size_t length = items.size();
  key.append(reinterpret_cast<const char*>(&length), sizeof length);
  key.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
}

/// A pointer that owns nothing, to memory that is only read.
std::shared_ptr<void> borrow(const void* data) {
  return {std::shared_ptr<void>(), const_cast<void*>(data)};
}

/// An output of stages as the caller's own, on the device if it is to `stay` and else on the host.
Tensor hand_over(Held output, const NamedDevice& place, bool stay) {
  Device& device = *place.device;
  const bool in_place = stay || (output.on_device && device.uses_host_memory());
  const std::string name = stay ? place.name : std::string(kHost);
  const void* data = in_place ? output.data(device) : output.host_data(device);
  std::shared_ptr<void>& memory = in_place ? output.on_device : output.on_host;
  if (memory.use_count() == 1) return {output.dtype, output.sizes, std::move(memory), name};
  return Tensor::copy({output.dtype, output.sizes, data, name}, name);
}

}  // namespace

template <class Work>
auto Worker::serve(std::span<const Feed> feeds, std::span<const std::string> outputs,
                   const Work& work) {
  setup_.signature.match(feeds, tensors_);
  for (const Feed& feed : feeds) {
    if (feed.tensor.device != kHost && feed.tensor.device != setup_.device.name) {
      fail(ErrorKind::argument, "input \"", feed.name, "\" lies on ", feed.tensor.device,
           ", but the session runs on ", setup_.device.name, ". Copy it there, or to the host");
    }
  }
  try {
    return work(entry_for(outputs, /*direct=*/false));
  } catch (const Untamed&) {
    return work(entry_for(outputs, /*direct=*/true));
  }
}

std::vector<Tensor> Worker::run(std::span<const Feed> feeds, std::span<const std::string> outputs) {
  const std::vector<int> places = setup_.shipped_places(outputs);
  if (places.empty()) return serve(feeds, outputs, [&](Entry& entry) { return run(entry); });
  std::vector<Tensor> all = run(feeds, {});
  std::vector<Tensor> chosen;
  for (const int place : places) chosen.push_back(std::move(all[place]));
  return chosen;
}

void Worker::run(std::span<const Feed> feeds, std::span<const std::string> outputs,
                 const std::function<void*(int, const Instance::Output&)>& destination) {
  const std::vector<int> places = setup_.shipped_places(outputs);
  if (places.empty()) return serve(feeds, outputs, [&](Entry& entry) { run(entry, destination); });
  run(feeds, {}, [&](int place, const Instance::Output& output) {
    const auto found = std::ranges::find(places, place);
    return found != places.end() ? destination(static_cast<int>(found - places.begin()), output)
                                 : context_.stage_output(place, output.bytes);
  });
}

void Worker::rehearse(Stages& stages) {
  for (const std::vector<Tensor>& inputs : setup_.shipped->rehearsals) {
    const std::vector<Feed> feeds = feeds_of(setup_.signature.inputs(), inputs);
    setup_.signature.match(feeds, tensors_);
    run_stages(stages);
  }
}

Plan Worker::profile(std::span<const Feed> feeds, std::span<const std::string> outputs,
                     int repeats) {
  if (repeats < 1) fail(ErrorKind::argument, "a profile needs at least 1 run, not ", repeats);
  return serve(feeds, outputs, [&](Entry& entry) { return profile(entry, repeats); });
}

std::vector<Tensor> Worker::run(Entry& entry) {
  Device& device = *setup_.device.device;
  const bool stay =
      std::ranges::any_of(tensors_, [](const TensorView* fed) { return fed->device != kHost; });
  std::vector<Tensor> results;
  if (!entry.instance) {
    for (Held& output : run_stages(*entry.variant->stages)) {
      results.push_back(hand_over(std::move(output), setup_.device, stay));
    }
    return results;
  }

  Instance& instance = bind_feeds(entry);
  const bool staged = !stay && !device.uses_host_memory();
  results.reserve(instance.outputs().size());
  for (const auto& [dtype, sizes, bytes, donor] : instance.outputs()) {
    const int number = static_cast<int>(results.size());
    // A CPU keeps large blocks for the next run, whose pages would otherwise all fault again.
    if (stay || (!staged && std::cmp_greater_equal(bytes, kHugePage))) {
      results.emplace_back(dtype, sizes, allocate(device, bytes, "an output"), setup_.device.name);
    } else {
      results.emplace_back(dtype, sizes, kHost);
    }
    instance.bind_output(number, results.back().data());
  }
  if (staged) stage_outputs(instance);
  context_.run(instance);
  device.raise_faults();
  for (int i = 0; staged && i < std::ssize(results); ++i) {
    const std::span bytes(static_cast<std::byte*>(results[i].data()), results[i].bytes());
    if (!bytes.empty()) device.download(bytes, context_.stage_output(i, results[i].bytes()), 0);
  }
  return results;
}

void Worker::run(Entry& entry,
                 const std::function<void*(int, const Instance::Output&)>& destination) {
  if (!entry.instance) {
    Device& device = *setup_.device.device;
    for (int i = 0; Held& output : run_stages(*entry.variant->stages)) {
      device.copy(destination(i++, {output.dtype, output.sizes, output.bytes()}),
                  output.data(device), output.bytes());
    }
    return;
  }
  Instance& instance = bind_feeds(entry);
  for (int i = 0; i < std::ssize(instance.outputs()); ++i) {
    instance.bind_output(i, destination(i, instance.outputs()[i]));
  }
  context_.run(instance);
  setup_.device.device->raise_faults();
}

Plan Worker::profile(Entry& entry, int repeats) {
  if (!entry.instance) return profile_stages(*entry.variant->stages, repeats);
  Instance& instance = bind_feeds(entry);
  stage_outputs(instance);
  context_.run(instance);

  Plan plan = describe(instance.executable(), instance.sizes());
  set_medians(plan, repeats, [&] { return context_.profile(instance); });
  return plan;
}

Plan Worker::profile_stages(Stages& stages, int repeats) {
  const auto timed = [&] {
    Plan plan;
    run_stages(stages, &plan);
    return plan;
  };
  Plan plan = timed();
  set_medians(plan, repeats, [&] {
    StepTimes times;
    for (const Plan::Step& step : timed().steps) times.push_back({step.seconds, step.launches});
    times.resize(plan.steps.size());  // Random numbers may send a run another way.
    return times;
  });
  return plan;
}

std::vector<Held> Worker::run_stages(Stages& stages, Plan* timed) {
  Device& device = *setup_.device.device;
  std::vector<Held> inputs;
  for (int i = 0; i < std::ssize(tensors_); ++i) {
    const TensorView& fed = *tensors_[i];
    Held& input = inputs.emplace_back(Held{fed.dtype, {fed.shape.begin(), fed.shape.end()}});
    if (fed.bytes() == 0) {
      input = Held::allocate(device, input.dtype, input.sizes);
      continue;
    }
    if (fed.device == kHost) input.on_host = borrow(fed.data);
    if (fed.device != kHost || device.uses_host_memory()) input.on_device = borrow(stage(i));
    input.folded = fed.device == kHost && input.count() == 1;
    input.varying_elements = 1;
    // A compiled file's stages are for any sizes, from the first run on.
    for (std::size_t axis = 0; setup_.ships_stages() && axis < fed.shape.size(); ++axis) {
      if (dimension_name(setup_.signature.inputs()[i], axis))
        input.varying_axes |= std::uint64_t{1} << axis;
    }
  }
  if (!stage_instances_) stage_instances_ = std::make_shared<StageInstances>();
  Visits visits;
  std::vector<Held> outputs =
      StagedRun(stages, device, context_, *stage_instances_, timed != nullptr ? &visits : nullptr)
          .run(std::move(inputs));
  device.raise_faults();
  if (timed != nullptr) *timed = stages.describe(visits);
  return outputs;
}

void Worker::reserve(const Request& largest, std::int64_t arena_bytes) {
  const std::shared_ptr<const Variant> variant = programs_->get(largest);
  if (variant->stages) return;
  Instance instance(variant->executable, largest.sizes.symbols);
  context_.reserve(instance);
  context_.reserve(arena_bytes, instance.executable().program.checks.size());
  if (setup_.device.device->uses_host_memory()) return;
  stage_outputs(instance);
  for (int input = 0; input < std::ssize(setup_.signature.inputs()); ++input) {
    const std::vector<std::int64_t> shape = setup_.signature.shape(input, largest.sizes);
    context_.stage_input(input, TensorView{setup_.signature.inputs()[input].dtype, shape}.bytes());
  }
}

Instance& Worker::bind_feeds(Entry& entry) {
  Instance& instance = entry.instance.value();
  for (int input = 0; input < std::ssize(tensors_); ++input) {
    instance.bind_input(input, stage(input));
  }
  return instance;
}

Worker::Entry& Worker::entry_for(std::span<const std::string> outputs, bool direct) {
  key_.assign(direct ? 1 : 0, 'd');
  for (const TensorView* tensor : tensors_) append_with_length(key_, tensor->shape);
  for (const std::string& name : outputs) append_with_length(key_, std::span(name));
  for (auto [known, end] = instances_.equal_range(key_); known != end; ++known) {
    if (!has_fed_values(*known->second.variant)) continue;
    known->second.last_use = ++uses_;
    return known->second;
  }

  const auto read = [&](int input) {
    std::vector<std::byte> bytes;
    read_input(input, bytes);
    const TensorView& tensor = *tensors_[input];
    return Literal(tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}, std::move(bytes));
  };
  const Request request{setup_.signature.measure(tensors_), programs_->outputs(outputs), read,
                        direct};
  const std::shared_ptr<const Variant> variant = programs_->get(request);
  Entry entry{variant, std::nullopt, ++uses_};
  if (variant->executable) entry.instance.emplace(variant->executable, request.sizes.symbols);
  cost_ += recording_cost(variant->executable);
  while (!instances_.empty() && cost_ > kRecordingBudget) {
    const auto last_use = [](const auto& known) { return known.second.last_use; };
    const auto oldest = std::ranges::min_element(instances_, {}, last_use);
    cost_ -= recording_cost(oldest->second.variant->executable);
    instances_.erase(oldest);
  }
  return instances_.emplace(key_, std::move(entry))->second;
}

bool Worker::has_fed_values(const Variant& variant) {
  for (int input = 0; input < std::ssize(tensors_); ++input) {
    if (!variant.values[input]) continue;
    read_input(input, value_);
    if (!std::ranges::equal(value_, variant.values[input]->bytes())) return false;
  }
  return true;
}

void Worker::read_input(int input, std::vector<std::byte>& bytes) const {
  const TensorView& tensor = *tensors_[input];
  bytes.resize(tensor.bytes());
  if (bytes.empty()) return;
  if (tensor.device == kHost) {
    std::memcpy(bytes.data(), tensor.data, bytes.size());
  } else {
    setup_.device.device->download(bytes, tensor.data, 0);
  }
}

const void* Worker::stage(int input) {
  const TensorView& tensor = *tensors_[input];
  if (tensor.device == kHost) {
    return context_.stage_input(input, {tensor.data, tensor.bytes(), tensor.dtype});
  }
  if (context_.is_aligned(tensor.data, tensor.dtype)) return tensor.data;
  void* aligned = context_.stage_input(input, tensor.bytes());
  setup_.device.device->copy(aligned, tensor.data, tensor.bytes());
  return aligned;
}

void Worker::stage_outputs(Instance& instance) {
  for (int i = 0; i < std::ssize(instance.outputs()); ++i) {
    instance.bind_output(i, context_.stage_output(i, instance.outputs()[i].bytes));
  }
}

}  // namespace treadle
