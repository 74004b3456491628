// The steps of loops, branches and calls.
//
// A loop's body is written once. Its places depend on the step, which is
// `stride * counter + turn`: the counter lies in device memory, and the turn is a scalar argument.
// So one recording holds a round of `stride` steps, and is replayed unchanged.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "compiler/assembler.h"
#include "compiler/control.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "device/choices.h"
#include "graph/subgraphs.h"
#include "treadle/host_function.h"

namespace treadle {
namespace {

using Pool = Program::Pool;

/// A round has about this many launches, over which the cost of submitting it is spread.
constexpr std::int64_t kLaunchesInRound = 64;
/// A loop with no more than this many in all is one round, and so needs no counter.
constexpr std::int64_t kMostUncounted = 256;
/// What any kernel may assume of a buffer's address, in bytes.
constexpr int kAlignment = 256;
/// Starts the names of the symbols for steps. It is not valid UTF-8, so no model has it.
constexpr char kOwn = '\xFD';

/// About how many launches a graph makes, if they can all be one recording.
std::optional<std::int64_t> count_launches(const Lowered& lowered) {
  std::int64_t launches = 1;
  for (const Group& group : lowered.fusion.groups) {
    const Node& node = lowered.graph[group.anchor];
    if (node.is<prim::While, prim::Cond, prim::Host>()) return std::nullopt;
    const auto* scan = node.as<prim::Scan>();
    if (scan != nullptr) {
      const auto each = count_launches(*lowered.bodies.at(group.anchor)[0]);
      const auto length = scan->length.constant();
      if (!each || !length || *length > kMostUncounted / *each) return std::nullopt;
      launches += *length * *each;
    }
    ++launches;
  }
  return launches;
}

}  // namespace

class Assembler::Loop {
 public:
  Loop(Assembler& outer, const Group& group)
      : outer_(outer),
        program_(outer.program_),
        node_(outer.graph_[group.anchor]),
        scan_(node_.as<prim::Scan>()),
        control_(Control::of(node_.primitive).value()),
        body_(*outer.lowered_.bodies.at(group.anchor)[0]),
        inside_(outer.around_),
        operands_(outer.places(node_.operands)),
        results_(outer.places(group.outputs)),
        inputs_(operands_),
        outputs_(results_),
        counter_type_{counter_type(outer.draft_.context.target), {}},
        counter_(outer.temporary(counter_type_)) {
    inside_.in_scan = inside_.in_scan || scan_ != nullptr;
    const std::size_t depth = inside_.counters.size();
    const std::int64_t most = scan_ != nullptr ? scan_->length.range().max : std::int64_t{1} << 40;
    const auto launches = scan_ != nullptr ? count_launches(body_) : std::nullopt;
    if (launches) {
      // An even stride lets the turn alone decide which half of a carry is read.
      const bool short_loop = scan_->length.is_constant() && most <= kMostUncounted / *launches;
      stride_ = short_loop ? most : 2 * std::max<std::int64_t>(kLaunchesInRound / 2 / *launches, 1);
    }
    turn_ = cat(kOwn, "turn", depth);
    const Dim rounds = Dim::symbol(cat(kOwn, "round", depth), {0, (most - 1) / stride_});
    inside_.counters.push_back(rounds);
    inside_.buffers.push_back(counter_.buffer);
    if (stride_ > 1) step_ = Dim::symbol(turn_, {0, stride_ - 1});
    if (stride_ < most) step_ += rounds * stride_;
  }

  void add() {
    if (scan_ != nullptr) place_sequences();
    for (int carry = 0; carry < control_.carries; ++carry) begin_carry(carry);
    const int number = outer_.add_control(node_, joined_places());
    Assembler(outer_.draft_, body_, inside_, inputs_, outputs_).run();

    const auto body = [&] { return static_cast<int>(program_.steps.size()) - number - 1; };
    const bool counts = std::any_of(program_.steps.begin() + number + 1, program_.steps.end(),
                                    [&](const auto& step) {
                                      return std::ranges::count(step.buffers, counter_.buffer) > 0;
                                    }) ||
                        (scan_ == nullptr && !doubled_.empty());
    if (counts) tick();
    Program::Step& step = program_.steps[number];
    if (counts) step.buffers.push_back(counter_.buffer);
    step.form = "replayed";
    if (scan_ != nullptr) {
      step.control = Program::Repeat{body(), scan_->length, stride_, turn_, counts};
      step.reason = scan_->reason;
    } else {
      step.control = Program::While{body()};
      step.reason = "the host reads its predicate before each pass";
    }
    if (counts) {
      const auto end = std::ssize(program_.steps);
      reset();
      std::rotate(program_.steps.begin() + number, program_.steps.begin() + end,
                  program_.steps.end());
    }
    for (const Doubled& carry : doubled_) end_carry(carry);
  }

 private:
  /// A carry that cannot be updated in place. The steps write each half of a buffer in turn.
  struct Doubled {
    int carry;
    int buffer;
    Dim half;
  };

  const TensorType& input_type(int number) const {
    return body_.graph[body_.graph.inputs()[number]].type;
  }

  /// The places that must last through the loop, with a While's predicate first.
  std::vector<Place> joined_places() const {
    std::vector<Place> held = outputs_;
    held.insert(held.end(), inputs_.begin(), inputs_.end());
    return held;
  }

  void place_sequences() {
    const Dim position = scan_->reverse ? scan_->length - 1 - step_ : step_;
    for (int i = control_.constants + control_.carries; i < std::ssize(inputs_); ++i) {
      inputs_[i].start += position * product(input_type(i).shape);
    }
    for (int i = control_.carries; i < std::ssize(outputs_); ++i) {
      outputs_[i].start += position * product(body_.graph[body_.graph.outputs()[i]].type.shape);
    }
  }

  void begin_carry(int carry) {
    const int input = control_.constants + carry;
    const TensorType& type = input_type(input);
    Place first = results_[carry];
    if (scan_ == nullptr && carry == 0) {
      ensure(body_.inherits(carry, input), "a body must not read its predicate");
      first = outer_.add_predicate();
    }
    inputs_[input] = outputs_[carry] = first;
    if (!body_.inherits(carry, input) && product(type.shape) != 0) {
      // The result's own buffer can grow to be both halves.
      if (first.buffer < outer_.first_buffer_) first = outer_.temporary(type);
      const Dim half = round_up(product(type.shape), kAlignment / byte_width(type.dtype));
      program_.buffers[first.buffer].shape = {2, half};
      inputs_[input] = {first.buffer, step_ % 2 * half};
      outputs_[carry] = {first.buffer, (1 - step_ % 2) * half};
      doubled_.push_back({carry, first.buffer, half});
    }
    outer_.copy(type, operands_[input], first, outer_.around_);
  }

  void end_carry(const Doubled& doubled) {
    const Dim steps = scan_ != nullptr ? scan_->length : step_;
    outer_.copy(input_type(control_.constants + doubled.carry),
                {doubled.buffer, steps % 2 * doubled.half}, results_[doubled.carry], inside_);
  }

  void reset() {
    Graph chore;
    chore.add_output(add_filled(chore, {counter_type_.dtype, 0}, {}));
    outer_.add_chore(chore, {}, counter_, {}, "start counting");
  }

  void tick() {
    Graph chore;
    const ValueId count = chore.add_input(counter_type_);
    chore.add_output(
        chore.add(prim::Map{Fn::add}, {count, add_filled(chore, {counter_type_.dtype, 1}, {})}));
    outer_.add_chore(chore, {&counter_, 1}, counter_, {}, "count");
  }

  Assembler& outer_;
  Program& program_;
  const Node& node_;
  const prim::Scan* scan_;  ///< Null for a While.
  Control control_;
  const Lowered& body_;
  Surroundings inside_;
  std::vector<Place> operands_;
  std::vector<Place> results_;
  std::vector<Place> inputs_;  ///< The body's.
  std::vector<Place> outputs_;
  std::vector<Doubled> doubled_;
  TensorType counter_type_;
  Place counter_;
  std::int64_t stride_ = 1;
  std::string turn_;
  Dim step_;
};

void Assembler::add_loop(const Group& group) { Loop(*this, group).add(); }

void Assembler::add_cond(const Group& group) {
  const Node& node = graph_[group.anchor];
  const std::vector<TensorType> types = result_types(node.primitive);
  const std::vector<int> updated = find_updated(node);
  const std::vector<Place> results = places(group.outputs);
  std::vector<Place> held = places(node.operands);
  const Place selector = std::exchange(held[0], add_predicate());
  copy({DType::i32, {}}, selector, held[0], around_);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (updated[i] < 0) continue;
    copy(types[i], std::exchange(held[updated[i]], results[i]), results[i], around_);
  }
  const std::vector<Place> inputs(held.begin() + 1, held.end());
  held.insert(held.end(), results.begin(), results.end());
  const int number = add_control(node, held);

  Program::Branch branch;
  for (const std::unique_ptr<Lowered>& arm : lowered_.bodies.at(group.anchor)) {
    const std::size_t before = program_.steps.size();
    std::vector<Place> outputs = results;
    for (int i = 0; i < std::ssize(results); ++i) {
      if (updated[i] >= 0 && !arm->inherits(i, updated[i] - 1)) outputs[i] = temporary(types[i]);
    }
    Assembler(draft_, *arm, around_, inputs, outputs).run();
    for (std::size_t i = 0; i < results.size(); ++i)
      copy(types[i], outputs[i], results[i], around_);
    branch.arms.push_back(static_cast<int>(program_.steps.size() - before));
  }
  Program::Step& step = program_.steps[number];
  step.form = cat("arms of ", join(branch.arms, ", "), " steps");
  step.reason = "the host reads which one to run";
  step.control = std::move(branch);
}

void Assembler::add_call(const Group& group) {
  const Node& node = graph_[group.anchor];
  const std::vector<TensorType> input_types = graph_.types(node.operands);
  const std::vector<TensorType> output_types = result_types(node.primitive);
  const bool any_address = node.is<prim::Host>() || !draft_.context.target.is_gpu();
  // A call gets only addresses, which the host must know as it records them.
  const auto addressable = [&](const Place& place, const TensorType& type) {
    const bool counted = std::ranges::any_of(
        around_.counters, [&](const Dim& counter) { return mentions(place.start, counter); });
    const bool aligned = place.start.divisor() * byte_width(type.dtype) % kAlignment == 0;
    return !counted && (aligned || any_address) ? place : temporary(type);
  };
  std::vector<Place> inputs;
  for (const Place& operand : places(node.operands)) {
    const TensorType& type = input_types[inputs.size()];
    copy(type, operand, inputs.emplace_back(addressable(operand, type)), around_);
  }
  const std::vector<Place> results = places(group.outputs);
  std::vector<Place> outputs;
  for (const Place& result : results) {
    outputs.push_back(addressable(result, output_types[outputs.size()]));
  }

  if (const auto* host = node.as<prim::Host>()) {
    Program::Step step{.kernel = -1, .label = host->function->name, .origins = {node.origin}};
    Program::Host call{host->function, static_cast<int>(inputs.size())};
    const auto pass = [&](std::span<const Place> places, std::span<const TensorType> types) {
      for (std::size_t i = 0; i < places.size(); ++i) {
        step.buffers.push_back(places[i].buffer);
        step.offsets.push_back(places[i].start * byte_width(types[i].dtype));
        call.shapes.push_back(types[i].shape);
      }
    };
    pass(inputs, input_types);
    pass(outputs, output_types);
    step.control = std::move(call);
    program_.steps.push_back(std::move(step));
  } else {
    splice(node, inputs, outputs);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    copy(output_types[i], outputs[i], results[i], around_);
  }
}

void Assembler::splice(const Node& node, std::span<const Place> inputs,
                       std::span<const Place> outputs) {
  const Program& inner = *node.as<prim::Custom>()->program;
  const auto adopt = [&](const Program::Buffer& buffer) -> Place {
    if (buffer.pool == Pool::input) return inputs[buffer.number];
    if (buffer.pool == Pool::output) return outputs[buffer.number];
    if (buffer.pool != Pool::status) return temporary({buffer.dtype, buffer.shape});
    return {draft_.add_check({.origin = node.origin, .sites = inner.checks[buffer.number].sites})};
  };
  std::vector<Place> adopted(inner.buffers.size());
  for (Program::Step step : inner.steps) {
    if (!step.library) step.kernel = draft_.intern(inner.kernels[step.kernel]);
    for (int& buffer : step.buffers) {
      if (adopted[buffer].buffer < 0) adopted[buffer] = adopt(inner.buffers[buffer]);
      step.offsets.push_back(adopted[buffer].start * byte_width(inner.buffers[buffer].dtype));
      buffer = adopted[buffer].buffer;
    }
    step.origins = {node.origin};
    step.sites = {step.library ? node.origin : Choices::kUsersKernel};
    program_.steps.push_back(std::move(step));
  }
}

int Assembler::add_control(const Node& node, std::span<const Place> held) {
  Program::Step step{.kernel = -1, .label = name_of(node.primitive)};
  if (!node.origin.empty()) step.origins = {node.origin};
  for (const Place& place : held) step.buffers.push_back(place.buffer);
  program_.steps.push_back(std::move(step));
  return static_cast<int>(program_.steps.size()) - 1;
}

void Assembler::add_chore(const Graph& chore, std::span<const Place> inputs, const Place& output,
                          const Surroundings& around, const char* label) {
  const std::size_t before = program_.steps.size();
  const Lowered lowered(chore, std::vector<Role>(inputs.size()), draft_.context);
  Assembler(draft_, lowered, around, inputs, {&output, 1}).run();
  for (Program::Step& step : std::span(program_.steps).subspan(before)) step.label = label;
}

void Assembler::copy(const TensorType& type, const Place& from, const Place& to,
                     const Surroundings& around) {
  if (from == to) return;
  Graph chore(graph_.shared_guards());
  chore.add_output(chore.add_input({type.dtype, {product(type.shape)}}));
  add_chore(chore, {&from, 1}, to, around, "copy");
}

Place Assembler::add_predicate() { return {draft_.add_check({.predicate = true})}; }

}  // namespace treadle
