#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "ops/array.h"

/// NumPy's subscripts, to read and to update.
namespace treadle::ops {

/// As Python's slice: negative bounds count from the end, and all are clamped.
struct Span {
  std::optional<Dim> start;
  std::optional<Dim> stop;
  std::int64_t step = 1;
};
struct NewAxis {};

/// A position, a range of them, an added axis, or an array of positions. Axes after the last
/// subscript are taken whole.
using Subscript = std::variant<Dim, Span, NewAxis, Array>;
using Subscripts = std::vector<Subscript>;

/// What a position outside its axis means, once a negative one has been counted from the end.
enum class Beyond : std::uint8_t {
  error,
  clip,
  skip,  ///< A read gives the filler, and an update is dropped.
};

struct Access {
  Beyond beyond = Beyond::error;
  bool unique = false;  ///< A promise that arrays of positions name no element twice.
  /// If set, turns where a run of elements starts into data, so that one program serves any start.
  std::function<Array(const Dim&)> as_data;
};

Array read(const Array& x, const Subscripts& subscripts, const Access& access = {},
           const Operand& filler = 0);
/// `x` with `values`, which broadcast to what `read` would give, written to those places. They
/// replace the elements unless `combine` is set.
Array update(const Array& x, const Subscripts& subscripts, const Array& values,
             std::optional<Fn> combine = {}, const Access& access = {});

/// The block of `sizes` whose corner is at the scalars `starts`, moved inside `x` if need be.
Array read_block(const Array& x, const Arrays& starts, const Shape& sizes);
Array update_block(const Array& x, const Arrays& starts, const Array& block);

}  // namespace treadle::ops
