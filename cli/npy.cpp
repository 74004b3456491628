#include "npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"

namespace treadle::cli {
namespace {

constexpr std::size_t kMostAxes = 64;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... why) {
  fail(ErrorKind::argument, why...);
}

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

std::string type_code(DType dtype) {
  return cat(dtype == DType::bf16 ? 'V' : info(dtype).kind, byte_width(dtype));
}

DType parse_type(std::string_view description) {
  if (description.starts_with('[')) refuse("it holds records. Save each field as a plain array");
  std::string_view code = description;
  skip(code, "<>|=");
  for (std::size_t i = 0; i < kPlainDTypes; ++i) {
    if (code == type_code(DType(i))) return DType(i);
  }
  refuse("its elements have NumPy's type '", description.substr(0, 16),
         "'. Only booleans, integers and real floats can be fed");
}

/// Copies elements whose first axis varies fastest into row-major order.
void copy_column_major(const char* from, const Tensor& to) {
  const std::vector<std::int64_t>& shape = to.shape();
  std::vector<std::int64_t> strides{byte_width(to.dtype())};
  for (const std::int64_t size : shape) strides.push_back(strides.back() * size);
  std::vector<std::int64_t> index(shape.size());
  for (std::int64_t written = 0; written < to.bytes(); written += strides[0]) {
    std::memcpy(static_cast<char*>(to.data()) + written, from, strides[0]);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
      from -= strides[axis + 1];
    }
  }
}

}  // namespace

Tensor decode_npy(std::string_view file) {
  if (!file.starts_with(kNpyMagic)) refuse("it is not an array that NumPy saved");
  const int version = static_cast<unsigned char>(take(file, kNpyMagic.size() + 2).end()[-2]);
  if (version < 1 || version > 3) refuse("it has version ", version, " of the format, not 1 to 3");
  std::uint32_t header_length = 0;
  const std::string_view length = take(file, version == 1 ? 2 : 4);
  std::memcpy(&header_length, length.data(), length.size());
  const std::string_view header = take(file, header_length);

  std::string_view description = field(header, "descr");
  description = description.substr(0, description.find_first_of("'\""));
  const DType dtype = parse_type(description);
  const std::vector<std::int64_t> shape = parse_shape(field(header, "shape"));
  const TensorView view{dtype, shape, file.data()};
  if (view.bytes() != std::ssize(file)) {
    refuse("an array of ", dtype, ' ', shape, " takes ", view.bytes(), " bytes, but it holds ",
           file.size(), ". Save it again");
  }

  Tensor tensor = Tensor::copy(view);
  if (field(header, "fortran_order").starts_with("True") && tensor.bytes() > 0) {
    copy_column_major(file.data(), tensor);
  }
  const std::span bytes(static_cast<char*>(tensor.data()), tensor.bytes());
  const std::size_t width = byte_width(dtype);
  for (std::size_t at = 0; description.starts_with('>') && at < bytes.size(); at += width) {
    std::ranges::reverse(bytes.subspan(at, width));
  }
  return tensor;
}

std::string encode_npy(const Tensor& tensor) {
  constexpr std::size_t kAlignment = 64;
  constexpr std::size_t kPreamble = kNpyMagic.size() + 4;
  std::string header =
      cat("{'descr': '<", type_code(tensor.dtype()), "', 'fortran_order': False, 'shape': (",
          join(tensor.shape(), ", "), tensor.shape().size() == 1 ? ",)}" : ")}");
  header.append(kAlignment - 1 - (kPreamble + header.size()) % kAlignment, ' ') += '\n';
  return cat(kNpyMagic, '\1', '\0', static_cast<char>(header.size() % 256),
             static_cast<char>(header.size() / 256), header,
             std::string_view(static_cast<const char*>(tensor.data()), tensor.bytes()));
}

}  // namespace treadle::cli
