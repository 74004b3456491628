#include "api/worker.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "runtime/round_trip.h"

namespace treadle {
namespace {

/// A worker keeps recordings until it has this many, or about this many steps in all of them.
constexpr std::size_t kMostInstances = 1024;
constexpr std::size_t kMostSteps = 100'000;

template <class T>
void append_with_length(std::string& key, std::span<const T> items) {
  const std::size_t length = items.size();
  key.append(reinterpret_cast<const char*>(&length), sizeof length);
  key.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
}

Plan::Step describe_step(const Executable& executable, int number, const ArenaPlan& arena,
                         const Bindings& sizes) {
  const Program::Step& step = executable.program.steps[number];
  Plan::Step described{step.label,
                       step.origins,
                       step.kernel,
                       step.workgroups.evaluate(sizes),
                       step.flops.evaluate(sizes),
                       step.bytes.evaluate(sizes),
                       step.arithmetic};
  described.form = step.form;
  described.reason = step.reason;
  if (const auto* repeat = std::get_if<Program::Repeat>(&step.control)) {
    described.label += cat(" x", repeat->length.evaluate(sizes));
  }
  if (!std::holds_alternative<Program::Host>(step.control)) return described;
  const RoundTrip trip = plan_round_trip(executable, number, arena, sizes);
  for (const auto& transfer : trip.downloads) described.downloads.push_back(transfer.bytes);
  for (const auto& transfer : trip.uploads) described.uploads.push_back(transfer.bytes);
  const bool shared = executable.device->shares_memory();
  described.form = shared ? "on the host, in place" : "on the host, by a round trip";
  described.reason = cat("the device ", shared ? "shares its" : "has its own", " memory");
  return described;
}

}  // namespace

std::vector<Tensor> Worker::run(std::span<const Feed> feeds, std::span<const std::string> outputs) {
  Instance& instance = bind_feeds(feeds, outputs);
  Device& device = *setup_.device.device;
  const bool stay =
      std::ranges::any_of(tensors_, [](const TensorView* fed) { return fed->device != kHost; });
  const bool staged = !stay && !device.uses_host_memory();

  std::vector<Tensor> results;
  results.reserve(instance.outputs().size());
  for (const auto& [dtype, sizes, bytes, donor] : instance.outputs()) {
    const int number = static_cast<int>(results.size());
    if (stay) {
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

void Worker::run(std::span<const Feed> feeds, std::span<const std::string> outputs,
                 const std::function<void*(int, const Instance::Output&)>& destination) {
  Instance& instance = bind_feeds(feeds, outputs);
  for (int i = 0; i < std::ssize(instance.outputs()); ++i) {
    instance.bind_output(i, destination(i, instance.outputs()[i]));
  }
  context_.run(instance);
  setup_.device.device->raise_faults();
}

Plan Worker::profile(std::span<const Feed> feeds, std::span<const std::string> outputs,
                     int repeats) {
  if (repeats < 1) fail(ErrorKind::argument, "a profile needs at least 1 run, not ", repeats);
  Instance& instance = bind_feeds(feeds, outputs);
  stage_outputs(instance);
  context_.run(instance);

  Plan plan = describe(instance.executable(), instance.sizes());
  std::vector<std::vector<double>> times(plan.steps.size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const std::vector<double> seconds = context_.profile(instance);
    for (std::size_t step = 0; step < times.size(); ++step) times[step].push_back(seconds[step]);
  }
  for (std::size_t step = 0; step < times.size(); ++step) {
    std::ranges::sort(times[step]);
    plan.steps[step].seconds = times[step][repeats / 2];
  }
  return plan;
}

void Worker::reserve(const Request& largest, std::int64_t arena_bytes) {
  Instance instance(programs_->get(largest)->executable, largest.sizes.symbols);
  context_.reserve(arena_bytes, instance.executable().program.checks.size());
  if (setup_.device.device->uses_host_memory()) return;
  stage_outputs(instance);
  for (int input = 0; input < std::ssize(setup_.signature.inputs()); ++input) {
    const std::vector<std::int64_t> shape = setup_.signature.shape(input, largest.sizes);
    context_.stage_input(input, TensorView{setup_.signature.inputs()[input].dtype, shape}.bytes());
  }
}

Instance& Worker::bind_feeds(std::span<const Feed> feeds, std::span<const std::string> outputs) {
  setup_.signature.match(feeds, tensors_);
  for (const Feed& feed : feeds) {
    if (feed.tensor.device != kHost && feed.tensor.device != setup_.device.name) {
      fail(ErrorKind::argument, "input \"", feed.name, "\" lies on ", feed.tensor.device,
           ", but the session runs on ", setup_.device.name, ". Copy it there, or to the host");
    }
  }
  Instance& instance = instance_for(outputs);
  for (int input = 0; input < std::ssize(tensors_); ++input) {
    instance.bind_input(input, stage(input));
  }
  return instance;
}

Instance& Worker::instance_for(std::span<const std::string> outputs) {
  key_.clear();
  for (const TensorView* tensor : tensors_) append_with_length(key_, tensor->shape);
  for (const std::string& name : outputs) append_with_length(key_, std::span(name));
  for (auto [known, end] = instances_.equal_range(key_); known != end; ++known) {
    if (!has_fed_values(*known->second.variant)) continue;
    known->second.last_use = ++uses_;
    return known->second.instance;
  }

  const auto read = [&](int input) {
    std::vector<std::byte> bytes;
    read_input(input, bytes);
    const TensorView& tensor = *tensors_[input];
    return Literal(tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}, std::move(bytes));
  };
  const Request request{setup_.signature.measure(tensors_), programs_->outputs(outputs), read};
  const std::shared_ptr<const Variant> variant = programs_->get(request);
  Entry entry{variant, Instance(variant->executable, request.sizes.symbols), ++uses_};
  const std::size_t steps = variant->executable->program.steps.size();
  while (!instances_.empty() &&
         (instances_.size() == kMostInstances || instances_.size() * steps > kMostSteps)) {
    const auto last_use = [](const auto& known) { return known.second.last_use; };
    instances_.erase(std::ranges::min_element(instances_, {}, last_use));
  }
  return instances_.emplace(key_, std::move(entry))->second.instance;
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

Plan describe(const Executable& executable, const Bindings& sizes) {
  const Program& program = executable.program;
  const ArenaPlan arena = executable.plan(sizes);
  const std::vector<Lifetime> lifetimes = executable.lifetimes(sizes);
  Plan plan{.arena_bytes = arena.bytes, .most_alive_bytes = arena.most_alive};
  for (std::size_t i = 0; i < program.buffers.size(); ++i) {
    const Program::Buffer& buffer = program.buffers[i];
    const auto [bytes, first, last] = lifetimes[i];
    if (buffer.pool == Program::Pool::weight) plan.weight_bytes += bytes;
    if (buffer.pool != Program::Pool::scratch || first < 0) continue;
    plan.values.push_back({buffer.name, buffer.dtype, evaluate(buffer.shape, sizes),
                           arena.offsets[i], bytes, first, last});
  }
  plan.steps.resize(program.steps.size());
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    const int depth = plan.steps[number].depth;
    plan.steps[number] = describe_step(executable, number, arena, sizes);
    for (int i = 0; i <= program.steps[number].governed(); ++i) {
      plan.steps[number + i].depth = i == 0 ? depth : depth + 1;
    }
  }
  for (const auto& kernel : executable.kernels) plan.sources.push_back(kernel->source);
  return plan;
}

}  // namespace treadle
