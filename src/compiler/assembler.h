#pragma once

#include <unordered_map>

#include "compiler/hosts.h"
#include "compiler/joint_launch.h"
#include "compiler/lower.h"
#include "compiler/product_cache.h"
#include "kernel/program.h"

namespace treadle {

/// Where a value lies.
struct Place {
  int buffer = -1;
  /// In elements. Inside a loop it may depend on the step.
  Dim start;

  bool operator==(const Place&) const = default;
};

/// A program under construction.
struct Draft {
  int add_buffer(Program::Buffer buffer);
  /// Gives its status buffer.
  int add_check(Program::Check check);
  /// Gives the kernel's number, which an equal one may have already.
  int intern(kernel::Kernel kernel);

  const PassContext& context;
  Program program;
  std::unordered_multimap<std::size_t, int> kernels_by_size;
};

/// The loops around a graph.
struct Surroundings {
  /// The symbol for the rounds that each has done, and the buffer that counts them.
  std::vector<Dim> counters;
  std::vector<int> buffers;
  /// Whether places may lie beyond the reach of 32-bit indices.
  bool wide = false;
  bool in_scan = false;
};

/// Adds the steps of one graph to a draft. The graphs inside it get assemblers of their own, whose
/// inputs and outputs are placed in this one's buffers.
class Assembler {
 public:
  Assembler(Draft& draft, const Lowered& lowered, Surroundings around,
            std::span<const Place> inputs, std::span<const Place> outputs);

  void run();

 private:
  class Loop;

  const Place& place(ValueId value);
  std::vector<Place> places(std::span<const ValueId> values);
  Place temporary(const TensorType& type);

  /// Gives stored values the same number if they may overlap.
  int memory_of(ValueId value) const;

  void add_kernels(int number, const Host* host);
  /// Holds back a kernel, so that the next ones can share its launch.
  void hold(const Group& group, EmittedKernel emitted, bool thin);
  /// Adds the steps of all but the last `kept` launches that are held.
  void release(std::size_t kept = 0);
  void add_step(const Group& group, EmittedKernel emitted);
  void stream_results(const Group& group, kernel::Launch& launch) const;
  void describe(Program::Step& step, const Group& group, const std::set<ValueId>& computed) const;

  // The rest is in assemble_control.cpp.
  void add_loop(const Group& group);
  void add_cond(const Group& group);
  /// Adds the steps of a Custom or a Host, which know nothing of loops.
  void add_call(const Group& group);
  void splice(const Node& node, std::span<const Place> inputs, std::span<const Place> outputs);
  /// Adds a step that governs others, and holds these places for as long as they run.
  int add_control(const Node& node, std::span<const Place> held);
  /// Adds the kernels of a graph of a few nodes.
  void add_chore(const Graph& chore, std::span<const Place> inputs, const Place& output,
                 const Surroundings& around, const char* label);
  void copy(const TensorType& type, const Place& from, const Place& to, const Surroundings& around);
  /// A place that the host can read.
  Place add_predicate();

  Draft& draft_;
  Program& program_;
  const Lowered& lowered_;
  const Graph& graph_;
  Surroundings around_;
  std::vector<Place> places_;                           ///< By the value that is a home.
  int first_buffer_;                                    ///< Those before it belong to other graphs.
  std::map<std::pair<ValueId, int>, int> temporaries_;  ///< By anchor and tag.
  Emission emission_;
  ProductCache products_;
  std::vector<JointLaunch> held_;
};

}  // namespace treadle
