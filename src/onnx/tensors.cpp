#include "onnx/tensors.h"

#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "base/error.h"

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
    {"FLOAT8E4M3FN"},
    {"FLOAT8E4M3FNUZ"},
    {"FLOAT8E5M2"},
    {"FLOAT8E5M2FNUZ"},
    {"UINT4"},
    {"INT4"},
    {"FLOAT4E2M1"},
    {"FLOAT8E8M0"},
    {"UINT2"},
    {"INT2"},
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

std::uint64_t byte_count(const onnx_TensorProto* tensor, DType dtype) {
  const auto sizes = items(onnx_TensorProto_dims, tensor);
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
  const std::optional<DType> dtype = dtype_of(onnx_TensorProto_data_type(tensor));
  if (!dtype) {
    document_->unsupported.insert(describe_type(onnx_TensorProto_data_type(tensor)));
    return Literal::of(DType::f32, {0}, {});
  }
  const std::uint64_t size = byte_count(tensor, *dtype);
  const auto dims = items(onnx_TensorProto_dims, tensor);
  const std::vector<std::int64_t> sizes(dims.begin(), dims.end());
  const auto expect = [&](std::size_t found) {
    if (found != size) {
      bad_tensor(tensor, "has ", found, " bytes of data, but ", *dtype, sizes, " takes ", size);
    }
  };
  const Literal literal = [&]() -> Literal {
    if (onnx_TensorProto_data_location(tensor) == onnx_TensorProto_EXTERNAL) {
      return {*dtype, sizes, external(tensor, size)};
    }
    if (const upb_StringView raw = onnx_TensorProto_raw_data(tensor); raw.size > 0) {
      expect(raw.size);
      return {*dtype, sizes,
              std::shared_ptr<const std::byte>(document_->files[0],
                                               reinterpret_cast<const std::byte*>(raw.data))};
    }
    std::vector<std::byte> bytes = typed_data(tensor, *dtype);
    expect(bytes.size());
    return {*dtype, sizes, std::move(bytes)};
  }();
  return dtype == DType::boolean ? normalized(literal) : literal;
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
