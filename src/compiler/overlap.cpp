#include "compiler/overlap.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "graph/parts.h"
#include "ops/collectives.h"

namespace treadle {
namespace {

using Steps = std::vector<Program::Step>;

const Exchange* exchange_in(const Program::Step& step) {
  const auto* host = std::get_if<Program::Host>(&step.control);
  return host != nullptr ? exchange_of(*host->function) : nullptr;
}

void exchange_in_place(Program& program) {
  const auto steps = static_cast<int>(program.steps.size());
  std::vector<int> first(program.buffers.size(), steps);
  std::vector<int> last(program.buffers.size());
  for (int number = 0; number < steps; ++number) {
    const Program::Step& step = program.steps[number];
    // What a loop holds is still needed after the last step of its body.
    const int end = number + (step.governed() > 0 ? step.governed() + 1 : 0);
    for (const int buffer : step.buffers) {
      first[buffer] = std::min(first[buffer], number);
      last[buffer] = std::max(last[buffer], end);
    }
  }
  std::vector<int> homes(program.buffers.size());
  std::iota(homes.begin(), homes.end(), 0);
  for (int number = 0; number < steps; ++number) {
    Program::Step& step = program.steps[number];
    for (int& buffer : step.buffers) buffer = homes[buffer];
    if (exchange_in(step) == nullptr || !exchange_in(step)->keeps_shape()) continue;
    const auto is_free = [&](std::size_t i) {
      return program.buffers[step.buffers[i]].pool == Program::Pool::scratch &&
             step.offsets[i] == 0 && std::ranges::count(step.buffers, step.buffers[i]) == 1;
    };
    for (std::size_t i = 0, tensors = step.buffers.size() / 2; i < tensors; ++i) {
      const int from = step.buffers[i];
      int& to = step.buffers[tensors + i];
      if (last[from] != number || first[to] != number || !is_free(i) || !is_free(tensors + i) ||
          program.buffers[from].bytes() != program.buffers[to].bytes()) {
        continue;
      }
      last[from] = last[to];
      homes[to] = from;
      to = from;
    }
  }
}

/// Copies a program's steps, and adds the waits.
class WaitPlacer {
 public:
  explicit WaitPlacer(const Program& program) : users_(program.buffers.size(), -1) {}

  /// Adds steps that run one after another, and gives how many they have become.
  int add_block(std::span<const Program::Step> block) {
    const int start = position();
    std::deque<int> open;
    const auto close_through = [&](int last) {
      for (; !open.empty() && open.front() <= last; open.pop_front()) add_wait(open.front());
    };
    while (!block.empty()) {
      const auto whole = block.first(1 + block.front().governed());
      block = block.subspan(whole.size());
      for (const Program::Step& step : whole) {
        for (const int buffer : step.buffers) close_through(users_[buffer]);
      }
      if (exchange_in(whole.front()) != nullptr) {
        open.push_back(position());
        for (const int buffer : whole.front().buffers) users_[buffer] = position();
      }
      add_whole(whole);
    }
    close_through(position());
    return position() - start;
  }

  Steps take() && { return std::move(steps_); }

 private:
  int position() const { return static_cast<int>(steps_.size()); }

  /// Adds a step, and those that it governs.
  void add_whole(std::span<const Program::Step> whole) {
    const int number = position();
    steps_.push_back(whole.front());
    auto control = whole.front().control;
    std::span<const Program::Step> inner = whole.subspan(1);
    if (auto* repeat = std::get_if<Program::Repeat>(&control)) {
      const std::size_t counting = repeat->counts ? 1 : 0;
      repeat->steps = add_block(inner.first(inner.size() - counting));
      repeat->steps += add_block(inner.last(counting));
    } else if (auto* loop = std::get_if<Program::While>(&control)) {
      loop->steps = add_block(inner);
    } else if (auto* branch = std::get_if<Program::Branch>(&control)) {
      for (int& arm : branch->arms) {
        arm = add_block(std::exchange(inner, inner.subspan(arm)).first(arm));
      }
    }
    steps_[number].control = std::move(control);
  }

  void add_wait(int exchange) {
    Program::Step wait{.kernel = -1,
                       .buffers = steps_[exchange].buffers,
                       .scalars = {position() - exchange},
                       .label = "wait for " + steps_[exchange].label,
                       .origins = steps_[exchange].origins,
                       .control = Program::Host{ops::function_of({Exchange::Kind::wait})}};
    steps_.push_back(std::move(wait));
  }

  Steps steps_;
  std::vector<int> users_;  ///< By buffer: the last exchange that has used it.
};

}  // namespace

Graph hasten_exchanges(const Graph& graph, const PassContext& /*context*/) {
  if (graph.effects().empty()) return graph;
  const std::vector<ValueId> awaited = ops::find_last_awaited(graph);
  std::vector<ValueId> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  // An exchange takes the light work on its operands along.
  std::vector<ValueId> places = order;
  for (const ValueId effect : graph.effects()) places[effect] = awaited[effect];
  for (ValueId value = graph.size() - 1; value >= 0; --value) {
    for (const ValueId operand : graph[value].operands) {
      places[operand] = std::min(places[operand], places[value]);
    }
  }
  std::ranges::stable_sort(order, {}, [&](ValueId value) { return places[value]; });

  Graph out = with_inputs_of(graph);
  std::vector<ValueId> renamed(graph.size());
  for (const ValueId value : order) {
    Node node = graph[value];
    for (ValueId& operand : node.operands) operand = renamed[operand];
    out.set_origin(node.origin);
    // An input is found again, like any equal node.
    renamed[value] = out.add(std::move(node.primitive), std::move(node.operands));
  }
  for (const ValueId output : graph.outputs()) out.add_output(renamed[output]);
  return out;
}

void place_waits(Program& program) {
  if (std::ranges::none_of(program.steps, exchange_in)) return;
  exchange_in_place(program);
  WaitPlacer placer(program);
  placer.add_block(program.steps);
  program.steps = std::move(placer).take();
}

}  // namespace treadle
