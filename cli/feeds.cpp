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

/// Parses NAME=2x3 or NAME=2,3. Names may hold anything, so the last = counts.
std::pair<std::string, Sizes> parse_sizes(const std::string& text, std::string_view form) {
  const auto refuse = [&] { fail(ErrorKind::argument, '"', text, "\" is not of the form ", form); };
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos) refuse();
  std::string numbers = text.substr(equals + 1);
  std::ranges::replace(numbers, 'x', ',');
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

/// Reads FILE or NAME=FILE. A bare .npy feeds the only input, or else the one that it is named for.
std::vector<NamedTensor> read_input(const Session& session, const std::string& argument) {
  std::error_code ignored;
  const std::size_t equals =
      std::filesystem::exists(argument, ignored) ? std::string::npos : argument.find('=');
  const std::string path = equals == std::string::npos ? argument : argument.substr(equals + 1);
  std::vector<NamedTensor> arrays = read_arrays(path);
  if (equals != std::string::npos) {
    if (arrays.size() != 1) {
      fail(ErrorKind::argument, '"', path, "\" holds ", arrays.size(), " arrays. Give it without ",
           "a name, and each feeds the input that it is named for");
    }
    arrays[0].name = argument.substr(0, equals);
  } else if (arrays.size() == 1 && arrays[0].name.empty()) {
    arrays[0].name = session.inputs().size() == 1 ? session.inputs()[0].name
                                                  : std::filesystem::path(path).stem().string();
  }
  return arrays;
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

std::vector<NamedTensor> make_inputs(const Session& session, const Options& options) {
  if (options.inputs.empty()) return random_inputs(session, options);
  std::vector<NamedTensor> inputs;
  for (const std::string& argument : options.inputs) {
    std::ranges::move(read_input(session, argument), std::back_inserter(inputs));
  }
  return inputs;
}

std::vector<Feed> feeds_of(const std::vector<NamedTensor>& tensors) {
  std::vector<Feed> feeds;
  feeds.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) feeds.push_back({name, tensor});
  return feeds;
}

}  // namespace treadle::cli
