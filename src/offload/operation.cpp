#include "offload/operation.h"

#include "base/error.h"
#include "kernel/program.h"
#include "offload/bounds.h"
#include "offload/checks.h"
#include "offload/lower.h"
#include "treadle/offload/operator_call.h"

namespace treadle::offload {

using Pool = Program::Pool;

/// Writes the launches of one call as a program of its own, which the compiler splices in.
struct OperatorCall::State {
  struct Tensor {
    int buffer = 0;
    bool blank = false;  ///< Its zeros have not been written yet.
  };

  const std::string& name;
  const Target& target;
  const Attributes& attributes;
  Program program;
  std::vector<Tensor> tensors;  ///< The inputs come first.
  int inputs = 0;
  std::vector<int> outputs;

  int add_buffer(Pool pool, int number, DType dtype, Shape shape) {
    program.buffers.push_back({pool, number, dtype, std::move(shape)});
    return static_cast<int>(program.buffers.size()) - 1;
  }

  std::int64_t count_of(int buffer) const { return product(program.buffers[buffer].shape).value(); }

  GraphTensor handle(int number) const {
    const int buffer = tensors[number].buffer;
    return {program.buffers[buffer].dtype, evaluate(program.buffers[buffer].shape, {}),
            count_of(buffer), number};
  }

  bool has(int number) const { return number >= 0 && number < std::ssize(tensors); }

  void add_step(const Tape& tape, const LaunchOptions& options,
                std::span<const trace::Argument> arguments, const std::vector<int>& buffers,
                const std::vector<std::int64_t>& lengths) {
    std::vector<std::int64_t> numbers;
    append_numbers(numbers, options, arguments, lengths, /*floats=*/true);
    Lowered lowered = lower(tape, options.threads, target, Purpose::step,
                            prove_bounds(tape, options.threads, numbers));
    lowered.kernel.workgroup_bytes += options.shared_bytes;
    const int check = static_cast<int>(program.checks.size());
    Program::Step step{.kernel = static_cast<int>(program.kernels.size()),
                       .workgroups = volume(options.workgroups),
                       .buffers = {add_buffer(Pool::status, check, DType::i64, {2})},
                       .label = name};
    for (const int buffer : buffers) {
      step.buffers.push_back(buffer);
      step.bytes += program.buffers[buffer].bytes();
    }
    step.scalars.assign(numbers.begin(), numbers.end());
    step.scalars.emplace_back(0);  // The first site.
    program.kernels.push_back(std::move(lowered.kernel));
    program.checks.push_back({.sites = std::move(lowered.sites)});
    program.steps.push_back(std::move(step));
  }

  /// Adds a step that fills `buffer` from `source`, or else with zeros.
  void fill(int buffer, std::optional<int> source) {
    using trace::Code;
    const DType dtype = program.buffers[buffer].dtype;
    const std::int64_t count = count_of(buffer);
    const Tape tape = record([&] {
      const trace::Node to = trace::declare(Code::region, dtype);
      const trace::Node from = source ? trace::declare(Code::input, dtype) : trace::Node{};
      const Index i = global_id().x;
      if_(i < Index(to + 1), [&] {
        const trace::Node own = trace::act(Code::own, DType::i32, {}, to, i.node());
        trace::act(
            Code::store, dtype, {}, to, own,
            source ? trace::act(Code::load, dtype, {}, from, i.node()) : trace::constant(dtype, 0));
      });
    });
    constexpr int kThreads = 256;
    const LaunchOptions options{groups(count, kThreads), kThreads};
    if (count > kLargestIndex - kThreads) refuse("a tensor of ", count, " elements is too large");
    std::vector<trace::Argument> arguments{{.partition = trace::Partition{}}};
    std::vector<int> buffers{buffer};
    if (source) {
      arguments.emplace_back();
      buffers.push_back(*source);
    }
    add_step(tape, options, arguments, buffers, {count, count});
  }

  /// The buffer of a tensor, with its content in place. It is one of the call's own if it must be.
  int ready(int number, Use use, bool own) {
    Tensor& tensor = tensors[number];
    if (std::exchange(tensor.blank, false) && !use.overwritten) fill(tensor.buffer, std::nullopt);
    if (own && program.buffers[tensor.buffer].pool != Pool::scratch) {
      const Program::Buffer old = program.buffers[tensor.buffer];
      const int copy = add_buffer(Pool::scratch, 0, old.dtype, old.shape);
      if (!use.overwritten) fill(copy, tensor.buffer);
      tensor.buffer = copy;
    }
    return tensor.buffer;
  }
};

int OperatorCall::input_count() const { return state_->inputs; }

GraphTensor OperatorCall::input(int number) {
  if (number < 0 || number >= input_count()) {
    fail(ErrorKind::model, "it has ", input_count(), " inputs, and so no input ", number);
  }
  return state_->handle(number);
}

GraphTensor OperatorCall::zeros(DType dtype, std::vector<std::int64_t> shape) {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    fail(ErrorKind::argument, "a tensor cannot have the shape ", shape);
  }
  const int buffer = state_->add_buffer(Pool::scratch, 0, dtype, {shape.begin(), shape.end()});
  state_->tensors.push_back({buffer, true});
  return state_->handle(static_cast<int>(state_->tensors.size()) - 1);
}

void OperatorCall::output(const GraphTensor& tensor) {
  if (!state_->has(tensor.number)) fail(ErrorKind::argument, "an output is not this call's tensor");
  state_->outputs.push_back(tensor.number);
}

std::int64_t OperatorCall::integer(std::string_view name,
                                   std::optional<std::int64_t> otherwise) const {
  return state_->attributes.integer(name, otherwise);
}

float OperatorCall::real(std::string_view name, std::optional<float> otherwise) const {
  return static_cast<float>(state_->attributes.real(name, otherwise));
}

std::vector<std::int64_t> OperatorCall::integers(std::string_view name) const {
  return state_->attributes.integers(name);
}

void OperatorCall::add(const trace::Body& body, const LaunchOptions& options,
                       std::span<const trace::Argument> arguments) {
  if (!options.device.empty() || options.check) {
    refuse("a custom operator runs on its session's device, and not in the checking mode");
  }
  std::vector<Footprint> footprints(arguments.size());
  std::vector<std::int64_t> lengths(arguments.size());
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (arguments[i].is_scalar) continue;
    const int number = arguments[i].buffer.graph_tensor.value_or(-1);
    if (!state_->has(number)) refuse_argument(i, "a custom operator takes only its call's tensors");
    const GraphTensor tensor = state_->handle(number);
    check_type(i, arguments[i].dtype, tensor.dtype);
    const auto place = static_cast<std::uintptr_t>(number);
    footprints[i] = {tensor.count, place, place + 1};
    lengths[i] = tensor.count;
  }
  check_launch(options, state_->target, arguments, footprints);
  const Tape tape = record(body);
  check_shared(static_shared_bytes(tape), options, state_->target);

  const std::vector<Use> uses = uses_of(tape);
  std::vector<int> buffers;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].is_scalar) continue;
    buffers.push_back(state_->ready(*arguments[i].buffer.graph_tensor, uses[i], uses[i].written));
  }
  state_->add_step(tape, options, arguments, buffers, lengths);
}

ops::Arrays custom(Graph& graph, const std::string& name, const ops::Arrays& inputs,
                   const std::function<void(OperatorCall&)>& define, const Target& target,
                   const Attributes& attributes) {
  OperatorCall::State state{name, target, attributes};
  for (const ops::Array& input : inputs) {
    Shape shape = input.shape();
    for (Dim& size : shape) size = graph.guards().pin(size);
    state.tensors.push_back({state.add_buffer(Pool::input, state.inputs++, input.dtype(), shape)});
  }
  OperatorCall call(state);
  define(call);

  std::vector<TensorType> types;
  for (const int tensor : state.outputs) {
    const int place = state.ready(tensor, {}, /*own=*/true);
    Program::Buffer& buffer = state.program.buffers[place];
    buffer.pool = Pool::output;
    buffer.number = static_cast<int>(types.size());
    types.push_back({buffer.dtype, buffer.shape});
  }
  const auto program = std::make_shared<const Program>(std::move(state.program));
  return ops::apply_all(graph, prim::Custom{program, std::move(types)}, inputs);
}

}  // namespace treadle::offload
