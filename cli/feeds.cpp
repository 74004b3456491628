#include "feeds.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <random>
#include <ranges>

#include "base/error.h"
#include "base/scalar.h"

namespace treadle::cli {
namespace {

using Sizes = std::vector<std::int64_t>;

/// Parses NAME=2x3 or NAME=2,3, or with another `separator` for the x. Names may hold anything, so
/// the last = counts.
std::pair<std::string, Sizes> parse_sizes(const std::string& text, std::string_view form,
                                          char separator = 'x') {
  const auto refuse = [&] { fail(ErrorKind::argument, '"', text, "\" is not of the form ", form); };
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos) refuse();
  std::string numbers = text.substr(equals + 1);
  std::ranges::replace(numbers, separator, ',');
  Sizes sizes;
  for (const auto number : std::views::split(std::string_view(numbers), ',')) {
    const auto [end, error] = std::from_chars(number.begin(), number.end(), sizes.emplace_back());
    if (error != std::errc() || end != number.end() || sizes.back() < 0) refuse();
  }
  return {text.substr(0, equals), sizes};
}

std::map<std::string, Sizes> given_shapes(const Session& session, const Options& options) {
  std::map<std::string, Sizes> shapes;
  for (const std::string& text : options.shapes) {
    const auto [name, sizes] = parse_sizes(text, "--shape INPUT=2x3x4");
    if (std::ranges::count(session.inputs(), name, &Port::name) == 0) {
      fail(ErrorKind::argument, "--shape names \"", name, "\", but the model's inputs are ",
           join(session.inputs() | std::views::transform(&Port::name), ", "));
    }
    shapes[name] = sizes;
  }
  return shapes;
}

/// Floats are standard normal. Integers are 0 or 1, which suits indices and masks alike, and the
/// first is 1 so that no mask is empty.
Tensor random_tensor(DType dtype, Sizes shape, std::mt19937_64& random) {
  Tensor tensor(dtype, std::move(shape));
  std::normal_distribution<double> normal;
  const int width = byte_width(dtype);
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const Scalar element = is_float(dtype) ? Scalar::of(dtype, normal(random))
                                           : Scalar::of(dtype, i == 0 ? 1 : random() % 2);
    std::memcpy(static_cast<char*>(tensor.data()) + i * width, &element.bits, width);
  }
  return tensor;
}

std::vector<NamedTensor> random_inputs(const Session& session, const Options& options) {
  std::map<std::string, Sizes> shapes = given_shapes(session, options);
  if (shapes.size() < session.inputs().size()) {
    const std::vector<Sizes> implied = session.input_shapes(choose_sizes(session, options));
    for (std::size_t i = 0; i < implied.size(); ++i) {
      shapes.emplace(session.inputs()[i].name, implied[i]);
    }
  }
  std::mt19937_64 random(options.seed);
  std::vector<NamedTensor> inputs;
  for (const Port& port : session.inputs()) {
    inputs.push_back({port.name, random_tensor(port.dtype, shapes[port.name], random)});
  }
  return inputs;
}

/// The input that the only array of a file feeds, if the argument does not say.
std::string input_for(const NamedTensor& array, const std::filesystem::path& path,
                      std::span<const Port> inputs) {
  const bool is_test_data = path.extension() == ".pb";
  const bool is_input = std::ranges::count(inputs, array.name, &Port::name) > 0;
  if (!array.name.empty() && (is_input || !is_test_data || inputs.empty())) return array.name;
  if (inputs.size() == 1) return inputs[0].name;
  for (std::size_t i = 0; is_test_data && i < inputs.size(); ++i) {
    if (path.stem() == cat("input_", i)) return inputs[i].name;
  }
  return path.stem();
}

/// Reads FILE, NAME=FILE, or a folder of ONNX's test data.
std::vector<NamedTensor> read_input(const std::string& argument, std::span<const Port> inputs) {
  std::error_code ignored;
  std::vector<NamedTensor> arrays;
  const auto numbered = [&] { return cat(argument, "/input_", arrays.size(), ".pb"); };
  while (std::filesystem::exists(numbered(), ignored)) {
    arrays.push_back(read_input(numbered(), inputs).at(0));
  }
  if (!arrays.empty()) return arrays;

  const std::string path = path_of_input(argument);
  arrays = read_arrays(path);
  if (path != argument) {
    if (arrays.size() != 1) {
      fail(ErrorKind::argument, '"', path, "\" holds ", arrays.size(), " arrays. Give it without ",
           "a name, and each feeds the input that it is named for");
    }
    arrays[0].name = argument.substr(0, argument.find('='));
  } else if (arrays.size() == 1) {
    arrays[0].name = input_for(arrays[0], path, inputs);
  }
  return arrays;
}

/// Gives untyped bytes the narrow type that their input has.
void settle_type(NamedTensor& array, std::span<const Port> inputs) {
  const auto port = std::ranges::find(inputs, array.name, &Port::name);
  if (!array.untyped || port == inputs.end()) return;
  if (!is_narrow(port->dtype)) {
    fail(ErrorKind::argument, "input \"", array.name, "\" has a narrow type of ml_dtypes, but the ",
         "model takes ", port->dtype, ". Convert it first");
  }
  array.tensor = {port->dtype, array.tensor.shape(), array.tensor.memory(), array.tensor.device()};
}

/// Deals out each name's values to the workloads, in order.
template <class T>
void deal(const std::map<std::string, std::vector<T>>& mentions,
          std::map<std::string, T> Workload::* field, std::vector<Workload>& workloads) {
  for (const auto& [name, values] : mentions) {
    if (workloads.size() < values.size()) {
      workloads.resize(values.size(), workloads.empty() ? Workload() : Workload(workloads.back()));
    }
    for (std::size_t i = 0; i < workloads.size(); ++i) {
      (workloads[i].*field).emplace(name, values[std::min(i, values.size() - 1)]);
    }
  }
}

}  // namespace

std::map<std::string, std::int64_t> choose_sizes(const Session& session, const Options& options) {
  std::map<std::string, std::int64_t> sizes;
  for (const std::string& name : session.dimensions()) sizes[name] = 1;
  for (const auto& [input, shape] : given_shapes(session, options)) {
    const Port& port = *std::ranges::find(session.inputs(), input, &Port::name);
    for (std::size_t axis = 0; port.shape && axis < shape.size(); ++axis) {
      if (const auto name = dimension_name(port, axis)) sizes[*name] = shape[axis];
    }
  }
  for (const std::string& text : options.dims) {
    const auto [name, size] = parse_sizes(text, "--dim NAME=SIZE");
    if (size.size() != 1) fail(ErrorKind::argument, "--dim ", name, " takes one size");
    sizes[name] = size[0];
  }
  return sizes;
}

std::string path_of_input(const std::string& argument) {
  std::error_code ignored;
  return std::filesystem::exists(argument, ignored) ? argument
                                                    : argument.substr(argument.find('=') + 1);
}

std::vector<NamedTensor> make_inputs(const Session& session, const Options& options) {
  if (options.inputs.empty()) return random_inputs(session, options);
  std::vector<NamedTensor> inputs;
  for (const std::string& argument : options.inputs) {
    std::ranges::move(read_input(argument, session.inputs()), std::back_inserter(inputs));
  }
  for (NamedTensor& input : inputs) settle_type(input, session.inputs());
  return inputs;
}

std::vector<Workload> workloads_of(const Options& options) {
  std::map<std::string, std::vector<SizeRange>> dimensions;
  for (const std::string& text : options.dims) {
    const auto [name, ends] = parse_sizes(text, "--dim NAME=SIZE or NAME=MIN:MAX", ':');
    if (ends.empty() || ends.size() > 2) {
      fail(ErrorKind::argument, "--dim ", name, " takes one size, or MIN:MAX");
    }
    dimensions[name].push_back({ends.front(), ends.back()});
  }
  std::map<std::string, std::vector<Sizes>> shapes;
  for (const std::string& text : options.shapes) {
    const auto [name, sizes] = parse_sizes(text, "--shape INPUT=2x3x4");
    shapes[name].push_back(sizes);
  }
  std::map<std::string, std::vector<Tensor>> inputs;
  for (const std::string& argument : options.inputs) {
    for (const NamedTensor& array : read_input(argument, {}))
      inputs[array.name].push_back(array.tensor);
  }
  std::vector<Workload> workloads;
  deal(dimensions, &Workload::dimensions, workloads);
  deal(shapes, &Workload::shapes, workloads);
  deal(inputs, &Workload::inputs, workloads);
  return workloads;
}

std::vector<Feed> feeds_of(const std::vector<NamedTensor>& tensors) {
  std::vector<Feed> feeds;
  feeds.reserve(tensors.size());
  for (const auto& [name, tensor, untyped] : tensors) feeds.push_back({name, tensor});
  return feeds;
}

}  // namespace treadle::cli
