#include "onnx/call.h"

#include <algorithm>

#include "onnx/importer.h"
#include "ops/narrow.h"

namespace treadle::onnx {

Sequence Sequence::with(std::int64_t position, int dropped, const Arrays& added,
                        const Call& call) const {
  constexpr std::int64_t kCopiesPerNode = 64;
  Sequence result = *this;
  if (position != std::ssize(*shared_)) {
    call.spend(size() / kCopiesPerNode);
    result = Sequence({items().begin(), items().end()});
  }
  Arrays& all = *result.shared_;
  all.insert(all.erase(all.begin() + position, all.begin() + position + dropped), added.begin(),
             added.end());
  result.size_ = all.size();
  return result;
}

Array tensor_of(const Value& value, std::string_view role) {
  if (const auto* narrow = std::get_if<Narrow>(&value)) {
    fail(ErrorKind::unsupported, role, " has type ", narrow->dtype,
         ", which can only be moved, cast or dequantized");
  }
  const auto* array = std::get_if<Array>(&value);
  if (array == nullptr) fail(ErrorKind::model, role, " must be a tensor");
  return *array;
}

Graph& Call::graph() const { return importer_->graph(); }

std::string Call::describe(int input) const {
  return cat("its input \"", statement_->inputs[input], '"');
}

bool Call::has(int input) const {
  return input >= 0 && input < std::ssize(values()) &&
         !std::holds_alternative<std::monostate>(values()[input]);
}

Array Call::operator[](int input) const {
  if (!has(input)) fail(ErrorKind::model, "its required input number ", input + 1, " is missing");
  const auto* array = std::get_if<Array>(&values()[input]);
  return array != nullptr ? *array : tensor_of(values()[input], describe(input));
}

std::optional<Array> Call::maybe(int input) const {
  return has(input) ? std::optional((*this)[input]) : std::nullopt;
}

Arrays Call::arrays() const {
  Arrays all{(*this)[0]};
  for (int i = 1; i < std::ssize(values()); ++i) all.push_back((*this)[i]);
  return all;
}

const Sequence& Call::sequence(int input) const {
  const auto* items = has(input) ? std::get_if<Sequence>(&values()[input]) : nullptr;
  if (items == nullptr)
    fail(ErrorKind::model, "its input number ", input + 1, " must be a sequence");
  return *items;
}

DType Call::type_of(int input) const {
  const auto* narrow = has(input) ? std::get_if<Narrow>(&values()[input]) : nullptr;
  return narrow != nullptr ? narrow->dtype : (*this)[input].dtype();
}

Array Call::held(int input) const {
  return is_narrow(type_of(input)) ? std::get<Narrow>(values()[input]).held : (*this)[input];
}

Array Call::numbers(int input) const { return decode(held(input), type_of(input)); }

Folded Call::fold(int input) const {
  const Array x = (*this)[input];
  return fold(x, describe(input));
}

Folded Call::fold(const Array& x, std::string_view role) const { return importer_->force(x, role); }

Dim Call::dim(int input) const {
  const Array x = (*this)[input];
  require(x.count() == 1, describe(input), " must be a single number");
  return dims(input)[0];
}

std::vector<double> Call::reals(int input) const {
  const Folded folded = fold(input);
  std::vector<double> numbers;
  for (const FoldedElement& element : folded.elements) {
    numbers.push_back(to_scalar(element, folded.dtype, guards()).to_double());
  }
  return numbers;
}

std::optional<FoldedElement> Call::peek(int input) const {
  const Folded* folded = importer_->peek((*this)[input]);
  if (folded == nullptr || folded->elements.size() != 1) return std::nullopt;
  return folded->elements[0];
}

std::vector<std::string> Call::attribute_names() const {
  std::vector<std::string> names;
  for (const auto& [name, attribute] : statement_->attributes) names.push_back(name);
  return names;
}

const Attribute* Call::find(std::string_view name) const {
  const auto look = [&](const Attributes& attributes) -> const Attribute* {
    const auto found = attributes.find(name);
    return found == attributes.end() ? nullptr : &found->second;
  };
  const Attribute* attribute = look(statement_->attributes);
  if (const auto* reference = std::get_if<Reference>(attribute)) {
    if (scope_->caller == nullptr) bad_attribute(name, "refers to a caller, outside any function");
    attribute = scope_->caller->find(reference->name);
  }
  const Function* function = statement_->function;
  return attribute == nullptr && function != nullptr ? look(function->defaults) : attribute;
}

void Call::bad_attribute(std::string_view name, std::string_view fault) {
  fail(ErrorKind::model, "its attribute \"", name, "\" ", fault);
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return get(name, otherwise);
}

bool Call::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise) != 0;
}

double Call::real(std::string_view name, std::optional<double> otherwise) const {
  return get(name, otherwise);
}

Ints Call::integers(std::string_view name) const { return get<Ints>(name, Ints()); }

DType Call::dtype(std::string_view name, std::optional<DType> otherwise) const {
  const DType type = any_dtype(name, otherwise);
  if (is_narrow(type)) fail(ErrorKind::unsupported, "its ", name, " cannot be ", type);
  return type;
}

DType Call::any_dtype(std::string_view name, std::optional<DType> otherwise) const {
  const std::int64_t code = integer(name, otherwise ? std::optional(0) : std::nullopt);
  const std::optional<DType> type = code == 0 ? otherwise : dtype_of(code);
  if (!type) fail(ErrorKind::unsupported, describe_type(code), " is not supported");
  return *type;
}

int Call::axis(int rank, std::optional<std::int64_t> otherwise) const {
  return normalize_axis(integer("axis", otherwise), rank);
}

std::string_view Call::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) const {
  const auto* given = find<std::string>(name);
  if (given == nullptr || given->empty()) return *choices.begin();
  const auto* found = std::ranges::find(choices, *given);
  if (found == choices.end()) {
    fail(ErrorKind::unsupported, "its attribute \"", name, "\" is supported only as one of ",
         choices);
  }
  return *found;
}

Shape Call::dims(int input, std::string_view attribute) const {
  if (!has(input) && !attribute.empty()) {
    const Ints numbers = integers(attribute);
    return {numbers.begin(), numbers.end()};
  }
  Shape sizes;
  for (const FoldedElement& element : fold(input).elements) {
    const std::optional<Dim> size = whole_number(element);
    if (!size) fail(ErrorKind::argument, describe(input), " must hold whole numbers");
    sizes.push_back(*size);
  }
  return sizes;
}

Axes Call::axes(int input, int rank, std::string_view attribute) const {
  Axes result;
  for (const Dim& axis : dims(input, attribute))
    result.push_back(normalize_axis(guards().pin(axis), rank));
  return normalize_axes(result, rank);
}

Arrays Call::captured() const {
  const std::size_t own = statement_->inputs.size() - std::ranges::count(statement_->inputs, "");
  Arrays arrays;
  for (const std::string& name : std::span(statement_->reads).subspan(own)) {
    const Value value = importer_->find(*scope_, name);
    if (const auto* array = std::get_if<Array>(&value)) arrays.push_back(*array);
    if (const auto* narrow = std::get_if<Narrow>(&value)) arrays.push_back(narrow->held);
    if (const auto* sequence = std::get_if<Sequence>(&value)) {
      arrays.insert(arrays.end(), sequence->items().begin(), sequence->items().end());
    }
  }
  return arrays;
}

Values Call::run(std::string_view attribute, const Values& arguments) const {
  const auto body = get<std::shared_ptr<Body>>(attribute);
  return importer_->run(
      {.body = body.get(), .outer = scope_, .caller = scope_->caller, .depth = scope_->depth + 1},
      arguments);
}

void Call::spend(std::int64_t nodes) const { importer_->spend(nodes); }

}  // namespace treadle::onnx
