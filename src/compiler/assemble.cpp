#include "compiler/assemble.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/assembler.h"
#include "compiler/bands.h"
#include "compiler/index_maps.h"
#include "compiler/loops/loop_kernel.h"
#include "compiler/paired_factor.h"
#include "compiler/rewrite.h"
#include "device/choices.h"
#include "schedules/prefetch.h"

namespace treadle {
namespace {

using Pool = Program::Pool;

/// A GPU is much faster with 32-bit indices. The margin covers blocks that overhang a tensor.
bool needs_wide_indices(const Graph& graph, const Target& target) {
  if (!target.is_gpu()) return true;
  constexpr std::int64_t kLimit = (std::int64_t{1} << 31) - (1 << 27);
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const auto* size = node.as<prim::Size>();
    Dim most = size != nullptr ? size->value : product(node.type.shape);
    if (node.is<prim::Result>()) most *= 2;  // A carry may lie twice in one buffer.
    if (!graph.guards().less(most, kLimit) || !graph.guards().less(-kLimit, most)) return true;
  }
  return false;
}

Program::Buffer buffer_for(const Lowered& lowered, ValueId value, Pool pool, int number = 0) {
  const Node& node = lowered.graph[value];
  return {pool, number, lowered.fusion.storage[value].value(), lowered.layouts.extent(value),
          node.origin};
}

/// The last group of a chain, with the results of all.
Group whole_of(const Fusion& fusion, const Bands& bands) {
  Group whole{fusion.groups[bands.back().group].anchor};
  for (const BandStage& stage : bands)
    std::ranges::copy(fusion.groups[stage.group].outputs, std::back_inserter(whole.outputs));
  return whole;
}

/// A joint launch has the results of several groups.
std::vector<std::string> sites_of(const Lowered& lowered, const Group& group) {
  std::vector<std::string> sites{lowered.graph[group.anchor].origin};
  for (const ValueId output : group.outputs) {
    sites.push_back(lowered.graph[output].origin);
    if (const int number = lowered.fusion.membership[output].group; number >= 0)
      sites.push_back(lowered.graph[lowered.fusion.groups[number].anchor].origin);
  }
  return sites;
}

}  // namespace

int Draft::add_buffer(Program::Buffer buffer) {
  program.buffers.push_back(std::move(buffer));
  return static_cast<int>(program.buffers.size()) - 1;
}

int Draft::add_check(Program::Check check) {
  const int number = static_cast<int>(program.checks.size());
  program.checks.push_back(std::move(check));
  return add_buffer({Pool::status, number, DType::i64, {2}});
}

int Draft::intern(kernel::Kernel kernel) {
  const std::size_t size = kernel.instructions.size();
  for (auto [it, end] = kernels_by_size.equal_range(size); it != end; ++it) {
    if (program.kernels[it->second] == kernel) return it->second;
  }
  const int number = static_cast<int>(program.kernels.size());
  program.kernels.push_back(std::move(kernel));
  kernels_by_size.emplace(size, number);
  return number;
}

Assembler::Assembler(Draft& draft, const Lowered& lowered, Surroundings around,
                     std::span<const Place> inputs, std::span<const Place> outputs)
    : draft_(draft),
      program_(draft.program),
      lowered_(lowered),
      graph_(lowered.graph),
      around_(std::move(around)),
      places_(graph_.size()),
      first_buffer_(static_cast<int>(program_.buffers.size())),
      emission_{graph_,        lowered.fusion,  lowered.layouts,
                draft.context, lowered.weights, lowered.packed} {
  around_.wide = around_.wide || needs_wide_indices(graph_, draft.context.target);
  const std::vector<ValueId>& homes = lowered.aliases.homes;
  for (std::size_t i = 0; i < outputs.size(); ++i) places_[homes[graph_.outputs()[i]]] = outputs[i];
  for (std::size_t i = 0; i < inputs.size(); ++i) places_[graph_.inputs()[i]] = inputs[i];
  if (around_.counters.empty()) return;
  emission_.counters = around_.counters;
  for (const ValueId home : homes) emission_.starts.push_back(places_[home].start);
}

void Assembler::run() {
  const Hosts hosts = find_hosts(emission_, std::bind_front(&Assembler::memory_of, this));
  const std::map<int, Bands> chains = find_bands(emission_, lowered_.aliases);
  for (int number = 0; number < std::ssize(lowered_.fusion.groups); ++number) {
    const Group& group = lowered_.fusion.groups[number];
    const Node& anchor = graph_[group.anchor];
    const Choices::Site site(anchor.origin);
    if (needs_memory(anchor.primitive)) release();
    if (const auto chain = chains.find(number); chain != chains.end()) {
      number = chain->second.back().group;
      release();
      add_step(whole_of(lowered_.fusion, chain->second), emit_bands(emission_, chain->second));
      if (chain->second.size() > 1) program_.steps.back().label.insert(0, "bands: ");
    } else if (anchor.is<prim::Scan, prim::While>()) {
      add_loop(group);
    } else if (anchor.is<prim::Cond>()) {
      add_cond(group);
    } else if (needs_memory(anchor.primitive)) {
      add_call(group);
    } else if (!hosts.is_guest[number]) {
      const auto host = hosts.by_group.find(number);
      add_kernels(number, host != hosts.by_group.end() ? &host->second : nullptr);
    }
  }
  release();
}

int Assembler::memory_of(ValueId value) const {
  const ValueId home = lowered_.aliases.homes[value];
  return places_[home].buffer >= 0 ? places_[home].buffer : -1 - home;
}

const Place& Assembler::place(ValueId value) {
  const ValueId home = lowered_.aliases.homes[value];
  if (places_[home].buffer < 0) {
    places_[home].buffer = draft_.add_buffer(buffer_for(lowered_, home, Pool::scratch));
  }
  return places_[home];
}

std::vector<Place> Assembler::places(std::span<const ValueId> values) {
  std::vector<Place> found;
  for (const ValueId value : values) found.push_back(place(reshaped(graph_, value)));
  return found;
}

Place Assembler::temporary(const TensorType& type) {
  return {draft_.add_buffer({Pool::scratch, 0, type.dtype, type.shape})};
}

void Assembler::add_kernels(int number, const Host* host) {
  const Group& group = lowered_.fusion.groups[number];
  const Node& anchor = graph_[group.anchor];
  const DType index_type = around_.wide ? DType::i64 : DType::i32;
  if (const auto* loop = anchor.as<prim::Stepped>()) {
    release();
    for (EmittedKernel& kernel : loop->kernel->emit(emission_, number, index_type)) {
      add_step(group, std::move(kernel));
    }
    program_.steps.back().form = loop->kernel->form;
    program_.steps.back().reason = loop->kernel->reason;
  } else if (group.attention) {
    for (EmittedKernel& kernel : emit_attention(emission_, number, index_type))
      hold(group, std::move(kernel), false);
  } else if (host != nullptr) {
    if (anchor.is<prim::Scatter>() && !lowered_.aliases.continues[group.anchor])
      hold(group, std::move(emit_sweeps(emission_, number, index_type)[0]), false);
    hold(group, emit_host(emission_, number, *host, index_type), true);
  } else if (anchor.is<prim::Dot>()) {
    hold(group, products_.emit(emission_, number, index_type), false);
  } else if (product(anchor.type.shape) != 0) {
    // The first kernel of a value that continues another would only copy that onto itself.
    const int idle = lowered_.aliases.continues[group.anchor] ? 1 : 0;
    std::vector<EmittedKernel> kernels = emit_sweeps(emission_, number, index_type);
    for (EmittedKernel& kernel : std::span(kernels).subspan(idle))
      hold(group, std::move(kernel), false);
  }
  for (const ValueId output : group.outputs) {
    if (auto kernel = emit_preparation(emission_, output)) hold(group, std::move(*kernel), false);
  }
}

void Assembler::hold(const Group& group, EmittedKernel emitted, bool thin) {
  add_or_join(held_, {group, std::move(emitted), thin}, emission_,
              std::bind_front(&Assembler::memory_of, this));
  release(kOpenLaunches);
}

void Assembler::release(std::size_t kept) {
  for (; held_.size() > kept; held_.erase(held_.begin()))
    add_step(held_[0].group, std::move(held_[0].kernel));
}

void Assembler::add_step(const Group& group, EmittedKernel emitted) {
  emitted.launch.kernel.flushes = around_.in_scan || graph_[group.anchor].is<prim::Stepped>();
  Program::Step step{.workgroups = emitted.launch.workgroups,
                     .scalars = std::move(emitted.launch.scalars),
                     .flops = emitted.flops,
                     .arithmetic = emitted.arithmetic};
  for (const int tag : emitted.launch.buffers) {
    if (tag < 0) {
      const auto& [value, axis, size] = emitted.checks[BufferTag::check_of(tag)];
      step.buffers.push_back(draft_.add_check({graph_[value].origin, axis, size}));
    } else if (tag >= BufferTag::kFirstTemporary) {
      const auto [entry, fresh] = temporaries_.try_emplace({group.anchor, tag});
      if (fresh)
        entry->second = temporary(emitted.temporaries[tag - BufferTag::kFirstTemporary]).buffer;
      step.buffers.push_back(entry->second);
      step.bytes += program_.buffers[entry->second].bytes();
    } else if (tag >= graph_.size()) {
      step.buffers.push_back(around_.buffers[tag - graph_.size()]);
    } else {
      step.buffers.push_back(place(tag).buffer);
      // A kernel that picks from a large table touches no more elements than it visits.
      const Dim whole = lowered_.fusion.bytes(graph_, tag);
      const Dim visited = emitted.flops / 2 * byte_width(lowered_.fusion.storage[tag].value());
      const Guards& guards = graph_.guards();
      step.bytes += guards.example(visited) < guards.example(whole) ? visited : whole;
    }
  }
  if (kernel::streams(draft_.context.target, graph_.guards().example(step.bytes))) {
    stream_results(group, emitted.launch);
  }
  step.kernel = draft_.intern(std::move(emitted.launch.kernel));
  describe(step, group, emitted.computed);
  program_.steps.push_back(std::move(step));
}

/// Memory gains if the kernel overwrites whole lines of it, and reads none.
void Assembler::stream_results(const Group& group, kernel::Launch& launch) const {
  if (graph_[group.anchor].is<prim::Dot, prim::Scatter>()) return;
  std::vector<kernel::Memory>& memories = launch.kernel.memories;
  for (const kernel::Instruction& access : launch.kernel.instructions) {
    if (access.op != kernel::Op::store || !covers_lines(access)) continue;
    kernel::Memory& memory = memories[access.memory];
    if (memory.kind != kernel::Memory::Kind::output) continue;
    const int tag = launch.buffers[memory.position];
    memory.streamed =
        std::ranges::count(group.outputs, tag) > 0 && lowered_.aliases.homes[tag] == tag;
  }
  for (const kernel::Instruction& access : launch.kernel.instructions) {
    if (access.op == kernel::Op::load) memories[access.memory].streamed = false;
  }
}

void Assembler::describe(Program::Step& step, const Group& group,
                         const std::set<ValueId>& computed) const {
  const auto add_once = [](std::vector<std::string>& names, const std::string& name) {
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  };
  std::vector<std::string> names;
  if (graph_[group.anchor].is<prim::Stepped>()) names = {"scan"};
  for (const ValueId value : computed) {
    if (!graph_[value].is<prim::Stored, prim::Stepped, prim::Result>()) {
      add_once(names,
               graph_[value].is<prim::Mix>() ? "winograd" : name_of(graph_[value].primitive));
    }
    add_once(step.origins, graph_[value].origin);
  }
  for (const ValueId output : group.outputs) add_once(step.origins, graph_[output].origin);
  if (draft_.context.target.choices != nullptr) step.sites = sites_of(lowered_, group);
  if (group.attention) names = {"attention"};
  step.label = names.empty() ? "copy" : join(names, "+");
}

Program assemble(const Lowered& lowered, int first_weight, const PassContext& context) {
  Draft draft{context};
  std::vector<Place> inputs;
  for (int number = 0; const ValueId input : lowered.graph.inputs()) {
    const bool weight = number >= first_weight;
    inputs.push_back(
        {draft.add_buffer(buffer_for(lowered, input, weight ? Pool::weight : Pool::input,
                                     weight ? number - first_weight : number))});
    ++number;
  }
  std::vector<Place> outputs;
  for (int number = 0; const ValueId output : lowered.graph.outputs()) {
    Program::Buffer buffer = buffer_for(lowered, output, Pool::output, number++);
    const auto* donor = lowered.graph[lowered.aliases.homes[output]].as<prim::Input>();
    if (donor != nullptr) buffer.donor = donor->number;
    outputs.push_back({draft.add_buffer(std::move(buffer))});
  }
  Assembler(draft, lowered, {}, inputs, outputs).run();
  return std::move(draft.program);
}

}  // namespace treadle
