#include <atomic>
#include <cstdio>
#include <cstring>

#include "array/operation.h"
#include "array/state.h"
#include "array/trace.h"
#include "base/error.h"

namespace treadle {

using array::Buffer;
using array::content_if;
using array::make_array;

namespace {

// NOLINTBEGIN(*-non-const-global-variables): these are the process's settings.
std::atomic<bool> wide_defaults = false;
std::atomic<const Place*> chosen_place = nullptr;
Frontend the_frontend;
// NOLINTEND(*-non-const-global-variables)

bool fits(std::int64_t value, DType type) {
  return Scalar::from_int(type, value).to_int() == value && (value >= 0 || is_signed(type));
}

ArrayType type_of(const Number& number) {
  switch (number.kind) {
    case Number::Kind::boolean: return {DType::boolean};
    case Number::Kind::integer:
      return {fits(number.integer, DType::i32) ? default_int() : DType::i64, {}, true};
    default: return {{default_float(), number.kind == Number::Kind::complex}, {}, true};
  }
}

ArrayType type_of(const TensorView& view, bool complex) {
  const bool has_parts = !view.shape.empty() && view.shape.back() == 2 &&
                         (view.dtype == DType::f32 || view.dtype == DType::f64);
  if (complex && !has_parts) {
    fail(ErrorKind::argument, "a complex array needs a float32 or float64 tensor whose last axis ",
         "has size 2, but got ", view.dtype, view.shape);
  }
  return {{view.dtype, complex}, {view.shape.begin(), view.shape.end() - (complex ? 1 : 0)}};
}

Buffer copy_to(const Place& place, const Buffer& from, std::int64_t bytes) {
  Buffer copy{allocate_at(place, bytes), &place, from.committed};
  copy_bytes(place, copy.data.get(), *from.place, from.data.get(), bytes);
  return copy;
}

void append_elements(std::string& text, const Literal& elements, const ArrayType& type, int axis,
                     std::int64_t position) {
  if (axis == std::ssize(type.shape)) {
    const auto part = [&](std::int64_t i) {
      const Scalar value = elements[i];
      if (value.dtype == DType::boolean) return std::string(value.bits != 0 ? "true" : "false");
      if (value.dtype == DType::u64) return cat(value.bits);
      if (!is_float(value.dtype)) return cat(value.to_int());
      std::array<char, 32> digits{};
      std::snprintf(digits.data(), digits.size(), value.dtype == DType::f64 ? "%.15g" : "%.7g",
                    value.to_double());
      return std::string(digits.data());
    };
    if (!type.dtype.complex) return append(text, part(position));
    const std::string imag = part(2 * position + 1);
    return append(text, cat(part(2 * position), imag.starts_with('-') ? "" : "+", imag, 'i'));
  }
  constexpr std::int64_t kMostShown = 1000;
  constexpr std::int64_t kEdge = 3;
  const std::int64_t size = type.shape[axis].example();
  text += '[';
  for (std::int64_t i = 0; i < size; ++i) {
    if (i > 0) text += ", ";
    if (i == kEdge && size > 2 * kEdge && elements.count() > kMostShown) {
      text += "..., ";
      i = size - kEdge;
    }
    append_elements(text, elements, type, axis + 1, position * size + i);
  }
  text += ']';
}

}  // namespace

std::string to_string(ElementType type) {
  return type.complex ? cat("complex", 2 * bit_width(type.real)) : cat(type.real);
}

std::string to_string(const ArrayType& type) { return cat(type.dtype, type.shape); }

std::string to_string(const Array& array) {
  std::string text = cat(array.type(), ' ');
  if (array.is_traced()) return text + "(traced)";
  if (array.is_released()) return text + "(released)";
  append_elements(text, array::literal_of(array), array.type(), 0, 0);
  return text;
}

Array::Array(const Number& number) : state_(std::make_shared<State>(type_of(number), number)) {}

Array::Array(const Size& size)
    : Array(
          array::to_dim(size).is_constant() ? Array(size.example()) : array::operation("size", [&] {
            const DType type = Array(size.example()).dtype().real;
            const ops::Operand value(array::to_dim(size));
            return array::Value{value.in(array::current_graph(), type), false, true};
          })) {}

Array::Array(const Tensor& tensor, bool complex)
    : Array(make_array(type_of(tensor, complex),
                       Buffer{tensor.memory(), &place_named(tensor.device()),
                              /*committed=*/tensor.device() != kHost, false, /*foreign=*/true})) {}

Array Array::borrow(const TensorView& view, std::shared_ptr<void> owner, bool complex) {
  return make_array(type_of(view, complex), Buffer{{std::move(owner), const_cast<void*>(view.data)},
                                                   &place_named(view.device),
                                                   /*committed=*/view.device != kHost,
                                                   /*borrowed=*/true,
                                                   /*foreign=*/true});
}

const ArrayType& Array::type() const { return state_->type; }

const Size& Array::size(int axis) const { return shape()[ops::normalize_axis(axis, rank())]; }

Size Array::count() const {
  Size count = 1;
  for (const Size& size : shape()) count = count * size;
  return count;
}

bool Array::is_traced() const { return content_if<array::Tracer>(*this) != nullptr; }

std::optional<Number> Array::number() const {
  const Number* number = content_if<Number>(*this);
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

const std::string& Array::device() const {
  if (is_traced()) fail(ErrorKind::argument, "a traced array lies on no device");
  return array::buffer_of(*this).place->name;
}

Tensor Array::tensor() const {
  if (is_traced()) return array::Trace::reveal(*this).tensor();
  Buffer buffer = array::buffer_of(*this);
  return {dtype().real, array::stored_sizes(type()), std::move(buffer.data), buffer.place->name};
}

Number Array::item() const {
  if (const auto known = number()) return *known;
  if (count() != 1) {
    fail(ErrorKind::argument, "only an array of one element is a number or a truth value, but ",
         "this is ", type(), ". Reduce it first, as with any() or all()");
  }
  const Literal value = array::literal_of(is_traced() ? array::Trace::reveal(*this) : *this);
  if (dtype().complex)
    return {Number::Kind::complex, 0, value[0].to_double(), value[1].to_double()};
  if (is_float(value.dtype())) return {Number::Kind::real, 0, value[0].to_double()};
  return {value.dtype() == DType::boolean ? Number::Kind::boolean : Number::Kind::integer,
          value[0].to_int(), value[0].to_double()};
}

Array Array::owned() const {
  const Buffer* buffer = content_if<Buffer>(*this);
  if (buffer == nullptr || !buffer->borrowed) return *this;
  const Place& place = buffer->committed ? *buffer->place : array::default_place();
  return make_array(type(), copy_to(place, *buffer, array::stored_bytes(type())));
}

void Array::release() const {
  if (is_traced()) fail(ErrorKind::argument, "a traced array has no elements to release");
  if (!is_released()) state_->content = array::Released{"it was deleted"};
}

bool Array::is_released() const { return content_if<array::Released>(*this) != nullptr; }

Array device_put(const Array& x, std::string_view device) {
  if (x.is_traced()) return x;
  Buffer buffer = array::buffer_of(x);
  if (device.empty() && buffer.committed) return x.owned();
  const Place& place = device.empty() ? array::default_place() : place_named(device);
  if (buffer.place != &place || buffer.borrowed) {
    buffer = copy_to(place, buffer, array::stored_bytes(x.type()));
  }
  buffer.committed = !device.empty();
  return make_array(x.type(), std::move(buffer));
}

std::string default_device() { return array::default_place().name; }
void set_default_device(std::string_view device) { chosen_place = &place_named(device); }

bool x64_enabled() { return wide_defaults; }
void enable_x64(bool enabled) { wide_defaults = enabled; }

void set_frontend(const Frontend& frontend) { the_frontend = frontend; }

namespace array {

TensorType graph_type(const ArrayType& type) {
  TensorType result{type.dtype.real, to_shape(type.shape)};
  if (type.dtype.complex) result.shape.emplace_back(2);
  return result;
}

std::vector<std::int64_t> stored_sizes(const ArrayType& type) {
  std::vector<std::int64_t> sizes;
  sizes.reserve(type.shape.size() + 1);
  for (const Size& size : type.shape) sizes.push_back(size.value());
  if (type.dtype.complex) sizes.push_back(2);
  return sizes;
}

std::int64_t stored_bytes(const ArrayType& type) {
  std::int64_t bytes = type.dtype.complex ? 2 : 1;
  for (const Size& size : type.shape) bytes *= size.example();
  return bytes * byte_width(type.dtype.real);
}

Buffer buffer_of(const Array& x) {
  if (const Number* number = content_if<Number>(x)) return buffer_of(store(*number, x.dtype()));
  if (const Released* released = content_if<Released>(x)) {
    fail(ErrorKind::argument, "an array of ", x.type(), " is used, but ", released->reason);
  }
  if (x.is_traced()) {
    fail(ErrorKind::argument, "an array of ", x.type(), " is traced, but its elements are needed");
  }
  return std::get<Buffer>(x.state().content);
}

Array store(const Number& number, ElementType type, bool weak) {
  const bool whole = number.kind <= Number::Kind::integer;
  if (whole && is_integer(type.real) && !fits(number.integer, type.real)) {
    fail(ErrorKind::argument, "the integer ", number.integer, " does not fit ", type,
         ". Convert the other operand to a wider type");
  }
  const Scalar real =
      whole ? Scalar::of(type.real, number.integer) : Scalar::of(type.real, number.real);
  const Scalar imag = Scalar::of(type.real, number.imag);
  const auto bytes = std::make_shared<std::array<std::uint64_t, 2>>();
  const int width = byte_width(type.real);
  std::memcpy(bytes->data(), &real.bits, width);
  std::memcpy(reinterpret_cast<std::byte*>(bytes->data()) + width, &imag.bits, width);
  return make_array({type, {}, weak}, Buffer{bytes, &host_place()});
}

Literal literal_of(const Array& x) {
  Buffer buffer = buffer_of(x);
  if (buffer.borrowed || buffer.place != &host_place()) {
    buffer = copy_to(host_place(), buffer, stored_bytes(x.type()));
  }
  return {x.dtype().real, stored_sizes(x.type()),
          std::static_pointer_cast<const std::byte>(std::move(buffer.data))};
}

const Place& default_place() {
  if (chosen_place == nullptr) set_default_device({});
  return *chosen_place;
}

const Frontend& frontend() { return the_frontend; }

void run_unlocked(const std::function<void()>& work) {
  the_frontend.run_unlocked != nullptr ? the_frontend.run_unlocked(work) : work();
}

}  // namespace array
}  // namespace treadle
