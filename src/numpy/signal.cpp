#include "treadle/signal.h"

#include <algorithm>

#include "numpy/support.h"
#include "treadle/flat/control.h"

namespace treadle::signal {
namespace {

using namespace numpy;  // NOLINT(*-using-namespace)

/// More taps than this are a convolution, which is faster than carrying them from step to step.
constexpr std::int64_t kMostTaps = 8;
/// The sections that share one scan. Their state fits in registers.
constexpr std::int64_t kMostSections = 8;

Array last(const Array& x, const Subscript& subscript) { return x[{Ellipsis{}, subscript}]; }

/// `x` with zeros added to its last axis, up to `size`.
Array filled_up(const Array& x, const Size& size) {
  Margins margins(x.rank());
  margins.back().after = size - x.size(-1);
  return pad(x, margins);
}

/// One sample of a filter whose a[0] is 1. Gives the output, and updates the state.
Array advance(const Array& b, const Array& a, const Array& x, Array& state) {
  const Array y = b[0] * x + last(state, 0);
  const Array shifted = filled_up(last(state, Slice{1}), state.size(-1));
  state = shifted + b[Slice{1}] * expand_dims(x, -1) - a[Slice{1}] * expand_dims(y, -1);
  return y;
}

/// Runs filters one after another along the last axis of `x`, in one scan.
Array cascade(const Arrays& bs, const Arrays& as, const Array& x, Arrays& states) {
  const auto step = [&](Arrays carries, const Arrays& samples) {
    Array sample = samples[0];
    for (std::size_t i = 0; i < carries.size(); ++i)
      sample = advance(bs[i], as[i], sample, carries[i]);
    return flat::Step{carries, {sample}};
  };
  const flat::Step done = flat::scan(step, states, {moveaxis(x, -1, 0)});
  states = done.carries;
  return moveaxis(done.outputs[0], 0, -1);
}

/// The full convolution along the last axis.
Array convolved(const Array& b, const Array& x) {
  return multilinear({x, flip(b)}, {}, [](const ops::Arrays& in) {
    Shape shape = in[0].shape();
    const Dim tail = in[1].size(0) - 1;
    const ops::Array rows =
        ops::reshape(in[0], {product(std::span(shape).first(shape.size() - 1)), 1, shape.back()});
    shape.back() += tail;
    return ops::reshape(
        ops::conv(rows, ops::expand_dims(in[1], {0, 1}), {.before = {tail}, .after = {tail}}),
        shape);
  });
}

/// The operands in one type that arithmetic is done in, with the samples on the last axis.
struct Signal {
  Signal(const Arrays& coefficients, const Array& samples, int along,
         const std::optional<Array>& given)
      : x(samples), state(given) {
    if (x.rank() == 0) fail(ErrorKind::argument, "the signal needs an axis, but is ", x.type());
    axis = ops::normalize_axis(along, x.rank()) - x.rank();
    Arrays all = coefficients;
    all.push_back(x);
    if (state) all.push_back(*state);
    kind = inexact({promoted(all).dtype});
    x = moveaxis(wide(x), axis, -1);
  }

  Array wide(const Array& array) const { return as(array, widened(kind)); }

  /// The first state, with the `leading` axes and `order` on its last.
  Array first_state(Sizes leading, const Size& order) const {
    leading.insert(leading.end(), x.shape().begin(), x.shape().end() - 1);
    leading.push_back(order);
    Array none = zeros(leading, widened(kind).dtype);
    if (!state) return none;
    const Sizes wanted = moveaxis(none, -1, axis).shape();
    bool fits = state->rank() == none.rank() && state->size(axis) == order;
    for (int i = 0; fits && i < none.rank(); ++i)
      fits = state->size(i) == wanted[i] || state->size(i) == 1;
    if (!fits) {
      fail(ErrorKind::argument, "the initial state must be ", ArrayType{kind.dtype, wanted},
           ", but is ", state->type());
    }
    return broadcast_to(moveaxis(wide(*state), axis, -1), leading);
  }

  Arrays results(const Array& y, const Array& final) const {
    return {as(moveaxis(y, -1, axis), kind), as(moveaxis(final, -1, axis), kind)};
  }

  Array x;
  std::optional<Array> state;
  int axis = -1;  ///< From the end.
  Kind kind;
};

void check_divisor(std::string_view name, const Array& first) {
  if (!first.is_traced() && any(equal(first, 0)).item().integer != 0) {
    fail(ErrorKind::argument, name, ": the first coefficient of the denominator must not be 0");
  }
}

}  // namespace

Filtered lfilter(const Array& b, const Array& a, const Array& x, int axis,
                 const std::optional<Array>& state) {
  if (b.rank() != 1 || a.rank() != 1 || b.size(0) == 0 || a.size(0) == 0) {
    fail(ErrorKind::argument, "lfilter: b and a must be vectors with an element, but are ",
         b.type(), " and ", a.type());
  }
  check_divisor("lfilter", a[0]);
  const Arrays results = operations("lfilter", [&] {
    const Signal signal({b, a}, x, axis, state);
    const std::int64_t taps = b.size(0).value();
    const std::int64_t poles = a.size(0).value() - 1;
    const std::int64_t order = std::max(taps - 1, poles);
    const Array top = signal.wide(b) / signal.wide(a)[0];
    const Array bottom = signal.wide(a) / signal.wide(a)[0];
    Arrays states{signal.first_state({}, order)};
    const Size& length = signal.x.size(-1);
    if (poles > 0 && (taps <= kMostTaps || taps <= poles + 1)) {
      const Array y =
          cascade({filled_up(top, order + 1)}, {filled_up(bottom, order + 1)}, signal.x, states);
      return signal.results(y, states[0]);
    }
    // The state is what earlier samples add to later outputs, so it adds to the convolution too.
    if (length == 0) return signal.results(signal.x, states[0]);
    Array sums = convolved(top, signal.x);
    if (state) sums = sums + filled_up(states[0], length + order);
    const Array head = last(sums, Slice{{}, length});
    const Array tail = last(sums, Slice{length});
    if (poles == 0) return signal.results(head, tail);
    states = {zeros_like(last(tail, Slice{{}, poles}))};
    const Array y = cascade({filled_up(ones({1}, top.dtype()), poles + 1)}, {bottom}, head, states);
    return signal.results(y, tail + filled_up(states[0], order));
  });
  return {results[0], results[1]};
}

Filtered sosfilt(const Array& sections, const Array& x, int axis,
                 const std::optional<Array>& state) {
  if (sections.rank() != 2 || sections.size(1) != 6 || sections.size(0) == 0) {
    fail(ErrorKind::argument, "sosfilt: the sections must be one or more rows of 6, but are ",
         sections.type());
  }
  check_divisor("sosfilt", last(sections, 3));
  const Arrays results = operations("sosfilt", [&] {
    const Signal signal({sections}, x, axis, state);
    const std::int64_t count = sections.size(0).value();
    const Array rows = signal.wide(sections) / last(signal.wide(sections), Slice{3, 4});
    const Array first = signal.first_state({count}, 2);
    const std::int64_t together = ceil_div(count, ceil_div(count, kMostSections)).value();
    Array y = signal.x;
    Arrays finals;
    for (std::int64_t start = 0; start < count; start += together) {
      Arrays bs;
      Arrays as;
      Arrays states;
      for (std::int64_t i = start; i < std::min(start + together, count); ++i) {
        bs.push_back(rows[{i, Slice{{}, 3}}]);
        as.push_back(rows[{i, Slice{3}}]);
        states.push_back(first[i]);
      }
      y = cascade(bs, as, y, states);
      finals.insert(finals.end(), states.begin(), states.end());
    }
    return signal.results(y, stack(finals));
  });
  return {results[0], results[1]};
}

}  // namespace treadle::signal
