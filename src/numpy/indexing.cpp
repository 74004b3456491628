#include <algorithm>
#include <cmath>

#include "array/trace.h"
#include "base/overloaded.h"
#include "numpy/support.h"
#include "ops/subscripts.h"
#include "treadle/lax.h"

namespace treadle::numpy {
namespace {

const Array* mask_in(const Subscript& subscript) {
  const auto* array = std::get_if<Array>(&subscript.item);
  return array != nullptr && array->dtype() == DType::boolean ? array : nullptr;
}

int axes_used(const Subscript& subscript) {
  if (const Array* mask = mask_in(subscript)) return mask->rank();
  const bool none = std::holds_alternative<NewAxis>(subscript.item) ||
                    std::holds_alternative<Ellipsis>(subscript.item);
  return none ? 0 : 1;
}

void check_mask(const Array& mask, const Array& x, int axis) {
  if (std::equal(mask.shape().begin(), mask.shape().end(), x.shape().begin() + axis)) return;
  fail(ErrorKind::argument, "a mask of shape ", mask.shape(), " does not fit ", x.type(),
       " from axis ", axis);
}

Arrays positions_in(const Array& mask) {
  try {
    return nonzero(mask);
  } catch (const Error& error) {
    if (!mask.is_traced() || error.kind() != ErrorKind::argument) throw;
    fail(error.kind(), "a traced mask would make the result's shape depend on its values. Use ",
         "where(mask, x, 0), a reduction's `where`, or nonzero with a size");
  }
}

/// Without masks and ellipsis. It reads the masks, so it comes before the operation.
Subscripts spelled_out(const Array& x, const Subscripts& given) {
  int spare = x.rank();
  for (const Subscript& subscript : given) spare -= axes_used(subscript);
  if (spare < 0) fail(ErrorKind::argument, "too many indices for ", x.type());
  Subscripts plain;
  int axis = 0;
  for (const Subscript& subscript : given) {
    if (std::holds_alternative<Ellipsis>(subscript.item)) {
      if (spare < 0) fail(ErrorKind::argument, "an index can have only one ellipsis");
      plain.insert(plain.end(), spare, Slice{});
      axis += std::exchange(spare, -1);
    } else if (const Array* mask = mask_in(subscript)) {
      check_mask(*mask, x, axis);
      if (mask->rank() > 0) {
        for (const Array& positions : positions_in(*mask)) plain.emplace_back(positions);
      } else if (mask->item().integer != 0) {
        plain.emplace_back(NewAxis{});
      } else {
        fail(ErrorKind::unsupported, "a single false is not supported as an index");
      }
    } else {
      plain.push_back(subscript);
    }
    axis += axes_used(subscript);
  }
  return plain;
}

ops::Subscripts in_graph(const Subscripts& subscripts) {
  const auto bound = [](const std::optional<Size>& size) {
    return size ? std::optional(to_dim(*size)) : std::nullopt;
  };
  const Overloaded convert{
      [](const Size& position) -> ops::Subscript { return to_dim(position); },
      [&](const Slice& s) -> ops::Subscript {
        return ops::Span{bound(s.start), bound(s.stop), s.step};
      },
      [](const Array& positions) -> ops::Subscript { return value_of(positions).data; },
      [](const auto& /*added*/) -> ops::Subscript { return ops::NewAxis{}; }};
  ops::Subscripts converted;
  for (const Subscript& subscript : subscripts)
    converted.push_back(std::visit(convert, subscript.item));
  return converted;
}

/// To be called before the operation, where it shows whether that will run at once.
ops::Access access_to(const Places& places) {
  constexpr std::array kBeyond{ops::Beyond::error, ops::Beyond::clip, ops::Beyond::skip};
  ops::Access access{kBeyond.at(static_cast<std::size_t>(places.mode)), places.unique};
  // Otherwise a loop over rows or batches would compile a kernel for each.
  if (array::Trace::current() == nullptr) {
    access.as_data = [](const Dim& start) {
      const bool narrow = start.value() <= std::numeric_limits<std::int32_t>::max() / 2;
      return value_of(start.value(), narrow ? DType::i32 : DType::i64).data;
    };
  }
  return access;
}

ops::Array default_filler(ElementType type) {
  const Fn leaves_extreme = is_signed(type.real) ? Fn::max : Fn::bit_and;
  if (is_float(type.real)) return value_of(NAN, type).data;
  return ops::constant(current_graph(), Scalar::identity(leaves_extreme, type.real));
}

/// An update by one mask and one value is a choice, which needs no positions and so works traced.
std::optional<Array> update_by_mask(const Places& places, const Array& value,
                                    Array (*combine)(const Array&, const Array&)) {
  const Array* mask = places.subscripts.size() == 1 ? mask_in(places.subscripts[0]) : nullptr;
  const Array& x = places.array;
  if (mask == nullptr || value.rank() != 0 || mask->rank() > x.rank()) return std::nullopt;
  return operation("at", [&] {
    check_mask(*mask, x, 0);
    const Array spread = expand_dims(*mask, axis_range(mask->rank(), x.rank()));
    return where(spread, as(combine(x, as(value, kind_of(x))), kind_of(x)), x);
  });
}

Array updated(const Places& places, const Array& values, std::optional<Fn> fn,
              Array (*combine)(const Array&, const Array&)) {
  if (const auto chosen = update_by_mask(places, values, combine)) return *chosen;
  const Array& x = places.array;
  const Subscripts subscripts = spelled_out(x, places.subscripts);
  const ops::Access access = access_to(places);
  return operation("at", [&] {
    const bool keeps_weak = x.is_weak() && (values.is_weak() || values.dtype() == DType::boolean);
    Array written = as(values, kind_of(x));
    if (fn && x.dtype() == DType::boolean) {
      fn = *fn == Fn::add || *fn == Fn::max ? Fn::bit_or : Fn::bit_and;
    } else if (fn && *fn != Fn::add && x.dtype().complex) {
      const auto may_repeat = [](const Subscript& subscript) {
        const auto* positions = std::get_if<Array>(&subscript.item);
        return positions != nullptr && positions->count() != 1;
      };
      if (!places.unique && std::ranges::any_of(subscripts, may_repeat)) {
        fail(ErrorKind::unsupported, "complex elements are multiplied or compared only at ",
             "positions that are promised to be unique");
      }
      written = combine(Places{x, subscripts, places.mode}.get(), written);
      fn.reset();
    }
    const ops::Array data = value_of(x).data;
    return Value{ops::update(data, in_graph(subscripts), value_of(written).data, fn, access),
                 x.dtype().complex, keeps_weak};
  });
}

/// The product of the `values` at each element of the array.
Array factors_at(Places places, const Array& values) {
  places.array = ones_like(places.array);
  return places.multiply(values);
}

ops::Arrays starts_in_graph(const Array& x, const Arrays& starts) {
  ops::Arrays data;
  for (const Array& start : starts) data.push_back(value_of(start).data);
  if (x.dtype().complex) data.push_back(ops::full(current_graph(), {DType::i32, {}}, 0));
  return data;
}

}  // namespace

Array Places::get(const std::optional<Array>& filler) const {
  const Subscripts plain = spelled_out(array, subscripts);
  const ops::Access access = access_to(*this);
  return moved("index", array, [&](const ops::Array& data) {
    if (mode != Mode::fill) return ops::read(data, in_graph(plain), access);
    const ElementType type = array.dtype();
    return ops::read(data, in_graph(plain), access,
                     filler ? value_of(*filler, type).data : default_filler(type));
  });
}

Array Places::set(const Array& values) const {
  return updated(*this, values, {}, [](const Array& /*old*/, const Array& value) { return value; });
}
Array Places::add(const Array& values) const { return updated(*this, values, Fn::add, numpy::add); }
Array Places::multiply(const Array& values) const {
  return updated(*this, values, Fn::mul, numpy::multiply);
}
Array Places::divide(const Array& values) const { return array / factors_at(*this, values); }
Array Places::power(const Array& values) const {
  return numpy::power(array, factors_at(*this, values));
}
Array Places::min(const Array& values) const { return updated(*this, values, Fn::min, minimum); }
Array Places::max(const Array& values) const { return updated(*this, values, Fn::max, maximum); }

Array take(const Array& x, const Array& positions, int axis, Mode mode,
           const std::optional<Array>& filler) {
  return operation("take", [&] {
    if (!is_integer(positions.dtype().real)) {
      fail(ErrorKind::argument, "positions must be integers, not ", positions.dtype());
    }
    Subscripts subscripts(ops::normalize_axis(axis, x.rank()), Slice{});
    // As in NumPy, clipping here goes before counting from the end.
    subscripts.emplace_back(mode == Mode::clip ? maximum(positions, 0) : positions);
    return Places{x, subscripts, mode}.get(filler);
  });
}

Places along_axis(const Array& x, const Array& positions, int axis) {
  if (positions.rank() != x.rank() || !is_integer(positions.dtype().real)) {
    fail(ErrorKind::argument, "positions along an axis of ", x.type(),
         " must be integers of the same rank, not ", positions.type());
  }
  Places places{x};
  for (int i = 0; i < x.rank(); ++i) {
    places.subscripts.emplace_back(
        i == ops::normalize_axis(axis, x.rank()) ? positions : operation("along_axis", [&] {
          return positions_along(x.size(i), i, x.rank());
        }));
  }
  return places;
}

Arrays nonzero(const Array& x, const std::optional<Size>& size) {
  if (x.rank() == 0) fail(ErrorKind::argument, "nonzero: a scalar has no positions");
  const Array running =
      operation("nonzero", [&] { return cumsum(pad(ravel(astype(x, DType::boolean)), {{1, 0}})); });
  const Size count = size ? *size : along(running, 0, -1).item().integer;
  return operations("nonzero", [&] {
    const Array flat = searchsorted(running, arange(count), /*right=*/true) - 1;
    Arrays positions = unravel_index(flat, x.shape());
    for (Array& along_one : positions) {
      along_one = astype(where(flat < x.count(), along_one, -1), default_int());
    }
    return positions;
  });
}

Arrays unravel_index(const Array& positions, const Sizes& shape) {
  return operations("unravel_index", [&] {
    Size count = 1;
    for (const Size& size : shape) count = count * size;
    Array rest = clip(where(positions < 0, positions + count, positions), 0, count - 1);
    Arrays result(shape.size(), rest);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      result[axis] = fmod(rest, shape[axis]);
      rest = lax::div(rest, shape[axis]);
    }
    return result;
  });
}

}  // namespace treadle::numpy

namespace treadle {

numpy::Places Array::at(std::initializer_list<numpy::Subscript> subscripts) const {
  return {*this, subscripts};
}
Array Array::operator[](std::initializer_list<numpy::Subscript> subscripts) const {
  return at(subscripts).get();
}
Array Array::operator[](const numpy::Subscript& subscript) const { return at({subscript}).get(); }
Array Array::astype(ElementType dtype) const { return numpy::astype(*this, dtype); }
Array Array::reshape(const Sizes& shape) const { return numpy::reshape(*this, shape); }
Array Array::transpose() const { return numpy::transpose(*this); }

Array lax::dynamic_slice(const Array& x, const Arrays& starts, const Sizes& sizes) {
  return numpy::moved("dynamic_slice", x, [&](const ops::Array& data) {
    Shape shape = array::to_shape(sizes);
    if (x.dtype().complex) shape.emplace_back(2);
    return ops::read_block(data, numpy::starts_in_graph(x, starts), shape);
  });
}

Array lax::dynamic_update_slice(const Array& x, const Array& block, const Arrays& starts) {
  return array::operation("dynamic_update_slice", [&] {
    const numpy::Kind kind = numpy::promoted({x, block});
    array::Value value = numpy::value_as(x, kind);
    value.data = ops::update_block(value.data, numpy::starts_in_graph(x, starts),
                                   numpy::value_as(block, kind).data);
    return value;
  });
}

}  // namespace treadle
