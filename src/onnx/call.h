#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"
#include "graph/fold.h"
#include "onnx/document.h"
#include "ops/ops.h"

namespace treadle::onnx {

using namespace ops;  // NOLINT(*-using-namespace): operators are written in the array API.

class Call;
class Importer;
struct Scope;

/// A list of tensors. Copies share them, so a loop that appends takes linear time.
class Sequence {
 public:
  explicit Sequence(Arrays items = {})
      : size_(items.size()), shared_(std::make_shared<Arrays>(std::move(items))) {}

  /// Valid until the next `with`.
  std::span<const Array> items() const { return std::span(*shared_).first(size_); }
  std::int64_t size() const { return static_cast<std::int64_t>(size_); }
  /// With the `dropped` items from `position` on replaced by `added`. Copying, unlike appending,
  /// counts against the limit on a model's size.
  Sequence with(std::int64_t position, int dropped, const Arrays& added, const Call& call) const;

 private:
  std::size_t size_;
  std::shared_ptr<Arrays> shared_;
};

/// A tensor of a narrow type, as a graph holds it.
struct Narrow {
  Array held;
  DType dtype;
};

/// Nothing, a tensor or a sequence. An optional is its content, or nothing.
using Value = std::variant<std::monostate, Array, Sequence, Narrow>;
using Values = std::vector<Value>;

/// One use of an operator: what its converter may ask. A missing or mistyped input or attribute is
/// an error in the model.
class Call {
 public:
  Call(Importer& importer, Scope& scope, const Statement& statement, const Values& inputs)
      : importer_(&importer), scope_(&scope), statement_(&statement), inputs_(&inputs) {}

  Importer& importer() const { return *importer_; }
  Graph& graph() const;
  Guards& guards() const { return graph().guards(); }
  std::int64_t opset() const { return statement_->opset; }
  int output_count() const { return static_cast<int>(statement_->outputs.size()); }
  bool wants(int output) const {
    return output < output_count() && !statement_->outputs[output].empty();
  }

  // Inputs, by position.
  const Values& values() const { return *inputs_; }
  bool has(int input) const;
  Array operator[](int input) const;
  std::optional<Array> maybe(int input) const;
  Arrays arrays() const;
  const Sequence& sequence(int input) const;
  /// The same node, on other inputs.
  Call with(const Values& inputs) const { return {*importer_, *scope_, *statement_, inputs}; }

  // Inputs that may have a narrow type, which those above refuse.
  DType type_of(int input) const;
  Array held(int input) const;
  /// The values, in a type that has arithmetic.
  Array numbers(int input) const;

  // The contents of inputs that decide shapes, and so must be known at import.
  Folded fold(int input) const;
  Folded fold(const Array& x, std::string_view role) const;
  Dim dim(int input) const;
  std::vector<double> reals(int input) const;
  /// The only element of an input, if it is known without a guard.
  std::optional<FoldedElement> peek(int input) const;

  // Attributes, by name. One without a default is required.
  std::vector<std::string> attribute_names() const;
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T* find(std::string_view name) const {
    const Attribute* attribute = find(name);
    const T* value = std::get_if<T>(attribute);
    if (attribute != nullptr && value == nullptr) bad_attribute(name, "has the wrong type");
    return value;
  }
  template <class T>
  T get(std::string_view name, std::optional<T> otherwise = {}) const {
    if (const T* value = find<T>(name)) return *value;
    if (!otherwise) bad_attribute(name, "is missing");
    return *otherwise;
  }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  /// Empty if the attribute is missing.
  Ints integers(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  /// The same, where it may be narrow.
  DType any_dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  /// The attribute "axis", counted from the front of `rank` axes.
  int axis(int rank, std::optional<std::int64_t> otherwise = {}) const;
  /// Which of `choices` a string is. The first is the default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;

  // Lists that older opsets have as an attribute and newer ones as an input. Empty if absent.
  Shape dims(int input, std::string_view attribute = {}) const;
  Axes axes(int input, int rank, std::string_view attribute = "axes") const;

  /// The tensors that its subgraphs take from around them.
  Arrays captured() const;
  /// Runs the subgraph in an attribute.
  Values run(std::string_view attribute, const Values& arguments) const;
  /// Counts `nodes` that unrolling is about to make against the limit on a model's size.
  void spend(std::int64_t nodes) const;

 private:
  [[noreturn]] static void bad_attribute(std::string_view name, std::string_view fault);
  std::string describe(int input) const;

  Importer* importer_;
  Scope* scope_;
  const Statement* statement_;
  const Values* inputs_;
};

/// The tensor that `value` must be. `role` says what it is, for the error.
Array tensor_of(const Value& value, std::string_view role);

/// Checks that the operands of a node fit together. The parts of `fault` say how they should.
template <class... Parts>
void require(bool condition, const Parts&... fault) {
  if (!condition) fail(ErrorKind::argument, fault...);
}

}  // namespace treadle::onnx
