#include "onnx/tensors.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "onnx/packing.h"

namespace treadle::onnx {
namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

/// Indexed by `TensorProto.DataType`.
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"UNDEFINED"},
    {"FLOAT", DType::f32},
    {"UINT8", DType::u8},
    {"INT8", DType::i8},
    {"UINT16", DType::u16},
    {"INT16", DType::i16},
    {"INT32", DType::i32},
    {"INT64", DType::i64},
    {"STRING"},
    {"BOOL", DType::boolean},
    {"FLOAT16", DType::f16},
    {"DOUBLE", DType::f64},
    {"UINT32", DType::u32},
    {"UINT64", DType::u64},
    {"COMPLEX64"},
    {"COMPLEX128"},
    {"BFLOAT16", DType::bf16},
    {"FLOAT8E4M3FN", DType::f8e4m3fn},
    {"FLOAT8E4M3FNUZ", DType::f8e4m3fnuz},
    {"FLOAT8E5M2", DType::f8e5m2},
    {"FLOAT8E5M2FNUZ", DType::f8e5m2fnuz},
    {"UINT4", DType::u4},
    {"INT4", DType::i4},
    {"FLOAT4E2M1", DType::f4e2m1},
    {"FLOAT8E8M0", DType::f8e8m0},
    {"UINT2", DType::u2},
    {"INT2", DType::i2},
    {"FLOAT6E2M3", DType::f6e2m3},
    {"FLOAT6E3M2", DType::f6e3m2},
});

bool is_listed(std::int64_t code) { return code >= 0 && code < std::ssize(kElementTypes); }

template <class... Parts>
[[noreturn]] void bad_tensor(const onnx_TensorProto* tensor, const Parts&... fault) {
  fail(ErrorKind::model, "tensor \"", text(onnx_TensorProto_name(tensor)), "\" ", fault...);
}

/// The low `width` bytes of each number, which is how the typed fields hold narrow types.
template <class Number>
std::vector<std::byte> narrowed(std::span<const Number> numbers, std::size_t width) {
  std::vector<std::byte> bytes(numbers.size() * width);
  for (std::size_t i = 0; i < numbers.size(); ++i)
    std::memcpy(&bytes[i * width], &numbers[i], width);
  return bytes;
}

std::vector<std::byte> typed_data(const onnx_TensorProto* tensor, DType dtype) {
  const std::size_t width = byte_width(dtype);
  switch (dtype) {
    case DType::f32: return narrowed(items(onnx_TensorProto_float_data, tensor), width);
    case DType::f64: return narrowed(items(onnx_TensorProto_double_data, tensor), width);
    case DType::i64: return narrowed(items(onnx_TensorProto_int64_data, tensor), width);
    case DType::u32:
    case DType::u64: return narrowed(items(onnx_TensorProto_uint64_data, tensor), width);
    default: return narrowed(items(onnx_TensorProto_int32_data, tensor), width);
  }
}

/// The bytes that a tensor of this shape takes in memory. `tensor` has its name.
std::uint64_t byte_count(const onnx_TensorProto* tensor, DType dtype,
                         std::span<const std::int64_t> sizes) {
  if (sizes.size() > kMaxRank) bad_tensor(tensor, "has more than ", kMaxRank, " axes");
  std::int64_t count = byte_width(dtype);
  for (const std::int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) {
      bad_tensor(tensor, "has the impossible shape ", sizes);
    }
  }
  return count;
}

/// Kernels rely on a boolean being 0 or 1, which a file does not promise.
Literal normalized(const Literal& booleans) {
  std::vector<std::byte> bytes(booleans.bytes().begin(), booleans.bytes().end());
  for (std::byte& byte : bytes) byte = byte == std::byte{0} ? byte : std::byte{1};
  return {DType::boolean, booleans.sizes(), std::move(bytes)};
}

}  // namespace

std::optional<DType> dtype_of(std::int64_t code) {
  return is_listed(code) ? kElementTypes.at(code).dtype : std::nullopt;
}

std::string describe_type(std::int64_t code) {
  return cat("element type ", is_listed(code) ? cat(kElementTypes.at(code).name) : cat(code));
}

Literal TensorReader::read(const onnx_TensorProto* tensor) {
  const auto [type, value] = read_packed(tensor);
  return is_narrow(type.dtype) ? unpack(value, type) : value;
}

TensorReader::Packed TensorReader::read_packed(const onnx_TensorProto* tensor) {
  const std::optional<DType> known = dtype_of(onnx_TensorProto_data_type(tensor));
  if (!known) {
    document_->unsupported.insert(describe_type(onnx_TensorProto_data_type(tensor)));
    return {{DType::f32, {0}}, Literal::of(DType::f32, {0}, {})};
  }
  const auto dims = items(onnx_TensorProto_dims, tensor);
  const std::uint64_t unpacked = byte_count(tensor, *known, dims);
  const std::vector<std::int64_t> shape(dims.begin(), dims.end());
  const DType dtype = is_narrow(*known) ? DType::u8 : *known;
  const std::vector<std::int64_t> sizes = is_narrow(*known) ? packed_sizes(*known, shape) : shape;
  const std::uint64_t size = byte_count(tensor, dtype, sizes);
  const auto expect = [&](std::size_t found, std::uint64_t wanted) {
    if (found != wanted) {
      bad_tensor(tensor, "has ", found, " bytes of data, but ", *known, shape, " takes ", wanted);
    }
  };
  const Literal literal = [&]() -> Literal {
    if (onnx_TensorProto_data_location(tensor) == onnx_TensorProto_EXTERNAL) {
      return {dtype, sizes, external(tensor, size)};
    }
    if (const upb_StringView raw = onnx_TensorProto_raw_data(tensor); raw.size > 0) {
      expect(raw.size, size);
      return {dtype, sizes,
              std::shared_ptr<const std::byte>(document_->files[0],
                                               reinterpret_cast<const std::byte*>(raw.data))};
    }
    std::vector<std::byte> bytes = typed_data(tensor, dtype);
    // Only in the typed field, and only the 6-bit floats, are not packed.
    const bool loose = bit_width(*known) == 6;
    expect(bytes.size(), loose ? unpacked : size);
    return loose ? pack({*known, shape, std::move(bytes)})
                 : Literal(dtype, sizes, std::move(bytes));
  }();
  return {{*known, {shape.begin(), shape.end()}},
          dtype == DType::boolean ? normalized(literal) : literal};
}

Literal TensorReader::read(const onnx_SparseTensorProto* sparse) {
  const onnx_TensorProto* tensor = onnx_SparseTensorProto_values(sparse);
  if (tensor == nullptr) fail(ErrorKind::model, "a sparse tensor has no values");
  const Literal values = read(tensor);
  if (is_narrow(values.dtype())) document_->unsupported.insert(cat("sparse ", values.dtype()));
  const auto dims = items(onnx_SparseTensorProto_dims, sparse);
  const std::uint64_t size = byte_count(tensor, values.dtype(), dims);
  if (size > sparse_bytes_left_) {
    fail(ErrorKind::unsupported, "with their zeros, the sparse tensors pass the limit of 2 GiB");
  }
  sparse_bytes_left_ -= size;
  // Pages that hold only zeros cost nothing.
  const std::shared_ptr<std::byte> dense(static_cast<std::byte*>(std::calloc(size + 1, 1)),
                                         std::free);  // NOLINT(*-no-malloc)
  if (!dense) throw std::bad_alloc();
  const Literal result(values.dtype(), {dims.begin(), dims.end()}, dense);
  if (values.count() == 0) return result;

  // An element has one index into all elements, or one for each axis.
  const onnx_TensorProto* places = onnx_SparseTensorProto_indices(sparse);
  if (places == nullptr) bad_tensor(tensor, "is sparse, but has no indices");
  const Literal indices = read(places);
  const auto bounds = indices.sizes().size() == 1 ? std::vector{result.count()} : result.sizes();
  if (!is_integer(indices.dtype()) || is_narrow(indices.dtype()) ||
      indices.count() != values.count() * std::ssize(bounds)) {
    bad_tensor(tensor, "has ", values.count(), " values, but the indices ", indices.dtype(),
               indices.sizes());
  }
  const int width = byte_width(values.dtype());
  for (std::int64_t i = 0, next = 0; i < values.count(); ++i) {
    std::int64_t place = 0;
    for (const std::int64_t bound : bounds) {
      const std::int64_t index = indices[next++].to_int();
      if (index < 0 || index >= bound) bad_tensor(tensor, "has the index ", index, " of ", bound);
      place = place * bound + index;
    }
    std::memcpy(dense.get() + place * width, values.bytes().data() + i * width, width);
  }
  return result;
}

std::shared_ptr<const std::byte> TensorReader::external(const onnx_TensorProto* tensor,
                                                        std::uint64_t size) {
  std::map<std::string, std::string> entries{{"offset", "0"}, {"length", cat(size)}};
  for (const auto* entry : items(onnx_TensorProto_external_data, tensor)) {
    entries[text(onnx_StringStringEntryProto_key(entry))] =
        text(onnx_StringStringEntryProto_value(entry));
  }
  const auto number = [&](const std::string& key) {
    const std::string& digits = entries[key];
    const char* end = digits.data() + digits.size();
    std::uint64_t value = 0;
    const auto [stop, fault] = std::from_chars(digits.data(), end, value);
    if (fault != std::errc() || stop != end)
      bad_tensor(tensor, "has the ", key, " \"", digits, '"');
    return value;
  };
  if (number("length") != size) {
    bad_tensor(tensor, "has an external length of ", number("length"), ", but takes ", size,
               " bytes");
  }
  if (entries["location"].empty()) bad_tensor(tensor, "is external, but has no location");

  const std::shared_ptr<const File> file = open(entries["location"]);
  const std::uint64_t offset = number("offset");
  const std::size_t available = file->bytes().size();
  if (offset > available || size > available - offset) {
    bad_tensor(tensor, "takes ", size, " bytes at offset ", offset, " of ", file->name(),
               ", which has only ", available, "; the file may be truncated");
  }
  return {file, file->bytes().data() + offset};
}

std::shared_ptr<const File> TensorReader::open(const std::string& location) {
  // The check is on the name alone, since the Hugging Face cache links each file to another folder.
  const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    fail(ErrorKind::model, "the weights location \"", location, "\" is outside the model's folder");
  }
  if (!folder_ && !document_->archive) {
    fail(ErrorKind::model, "the model has external weights in \"", location,
         "\", which cannot be found from its bytes; load it by its path");
  }
  std::shared_ptr<const File>& file = document_->external[relative];
  if (file) return file;
  file = document_->archive
             ? document_->archive->open(cat(formats::Archive::kWeightsFolder, relative.string()))
             : std::make_shared<File>((*folder_ / relative).string());
  document_->files.push_back(file);
  return file;
}

}  // namespace treadle::onnx
