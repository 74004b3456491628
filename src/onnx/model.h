#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "treadle/error.h"
#include "treadle/metadata.h"
#include "treadle/port.h"

namespace treadle::onnx {

/// Thrown by `Model::import` when the values of small inputs decide a shape, an axis, a branch or a
/// trip count. Import again with those values; that may in turn ask for more.
class NeedsValue : public Error {
 public:
  NeedsValue(const std::string& message, std::vector<int> inputs)
      : Error(ErrorKind::unsupported, message), inputs(std::move(inputs)) {}

  std::vector<int> inputs;  ///< Positions in `Model::inputs`.
};

/// Thrown by `Model::import` when the data decides a shape, so that the model must run in stages.
class NeedsData : public Error {
 public:
  explicit NeedsData(const std::string& message, std::vector<int> inputs = {})
      : Error(ErrorKind::unsupported, message), inputs(std::move(inputs)) {}

  std::vector<int> inputs;  ///< The graph's inputs whose values would do instead, if any would.
};

class Importer;
struct Document;
struct Operator;

/// Operators that a model may use besides the built-in ones, or in their place. The key is the
/// type, after its domain and a dot if that is not the default.
using CustomOperators = std::map<std::string, std::shared_ptr<const Operator>, std::less<>>;

/// A parsed and checked ONNX file. Copies share the file, and each has its own set of weights.
class Model {
 public:
  /// Maps the file, and the files of external weights beside it. No weight is copied.
  static Model load(const std::string& path, CustomOperators custom = {});
  /// Keeps the bytes. With no folder to look in, external weights are an error.
  static Model parse(std::vector<std::byte> bytes, CustomOperators custom = {});
  /// The same, but the bytes must outlive it.
  static Model borrow(std::span<const std::byte> bytes, CustomOperators custom = {});

  /// What a run must be fed. An input that has an initializer counts as a weight instead.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The weights that the model also lists as inputs.
  const std::vector<Port>& optional_inputs() const;
  const Metadata& metadata() const;
  /// A copy that declares these inputs and outputs. An input hides the weight of its name.
  Model with_ports(std::vector<Port> inputs, std::vector<Port> outputs) const;
  /// Whether the main graph has an input, weight or node output of this name.
  bool has_value(std::string_view name) const;

  /// The main graph's initializers, in the file's order.
  const std::vector<std::string>& weight_names() const;
  Literal weight(std::string_view name) const;
  /// The same, but for a narrow type the bytes that it is packed in.
  Literal packed_weight(std::string_view name) const;
  /// Affects later imports. The type and shape must stay. Not safe beside other calls on this copy.
  void set_weight(std::string_view name, Literal value);
  bool has_replaced_weights() const { return !replaced_.empty(); }
  /// Gives back the memory under a weight that lies in a mapped file. It stays readable.
  void release(const Literal& weight) const;

  /// The graph that computes the values named `outputs` from `inputs`, which has one type for each
  /// of `inputs()`. The graph holds only for the sizes that `guards` accepts afterwards, and for
  /// the `values`, which is empty or has an entry for each input. An input whose value is given
  /// stays an input of the graph. Nodes that no output needs may remain. The `fed_weights` are
  /// further inputs, after the others. Only a caller that `has_stages` gets `NeedsData`; for
  /// others, loops are unrolled as far as it takes. Thread-safe.
  Graph import(std::span<const TensorType> inputs, std::span<const std::string> outputs,
               const std::shared_ptr<Guards>& guards,
               std::span<const std::optional<Literal>> values = {},
               std::span<const std::string> fed_weights = {}, bool has_stages = false) const;

  const Document& document() const { return *document_; }

 private:
  explicit Model(std::shared_ptr<const Document> document) : document_(std::move(document)) {}

  void import_with(Importer& importer, std::span<const TensorType> inputs,
                   std::span<const std::string> outputs,
                   std::span<const std::optional<Literal>> values,
                   std::span<const std::string> fed_weights) const;

  std::shared_ptr<const Document> document_;
  std::map<std::string, Literal, std::less<>> replaced_;
};

}  // namespace treadle::onnx
