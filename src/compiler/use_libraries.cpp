#include <algorithm>

#include "compiler/composites.h"
#include "compiler/index_maps.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "device/library_call.h"

namespace treadle {
namespace {

using Ints = std::vector<std::int64_t>;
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
    return reaches(sizes.depth, depth) && reaches(sizes.columns, side) &&
           reaches(sizes.rows, side) &&
           reaches(sizes.batch * sizes.rows * sizes.columns * sizes.depth, terms);
  };
  // In f64 it has matrix instructions, where generated kernels multiply and add.
  if (dtype == DType::f64) return is_large(32, 32, 1 << 27);
  return dtype == DType::f32 && is_large(1024, 1024, 1LL << 32);
}

/// Whether storing a factor would repeat its elements, as with the windows of a convolution.
bool repeats(const Graph& graph, ValueId factor) {
  for (; is_view(graph[factor]); factor = graph[factor].operands[0]) {
    const auto* windows = graph[factor].as<prim::Windows>();
    if (graph[factor].is<prim::Broadcast>() || (windows && windows->size != 1)) return true;
  }
  return false;
}

struct Matrices {
  ValueId value;  ///< Holds them, if it is stored row-major.
  bool transposed = false;
};

/// Looks through reshapes and transposes for a value that has the factor as it is or transposed.
/// The factor has `batch` axes, and the columns of its matrices start at axis `split`.
Matrices find_matrices(const Graph& graph, ValueId factor, int batch, int split) {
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

/// Calls a library on `operands`, and gives its result, of `type`.
ValueId add_call(Graph& graph, const LibraryCall& call, const std::vector<ValueId>& operands,
                 const TensorType& type, Shape scalars, const Dim& terms) {
  auto program = std::make_shared<Program>();
  for (int number = 0; const ValueId operand : operands) {
    program->buffers.push_back({Pool::input, number++, call.dtype, graph[operand].type.shape});
  }
  program->buffers.push_back({Pool::output, 0, call.dtype, type.shape});
  Program::Step step{.kernel = -1,
                     .workgroups = 1,
                     .buffers = axis_range(0, static_cast<int>(operands.size()) + 2),
                     .scalars = std::move(scalars),
                     .label = call.convolution ? "conv+relu (library)" : "dot (library)",
                     .flops = terms * 2,
                     .arithmetic = call.dtype,
                     .library = std::make_shared<LibraryCall>(call)};
  for (const Program::Buffer& buffer : program->buffers) step.bytes += buffer.bytes();
  program->buffers.push_back({Pool::scratch, 0, DType::u8, {LibraryCall::kWorkspaceBytes}});
  program->steps.push_back(std::move(step));
  return graph.add_results(prim::Custom{std::move(program), {type}}, operands)[0];
}

/// A convolution whose only users add a bias and apply a ReLU, which a library does in one kernel.
struct Layer {
  static std::optional<Layer> ending_at(const Graph& graph, ValueId relu,
                                        const std::vector<std::vector<ValueId>>& users) {
    if (!is_composite(graph[relu], "relu")) return std::nullopt;
    const ValueId sum = graph[relu].operands[0];
    if (!graph[sum].is(Fn::add) || users[sum].size() > 1) return std::nullopt;
    const ValueId conv = graph[sum].operands[0];
    const Node& repeated = graph[graph[sum].operands[1]];
    if (!is_composite(graph[conv], "conv") || users[conv].size() > 1 ||
        !repeated.is<prim::Broadcast>()) {
      return std::nullopt;
    }
    const Shape by_channel{1, graph[conv].type.shape[1], 1, 1};
    if (graph[repeated.operands[0]].type.shape != by_channel) return std::nullopt;
    return Layer{graph[conv]};
  }

  Dim terms(const Graph& graph) const {
    return product(conv.type.shape) *
           product(std::span(graph[conv.operands[1]].type.shape).last(3));
  }

  /// None unless the library is faster. bench/libraries.py has the measurements.
  std::optional<LibraryCall::Convolution> describe(const Graph& graph) const {
    const Shape& filters = graph[conv.operands[1]].type.shape;
    const auto& strides = attribute<Ints>(conv, "strides");
    const auto& pads = attribute<Ints>(conv, "pads");
    const bool is_plain = attribute<std::int64_t>(conv, "groups") == 1 &&
                          attribute<Ints>(conv, "dilations") == Ints{1, 1} && pads[0] == pads[2] &&
                          pads[1] == pads[3] && std::ranges::min(pads) >= 0;
    constexpr std::int64_t kChannels = 32;
    if (!is_plain || filters[2] != 3 || filters[3] != 3 || filters[0] % kChannels != 0 ||
        filters[1] % kChannels != 0) {
      return std::nullopt;
    }
    constexpr std::int64_t kMostElements = std::int64_t{1} << 30;
    Guards& guards = graph.guards();
    if (guards.less(terms(graph), std::int64_t{1} << 30) ||
        !guards.less(product(conv.type.shape), kMostElements) ||
        !guards.less(product(graph[conv.operands[0]].type.shape), kMostElements)) {
      return std::nullopt;
    }
    return {{{strides[0], strides[1]}, {pads[0], pads[1]}}};
  }

  const Node& conv;
};

}  // namespace

Graph use_library_products(const Graph& graph, const PassContext& context) {
  const auto has_library = context.target.has_library;
  if (has_library == nullptr || !context.options.libraries) return graph;
  const std::vector<bool> fixed = find_fixed(graph);
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    const auto* dot = node.as<prim::Dot>();
    const DType dtype = node.type.dtype;
    if (dot == nullptr || fixed[old] || context.factor_type(dtype) != dtype ||
        repeats(graph, node.operands[0]) || repeats(graph, node.operands[1]) ||
        !pays(sizes_of(graph, node), dtype, graph.guards()) || !has_library({dtype})) {
      return out.add(node.primitive, std::move(operands));
    }
    const int rank = out[operands[0]].type.rank();
    const Matrices left = find_matrices(out, operands[0], dot->batch, rank - dot->depth);
    const Matrices right = find_matrices(out, operands[1], dot->batch, dot->batch + dot->depth);
    const LibraryCall call{dtype, left.transposed, right.transposed};
    const auto [batch, rows, columns, depth] = sizes_of(graph, node);
    return add_call(out, call, {left.value, right.value}, node.type, {batch, rows, columns, depth},
                    batch * rows * columns * depth);
  });
}

// Only with a lower precision, since the library's ReLU loses NaN.
Graph use_library_convolutions(const Graph& graph, const PassContext& context) {
  const auto has_library = context.target.has_library;
  const DType dtype = context.options.precision;
  if (has_library == nullptr || !context.options.libraries || dtype == DType::f32) return graph;
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    const auto layer = Layer::ending_at(graph, old, users);
    const LibraryCall call{.dtype = dtype,
                           .convolution = layer ? layer->describe(graph) : std::nullopt};
    if (!call.convolution || context.factor_type(node.type.dtype) != dtype || !has_library(call)) {
      return out.add(node.primitive, std::move(operands));
    }
    const Axes channels_last{0, 2, 3, 1};
    const std::vector<ValueId> terms = out[operands[0]].operands;
    operands = out[terms[0]].operands;
    operands.push_back(out[terms[1]].operands[0]);
    for (ValueId& operand : operands) {
      operand = out.add(prim::Transpose{channels_last}, {out.add(prim::Cast{dtype}, {operand})});
    }
    const TensorType type{dtype, pick(node.type.shape, channels_last)};
    const Shape sizes =
        joined(out[operands[0]].type.shape, out[operands[1]].type.shape, type.shape);
    const ValueId result = add_call(out, call, operands, type, sizes, layer->terms(graph));
    return out.add(prim::Cast{node.type.dtype}, {out.add(prim::Transpose{{0, 3, 1, 2}}, {result})});
  });
}

}  // namespace treadle
