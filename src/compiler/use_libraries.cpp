#include <algorithm>

#include "compiler/index_maps.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "device/choices.h"
#include "device/library_call.h"

namespace treadle {
namespace {

using Pool = Program::Pool;

struct Sizes {
  Dim batch;
  Dim rows;
  Dim columns;
  Dim depth;
};

Sizes sizes_of(const Graph& graph, const Node& node) {
  const prim::Dot& dot = *node.as<prim::Dot>();
  const std::span<const Dim> left = graph[node.operands[0]].type.shape;
  const std::span<const Dim> right = graph[node.operands[1]].type.shape;
  return {product(left.first(dot.batch)),
          product(left.subspan(dot.batch, left.size() - dot.batch - dot.depth)),
          product(right.subspan(dot.batch + dot.depth)), product(left.last(dot.depth))};
}

/// Whether the library wins by enough to pay for its launch, which is not a part of the recorded
/// graph, and for the kernel that the epilogue then needs. bench/libraries.py has the measurements.
bool pays(const Sizes& sizes, DType dtype, Guards& guards) {
  const auto reaches = [&](const Dim& size, std::int64_t least) {
    return !guards.less(size, least);
  };
  const auto is_large = [&](std::int64_t side, std::int64_t depth, std::int64_t terms) {
    // What the ranges settle takes no guard, such as one on the length of attention's keys.
    if (std::min(sizes.columns.range().max, sizes.rows.range().max) < side) return false;
    return reaches(sizes.depth, depth) && reaches(sizes.columns, side) &&
           reaches(sizes.rows, side) &&
           reaches(sizes.batch * sizes.rows * sizes.columns * sizes.depth, terms);
  };
  // In f64 it has matrix instructions, where generated kernels multiply and add.
  if (dtype == DType::f64) return is_large(32, 32, 1 << 27);
  return dtype == DType::f32 && is_large(1024, 1024, 1LL << 32);
}

bool takes_library(const Sizes& sizes, DType dtype, Guards& guards, const Target& target) {
  constexpr std::int64_t kSmallestSide = 64;
  const std::vector<std::int64_t> example =
      guards.example(Shape{sizes.batch, sizes.rows, sizes.columns, sizes.depth});
  const bool usually = pays(sizes, dtype, guards);
  if (!usually && (target.choices == nullptr ||
                   std::ranges::min(std::span(example).subspan(1)) < kSmallestSide)) {
    return false;
  }
  return target.has_library({dtype}) &&
         choose_if(target, cat("library for product ", dtype, example), usually);
}

/// Whether storing a factor would repeat its elements, as with the windows of a convolution.
bool repeats(const Graph& graph, ValueId factor) {
  for (; is_view(graph[factor]); factor = graph[factor].operands[0]) {
    const auto* windows = graph[factor].as<prim::Windows>();
    if (graph[factor].is<prim::Broadcast>() || (windows && windows->size != 1)) return true;
  }
  return false;
}

struct StoredFactor {
  ValueId value;  ///< Holds them, if it is stored row-major.
  bool transposed = false;
};

/// Looks through reshapes and transposes for a value that has the factor as it is or transposed.
/// The factor has `batch` axes, and the columns of its matrices start at axis `split`.
StoredFactor find_matrices(const Graph& graph, ValueId factor, int batch, int split) {
  const Shape& shape = graph[factor].type.shape;
  const Index generic = generic_index(shape);
  Index index = generic;
  ValueId base = factor;
  for (; graph[base].is<prim::Reshape, prim::Transpose>(); base = graph[base].operands[0]) {
    index = index_in_operand(graph, graph[base], index);
    if (quotient_depth(index) > kDeepestQuotient) return {factor};
  }
  const Dim offset = flatten(index, graph[base].type.shape);
  if (offset == flatten(generic, shape)) return {base};
  Axes swapped = axis_range(0, graph[factor].type.rank());
  std::rotate(swapped.begin() + batch, swapped.begin() + split, swapped.end());
  if (offset == flatten(pick(generic, swapped), pick(shape, swapped))) return {base, true};
  return {factor};
}

std::shared_ptr<Program> program_of(const LibraryCall& call, const Sizes& sizes) {
  const auto& [batch, rows, columns, depth] = sizes;
  auto program = std::make_shared<Program>();
  program->buffers = {{Pool::input, 0, call.dtype, {batch, rows, depth}},
                      {Pool::input, 1, call.dtype, {batch, depth, columns}},
                      {Pool::output, 0, call.dtype, {batch, rows, columns}},
                      {Pool::scratch, 0, DType::u8, {LibraryCall::kWorkspaceBytes}}};
  Program::Step step{.kernel = -1,
                     .workgroups = 1,
                     .buffers = {0, 1, 2, 3},
                     .scalars = {batch, rows, columns, depth},
                     .label = "dot (library)",
                     .flops = batch * rows * columns * depth * 2,
                     .arithmetic = call.dtype,
                     .library = std::make_shared<LibraryCall>(call)};
  for (const int buffer : {0, 1, 2}) step.bytes += program->buffers[buffer].bytes();
  program->steps.push_back(std::move(step));
  return program;
}

}  // namespace

Graph use_libraries(const Graph& graph, const PassContext& context) {
  if (context.target.has_library == nullptr || !context.options.libraries) return graph;
  const std::vector<bool> fixed = find_fixed(graph);
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    const auto* dot = node.as<prim::Dot>();
    const DType dtype = node.type.dtype;
    if (dot == nullptr || fixed[old] || context.factor_type(dtype) != dtype ||
        repeats(graph, node.operands[0]) || repeats(graph, node.operands[1]) ||
        !takes_library(sizes_of(graph, node), dtype, graph.guards(), context.target)) {
      return out.add(node.primitive, std::move(operands));
    }
    const int rank = out[operands[0]].type.rank();
    const StoredFactor left = find_matrices(out, operands[0], dot->batch, rank - dot->depth);
    const StoredFactor right = find_matrices(out, operands[1], dot->batch, dot->batch + dot->depth);
    const LibraryCall call{dtype, left.transposed, right.transposed};
    const prim::Custom custom{program_of(call, sizes_of(graph, node)), {node.type}};
    return out.add_results(custom, {left.value, right.value})[0];
  });
}

}  // namespace treadle
