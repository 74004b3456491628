#pragma once

#include <memory>
#include <numeric>
#include <string>
#include <variant>
#include <vector>

#include "base/dim.h"
#include "base/literal.h"
#include "kernel/ir.h"

namespace treadle {

struct HostFunction;
struct LibraryCall;

/// Kernels, and the order in which to launch them on which buffers. It is what the compiler makes
/// and the runtime runs. Sizes are symbolic, so scratch offsets are planned when sizes are known.
///
/// The steps form a tree, listed in pre-order: a loop or a branch governs some of those after it.
struct Program {
  enum class Pool : std::uint8_t {
    input,    ///< The caller's, row-major.
    output,   ///< The caller's, row-major.
    weight,   ///< Filled once, as `weights` says.
    scratch,  ///< In the arena, alive from the first step that names it to the last.
    /// Two i64 that the host can read and that start as 0. A kernel that finds the fault in
    /// `checks` writes 1 and the offending value, and goes on safely.
    status,
  };

  struct Buffer {
    Pool pool;
    int number = 0;  ///< Which input, output, weight or check.
    DType dtype = DType::f32;
    Shape shape;
    std::string
        name;  ///< The model's value that it holds. It may be empty, and need not be unique.

    /// For an output, the donated input in whose memory it is left. No step then names it.
    int donor = -1;

    Dim bytes() const { return product(shape) * byte_width(dtype); }
  };

  /// Runs the next `steps` steps `length` times, in rounds of `stride` turns.
  struct Repeat {
    int steps = 0;
    Dim length;
    std::int64_t stride = 1;
    std::string turn;  ///< The symbol by which those steps know their turn in the round.
    /// Whether the last of them counts the rounds, and so runs only after each whole one.
    bool counts = false;
  };

  /// Runs the next `steps` steps for as long as its first buffer, a predicate, is not 0.
  struct While {
    int steps = 0;
  };

  /// Runs the arm that its first buffer, a predicate, numbers, or else the nearest.
  struct Branch {
    std::vector<int> arms;  ///< How many steps each has. They follow one another.
  };

  /// Calls a function with its buffers, of which the first are the inputs.
  struct Host {
    std::shared_ptr<const HostFunction> function;
    int inputs = 0;
    std::vector<Shape> shapes;  ///< By buffer.
  };

  struct Step {
    int kernel = 0;  ///< -1 if it launches none.
    Dim workgroups;
    std::vector<int> buffers;  ///< The kernel's buffer arguments.
    std::vector<Dim> scalars;  ///< Its scalar arguments.

    std::string label;                 ///< What it does, such as "dot+add+max".
    std::vector<std::string> origins;  ///< The model's values that it computes.
    Dim flops;                         ///< Its arithmetic, counting a multiply-add as 2.
    Dim bytes;                         ///< The least memory that it must move.
    DType arithmetic = DType::f32;     ///< The type of the factors that `flops` counts.

    /// If set, a vendor library does the step, with the buffers and scalars. `kernel` is then -1.
    std::shared_ptr<const LibraryCall> library;
    /// Bytes to add to the addresses of the buffers, if there are any.
    std::vector<Dim> offsets;
    /// The buffers of a loop or a branch stay alive through all the steps that it governs.
    std::variant<std::monostate, Repeat, While, Branch, Host> control;

    /// If it stands for a loop of the graph: how that runs, and why.
    std::string form;
    std::string reason;

    /// Only while tuning: the origins of its anchors and its results. By those, it is known in
    /// another compilation of the same graph.
    std::vector<std::string> sites;

    /// How many of the steps after it are inside it.
    int governed() const {
      if (const auto* repeat = std::get_if<Repeat>(&control)) return repeat->steps;
      if (const auto* loop = std::get_if<While>(&control)) return loop->steps;
      const auto* branch = std::get_if<Branch>(&control);
      return branch != nullptr ? std::accumulate(branch->arms.begin(), branch->arms.end(), 0) : 0;
    }
  };

  /// Data derived from constants alone.
  struct Weight {
    /// Weights with equal keys and sources have equal content, in all programs of one device.
    std::string key;
    std::vector<Literal> sources;
    /// Takes the sources as inputs and has the weight as its only output. It has no symbols or
    /// weights of its own. If it is null, the weight is the only source, byte for byte.
    std::shared_ptr<const Program> recipe;
  };

  /// An index that must lie in [-size, size).
  struct Check {
    std::string origin;
    int axis = 0;
    Dim size;
    /// If there are any, it stands instead for these checked accesses of a user's kernel, which
    /// writes what `describe_fault` reads.
    std::vector<std::string> sites;
    /// If set, it is no check: its buffer starts with an i32 that a While or a Branch reads.
    bool predicate = false;
  };

  std::vector<kernel::Kernel> kernels;  ///< No two are equal.
  /// Every input, output, weight and check has exactly one.
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Weight> weights;  ///< In order of first use.
  std::vector<Check> checks;
};

}  // namespace treadle
