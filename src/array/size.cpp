#include "array/trace.h"
#include "base/error.h"

namespace treadle {
namespace {

/// Null unless the size is a symbol of the present trace. Another's symbols mean other sizes.
std::shared_ptr<Guards> guards_of(const Size& size) {
  if (!size.symbolic() || array::Trace::current() == nullptr) return nullptr;
  const std::shared_ptr<Guards>& present = array::current_graph().shared_guards();
  return size.symbolic()->guards.lock() == present ? present : nullptr;
}

Size size_in(const std::shared_ptr<Guards>& guards, const Dim& dim) {
  if (dim.is_constant()) return dim.value();
  return {guards->example(dim), std::make_shared<const Size::Symbolic>(dim, guards)};
}

/// Two sizes as expressions over the symbols of one trace.
struct Operands {
  Operands(const Size& first, const Size& second)
      : guards(guards_of(first) ? guards_of(first) : guards_of(second)),
        a(dim_of(first)),
        b(dim_of(second)) {}

  Dim dim_of(const Size& size) const {
    return guards && guards_of(size) == guards ? size.symbolic()->dim : size.value();
  }

  std::shared_ptr<Guards> guards;
  Dim a;
  Dim b;
};

}  // namespace

std::int64_t Size::pin() const {
  if (const auto guards = guards_of(*this)) guards->pin(symbolic_->dim);
  return example_;
}

Size operator+(const Size& a, const Size& b) {
  const Operands both(a, b);
  return size_in(both.guards, both.a + both.b);
}

Size operator*(const Size& a, const Size& b) {
  const Operands both(a, b);
  return size_in(both.guards, both.a * both.b);
}

Size operator/(const Size& a, const Size& b) {
  if (b < 0) return -a / -b;
  if (b == 0) fail(ErrorKind::argument, "the size ", a, " is divided by 0");
  const Operands both(a, b);
  return size_in(both.guards, both.a / (both.b.range().min > 0 ? both.b : b.value()));
}

bool operator==(const Size& a, const Size& b) {
  const Operands both(a, b);
  return both.guards ? both.guards->equal(both.a, both.b) : a.example() == b.example();
}

bool operator<(const Size& a, const Size& b) {
  const Operands both(a, b);
  return both.guards ? both.guards->less(both.a, both.b) : a.example() < b.example();
}

namespace array {

Dim to_dim(const Size& size) {
  const std::shared_ptr<Guards> guards = guards_of(size);
  return guards ? size.symbolic()->dim : size.example();
}

Shape to_shape(const Sizes& sizes) {
  Shape shape;
  shape.reserve(sizes.size() + 1);
  for (const Size& size : sizes) shape.push_back(to_dim(size));
  return shape;
}

Size to_size(const Dim& dim) {
  return dim.is_constant() ? dim.value() : size_in(current_graph().shared_guards(), dim);
}

Sizes to_sizes(const Shape& shape) {
  Sizes sizes;
  sizes.reserve(shape.size());
  for (const Dim& dim : shape) sizes.push_back(to_size(dim));
  return sizes;
}

}  // namespace array
}  // namespace treadle
