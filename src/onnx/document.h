#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "formats/archive.h"
#include "onnx/model.h"

/// An ONNX file as plain structs, so that only the parser sees protobuf.
namespace treadle::onnx {

using formats::File;

struct Body;
struct Function;
struct Operator;

/// Stands for an attribute of the node that calls the enclosing function.
struct Reference {
  std::string name;
};

/// `std::monostate` is a kind that no supported operator reads.
using Attribute = std::variant<std::monostate, std::int64_t, double, std::string, Literal,
                               std::shared_ptr<Body>, std::vector<std::int64_t>,
                               std::vector<double>, std::vector<std::string>, Reference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// A node of an ONNX graph.
struct Statement {
  std::string name;
  /// The operator's type, after its domain and a dot if that is not the default.
  std::string type;
  /// The version of the operator's domain.
  std::int64_t opset = 0;
  /// An empty name is an omitted input or output.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;

  // Filled in by `link`.
  const Operator* builtin = nullptr;
  const Function* function = nullptr;
  /// The inputs, and what the subgraphs take from around them.
  std::vector<std::string> reads;
};

/// Such as `node "norm" (LayerNormalization)`.
std::string to_string(const Statement& statement);

/// The main graph, a subgraph or the body of a function.
struct Body {
  std::vector<std::string> inputs;
  std::map<std::string, Literal, std::less<>> initializers;
  std::vector<Statement> statements;
  std::vector<std::string> outputs;
  /// Those of a graph's outputs for which it states a type and a rank.
  std::vector<Port> declared = {};
  /// The types of the narrow initializers, of which `initializers` has the packed bytes.
  std::map<std::string, TensorType, std::less<>> packed = {};
};

struct Function {
  Body body;
  Attributes defaults;
};

struct Document {
  /// The model, and then its external weights.
  std::vector<std::shared_ptr<const File>> files;
  /// The latter, by their paths from the model's folder.
  std::map<std::string, std::shared_ptr<const File>> external;
  /// The compiled file that holds them all, if one does.
  std::shared_ptr<const formats::Archive> archive;
  Body main;
  /// By the `Statement::type` that calls them.
  std::map<std::string, Function, std::less<>> functions;
  CustomOperators custom;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The outputs for which the file states no element type.
  std::set<std::string, std::less<>> untyped;
  std::vector<Port> optional_inputs;
  std::vector<std::string> weight_names;
  Metadata metadata;
  /// The name of every value of the main graph.
  std::set<std::string, std::less<>> names;
  /// What Treadle lacks to run this model. Loading goes on, so as to report all of it at once.
  std::set<std::string> unsupported;
};

inline constexpr int kMaxRank = 64;
/// Of subgraphs and of calls to functions.
inline constexpr int kMaxDepth = 64;

/// The type with this number in `TensorProto.DataType`, if Treadle has it.
std::optional<DType> dtype_of(std::int64_t code);
/// Such as "element type FLOAT8E5M2".
std::string describe_type(std::int64_t code);

/// Decodes a model, whose external weights lie in `folder`, or the one in a compiled file.
Document parse(const std::shared_ptr<const File>& file, const std::optional<std::string>& folder);

/// Finds each node's operator, orders nodes after those that they read, and checks that every value
/// is defined once. Throws if anything is unsupported.
void link(Document& document);

}  // namespace treadle::onnx
