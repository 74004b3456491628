#include "formats/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace treadle::formats {
namespace {

constexpr std::uint64_t kMostGgufEntries = 1 << 16;
constexpr std::uint64_t kMostGgufItems = 1 << 23;
constexpr std::uint32_t kMostGgufAxes = 4;

struct GgufType {
  std::uint32_t number;
  std::string_view name;
  int length = 0;  ///< The elements in a block, or 0 if Treadle lacks the type.
  int bytes = 0;
  DType dtype = DType::u8;
};

// clang-format off
constexpr auto kGgufTypes = std::to_array<GgufType>({
    {0, "f32", 1, 4, DType::f32}, {1, "f16", 1, 2, DType::f16}, {30, "bf16", 1, 2, DType::bf16},
    {8, "q8_0", 32, 34}, {2, "q4_0", 32, 18}, {3, "q4_1", 32, 20}, {6, "q5_0", 32, 22},
    {7, "q5_1", 32, 24}, {10, "q2_k", 256, 84}, {11, "q3_k", 256, 110}, {12, "q4_k", 256, 144},
    {13, "q5_k", 256, 176}, {14, "q6_k", 256, 210},
    {9, "q8_1"}, {15, "q8_k"}, {16, "iq2_xxs"}, {17, "iq2_xs"}, {18, "iq3_xxs"}, {19, "iq1_s"},
    {20, "iq4_nl"}, {21, "iq3_s"}, {22, "iq2_s"}, {23, "iq4_xs"}, {24, "i8"}, {25, "i16"},
    {26, "i32"}, {27, "i64"}, {28, "f64"}, {29, "iq1_m"}, {34, "tq1_0"}, {35, "tq2_0"},
    {39, "mxfp4"}, {40, "nvfp4"}, {41, "q1_0"},
});
// clang-format on

const GgufType& gguf_type(std::uint32_t number) {
  const auto* type = std::ranges::find(kGgufTypes, number, &GgufType::number);
  if (type != kGgufTypes.end() && type->length != 0) return *type;
  std::vector<std::string_view> known;
  for (const GgufType& other : kGgufTypes) {
    if (other.length != 0) known.push_back(other.name);
  }
  refuse("Treadle lacks its weight format, ",
         type != kGgufTypes.end() ? std::string(type->name) : cat("number ", number),
         ". Use a file of ", join(known, ", "));
}

/// Reads what comes before the tensors' data, from the front.
class GgufHeader {
 public:
  GgufHeader(std::string_view file, bool with_lists) : rest_(file) {
    if (!is_gguf(file)) refuse("it is not a GGUF file");
    take(4);
    const auto version = next<std::uint32_t>();
    if (version != 0 && version % (1U << 24U) == 0)
      refuse("it is big-endian. Convert it with gguf-convert-endian");
    if (version != 2 && version != 3)
      refuse("it has version ", version, " of the format, and Treadle reads 2 and 3");
    tensors = count("tensors");
    for (std::uint64_t left = count("settings"); left > 0; --left) {
      const std::string_view key = text();
      if (!metadata.entries.emplace(key, value(next<std::uint32_t>(), with_lists)).second)
        refuse("it has the setting ", excerpt(key), " twice");
    }
  }

  template <class T>
  T next() {
    T number{};
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }
  std::string_view text() { return take(next<std::uint64_t>()); }
  std::size_t unread() const { return rest_.size(); }

  Settings metadata;
  std::uint64_t tensors = 0;

 private:
  static constexpr std::uint32_t kString = 8;
  static constexpr std::uint32_t kList = 9;

  std::string_view take(std::uint64_t bytes) {
    if (bytes > rest_.size()) refuse("it is cut short within its header. Download it again");
    const std::string_view part = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return part;
  }

  std::uint64_t count(std::string_view what) {
    const auto number = next<std::uint64_t>();
    if (number > kMostGgufEntries)
      refuse("it has more ", what, " than the limit of ", kMostGgufEntries);
    return number;
  }

  template <class T>
  Setting whole() {
    return {static_cast<std::int64_t>(next<T>())};
  }

  Setting value(std::uint32_t type, bool with_lists) {
    switch (type) {
      case 0: return whole<std::uint8_t>();
      case 1: return whole<std::int8_t>();
      case 2: return whole<std::uint16_t>();
      case 3: return whole<std::int16_t>();
      case 4: return whole<std::uint32_t>();
      case 5: return whole<std::int32_t>();
      case 6: return {double{next<float>()}};
      case 7: return {next<std::uint8_t>() != 0};
      case kString: return {std::string(text())};
      case kList: return list(with_lists);
      case 10:
      case 11: return whole<std::int64_t>();
      case 12: return {next<double>()};
      default: refuse("its metadata has a value of the unknown type ", type);
    }
  }

  Setting list(bool kept) {
    const auto type = next<std::uint32_t>();
    const auto length = next<std::uint64_t>();
    if (type == kList) refuse("its metadata has a list of lists");
    if (length > kMostGgufItems - items_)
      refuse("its lists hold more items than the limit of ", kMostGgufItems);
    items_ += length;
    Setting::List items;
    for (std::uint64_t i = 0; i < length; ++i) {
      Setting item = value(type, kept);
      if (kept) items.push_back(std::move(item));
    }
    return {std::move(items)};
  }

  std::string_view rest_;
  std::uint64_t items_ = 0;
};

struct GgufEntry {
  std::string_view name;
  std::vector<std::int64_t> shape;
  std::uint32_t type = 0;
  std::uint64_t offset = 0;
};

GgufEntry next_entry(GgufHeader& header) {
  GgufEntry entry{header.text()};
  const auto rank = header.next<std::uint32_t>();
  if (rank == 0 || rank > kMostGgufAxes)
    refuse("tensor ", excerpt(entry.name), " has ", rank, " axes, and not 1 to ", kMostGgufAxes);
  for (std::uint32_t axis = 0; axis < rank; ++axis)
    entry.shape.insert(entry.shape.begin(), header.next<std::int64_t>());
  entry.type = header.next<std::uint32_t>();
  entry.offset = header.next<std::uint64_t>();
  return entry;
}

EncodedTensor tensor_of(const GgufEntry& entry, const std::shared_ptr<const File>& file,
                        std::span<const std::byte> data) {
  const GgufType& type = gguf_type(entry.type);
  if (entry.shape.back() % type.length != 0) {
    refuse("its rows of ", entry.shape.back(), " elements are not whole blocks of ", type.name,
           ", which hold ", type.length);
  }
  std::vector<std::int64_t> sizes = entry.shape;
  sizes.back() /= type.length;
  std::int64_t bytes = type.bytes;
  for (const std::int64_t size : sizes) {
    if (size <= 0 || __builtin_mul_overflow(bytes, size, &bytes))
      refuse("it has the impossible shape ", entry.shape);
  }
  if (entry.offset > data.size() || std::cmp_greater(bytes, data.size() - entry.offset))
    refuse("the file is cut short before its end. Download it again");
  if (type.length > 1) sizes.push_back(type.bytes);
  const std::shared_ptr<const std::byte> start(file, data.data() + entry.offset);
  return {std::string(entry.name), entry.shape, Literal(type.dtype, std::move(sizes), start),
          type.length > 1 ? type.name : ""};
}

}  // namespace

bool is_gguf(std::string_view file) { return file.starts_with("GGUF"); }

Gguf read_gguf(const std::shared_ptr<const File>& file) {
  GgufHeader header(file->text(), /*with_lists=*/false);
  std::vector<GgufEntry> entries;
  while (entries.size() < header.tensors) entries.push_back(next_entry(header));

  const auto alignment =
      static_cast<std::uint64_t>(header.metadata.integer("general.alignment").value_or(32));
  if (!std::has_single_bit(alignment)) refuse("its general.alignment is not a power of two");
  const std::uint64_t padding = (header.unread() - file->bytes().size()) % alignment;
  const auto data = file->bytes().last(header.unread() - std::min(padding, header.unread()));

  Gguf gguf{std::move(header.metadata)};
  for (const GgufEntry& entry : entries) {
    try {
      if (entry.offset % alignment != 0) refuse("it does not start at a multiple of ", alignment);
      gguf.tensors.push_back(tensor_of(entry, file, data));
    } catch (const Error& error) {
      fail(error.kind(), "tensor ", excerpt(entry.name), ": ", error.what());
    }
  }
  return gguf;
}

Settings read_gguf_metadata(const File& file) {
  return GgufHeader(file.text(), /*with_lists=*/true).metadata;
}

}  // namespace treadle::formats
