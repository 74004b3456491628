#include "base/literal.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"

namespace treadle {
namespace {

static_assert(std::endian::native == std::endian::little);

std::uint64_t next_id() {
  static std::atomic<std::uint64_t> count;
  return ++count;
}

}  // namespace

Literal::Literal(DType dtype, std::vector<std::int64_t> sizes,
                 std::shared_ptr<const std::byte> data)
    : dtype_(dtype),
      sizes_(std::move(sizes)),
      count_(product(shape()).value()),
      data_(std::move(data)),
      id_(next_id()) {}

Literal::Literal(DType dtype, std::vector<std::int64_t> sizes, std::vector<std::byte> bytes)
    : Literal(dtype, std::move(sizes), std::shared_ptr<const std::byte>()) {
  ensure(std::ssize(bytes) == count_ * byte_width(dtype), "the bytes do not fit the shape");
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  data_ = {owner, owner->data()};
}

Literal Literal::of(DType dtype, std::vector<std::int64_t> sizes,
                    std::span<const Scalar> elements) {
  const std::size_t width = byte_width(dtype);
  std::vector<std::byte> bytes(elements.size() * width);
  for (std::size_t i = 0; i < elements.size(); ++i) {
    ensure(elements[i].dtype == dtype, "an element has another type");
    std::memcpy(&bytes[i * width], &elements[i].bits, width);
  }
  return {dtype, std::move(sizes), std::move(bytes)};
}

std::span<const std::byte> Literal::bytes() const {
  return {data_.get(), static_cast<std::size_t>(count_ * byte_width(dtype_))};
}

Scalar Literal::operator[](std::int64_t position) const {
  ensure(position >= 0 && position < count_, "position out of range");
  Scalar element{dtype_, 0};
  std::memcpy(&element.bits, data_.get() + position * byte_width(dtype_), byte_width(dtype_));
  return element;
}

bool Literal::operator==(const Literal& other) const {
  return id_ == other.id_ || (is_small() && dtype_ == other.dtype_ && sizes_ == other.sizes_ &&
                              std::ranges::equal(bytes(), other.bytes()));
}

std::uint64_t Literal::hash() const {
  if (!is_small()) return id_;
  std::uint64_t hash = 0;
  for (std::int64_t i = 0; i < count_; ++i) hash = mix(hash, (*this)[i].bits);
  return hash;
}

}  // namespace treadle
