#include "onnx/save.h"

#include <array>
#include <cstring>
#include <filesystem>
#include <random>

#include "base/error.h"
#include "onnx/tensors.h"

namespace treadle::onnx {
namespace {

constexpr const char* kDataSuffix = ".data";
/// Shapes and axes stay in the model, where tools look for them.
constexpr std::size_t kLeastExternal = 1024;
/// Large tensors start on a page, as ONNX advises, so that they can be mapped.
constexpr std::size_t kPageBytes = 4096;
constexpr std::array<char, kPageBytes> kPadding{};

template <class T>
T* allocated(T* pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return pointer;
}

/// Edits the decoded model, all of whose messages it owns.
class Saver {
 public:
  /// External tensors go to `path` with that `suffix`.
  Saver(const Document& source, const std::string& path, const std::string& suffix, bool external)
      : files_{.files = source.files, .external = source.external, .archive = source.archive},
        path_(path),
        data_path_(path + suffix),
        external_(external) {}

  /// Tells whether there were any.
  bool save(const std::map<std::string, Literal>& weights) {
    const onnx_ModelProto* model = decode(*files_.files[0], arena_.get());
    auto* graph = const_cast<onnx_GraphProto*>(onnx_ModelProto_graph(model));
    make_dense(graph, weights);
    visit(graph, weights);
    for (const auto* function : items(onnx_ModelProto_functions, model)) {
      for (const auto* node : items(onnx_FunctionProto_node, function)) visit(node);
      for (const auto* attribute : items(onnx_FunctionProto_attribute_proto, function))
        visit(attribute);
    }
    std::size_t size = 0;
    const char* bytes = onnx_ModelProto_serialize(model, arena_.get(), &size);
    if (bytes == nullptr || size >= std::numeric_limits<int>::max()) {
      fail(ErrorKind::argument, "the model is too large for one file. Save it with external data");
    }
    if (!data_.empty()) formats::write_atomically(data_path_, data_);
    formats::write_atomically(path_, std::array{std::string_view(bytes, size)});
    return !data_.empty();
  }

 private:
  /// Turns the sparse weights that are replaced into plain ones, with no elements yet.
  void make_dense(onnx_GraphProto* graph, const std::map<std::string, Literal>& weights) {
    std::size_t count = 0;
    onnx_SparseTensorProto** sparse = onnx_GraphProto_mutable_sparse_initializer(graph, &count);
    std::size_t kept = 0;
    for (onnx_SparseTensorProto* old : std::span(sparse, count)) {
      const onnx_TensorProto* values = onnx_SparseTensorProto_values(old);
      const auto weight = weights.find(text(onnx_TensorProto_name(values)));
      if (weight == weights.end()) {
        sparse[kept++] = old;
        continue;
      }
      onnx_TensorProto* dense = allocated(onnx_GraphProto_add_initializer(graph, arena_.get()));
      onnx_TensorProto_set_name(dense, onnx_TensorProto_name(values));
      onnx_TensorProto_set_data_type(dense, onnx_TensorProto_data_type(values));
      for (const std::int64_t size : weight->second.sizes()) {
        if (!onnx_TensorProto_add_dims(dense, size, arena_.get())) throw std::bad_alloc();
      }
    }
    if (kept < count) onnx_GraphProto_resize_sparse_initializer(graph, kept, arena_.get());
  }

  void visit(const onnx_GraphProto* graph, const std::map<std::string, Literal>& weights = {}) {
    if (graph == nullptr) return;
    for (const auto* tensor : items(onnx_GraphProto_initializer, graph)) {
      const auto weight = weights.find(text(onnx_TensorProto_name(tensor)));
      weight != weights.end() ? fill(tensor, weight->second) : visit(tensor);
    }
    for (const auto* sparse : items(onnx_GraphProto_sparse_initializer, graph)) visit(sparse);
    for (const auto* node : items(onnx_GraphProto_node, graph)) visit(node);
  }

  void visit(const onnx_NodeProto* node) {
    for (const auto* attribute : items(onnx_NodeProto_attribute, node)) visit(attribute);
  }

  void visit(const onnx_AttributeProto* attribute) {
    visit(onnx_AttributeProto_t(attribute));
    visit(onnx_AttributeProto_g(attribute));
    visit(onnx_AttributeProto_sparse_tensor(attribute));
  }

  void visit(const onnx_SparseTensorProto* sparse) {
    if (sparse == nullptr) return;
    visit(onnx_SparseTensorProto_values(sparse));
    visit(onnx_SparseTensorProto_indices(sparse));
  }

  void visit(const onnx_TensorProto* tensor) {
    if (tensor != nullptr && (external_ || is_external(tensor)))
      fill(tensor, TensorReader(files_, "").read_packed(tensor).value);
  }

  static bool is_external(const onnx_TensorProto* tensor) {
    return onnx_TensorProto_data_location(tensor) == onnx_TensorProto_EXTERNAL;
  }

  /// Makes `value` the tensor's elements.
  void fill(const onnx_TensorProto* old, const Literal& value) {
    const std::string_view bytes = formats::as_text(values_.emplace_back(value).bytes());
    const bool outside = (external_ || is_external(old)) && bytes.size() >= kLeastExternal;
    auto* tensor = const_cast<onnx_TensorProto*>(old);
    for (const auto clear :
         {onnx_TensorProto_clear_float_data, onnx_TensorProto_clear_double_data,
          onnx_TensorProto_clear_int32_data, onnx_TensorProto_clear_int64_data,
          onnx_TensorProto_clear_uint64_data, onnx_TensorProto_clear_raw_data,
          onnx_TensorProto_clear_external_data, onnx_TensorProto_clear_data_location}) {
      clear(tensor);
    }
    if (!outside) return onnx_TensorProto_set_raw_data(tensor, {bytes.data(), bytes.size()});

    data_.emplace_back(kPadding.data(),
                       -offset_ % (bytes.size() < 16 * kPageBytes ? 64 : kPageBytes));
    offset_ += data_.back().size();
    onnx_TensorProto_set_data_location(tensor, onnx_TensorProto_EXTERNAL);
    add_entry(tensor, "location", std::filesystem::path(data_path_).filename());
    add_entry(tensor, "offset", cat(offset_));
    add_entry(tensor, "length", cat(bytes.size()));
    data_.push_back(bytes);
    offset_ += bytes.size();
  }

  void add_entry(onnx_TensorProto* tensor, const char* key, const std::string& value) {
    auto* entry = allocated(onnx_TensorProto_add_external_data(tensor, arena_.get()));
    auto* kept = static_cast<char*>(allocated(upb_Arena_Malloc(arena_.get(), value.size())));
    value.copy(kept, value.size());
    onnx_StringStringEntryProto_set_key(entry, upb_StringView_FromString(key));
    onnx_StringStringEntryProto_set_value(entry, {kept, value.size()});
  }

  std::unique_ptr<upb_Arena, decltype(&upb_Arena_Free)> arena_{upb_Arena_New(), upb_Arena_Free};
  Document files_;  ///< It has nothing but the source's open files.
  std::string path_;
  std::string data_path_;
  bool external_;
  std::vector<Literal> values_;  ///< They hold the bytes that the messages and `data_` point to.
  std::vector<std::string_view> data_;
  std::size_t offset_ = 0;
};

}  // namespace

void save(const Model& model, const std::string& path,
          const std::map<std::string, Literal>& weights, bool external) {
  for (const auto& file : model.document().files) file->check_unchanged();
  formats::check_writable(path);
  const auto save_with = [&](const std::string& suffix) {
    return Saver(model.document(), path, suffix, external).save(weights);
  };
  std::error_code ignored;
  if (!std::filesystem::exists(path + kDataSuffix, ignored)) {
    save_with(kDataSuffix);
    return;
  }
  // The old model needs the old data. So while that is replaced, the path holds a model whose data
  // has another name.
  const std::string interim = cat(kDataSuffix, '-', std::random_device()());
  if (save_with(interim)) save_with(kDataSuffix);
  std::filesystem::remove(path + interim, ignored);
}

}  // namespace treadle::onnx
