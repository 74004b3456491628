#include <algorithm>
#include <charconv>
#include <cstring>

#include "formats/refuse.h"
#include "formats/tensors.h"

namespace treadle::formats {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

std::string_view take(std::string_view& text, std::size_t count) {
  if (count > text.size()) refuse("it is cut short. Save it again");
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(count);
  return taken;
}

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// What follows a key of the header, which is a Python dictionary.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) refuse("its header has no ", key);
  header.remove_prefix(at + key.size());
  skip(header, "'\": ");
  return header;
}

std::vector<std::int64_t> parse_shape(std::string_view text) {
  if (take(text, 1) != "(") refuse("its header has a damaged shape");
  std::vector<std::int64_t> shape;
  // Python 2 wrote an L after long integers.
  for (skip(text, " "); !text.starts_with(')'); skip(text, "L, ")) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0 || shape.size() > kMostAxes) {
      refuse("its header has a damaged shape");
    }
    text.remove_prefix(end - text.begin());
  }
  return shape;
}

/// NumPy saves the types of ml_dtypes as voids.
std::string type_code(DType dtype) {
  return cat(dtype == DType::bf16 || is_narrow(dtype) ? 'V' : info(dtype).kind, byte_width(dtype));
}

bool is_untyped(std::string_view description) {
  return description.ends_with("V1") || description.ends_with("f1");
}

DType parse_type(std::string_view description) {
  if (description.starts_with('[')) refuse("it holds records. Save each field as a plain array");
  if (is_untyped(description)) return DType::u8;
  std::string_view code = description;
  skip(code, "<>|=");
  for (std::size_t i = 0; i < kPlainDTypes; ++i) {
    if (code == type_code(DType(i))) return DType(i);
  }
  refuse("its elements have NumPy's type '", description.substr(0, 16),
         "'. Only booleans, integers and real floats can be fed");
}

/// The elements of `from`, whose first axis varies fastest, in row-major order.
std::vector<std::byte> from_column_major(const Literal& from) {
  const std::vector<std::int64_t>& shape = from.sizes();
  // Axes of size 1 are left out, so that each element costs two steps on average.
  std::vector<std::int64_t> sizes;
  std::ranges::copy_if(shape, std::back_inserter(sizes), [](auto size) { return size != 1; });
  std::vector<std::int64_t> strides{byte_width(from.dtype())};
  for (const std::int64_t size : sizes) strides.push_back(strides.back() * size);
  std::vector<std::int64_t> index(sizes.size());
  std::vector<std::byte> to(from.bytes().size());
  for (std::int64_t written = 0, read = 0; written < std::ssize(to); written += strides[0]) {
    std::memcpy(&to[written], &from.bytes()[read], strides[0]);
    for (std::size_t axis = sizes.size(); axis-- > 0;) {
      read += strides[axis];
      if (++index[axis] < sizes[axis]) break;
      index[axis] = 0;
      read -= strides[axis + 1];
    }
  }
  return to;
}

std::vector<std::byte> from_big_endian(const Literal& from) {
  std::vector<std::byte> to(from.bytes().begin(), from.bytes().end());
  const std::size_t width = byte_width(from.dtype());
  for (std::size_t at = 0; at < to.size(); at += width) {
    std::ranges::reverse(std::span(to).subspan(at, width));
  }
  return to;
}

}  // namespace

bool is_npy(std::string_view file) { return file.starts_with(kNpyMagic); }

StoredTensor read_npy(const std::shared_ptr<const File>& file) {
  std::string_view rest = file->text();
  if (!is_npy(rest)) refuse("it is not an array that NumPy saved");
  const int version = static_cast<unsigned char>(take(rest, kNpyMagic.size() + 2).end()[-2]);
  if (version < 1 || version > 3) refuse("it has version ", version, " of the format, not 1 to 3");
  std::uint32_t header_length = 0;
  const std::string_view length = take(rest, version == 1 ? 2 : 4);
  std::memcpy(&header_length, length.data(), length.size());
  const std::string_view header = take(rest, header_length);

  std::string_view description = field(header, "descr");
  description = description.substr(0, description.find_first_of("'\""));
  const DType dtype = parse_type(description);
  const std::vector<std::int64_t> shape = parse_shape(field(header, "shape"));
  check_size(dtype, shape, rest.size());

  Literal value(dtype, shape,
                std::shared_ptr<const std::byte>(file, file->bytes().last(rest.size()).data()));
  if (field(header, "fortran_order").starts_with("True"))
    value = {dtype, shape, from_column_major(value)};
  if (description.starts_with('>')) value = {dtype, shape, from_big_endian(value)};
  return {"", value, is_untyped(description)};
}

std::string npy_header(DType dtype, std::span<const std::int64_t> shape) {
  constexpr std::size_t kHeaderAlignment = 64;
  constexpr std::size_t kPreamble = kNpyMagic.size() + 4;
  std::string header =
      cat("{'descr': '<", type_code(dtype), "', 'fortran_order': False, 'shape': (",
          join(shape, ", "), shape.size() == 1 ? ",)}" : ")}");
  header.append(kHeaderAlignment - 1 - (kPreamble + header.size()) % kHeaderAlignment, ' ') += '\n';
  return cat(kNpyMagic, '\1', '\0', static_cast<char>(header.size() % 256),
             static_cast<char>(header.size() / 256), header);
}

}  // namespace treadle::formats
