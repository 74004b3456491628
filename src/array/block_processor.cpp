#include "treadle/block_processor.h"

#include <algorithm>
#include <cstring>

#include "array/functions.h"
#include "base/error.h"
#include "compiler/compile.h"
#include "compiler/without_winograd.h"
#include "graph/subgraphs.h"
#include "runtime/context.h"
#include "transforms/support.h"
#include "treadle/aligned_buffer.h"

namespace treadle {

using namespace array;
using transforms::from;
using transforms::joined;

namespace {

/// Each length has a recording of its own.
constexpr std::int64_t kLongestBlock = 1 << 16;
constexpr std::size_t kMostPrograms = 256;
constexpr const char* kLength = "s0";

Bindings sizes_for(std::int64_t length) { return {{kLength, length}}; }

bool calls_host(const Graph& graph) {
  const auto inner_calls = [](const Subgraph& inner) { return calls_host(*inner); };
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (node.is<prim::Host>() || std::ranges::any_of(subgraphs_of(node.primitive), inner_calls)) {
      return true;
    }
  }
  return false;
}

std::int64_t longest_of(const std::vector<BlockProcessor::Input>& inputs) {
  std::optional<std::int64_t> longest;
  for (const auto& [dtype, shape, axis] : inputs) {
    TensorView{dtype.real, shape}.bytes();
    if (!axis) continue;
    const std::int64_t length = shape[ops::normalize_axis(*axis, static_cast<int>(shape.size()))];
    if (longest.value_or(length) != length) {
      fail(ErrorKind::argument, "the inputs differ in their longest block: ", *longest, " and ",
           length);
    }
    longest = length;
  }
  if (!longest || *longest < 1 || *longest > kLongestBlock) {
    fail(ErrorKind::argument,
         "a block processor needs an input with an axis of time, whose size is ", "from 1 to ",
         kLongestBlock);
  }
  return *longest;
}

}  // namespace

/// What all the streams of a processor share.
struct BlockProcessor::Code {
  struct Variant {
    std::shared_ptr<Guards> guards;
    std::shared_ptr<const Executable> executable;
    ArrayTypes outputs;
  };

  Code(const flat::StepFunction& step, const Arrays& state, const std::vector<Input>& given)
      : inputs(given), longest(longest_of(given)), variant_of(longest + 1) {
    for (const Array& x : state) {
      first.push_back(literal_of(x));
      states.push_back({x.dtype(), x.shape()});
    }
    // Long examples come first, since they choose better tiles.
    for (std::int64_t length = longest; length > 0; --length) {
      const auto serves = [&](const Variant& known) {
        return known.guards->hold(sizes_for(length));
      };
      variant_of[length] = std::ranges::find_if(variants, serves) - variants.begin();
      if (variant_of[length] < variants.size()) continue;
      if (variants.size() == kMostPrograms) {
        fail(ErrorKind::unsupported, "the function's code changes with too many block lengths. Do ",
             "not take the value() of the length, or process shorter blocks");
      }
      variants.push_back(specialize(step, length));
    }
  }

  Variant specialize(const flat::StepFunction& step, std::int64_t length) const {
    Trace trace("a block processor", Trace::Captures::constants, sizes_for(length));
    trace.place = &host_place();
    Arrays state;
    Arrays block;
    for (const ArrayType& type : states) state.push_back(trace.argument(type));
    for (const auto& [dtype, shape, axis] : inputs) {
      Sizes sizes(shape.begin(), shape.end());
      if (axis) {
        sizes[ops::normalize_axis(*axis, static_cast<int>(sizes.size()))] =
            to_size(Dim::symbol(kLength, {1, longest}));
      }
      block.push_back(trace.argument({dtype, sizes}));
    }
    const flat::Step next = step(state, block);
    const Traced traced = trace.finish(joined(conforming(next.carries), next.outputs));
    if (calls_host(*traced.graph)) {
      fail(ErrorKind::unsupported, "a block processor cannot call back, since that allocates");
    }

    const std::shared_ptr<Device> device = open_device(kHost).device;
    Target target = device->target();
    target.cores = 1;
    target.has_library = nullptr;  // Libraries allocate and lock.
    Variant variant{traced.graph->shared_guards(),
                    load(device, compile(without_winograd(*traced.graph), target)),
                    from(traced.results, states.size())};
    for (ArrayType& type : variant.outputs) {
      for (Size& size : type.shape) size = size.example();
    }
    const auto dtypes = &ArrayType::dtype;
    if (!variants.empty() &&
        !std::ranges::equal(variant.outputs, variants[0].outputs, {}, dtypes, dtypes)) {
      fail(ErrorKind::argument,
           "the function's outputs change their types with the block's length");
    }
    return variant;
  }

  Arrays conforming(Arrays next) const {
    bool fits = next.size() == states.size();
    for (std::size_t i = 0; fits && i < next.size(); ++i) {
      fits = same_type(next[i].type(), states[i]) || can_adopt(next[i].type(), states[i]);
      if (fits) next[i] = adopt(next[i], states[i]);
    }
    if (fits) return next;
    fail(ErrorKind::argument, "the state is ", states, ", but the function gives ",
         argument_types(next), " for the next. It must keep its types and shapes");
  }

  std::vector<Input> inputs;
  std::int64_t longest;
  std::vector<Literal> first;
  ArrayTypes states;
  std::vector<Variant> variants;
  std::vector<std::size_t> variant_of;  ///< By length.
};

struct BlockProcessor::State {
  struct Bound {
    std::byte* data = nullptr;
    std::int64_t capacity = 0;
    std::int64_t used = 0;
  };
  using Memory = std::vector<std::shared_ptr<void>>;

  explicit State(std::shared_ptr<const Code> shared)
      : code(std::move(shared)),
        device(open_device(kHost).device->for_one_thread()),
        context(device),
        inputs(code->inputs.size()),
        outputs(code->variants[0].outputs.size()) {
    std::vector<std::shared_ptr<const Executable>> own;
    for (const Code::Variant& variant : code->variants) {
      Executable copy = *variant.executable;
      copy.device = device;
      own.push_back(std::make_shared<const Executable>(std::move(copy)));
    }
    instances.reserve(code->longest);
    for (std::int64_t length = code->longest; length > 0; --length) {
      context.reserve(instances.emplace_back(own[code->variant_of[length]], sizes_for(length)));
    }
    for (const Literal& value : code->first) {
      present.push_back(allocate_zeroed(value.bytes().size(), 1));
      next.push_back(allocate_zeroed(value.bytes().size(), 1));
    }
    for (const Input& input : code->inputs) {
      copies.push_back(allocate_zeroed(input_bytes(input, code->longest), 1));
    }
    context.touch();
  }

  std::int64_t input_bytes(const Input& input, std::int64_t length) const {
    const std::int64_t bytes = TensorView{input.dtype.real, input.shape}.bytes();
    return (input.axis ? bytes / code->longest * length : bytes) * (input.dtype.complex ? 2 : 1);
  }

  static void use(Bound& buffer, const char* role, std::size_t number, std::int64_t bytes) {
    if (buffer.capacity < bytes) {
      fail(ErrorKind::argument, role, ' ', number, " of this block needs ", bytes,
           " bytes, but the buffer that is bound has ", buffer.capacity);
    }
    buffer.used = bytes;
  }

  static bool overlap(const Bound& a, const Bound& b) {
    return std::less()(a.data, b.data + b.used) && std::less()(b.data, a.data + a.used);
  }

  void bind_block(Instance& instance, std::int64_t length) {
    const std::size_t states = present.size();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      use(outputs[i], "output", i, instance.outputs()[states + i].bytes);
      for (std::size_t other = 0; other < i; ++other) {
        if (!overlap(outputs[i], outputs[other])) continue;
        fail(ErrorKind::argument, "outputs ", other, " and ", i, " overlap");
      }
      instance.bind_output(static_cast<int>(states + i), outputs[i].data);
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Bound& input = inputs[i];
      use(input, "input", i, input_bytes(code->inputs[i], length));
      const bool written =
          std::ranges::any_of(outputs, [&](const Bound& out) { return overlap(input, out); });
      if (written) std::memcpy(copies[i].get(), input.data, input.used);
      instance.bind_input(static_cast<int>(states + i), written ? copies[i].get() : input.data);
    }
    for (int i = 0; i < std::ssize(present); ++i) {
      instance.bind_input(i, present[i].get());
      instance.bind_output(i, next[i].get());
    }
  }

  std::shared_ptr<const Code> code;
  std::shared_ptr<Device> device;
  Context context;
  std::vector<Instance> instances;  ///< From the longest block to the shortest.
  Memory present;
  Memory next;
  Memory copies;  ///< For inputs that outputs overlap.
  std::vector<Bound> inputs;
  std::vector<Bound> outputs;
};

BlockProcessor::BlockProcessor(const flat::StepFunction& step, const Arrays& state,
                               const std::vector<Input>& inputs) {
  const Untraced untraced;
  state_ = std::make_unique<State>(std::make_shared<const Code>(step, state, inputs));
  reset();
}

BlockProcessor::BlockProcessor(const BlockProcessor& other)
    : state_(std::make_unique<State>(other.state_->code)) {
  for (std::size_t i = 0; i < state_->present.size(); ++i) {
    std::memcpy(state_->present[i].get(), other.state_->present[i].get(),
                state_->code->first[i].bytes().size());
  }
}

BlockProcessor::BlockProcessor(BlockProcessor&&) noexcept = default;
BlockProcessor& BlockProcessor::operator=(BlockProcessor&&) noexcept = default;
BlockProcessor::~BlockProcessor() = default;

std::int64_t BlockProcessor::longest_block() const { return state_->code->longest; }

const std::vector<ArrayType>& BlockProcessor::outputs() const {
  return state_->code->variants[0].outputs;
}

void BlockProcessor::bind(bool output, int number, DType dtype, const void* data,
                          std::size_t bytes) {
  std::vector<State::Bound>& buffers = output ? state_->outputs : state_->inputs;
  const char* role = output ? "output" : "input";
  if (number < 0 || number >= std::ssize(buffers)) {
    fail(ErrorKind::argument, "there is no ", role, ' ', number, " among ", buffers.size());
  }
  const ElementType wanted = output ? outputs()[number].dtype : state_->code->inputs[number].dtype;
  if (wanted.real != dtype) {
    fail(ErrorKind::argument, role, ' ', number, " holds ", wanted, ", but the buffer ", dtype);
  }
  buffers[number] = {static_cast<std::byte*>(const_cast<void*>(data)),
                     static_cast<std::int64_t>(bytes)};
}

void BlockProcessor::process(std::int64_t length) {
  if (length < 0 || length > longest_block()) {
    fail(ErrorKind::argument, "a block's length must be from 0 to ", longest_block(), ", not ",
         length);
  }
  if (length == 0) return;
  Instance& instance = state_->instances[longest_block() - length];
  state_->bind_block(instance, length);
  state_->context.run(instance);
  state_->present.swap(state_->next);
}

void BlockProcessor::reset() {
  auto memory = state_->present.begin();
  for (const Literal& value : state_->code->first) {
    std::ranges::copy(value.bytes(), static_cast<std::byte*>(memory++->get()));
  }
}

}  // namespace treadle
