#include "tuning/trials.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/untamed.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"
#include "runtime/haste.h"

namespace treadle {
namespace {

constexpr std::size_t kMostHeats = 200;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// A model names all its values, but an array program only its operations.
Graph with_distinct_origins(const Graph& graph, int& count) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    const auto within = [&](const Graph& inner) { return with_distinct_origins(inner, count); };
    out.set_origin(cat(count++));
    return out.add(
        node.is<prim::Composite>() ? node.primitive : map_subgraphs(node.primitive, within),
        std::move(operands));
  });
}

/// Leaves only the compiler's own kernels, and no path that depends on the data. What the user's
/// functions, kernels and exchanges would have written becomes further inputs.
void disarm(Program& program) {
  using Pool = Program::Pool;
  auto inputs =
      static_cast<int>(std::ranges::count(program.buffers, Pool::input, &Program::Buffer::pool));
  for (Program::Step& step : program.steps) {
    const bool is_users = std::holds_alternative<Program::Host>(step.control) ||
                          std::ranges::count(step.sites, Choices::kUsersKernel) > 0;
    if (is_users || std::holds_alternative<Program::While>(step.control) ||
        std::holds_alternative<Program::Branch>(step.control)) {
      step.control = Program::Repeat{.steps = step.governed(), .length = 1, .turn = "once"};
    }
    if (!is_users) continue;
    for (const int number : step.buffers) {
      Program::Buffer& buffer = program.buffers[number];
      if (buffer.pool == Pool::scratch)
        buffer = {Pool::input, inputs++, buffer.dtype, buffer.shape};
    }
  }
  // Kernels go on safely past an index that is out of range, and no run looks at predicates.
  for (Program::Check& check : program.checks) check = {.predicate = true};
}

/// Hardware is quicker on zeros. Integers are 1, which serves as an index, a size and a mask.
std::vector<std::byte> made_up_elements(DType dtype) {
  constexpr int kCount = 1 << 16;
  const std::size_t width = byte_width(dtype);
  std::vector<std::byte> bytes(kCount * width);
  for (int i = 0; i < kCount; ++i) {
    const Scalar element = Scalar::of(dtype, is_float(dtype) ? std::sin(1.0 + i) : 1.0);
    std::memcpy(&bytes[i * width], &element.bits, width);
  }
  return bytes;
}

}  // namespace

Counterparts counterparts(const std::set<std::string>& sites, const Trial& a, const Trial& b) {
  Counterparts found;
  std::set<std::string> seen = sites;
  for (std::vector open(sites.begin(), sites.end()); !open.empty();) {
    const std::string site = std::move(open.back());
    open.pop_back();
    for (const int side : {0, 1}) {
      const Trial& trial = side == 0 ? a : b;
      for (auto [step, end] = trial.steps_by_site.equal_range(site); step != end; ++step) {
        if (!found.at(side).insert(step->second).second) continue;
        for (const std::string& other : trial.executable->program.steps[step->second].sites) {
          if (seen.insert(other).second) open.push_back(other);
        }
      }
    }
  }
  return found;
}

TestStand::TestStand(const TuningJob& job)
    : job_(job), guards_(job.graph.guards()), context_(job.device, job.memory_limit) {
  int count = 0;
  graph_ = with_distinct_origins(job.graph, count);
}

Trial TestStand::build(Choices::Answers answers) {
  Choices choices(answers);
  Target target = job_.target;
  target.choices = &choices;
  Program program = compile(graph_, target, job_.options);
  Trial trial{std::move(answers), choices.questions()};
  if (trial.questions.empty()) return trial;

  disarm(program);
  note_symbols(program);
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    for (const std::string& site : program.steps[step].sites) {
      if (!site.empty() && site != Untamed::kOrigin) trial.steps_by_site.emplace(site, step);
    }
  }
  const LoadOptions printed{.listing = target.is_gpu()
                                           ? print_kernels(program, job_.target)
                                           : print_in_haste(program, job_.target, /*tuned=*/true)};
  trial.executable = load(job_.device, std::move(program), printed);
  return trial;
}

void TestStand::note_symbols(const Program& program) {
  std::set<std::string> turns;
  const auto note = [&](std::span<const Dim> dims) {
    for (const Dim& dim : dims) {
      dim.any_symbol([&](const Dim::Atom& symbol) {
        if (!turns.contains(symbol.name)) symbols_.emplace(symbol.name, symbol.range);
        return false;
      });
    }
  };
  for (const Guards::Condition& condition : graph_.guards().conditions())
    note({&condition.value, 1});
  for (const Program::Buffer& buffer : program.buffers) note(buffer.shape);
  for (const Program::Step& step : program.steps) {
    if (const auto* repeat = std::get_if<Program::Repeat>(&step.control)) {
      turns.insert(repeat->turn);
      note({&repeat->length, 1});
    }
    for (const Shape& dims :
         {step.scalars, step.offsets, {step.workgroups, step.flops, step.bytes}})
      note(dims);
  }
}

Bindings TestStand::example() const {
  Bindings sizes;
  for (const auto& [name, range] : symbols_) sizes[name] = guards_.example(Dim::symbol(name));
  return sizes;
}

std::optional<Bindings> TestStand::other_sizes() const {
  constexpr std::int64_t kLarge = 64;
  Bindings sizes = example();
  for (auto& [name, size] : sizes) {
    const std::int64_t usual = size;
    const Range range = symbols_.at(name);
    size = std::clamp(usual < kLarge ? usual * 4 : usual / 4, range.min, range.max);
    if (!graph_.guards().hold(sizes)) size = usual;
  }
  return sizes != example() ? std::optional(sizes) : std::nullopt;
}

TestStand::Lap TestStand::profile(const Trial& trial) {
  Instance instance(trial.executable, example());
  lap(instance, /*by_step=*/false);
  return lap(instance, /*by_step=*/true);
}

TestStand::Heats TestStand::run(const Trial& a, const Trial& b, const Race& race) {
  std::array instances{Instance(a.executable, race.sizes), Instance(b.executable, race.sizes)};
  for (const Instance& instance : instances) context_.reserve(instance);
  for (Instance& instance : instances) lap(instance, /*by_step=*/false);
  Heats heats;
  const auto start = std::chrono::steady_clock::now();
  while (std::ssize(heats) < race.fewest_heats ||
         (heats.size() < kMostHeats && seconds_since(start) < race.seconds)) {
    // Each goes first in turn, so that neither always finds the caches as the other left them.
    const std::size_t first = heats.size() % 2;
    heats.emplace_back();
    for (const std::size_t side : {first, 1 - first})
      heats.back().at(side) = lap(instances.at(side), race.by_step);
  }
  return heats;
}

void* TestStand::input(int number, DType dtype, std::int64_t bytes) {
  const std::tuple key(number, dtype, bytes);
  if (const auto known = inputs_.find(key); known != inputs_.end()) return known->second.get();
  std::shared_ptr<void> memory = allocate(*job_.device, bytes, "the inputs of tuning");
  const std::vector<std::byte> elements = made_up_elements(dtype);
  for (std::int64_t done = 0; done < bytes; done += std::ssize(elements)) {
    job_.device->upload(memory.get(), done,
                        std::span(elements).first(std::min(std::ssize(elements), bytes - done)));
  }
  return (inputs_[key] = std::move(memory)).get();
}

TestStand::Lap TestStand::lap(Instance& instance, bool by_step) {
  for (const Program::Buffer& buffer : instance.executable().program.buffers) {
    const int number = buffer.number;
    if (buffer.pool != Program::Pool::input && buffer.pool != Program::Pool::output) continue;
    const std::int64_t bytes = buffer.bytes().evaluate(instance.sizes());
    if (buffer.pool == Program::Pool::output) {
      if (buffer.donor < 0) instance.bind_output(number, context_.stage_output(number, bytes));
      continue;
    }
    void* data = input(number, buffer.dtype, bytes);
    // Updated again and again, a donated input would decay or overflow.
    if (std::ranges::count(job_.options.donated, number) > 0 && bytes > 0) {
      void* copy = context_.stage_input(number, bytes);
      job_.device->copy(copy, std::exchange(data, copy), bytes);
    }
    instance.bind_input(number, data);
  }
  if (by_step) {
    Lap seconds;
    for (const StepTime& step : context_.profile(instance)) seconds.push_back(step.seconds);
    return seconds;
  }
  const auto start = std::chrono::steady_clock::now();
  context_.run(instance);
  return {seconds_since(start)};
}

}  // namespace treadle
