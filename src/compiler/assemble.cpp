#include "compiler/assemble.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/emit.h"
#include "compiler/index_maps.h"

namespace treadle {
namespace {

using Pool = Program::Pool;

/// A GPU is much faster with 32-bit indices. The margin covers blocks that overhang a tensor.
DType choose_index_type(const Graph& graph, const Target& target) {
  if (!target.is_gpu()) return DType::i64;
  constexpr std::int64_t kLimit = (std::int64_t{1} << 31) - (1 << 27);
  for (ValueId value = 0; value < graph.size(); ++value) {
    const auto* size = graph[value].as<prim::Size>();
    const Dim most = size != nullptr ? size->value : product(graph[value].type.shape);
    if (!graph.guards().less(most, kLimit) || !graph.guards().less(-kLimit, most))
      return DType::i64;
  }
  return DType::i32;
}

class Assembler {
 public:
  Assembler(const Emission& emission, int first_weight)
      : emission_(emission), graph_(emission.graph), buffers_(graph_.size(), -1) {
    for (int number = 0; number < std::ssize(graph_.inputs()); ++number) {
      const bool weight = number >= first_weight;
      declare(graph_.inputs()[number], weight ? Pool::weight : Pool::input,
              weight ? number - first_weight : number);
    }
    for (int number = 0; number < std::ssize(graph_.outputs()); ++number) {
      declare(graph_.outputs()[number], Pool::output, number);
    }
    for (const Group& group : emission_.fusion.groups) {
      if (const auto* custom = graph_[group.anchor].as<prim::Custom>()) {
        custom_outputs_[custom->program.get()][custom->number] = group.anchor;
      }
    }
  }

  Program run() && {
    const DType index_type = choose_index_type(graph_, emission_.context.target);
    for (int number = 0; number < std::ssize(emission_.fusion.groups); ++number) {
      const Group& group = emission_.fusion.groups[number];
      if (graph_[group.anchor].is<prim::Custom>()) {
        splice(graph_[group.anchor]);
      } else if (graph_[group.anchor].is<prim::Dot>()) {
        add_step(group, emit_product(emission_, number, index_type));
      } else if (product(graph_[group.anchor].type.shape) != 0) {
        for (EmittedKernel& kernel : emit_sweeps(emission_, number, index_type)) {
          add_step(group, std::move(kernel));
        }
      }
    }
    return std::move(program_);
  }

 private:
  int add_buffer(Program::Buffer buffer) {
    program_.buffers.push_back(std::move(buffer));
    return static_cast<int>(program_.buffers.size()) - 1;
  }

  void declare(ValueId value, Pool pool, int number) {
    const Node& node = graph_[value];
    buffers_[value] =
        add_buffer({pool, number, emission_.fusion.storage[value].value(),
                    pick(node.type.shape, emission_.layouts.order(value)), node.origin});
  }

  int add_check(Program::Check check) {
    const int number = static_cast<int>(program_.checks.size());
    program_.checks.push_back(std::move(check));
    return add_buffer({Pool::status, number, DType::i64, {2}});
  }

  int add_check(const Elements::Check& check) {
    const Node& node = graph_[check.node];
    return add_check({node.origin, check.axis, graph_[node.operands[0]].type.shape[check.axis]});
  }

  int intern(kernel::Kernel kernel) {
    const std::size_t size = kernel.instructions.size();
    for (auto [it, end] = kernels_by_size_.equal_range(size); it != end; ++it) {
      if (program_.kernels[it->second] == kernel) return it->second;
    }
    const int number = static_cast<int>(program_.kernels.size());
    program_.kernels.push_back(std::move(kernel));
    kernels_by_size_.emplace(size, number);
    return number;
  }

  void add_step(const Group& group, EmittedKernel emitted) {
    Program::Step step{.kernel = intern(std::move(emitted.launch.kernel)),
                       .workgroups = emitted.launch.workgroups,
                       .scalars = std::move(emitted.launch.scalars),
                       .flops = emitted.flops,
                       .arithmetic = emitted.arithmetic};
    for (const int tag : emitted.launch.buffers) {
      if (tag < 0) {
        step.buffers.push_back(add_check(emitted.checks[BufferTag::check_of(tag)]));
        continue;
      }
      if (tag >= BufferTag::kFirstTemporary) {
        const TensorType& type = emitted.temporaries[tag - BufferTag::kFirstTemporary];
        const auto [entry, fresh] = temporaries_.try_emplace({group.anchor, tag});
        if (fresh) entry->second = add_buffer({Pool::scratch, 0, type.dtype, type.shape});
        step.buffers.push_back(entry->second);
        step.bytes += program_.buffers[entry->second].bytes();
        continue;
      }
      if (buffers_[tag] < 0) declare(tag, Pool::scratch, 0);
      step.buffers.push_back(buffers_[tag]);
      // A kernel that picks from a large table touches no more elements than it visits.
      const Program::Buffer& buffer = program_.buffers[buffers_[tag]];
      const Dim visited = emitted.flops / 2 * byte_width(buffer.dtype);
      const Guards& guards = graph_.guards();
      step.bytes +=
          guards.example(visited) < guards.example(buffer.bytes()) ? visited : buffer.bytes();
    }
    describe(step, group, emitted.computed);
    program_.steps.push_back(std::move(step));
  }

  /// Adds the steps of a Custom's program, unless those of another of its outputs are there.
  void splice(const Node& node) {
    const Program& inner = *node.as<prim::Custom>()->program;
    const auto outputs = custom_outputs_.extract(&inner);
    if (outputs.empty()) return;
    const auto adopt = [&](const Program::Buffer& buffer) {
      if (buffer.pool == Pool::status) {
        return add_check({.origin = node.origin, .sites = inner.checks[buffer.number].sites});
      }
      std::optional<ValueId> value;
      if (buffer.pool == Pool::input) value = node.operands[buffer.number];
      if (buffer.pool == Pool::output && outputs.mapped().contains(buffer.number)) {
        value = outputs.mapped().at(buffer.number);
      }
      // What is empty, or read by nothing else, has no place in the graph.
      if (!value || !emission_.fusion.storage[*value]) {
        return add_buffer({Pool::scratch, 0, buffer.dtype, buffer.shape});
      }
      if (buffers_[*value] < 0) declare(*value, Pool::scratch, 0);
      return buffers_[*value];
    };
    std::vector<int> renamed(inner.buffers.size(), -1);
    for (Program::Step step : inner.steps) {
      if (!step.library) step.kernel = intern(inner.kernels[step.kernel]);
      for (int& buffer : step.buffers) {
        if (renamed[buffer] < 0) renamed[buffer] = adopt(inner.buffers[buffer]);
        buffer = renamed[buffer];
      }
      step.origins = {node.origin};
      program_.steps.push_back(std::move(step));
    }
  }

  void describe(Program::Step& step, const Group& group, const std::set<ValueId>& computed) const {
    const auto add_once = [](std::vector<std::string>& names, const std::string& name) {
      if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
    };
    std::vector<std::string> names;
    for (const ValueId value : computed) {
      if (!graph_[value].is<prim::Stored>()) add_once(names, name_of(graph_[value].primitive));
      add_once(step.origins, graph_[value].origin);
    }
    for (const ValueId output : group.outputs) add_once(step.origins, graph_[output].origin);
    if (group.attention) names = {"attention"};
    step.label = names.empty() ? "copy" : join(names, "+");
  }

  const Emission& emission_;
  const Graph& graph_;
  std::vector<int> buffers_;
  std::map<std::pair<ValueId, int>, int> temporaries_;  ///< By anchor and tag.
  std::unordered_multimap<std::size_t, int> kernels_by_size_;
  std::map<const Program*, std::map<int, ValueId>> custom_outputs_;
  Program program_;
};

}  // namespace

Program assemble(const Emission& emission, int first_weight) {
  return Assembler(emission, first_weight).run();
}

}  // namespace treadle
