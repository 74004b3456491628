#include "api/signature.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/overloaded.h"

namespace treadle {
namespace {

using enum ErrorKind;

constexpr std::size_t kMostNamesShown = 20;

std::string declared_shape(const Port& port) {
  std::vector<std::string> sizes;
  for (const Extent& extent : *port.shape) {
    sizes.push_back(std::visit(Overloaded{[](std::monostate) { return std::string("?"); },
                                          [](const auto& size) { return cat(size); }},
                               extent));
  }
  return cat(sizes);
}

}  // namespace

std::string quote_all(std::span<const std::string> names) {
  if (names.empty()) return "none";
  const std::size_t shown = std::min(names.size(), kMostNamesShown);
  const std::string rest = shown < names.size() ? cat(" and ", names.size() - shown, " more") : "";
  return cat('"', join(names.first(shown), "\", \""), '"', rest);
}

Signature::Signature(std::vector<Port> inputs, std::vector<std::string> weight_names)
    : inputs_(std::move(inputs)), weight_names_(std::move(weight_names)) {
  for (int input = 0; input < std::ssize(inputs_); ++input) {
    const Port& port = inputs_[input];
    positions_.emplace(port.name, input);
    for (int axis = 0; port.shape && axis < std::ssize(*port.shape); ++axis) {
      const std::optional<std::string> name = dimension_name(port, axis);
      if (!name || symbols_.contains(*name)) continue;
      symbols_[*name] = cat("size", dimensions_.size());
      dimensions_.push_back(*name);
    }
  }
}

bool Signature::is_static() const {
  return dimensions_.empty() &&
         std::ranges::all_of(inputs_, [](const Port& port) { return port.shape.has_value(); });
}

void Signature::match(std::span<const Feed> feeds, std::vector<const TensorView*>& tensors) const {
  if (feeds.size() != inputs_.size()) refuse_feeds(feeds);
  tensors.assign(inputs_.size(), nullptr);
  for (const Feed& feed : feeds) {
    const auto position = positions_.find(feed.name);
    if (position == positions_.end() || tensors[position->second] != nullptr) refuse_feeds(feeds);
    const DType wanted = inputs_[position->second].dtype;
    if (feed.tensor.dtype != wanted) {
      fail(argument, "input \"", feed.name, "\" has type ", feed.tensor.dtype,
           ", but the model takes ", wanted, ". Convert it first");
    }
    if (feed.tensor.data == nullptr && feed.tensor.bytes() > 0) {
      fail(argument, "input \"", feed.name, "\" has shape ", feed.tensor.shape, " but no data");
    }
    tensors[position->second] = &feed.tensor;
  }
}

void Signature::refuse_feeds(std::span<const Feed> feeds) const {
  std::vector<std::string> names;
  names.reserve(inputs_.size());
  for (const Port& port : inputs_) names.push_back(port.name);
  std::set<std::string_view> fed;
  for (const Feed& feed : feeds) {
    if (!positions_.contains(feed.name)) {
      if (std::ranges::count(weight_names_, feed.name) > 0) {
        fail(argument, '"', feed.name, "\" is a weight, not an input. Replace it with set_weight");
      }
      fail(argument, "unknown input \"", feed.name, "\". The model takes ", quote_all(names));
    }
    if (!fed.insert(feed.name).second) fail(argument, "input \"", feed.name, "\" is fed twice");
  }
  std::vector<std::string> missing = names;
  std::erase_if(missing, [&](const std::string& name) { return fed.contains(name); });
  fail(argument, "missing input", missing.size() > 1 ? "s " : " ", quote_all(missing),
       ". The model takes ", quote_all(names));
}

InputSizes Signature::measure(std::span<const TensorView* const> tensors) const {
  InputSizes sizes;
  std::map<std::string, int> set_by;
  for (int input = 0; input < std::ssize(inputs_); ++input) {
    const Port& port = inputs_[input];
    const std::span<const std::int64_t> given = tensors[input]->shape;
    const auto refuse = [&](const auto&... why) {
      fail(argument, "input \"", port.name, "\" has shape ", given, ", but ", why...);
    };
    if (std::ranges::any_of(given, [](std::int64_t size) { return size < 0; })) {
      refuse("no size can be negative");
    }
    // As in onnxruntime, an empty shape admits any: many tools write one for an unknown rank.
    if (port.shape && !port.shape->empty() && port.shape->size() != given.size()) {
      refuse("the model takes ", declared_shape(port));
    }
    sizes.ranks.push_back(static_cast<int>(given.size()));
    const Shape wanted = shape(input, sizes.ranks.back());
    for (int axis = 0; axis < std::ssize(given); ++axis) {
      if (wanted[axis].is_constant()) {
        if (wanted[axis] != given[axis]) refuse("the model takes ", declared_shape(port));
        continue;
      }
      const std::string symbol = to_string(wanted[axis]);
      const int first = set_by.emplace(symbol, input).first->second;
      const std::int64_t size = sizes.symbols.emplace(symbol, given[axis]).first->second;
      if (size != given[axis]) {
        refuse('"', inputs_[first].name, "\" set ", *dimension_name(port, axis), " to ", size);
      }
    }
  }
  return sizes;
}

Box Signature::box(const std::map<std::string, SizeRange>& ranges) const {
  for (const Port& port : inputs_) {
    if (!port.shape) {
      fail(argument, "the model does not state the rank of input \"", port.name,
           "\", so only a feed can give its shape");
    }
  }
  const std::int64_t limit = Dim::symbol("size").range().max;
  Box box;
  for (const auto& [name, range] : ranges) {
    if (!symbols_.contains(name)) {
      fail(argument, "unknown dimension \"", name, "\". The model's dynamic dimensions are ",
           quote_all(dimensions_));
    }
    if (range.min < 0 || range.min > range.max || range.max > limit) {
      fail(argument, "dimension \"", name, "\" cannot run from ", range.min, " to ", range.max,
           ". Give the least size first, and none below 0 or above ", limit);
    }
    box[symbols_.at(name)] = {range.min, range.max};
  }
  std::vector<std::string> missing = dimensions_;
  std::erase_if(missing, [&](const std::string& name) { return ranges.contains(name); });
  if (!missing.empty()) fail(argument, "no size is given for dynamic ", quote_all(missing));
  return box;
}

InputSizes Signature::largest(const Box& box) const {
  InputSizes sizes;
  for (const Port& port : inputs_) sizes.ranks.push_back(static_cast<int>(port.shape->size()));
  for (const auto& [symbol, range] : box) sizes.symbols[symbol] = range.max;
  return sizes;
}

InputSizes Signature::sizes(const std::map<std::string, std::int64_t>& by_name) const {
  std::map<std::string, SizeRange> ranges;
  for (const auto& [name, size] : by_name) ranges[name] = {size, size};
  return largest(box(ranges));
}

Shape Signature::shape(int input, int rank) const {
  const Port& port = inputs_[input];
  Shape result;
  for (int axis = 0; axis < rank; ++axis) {
    if (!port.shape || port.shape->empty()) {
      result.push_back(Dim::symbol(cat("size", input, '_', axis)));
    } else if (const auto* size = std::get_if<std::int64_t>(&(*port.shape)[axis])) {
      result.emplace_back(*size);
    } else {
      result.push_back(Dim::symbol(symbols_.at(*dimension_name(port, axis))));
    }
  }
  return result;
}

std::vector<std::int64_t> Signature::shape(int input, const InputSizes& sizes) const {
  return evaluate(shape(input, sizes.ranks[input]), sizes.symbols);
}

}  // namespace treadle
