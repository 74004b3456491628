#include "api/workloads.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>

#include "api/worker.h"
#include "base/error.h"

namespace treadle {
namespace {

using enum ErrorKind;
using Shapes = std::map<std::string, std::vector<std::int64_t>>;

/// What is tried, in turn, for a dimension that nothing sets and that is no batch.
constexpr std::array kTypicalSizes{128, 16, 1};

/// What each dimension is set to in turn, to find the sizes at which the code changes.
constexpr std::array kProbedSizes{64, 16, 4, 2, 1};

/// A workload, in the terms that programs are compiled in.
struct Demand {
  Box box;
  Request largest;
  bool is_guessed = false;  ///< Whether any size is only a typical one.
};

Shapes stated_shapes(const Signature& signature, const Workload& workload) {
  Shapes shapes = workload.shapes;
  for (const auto& [name, tensor] : workload.inputs) shapes.insert_or_assign(name, tensor.shape());
  std::vector<std::string> names;
  for (const Port& port : signature.inputs()) names.push_back(port.name);
  for (const std::string& name : shapes | std::views::keys) {
    if (std::ranges::count(names, name) == 0) {
      fail(argument, "unknown input \"", name, "\". The model takes ", quote_all(names));
    }
  }
  return shapes;
}

/// The range of each named dimension, and whether any had to be guessed.
std::pair<std::map<std::string, SizeRange>, bool> ranges_of(const Signature& signature,
                                                            const Workload& workload,
                                                            const Shapes& shapes, int typical) {
  std::map<std::string, SizeRange> ranges = workload.dimensions;
  std::map<std::string, SizeRange> guesses;
  for (const Port& port : signature.inputs()) {
    const auto stated = shapes.find(port.name);
    for (std::size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
      const std::optional<std::string> name = dimension_name(port, axis);
      if (!name) continue;
      if (stated != shapes.end() && axis < stated->second.size()) {
        ranges.emplace(*name, SizeRange{stated->second[axis], stated->second[axis]});
      }
      const int guess = axis == 0 && port.shape->size() > 1 ? 1 : typical;
      guesses.emplace(*name, SizeRange{guess, guess});
    }
  }
  const std::size_t stated = ranges.size();
  ranges.merge(guesses);
  return {ranges, ranges.size() > stated};
}

Literal value_of(const Port& port, const Workload& workload) {
  const auto given = workload.inputs.find(port.name);
  if (given == workload.inputs.end()) {
    fail(argument, "the value of input \"", port.name, "\" decides what is compiled. Give an ",
         "example of it: on the command line, with --input");
  }
  if (given->second.dtype() != port.dtype) {
    fail(argument, "input \"", port.name, "\" has type ", given->second.dtype(),
         ", but the model takes ", port.dtype, ". Convert it first");
  }
  return literal_of(given->second);
}

Demand demand_of(const Programs& programs, const Signature& signature, const Workload& workload,
                 int typical) {
  Shapes shapes = stated_shapes(signature, workload);
  const auto [ranges, is_guessed] = ranges_of(signature, workload, shapes, typical);
  // Inputs of unknown rank have no named dimensions, so the others can be measured without them.
  std::vector<Port> ranked;
  for (const Port& port : signature.inputs()) {
    if (port.shape || !shapes.contains(port.name)) ranked.push_back(port);
  }
  const Signature partial(ranked, {});
  Box box = partial.box(ranges);
  const InputSizes largest = partial.largest(box);
  for (int i = 0; i < std::ssize(ranked); ++i)
    shapes.emplace(ranked[i].name, partial.shape(i, largest));

  std::vector<TensorView> views;
  std::vector<const TensorView*> tensors;
  views.reserve(signature.inputs().size());
  for (const Port& port : signature.inputs()) {
    tensors.push_back(&views.emplace_back(port.dtype, shapes.at(port.name)));
    views.back().bytes();  // Refuses what no tensor can be.
  }
  const InputSizes sizes = signature.measure(tensors);
  for (const auto& [symbol, size] : sizes.symbols) box.emplace(symbol, Range{size, size});
  const auto read = [&](int input) { return value_of(signature.inputs()[input], workload); };
  return {box, {sizes, programs.outputs({}), read}, is_guessed};
}

/// A tensor whose elements are `value` of their positions.
Tensor tabulated(DType dtype, std::vector<std::int64_t> shape,
                 const std::function<double(std::int64_t)>& value) {
  Tensor tensor(dtype, std::move(shape));
  const int width = byte_width(dtype);
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const std::uint64_t bits = is_narrow(dtype) ? 1 : Scalar::of(dtype, value(i)).bits;
    std::memcpy(static_cast<char*>(tensor.data()) + i * width, &bits, width);
  }
  return tensor;
}

/// Selections from it should keep some elements but not all, and its integers serve as indices.
Tensor made_up(DType dtype, std::vector<std::int64_t> shape) {
  return tabulated(dtype, std::move(shape), [dtype](std::int64_t i) {
    const double wave = std::sin(static_cast<double>(i + 1));
    return is_float(dtype) ? wave : double(is_integer(dtype) || wave > 0);
  });
}

std::vector<Tensor> inputs_of(const Signature& signature, const Workload& workload,
                              const Demand& demand) {
  std::vector<Tensor> inputs;
  for (int i = 0; const Port& port : signature.inputs()) {
    const std::vector<std::int64_t> shape = signature.shape(i++, demand.largest.sizes);
    const auto given = workload.inputs.find(port.name);
    inputs.push_back(given != workload.inputs.end() ? given->second.to("cpu")
                                                    : made_up(port.dtype, shape));
  }
  return inputs;
}

/// A program for any sizes may have guards, such as that a GPU is not yet full. So this adds
/// programs until the sizes around the request's are served, or refused by the model.
void cover_neighbours(Programs& programs, const Request& request, const Box& box,
                      std::vector<std::shared_ptr<const Variant>>& general) {
  for (const auto& [symbol, range] : box) {
    for (const int size : kProbedSizes) {
      Request probe = request;
      probe.sizes.symbols[symbol] = size;
      const auto serves = [&](const auto& variant) { return variant->serves(probe); };
      if (range.min == range.max || std::ranges::any_of(general, serves)) continue;
      try {
        auto variant =
            programs.specialize(probe, Domain::around(probe.sizes.symbols, /*symbolic=*/true));
        if (!variant->refusal && !variant->stages) general.push_back(std::move(variant));
      } catch (const Error& error) {
        if (error.kind() != unsupported) throw;
      }
    }
  }
}

/// Compiles a program for any sizes, unless one of the `general` ones serves, and those for just
/// the stated sizes or ranges. Gives whether the model needs stages instead.
bool compile_demand(Programs& programs, const Demand& demand, bool is_stated,
                    std::vector<std::shared_ptr<const Variant>>& general) {
  const auto compile = [&](bool symbolic) {
    const Domain domain = Domain::around(demand.largest.sizes.symbols, symbolic);
    auto variant = programs.specialize(demand.largest, domain);
    if (variant->refusal) std::rethrow_exception(variant->refusal);
    return variant;
  };
  const auto serves = [&](const auto& variant) { return variant->serves(demand.largest); };
  auto found = std::ranges::find_if(general, serves);
  if (found == general.end()) found = general.insert(found, compile(/*symbolic=*/true));
  if ((*found)->stages) return true;
  cover_neighbours(programs, demand.largest, (*found)->domain.box, general);

  const auto varies = [](const Range& range) { return range.min != range.max; };
  if (std::ranges::any_of(demand.box | std::views::values, varies)) {
    programs.prepare(demand.box, demand.largest.outputs, &demand.largest);
  } else if (is_stated && !demand.box.empty()) {
    compile(/*symbolic=*/false);
  }
  return false;
}

}  // namespace

std::vector<std::vector<Tensor>> compile_workloads(Programs& programs, const Signature& signature,
                                                   std::span<const Workload> workloads) {
  std::vector<std::shared_ptr<const Variant>> general;
  std::vector<std::vector<Tensor>> rehearsals;
  const Workload any;
  for (const Workload& workload : workloads.empty() ? std::span(&any, 1) : workloads) {
    const bool is_stated =
        !workload.dimensions.empty() || !workload.shapes.empty() || !workload.inputs.empty();
    for (const int typical : kTypicalSizes) {
      const Demand demand = demand_of(programs, signature, workload, typical);
      try {
        if (compile_demand(programs, demand, is_stated, general)) {
          rehearsals.push_back(inputs_of(signature, workload, demand));
        }
        break;
      } catch (const Error& error) {
        if (!demand.is_guessed || (error.kind() != argument && error.kind() != model)) throw;
        if (typical != kTypicalSizes.back()) continue;
        fail(argument, "the model does not compile for typical sizes, so state those of ",
             quote_all(signature.dimensions()), ". With 1 for those not stated: ", error.what());
      }
    }
  }
  return rehearsals;
}

std::vector<std::vector<Tensor>> variations_of(const std::vector<Tensor>& inputs) {
  std::vector<std::vector<Tensor>> variations(2, inputs);
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const Literal given = literal_of(inputs[input]);
    const DType dtype = given.dtype();
    if (is_integer(dtype) || is_narrow(dtype)) continue;
    variations[0][input] = tabulated(dtype, given.sizes(), [](std::int64_t) { return 0.0; });
    variations[1][input] = tabulated(dtype, given.sizes(), [&](std::int64_t i) {
      return (is_float(dtype) ? 0 : 1) - given[i].to_double();
    });
  }
  return variations;
}

void rehearse(const Setup& setup, const std::shared_ptr<Programs>& programs) {
  Worker worker(setup, programs);
  for (const std::vector<Tensor>& inputs : setup.shipped->rehearsals) {
    worker.run(feeds_of(setup.signature.inputs(), inputs), {});
  }
}

}  // namespace treadle
