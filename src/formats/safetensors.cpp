#include <algorithm>
#include <array>
#include <cstring>

#include "formats/checkpoint.h"
#include "formats/json.h"
#include "formats/tensors.h"

namespace treadle::formats {
namespace {

/// The format's own limit.
constexpr std::uint64_t kLongestHeader = 100'000'000;
/// A shape lies in a tensor's entry, which lies in the header.
constexpr int kDeepest = 3;
constexpr const char* kMetadata = "__metadata__";
constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);

constexpr auto kTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"BOOL", DType::boolean},
    {"I8", DType::i8},
    {"I16", DType::i16},
    {"I32", DType::i32},
    {"I64", DType::i64},
    {"U8", DType::u8},
    {"U16", DType::u16},
    {"U32", DType::u32},
    {"U64", DType::u64},
    {"F16", DType::f16},
    {"BF16", DType::bf16},
    {"F32", DType::f32},
    {"F64", DType::f64},
    {"F8_E4M3", DType::f8e4m3fn},
    {"F8_E4M3FNUZ", DType::f8e4m3fnuz},
    {"F8_E5M2", DType::f8e5m2},
    {"F8_E5M2FNUZ", DType::f8e5m2fnuz},
    {"F8_E8M0", DType::f8e8m0},
});

std::vector<std::int64_t> counts(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) refuse("it has no ", key);
  std::vector<std::int64_t> numbers;
  for (const Json& item : *list) {
    numbers.push_back(item.is_number_unsigned() ? item.get<std::int64_t>() : -1);
    if (numbers.back() < 0) refuse("its ", key, " is damaged");
  }
  return numbers;
}

DType type_of(const Json& entry) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) refuse("it has no dtype");
  const auto& code = field->get_ref<const std::string&>();
  for (const auto& [name, dtype] : kTypes) {
    if (name == code) return dtype;
  }
  refuse("Treadle lacks its type, ", code.substr(0, 16));
}

Literal read_entry(const Json& entry, const std::shared_ptr<const File>& file,
                   std::span<const std::byte> data) {
  const DType dtype = type_of(entry);
  std::vector<std::int64_t> shape = counts(entry, "shape");
  const std::vector<std::int64_t> ends = counts(entry, "data_offsets");
  if (ends.size() != 2 || ends[0] > ends[1]) refuse("its data_offsets is damaged");
  if (ends[1] > std::ssize(data)) refuse("the file is cut short before its end. Save it again");
  check_size(dtype, shape, ends[1] - ends[0]);
  return {dtype, std::move(shape), std::shared_ptr<const std::byte>(file, data.data() + ends[0])};
}

/// The format has each byte belong to one tensor.
void check_tiling(std::span<const StoredTensor> tensors, std::span<const std::byte> data) {
  const std::byte* next = data.data();
  for (const StoredTensor& tensor : tensors) {
    if (tensor.value.bytes().data() != next) {
      refuse("tensor \"", tensor.name, "\" does not start where the one before it ends");
    }
    next += tensor.value.bytes().size();
  }
  if (next != data.data() + data.size()) refuse("it holds more bytes than its tensors take");
}

std::string_view header_of(const File& file) {
  if (!is_safetensors(file.text())) refuse("it is not a safetensors file");
  std::uint64_t length = 0;
  std::memcpy(&length, file.bytes().data(), kLengthBytes);
  if (length > kLongestHeader)
    refuse("its header is longer than the limit of ", kLongestHeader, " bytes");
  const std::string_view text = file.text().substr(kLengthBytes, length);
  if (text.size() < length) refuse("it is cut short. Save it again");
  return text;
}

}  // namespace

bool is_safetensors(std::string_view file) {
  // No header is as long as 4 GiB.
  return file.size() > kLengthBytes && file.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

std::vector<StoredTensor> read_safetensors(const std::shared_ptr<const File>& file) {
  const std::string_view text = header_of(*file);
  const Json header = parse_object(text, "its header", kDeepest);

  const std::span<const std::byte> data = file->bytes().subspan(kLengthBytes + text.size());
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == kMetadata) continue;
    try {
      tensors.push_back({name, read_entry(entry, file, data)});
    } catch (const Error& error) {
      fail(error.kind(), "tensor \"", name, "\": ", error.what());
    }
  }
  std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.value.bytes().data(), tensor.value.count());
  });
  check_tiling(tensors, data);
  return tensors;
}

Texts read_safetensors_metadata(const File& file) {
  const Json header = parse_object(header_of(file), "its header", kDeepest);
  Texts metadata;
  const auto found = header.find(kMetadata);
  if (found == header.end() || !found->is_object()) return metadata;
  for (const auto& [key, text] : found->get_ref<const Json::object_t&>()) {
    if (!text.is_string()) refuse("its metadata holds more than text");
    metadata[key] = text.get_ref<const std::string&>();
  }
  return metadata;
}

std::string safetensors_header(std::span<const StoredTensor> tensors, const Texts& metadata) {
  Json header{{kMetadata, metadata}};
  std::size_t offset = 0;
  for (const StoredTensor& tensor : tensors) {
    if (header.contains(tensor.name)) refuse("the name \"", tensor.name, "\" is taken twice");
    const auto type =
        std::ranges::find(kTypes, tensor.value.dtype(), [](auto entry) { return entry.second; });
    ensure(type != kTypes.end(), "safetensors has every type of an array");
    const std::size_t start = std::exchange(offset, offset + tensor.value.bytes().size());
    header[tensor.name] = {
        {"dtype", type->first}, {"shape", tensor.value.sizes()}, {"data_offsets", {start, offset}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    refuse("a name or a note is not valid UTF-8");
  }
  text.append(-text.size() % kLengthBytes, ' ');
  const std::uint64_t length = text.size();
  if (length > kLongestHeader)
    refuse("its names and notes pass the limit of ", kLongestHeader, " bytes");
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace treadle::formats
