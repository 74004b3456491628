#include <limits>

#include "base/error.h"
#include "onnx/document.h"
#include "onnx/tensors.h"

namespace treadle::onnx {
namespace {

constexpr std::int64_t kNewestOpset = 29;

using Opsets = std::map<std::string, std::int64_t>;

std::vector<std::string> texts(std::span<const upb_StringView> views) {
  std::vector<std::string> result;
  for (const upb_StringView view : views) result.push_back(text(view));
  return result;
}

std::vector<std::string> names_of(std::span<const onnx_ValueInfoProto* const> values) {
  std::vector<std::string> names;
  for (const auto* value : values) names.push_back(text(onnx_ValueInfoProto_name(value)));
  return names;
}

/// Call this once the tensor has been read, which checks that it has values.
std::string name_of(const onnx_SparseTensorProto* sparse) {
  return text(onnx_TensorProto_name(onnx_SparseTensorProto_values(sparse)));
}

std::string domain_of(upb_StringView view) { return text(view) == "ai.onnx" ? "" : text(view); }

std::string qualified(const std::string& domain, upb_StringView name, upb_StringView overload) {
  return cat(domain, domain.empty() ? "" : ".", text(name), overload.size == 0 ? "" : ":",
             text(overload));
}

Extent extent_of(const onnx_TensorShapeProto_Dimension* dimension) {
  std::string name = text(onnx_TensorShapeProto_Dimension_dim_param(dimension));
  const std::int64_t size = onnx_TensorShapeProto_Dimension_dim_value(dimension);
  // Some converters write "?", None or -1 for a size that they do not know.
  if (!name.empty() && name != "?" && name != "None" && name != "-1") return name;
  if (onnx_TensorShapeProto_Dimension_has_dim_value(dimension) && size >= 0) return size;
  return {};
}

bool is_stated(const onnx_TypeProto* type) {
  if (type == nullptr || onnx_TypeProto_value_case(type) == onnx_TypeProto_value_NOT_SET) {
    return false;
  }
  const auto* tensor = onnx_TypeProto_tensor_type(type);
  return tensor == nullptr || onnx_TypeProto_Tensor_elem_type(tensor) != 0;
}

Metadata metadata_of(const onnx_ModelProto* model) {
  const onnx_GraphProto* graph = onnx_ModelProto_graph(model);
  Metadata metadata{.producer = text(onnx_ModelProto_producer_name(model)),
                    .domain = text(onnx_ModelProto_domain(model)),
                    .description = text(onnx_ModelProto_doc_string(model)),
                    .graph_name = text(onnx_GraphProto_name(graph)),
                    .graph_description = text(onnx_GraphProto_doc_string(graph)),
                    .version = onnx_ModelProto_model_version(model)};
  for (const auto* entry : items(onnx_ModelProto_metadata_props, model)) {
    metadata.properties[text(onnx_StringStringEntryProto_key(entry))] =
        text(onnx_StringStringEntryProto_value(entry));
  }
  return metadata;
}

class Parser {
 public:
  Parser(Document& document, const std::optional<std::string>& folder)
      : document_(&document), tensors_(document, folder) {}

  void read(const onnx_ModelProto* model) {
    const Opsets opsets = read(items(onnx_ModelProto_opset_import, model), {});
    const onnx_GraphProto* graph = onnx_ModelProto_graph(model);
    Body& main = document_->main = read(graph, opsets);
    for (const auto* tensor : items(onnx_GraphProto_initializer, graph)) {
      document_->weight_names.push_back(text(onnx_TensorProto_name(tensor)));
    }
    for (const auto* sparse : items(onnx_GraphProto_sparse_initializer, graph)) {
      document_->weight_names.push_back(name_of(sparse));
    }
    for (const auto* value : items(onnx_GraphProto_input, graph)) {
      if (!main.initializers.contains(text(onnx_ValueInfoProto_name(value)))) {
        document_->inputs.push_back(read(value));
      } else if (onnx_ModelProto_ir_version(model) > 3 && onnx_ValueInfoProto_has_type(value)) {
        // Older versions had to list every weight as an input.
        document_->optional_inputs.push_back(read(value));
      }
    }
    for (const auto* value : items(onnx_GraphProto_output, graph)) {
      const onnx_TypeProto* type = onnx_ValueInfoProto_type(value);
      const std::string name = text(onnx_ValueInfoProto_name(value));
      if (!is_stated(type)) document_->untyped.insert(name);
      document_->outputs.push_back(is_stated(type) ? read(value) : Port{name});
    }
    for (const auto* function : items(onnx_ModelProto_functions, model)) add(function, opsets);
    document_->metadata = metadata_of(model);
  }

 private:
  Opsets read(std::span<const onnx_OperatorSetIdProto* const> imports, Opsets opsets) {
    for (const auto* entry : imports) {
      const std::string domain = domain_of(onnx_OperatorSetIdProto_domain(entry));
      const std::int64_t version = opsets[domain] = onnx_OperatorSetIdProto_version(entry);
      if (domain.empty() && version > kNewestOpset) {
        document_->unsupported.insert(
            cat("opset ", version, " (the newest is ", kNewestOpset, ')'));
      }
    }
    return opsets;
  }

  Port read(const onnx_ValueInfoProto* value) {
    Port port{text(onnx_ValueInfoProto_name(value))};
    const onnx_TypeProto* type = onnx_ValueInfoProto_type(value);
    if (!is_stated(type)) {
      fail(ErrorKind::model, "the model's input \"", port.name, "\" has no type");
    }
    if (const auto* optional = onnx_TypeProto_optional_type(type)) {
      port.is_optional = true;
      type = onnx_TypeProto_Optional_elem_type(optional);
    }
    if (const auto* sequence = type != nullptr ? onnx_TypeProto_sequence_type(type) : nullptr) {
      port.is_sequence = true;
      type = onnx_TypeProto_Sequence_elem_type(sequence);
    }
    const auto* tensor = type != nullptr ? onnx_TypeProto_tensor_type(type) : nullptr;
    if (tensor == nullptr) {
      document_->unsupported.insert("inputs and outputs that are maps, sparse or nested");
      return port;
    }
    const std::optional<DType> dtype = dtype_of(onnx_TypeProto_Tensor_elem_type(tensor));
    if (!dtype)
      document_->unsupported.insert(describe_type(onnx_TypeProto_Tensor_elem_type(tensor)));
    port.dtype = dtype.value_or(port.dtype);
    if (const onnx_TensorShapeProto* shape = onnx_TypeProto_Tensor_shape(tensor)) {
      std::vector<Extent>& extents = port.shape.emplace();
      for (const auto* dimension : items(onnx_TensorShapeProto_dim, shape)) {
        extents.push_back(extent_of(dimension));
      }
    }
    return port;
  }

  Attribute read(const onnx_AttributeProto* attribute, const Opsets& opsets) {
    if (std::string name = text(onnx_AttributeProto_ref_attr_name(attribute)); !name.empty()) {
      return Reference{std::move(name)};
    }
    const auto integers = items(onnx_AttributeProto_ints, attribute);
    const auto reals = items(onnx_AttributeProto_floats, attribute);
    switch (onnx_AttributeProto_type(attribute)) {
      case onnx_AttributeProto_INT: return onnx_AttributeProto_i(attribute);
      case onnx_AttributeProto_FLOAT: return static_cast<double>(onnx_AttributeProto_f(attribute));
      case onnx_AttributeProto_STRING: return text(onnx_AttributeProto_s(attribute));
      case onnx_AttributeProto_INTS: return std::vector(integers.begin(), integers.end());
      case onnx_AttributeProto_FLOATS: return std::vector<double>(reals.begin(), reals.end());
      case onnx_AttributeProto_STRINGS: return texts(items(onnx_AttributeProto_strings, attribute));
      default: break;
    }
    if (const auto* tensor = onnx_AttributeProto_t(attribute)) return tensors_.read(tensor);
    if (const auto* graph = onnx_AttributeProto_g(attribute)) {
      return std::make_shared<Body>(read(graph, opsets));
    }
    if (const auto* sparse = onnx_AttributeProto_sparse_tensor(attribute)) {
      return tensors_.read(sparse);
    }
    return {};
  }

  Attributes read(std::span<const onnx_AttributeProto* const> attributes, const Opsets& opsets) {
    Attributes result;
    for (const auto* attribute : attributes) {
      result.emplace(text(onnx_AttributeProto_name(attribute)), read(attribute, opsets));
    }
    return result;
  }

  std::vector<Statement> read(std::span<const onnx_NodeProto* const> nodes, const Opsets& opsets) {
    std::vector<Statement> statements;
    for (const auto* node : nodes) {
      const std::string domain = domain_of(onnx_NodeProto_domain(node));
      const auto opset = opsets.find(domain);
      if (opset == opsets.end() && domain.empty()) {
        fail(ErrorKind::model,
             "the model does not say which ONNX opset it uses; it may be truncated");
      }
      statements.push_back({
          .name = text(onnx_NodeProto_name(node)),
          .type = qualified(domain, onnx_NodeProto_op_type(node), onnx_NodeProto_overload(node)),
          .opset = opset == opsets.end() ? 0 : opset->second,
          .inputs = texts(items(onnx_NodeProto_input, node)),
          .outputs = texts(items(onnx_NodeProto_output, node)),
          .attributes = read(items(onnx_NodeProto_attribute, node), opsets),
      });
    }
    return statements;
  }

  Body read(const onnx_GraphProto* graph, const Opsets& opsets) {
    Body body{.inputs = names_of(items(onnx_GraphProto_input, graph)),
              .statements = read(items(onnx_GraphProto_node, graph), opsets),
              .outputs = names_of(items(onnx_GraphProto_output, graph))};
    const auto add = [&](const std::string& name, const Literal& value) {
      if (!body.initializers.emplace(name, value).second) {
        fail(ErrorKind::model, "the model has two initializers named \"", name, '"');
      }
    };
    for (const auto* tensor : items(onnx_GraphProto_initializer, graph)) {
      const std::string name = text(onnx_TensorProto_name(tensor));
      const TensorReader::Packed packed = tensors_.read_packed(tensor);
      add(name, packed.value);
      if (is_narrow(packed.type.dtype)) body.packed.emplace(name, packed.type);
    }
    for (const auto* sparse : items(onnx_GraphProto_sparse_initializer, graph)) {
      const Literal dense = tensors_.read(sparse);
      add(name_of(sparse), dense);
    }
    for (const auto* output : items(onnx_GraphProto_output, graph)) {
      const onnx_TypeProto* type = onnx_ValueInfoProto_type(output);
      const auto* tensor = type != nullptr ? onnx_TypeProto_tensor_type(type) : nullptr;
      if (tensor != nullptr && onnx_TypeProto_Tensor_has_shape(tensor) &&
          dtype_of(onnx_TypeProto_Tensor_elem_type(tensor))) {
        body.declared.push_back(read(output));
      }
    }
    std::erase_if(body.inputs,
                  [&](const std::string& name) { return body.initializers.contains(name); });
    return body;
  }

  void add(const onnx_FunctionProto* function, const Opsets& outer) {
    const Opsets opsets = read(items(onnx_FunctionProto_opset_import, function), outer);
    const std::string name =
        qualified(domain_of(onnx_FunctionProto_domain(function)), onnx_FunctionProto_name(function),
                  onnx_FunctionProto_overload(function));
    document_->functions[name] = {
        .body = {.inputs = texts(items(onnx_FunctionProto_input, function)),
                 .statements = read(items(onnx_FunctionProto_node, function), opsets),
                 .outputs = texts(items(onnx_FunctionProto_output, function))},
        .defaults = read(items(onnx_FunctionProto_attribute_proto, function), opsets)};
  }

  Document* document_;
  TensorReader tensors_;
};

}  // namespace

const onnx_ModelProto* decode(const File& file, upb_Arena* arena) {
  const std::span<const std::byte> bytes = file.bytes();
  if (bytes.empty()) fail(ErrorKind::model, file.name(), " is empty, so it is not an ONNX model");
  if (bytes.size() >= std::numeric_limits<int>::max()) {
    fail(ErrorKind::model, file.name(),
         " is larger than ONNX's limit of 2 GiB; save it with its weights as external data");
  }
  onnx_ModelProto* model = arena == nullptr ? nullptr : onnx_ModelProto_new(arena);
  // A subgraph is three messages deep: a node, an attribute and a graph.
  const auto options = static_cast<int>(upb_DecodeOptions_MaxDepth(3 * kMaxDepth + 8)) |
                       kUpb_DecodeOption_AliasString | kUpb_DecodeOption_AlwaysValidateUtf8;
  const upb_DecodeStatus status =
      model == nullptr
          ? kUpb_DecodeStatus_OutOfMemory
          : upb_Decode(reinterpret_cast<const char*>(bytes.data()), bytes.size(), UPB_UPCAST(model),
                       &onnx__ModelProto_msg_init, nullptr, options, arena);
  if (status == kUpb_DecodeStatus_OutOfMemory) {
    fail(ErrorKind::memory, "there is too little memory to decode ", file.name());
  }
  if (status == kUpb_DecodeStatus_MaxDepthExceeded) {
    fail(ErrorKind::unsupported, file.name(), " nests subgraphs deeper than the limit of ",
         kMaxDepth);
  }
  if (status != kUpb_DecodeStatus_Ok || !onnx_ModelProto_has_graph(model)) {
    if (file.text().substr(0, 8).ends_with("ORTM")) {
      fail(ErrorKind::unsupported, file.name(),
           " is in onnxruntime's own .ort format; use the ONNX file that it was made from");
    }
    fail(ErrorKind::model, "cannot parse ", file.name(),
         ": it is truncated or corrupt, or is not an ONNX model");
  }
  return model;
}

Document parse(const std::shared_ptr<const File>& file, const std::optional<std::string>& folder) {
  const std::unique_ptr<upb_Arena, decltype(&upb_Arena_Free)> arena(upb_Arena_New(),
                                                                    upb_Arena_Free);
  Document document{.files = {file}};
  if (formats::Archive::is_one(*file)) {
    document.archive = std::make_shared<formats::Archive>(file);
    document.files = {document.archive->open(formats::Archive::kModel)};
  }
  Parser(document, folder).read(decode(*document.files[0], arena.get()));
  return document;
}

}  // namespace treadle::onnx
