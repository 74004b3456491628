#include "onnx/model.h"

#include <filesystem>

#include "base/error.h"
#include "onnx/document.h"
#include "onnx/importer.h"
#include "onnx/narrow.h"
#include "onnx/packing.h"

namespace treadle::onnx {
namespace {

/// Gives the untyped outputs the types that they have when each dynamic dimension has this `size`.
/// With size 1 the inputs are ones, in case their values decide shapes. The model may refuse
/// either.
bool infer_types(Document& document, std::int64_t size) try {
  Graph graph;
  Importer importer(graph, {});
  Scope scope{.body = &document.main};
  for (const Port& port : document.inputs) {
    TensorType type{port.dtype};
    for (const Extent& extent : port.shape.value_or(std::vector<Extent>())) {
      const auto* fixed = std::get_if<std::int64_t>(&extent);
      type.shape.emplace_back(fixed != nullptr ? *fixed : size);
    }
    const bool is_known = size == 1 && !is_narrow(type.dtype);
    scope.values.emplace(port.name, is_known ? full(graph, type, 1) : input_of(graph, type));
  }
  importer.run(scope, std::vector(document.untyped.begin(), document.untyped.end()));
  for (Port& port : document.outputs) {
    if (!document.untyped.contains(port.name)) continue;
    port.dtype = tensor_of(importer.find(scope, port.name), port.name).dtype();
  }
  return true;
} catch (const Error&) {
  return false;
}

std::shared_ptr<const Document> read(const std::shared_ptr<const File>& file,
                                     const std::optional<std::string>& folder,
                                     CustomOperators custom) {
  const auto document = std::make_shared<Document>(parse(file, folder));
  document->custom = std::move(custom);
  link(*document);
  // Types do not depend on sizes, so any that the model accepts will do.
  for (const std::int64_t size : {64, 1}) {
    if (document->untyped.empty() || infer_types(*document, size)) break;
  }
  return document;
}

void check_unchanged(const Document& document) {
  for (const auto& file : document.files) file->check_unchanged();
}

}  // namespace

Model Model::load(const std::string& path, CustomOperators custom) {
  return Model(read(std::make_shared<File>(path), std::filesystem::path(path).parent_path(),
                    std::move(custom)));
}

Model Model::parse(std::vector<std::byte> bytes, CustomOperators custom) {
  return Model(read(std::make_shared<File>(std::move(bytes)), std::nullopt, std::move(custom)));
}

Model Model::borrow(std::span<const std::byte> bytes, CustomOperators custom) {
  return Model(read(std::make_shared<File>(bytes), std::nullopt, std::move(custom)));
}

const std::vector<Port>& Model::inputs() const { return document_->inputs; }
const std::vector<Port>& Model::outputs() const { return document_->outputs; }
bool Model::has_value(std::string_view name) const { return document_->names.contains(name); }
const std::vector<std::string>& Model::weight_names() const { return document_->weight_names; }

const std::vector<Port>& Model::optional_inputs() const { return document_->optional_inputs; }
const Metadata& Model::metadata() const { return document_->metadata; }

Model Model::with_ports(std::vector<Port> inputs, std::vector<Port> outputs) const {
  // The copy's nodes still point to the functions of the original.
  const auto both = std::make_shared<std::pair<Document, Model>>(*document_, *this);
  both->first.inputs = std::move(inputs);
  both->first.outputs = std::move(outputs);
  Model copy = *this;
  copy.document_ = {both, &both->first};
  return copy;
}

Literal Model::weight(std::string_view name) const {
  const auto packed = document_->main.packed.find(name);
  if (packed == document_->main.packed.end()) return packed_weight(name);
  return unpack(packed_weight(name), packed->second);
}

Literal Model::packed_weight(std::string_view name) const {
  check_unchanged(*document_);
  for (const auto* weights : {&replaced_, &document_->main.initializers}) {
    if (const auto found = weights->find(name); found != weights->end()) return found->second;
  }
  fail(ErrorKind::argument, "the model has no weight named \"", name, '"');
}

void Model::set_weight(std::string_view name, Literal value) {
  const Literal old = weight(name);
  if (value.dtype() != old.dtype() || value.sizes() != old.sizes()) {
    fail(ErrorKind::argument, "weight \"", name, "\" is ", old.dtype(), old.sizes(),
         ", so it cannot be replaced by ", value.dtype(), value.sizes());
  }
  if (is_narrow(value.dtype())) value = pack(value);
  replaced_.insert_or_assign(std::string(name), std::move(value));
}

void Model::release(const Literal& weight) const {
  for (const auto& file : document_->files) file->release(weight.bytes());
}

Graph Model::import(std::span<const TensorType> inputs, std::span<const std::string> outputs,
                    const std::shared_ptr<Guards>& guards,
                    std::span<const std::optional<Literal>> values,
                    std::span<const std::string> fed_weights, bool has_stages) const {
  ensure(inputs.size() == document_->inputs.size() + fed_weights.size(), "each input needs a type");
  ensure(values.empty() || values.size() == inputs.size(), "each input needs a place for a value");
  check_unchanged(*document_);
  for (const std::string& name : outputs) {
    if (!has_value(name)) fail(ErrorKind::argument, "the model has no value named \"", name, '"');
  }

  // Loops stay loops, unless a shape turns out to depend on one.
  for (bool unrolls = false;; unrolls = true) {
    Graph graph(guards);
    Importer importer(graph, {.unrolls = unrolls, .has_stages = has_stages});
    try {
      import_with(importer, inputs, outputs, values, fed_weights);
      return graph;
    } catch (const NeedsValue&) {
      throw;
    } catch (const Error&) {
      if (unrolls || !importer.missed_unrolling()) throw;
    }
  }
}

void Model::import_with(Importer& importer, std::span<const TensorType> inputs,
                        std::span<const std::string> outputs,
                        std::span<const std::optional<Literal>> values,
                        std::span<const std::string> fed_weights) const {
  const std::size_t declared_inputs = document_->inputs.size();
  Graph& graph = importer.graph();
  Scope scope{.body = &document_->main};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name =
        i < declared_inputs ? document_->inputs[i].name : fed_weights[i - declared_inputs];
    graph.set_origin(name);
    Value input = input_of(graph, inputs[i]);
    if (const auto value = values.empty() ? std::nullopt : values[i]) {
      ensure(graph.guards().equal(inputs[i].shape, value->shape()), "a value must fit its input");
      input = constant_of(graph, *value);
    }
    scope.values.emplace(name, input);
  }
  for (const auto& [name, value] : replaced_) {
    scope.values.emplace(name, importer.weight(document_->main, name, value));
  }

  std::map<std::string_view, DType> declared;
  for (const Port& port : document_->outputs) {
    if (!document_->untyped.contains(port.name)) declared.emplace(port.name, port.dtype);
  }
  const Values results = importer.run(scope, outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto* array = std::get_if<Array>(&results[i]);
    const auto* narrow = std::get_if<Narrow>(&results[i]);
    if (array == nullptr && narrow == nullptr) {
      fail(ErrorKind::unsupported, '"', outputs[i],
           "\" is not a tensor, so it cannot be an output");
    }
    const DType dtype = narrow != nullptr ? narrow->dtype : array->dtype();
    const auto port = declared.find(outputs[i]);
    if (port != declared.end() && port->second != dtype) {
      fail(ErrorKind::model, "output \"", outputs[i], "\" is declared as ", port->second,
           ", but the model computes ", dtype);
    }
    if (port == declared.end() && narrow != nullptr) {
      fail(ErrorKind::unsupported, '"', outputs[i], "\" has type ", dtype,
           ", so it can be an output only if the model declares it as one");
    }
    graph.add_output(narrow != nullptr ? to_low_bits(narrow->held, dtype).id() : array->id());
  }
}

}  // namespace treadle::onnx
