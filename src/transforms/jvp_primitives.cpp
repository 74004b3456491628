// The one derivative rule of each primitive. At ties and kinks they agree with JAX.

#include <numbers>

#include "ops/ops.h"
#include "transforms/linear.h"
#include "transforms/support.h"

namespace treadle::transforms {
namespace {

using ops::add_tangents;
using ops::map;
using ops::or_zeros;

/// 1 where `test` holds and else 0, in the type of `like`.
Array ones_where(const Array& test, const Array& like) { return cast(test, like.dtype()); }

/// The tangent of `y`, a function of `x` alone.
Array of_unary(Fn fn, const Array& x, const Array& y, const Array& t) {
  switch (fn) {
    case Fn::neg: return -t;
    case Fn::abs: return where(x >= 0, t, -t);
    case Fn::sqrt: return t * (0.5 / y);
    case Fn::exp: return t * y;
    case Fn::log: return t / x;
    case Fn::tanh: return t * ((1 + y) * (1 - y));
    case Fn::erf: return t * (exp(-square(x)) * (2 * std::numbers::inv_sqrtpi));
    case Fn::sigmoid: return t * (y * (1 - y));
    case Fn::expm1: return t * (y + 1);
    case Fn::log1p: return t / (x + 1);
    case Fn::sin: return t * map(Fn::cos, {x});
    case Fn::cos: return t * -map(Fn::sin, {x});
    case Fn::tan: return t * (1 + square(y));
    case Fn::asin: return t / sqrt((1 + x) * (1 - x));
    case Fn::acos: return t / -sqrt((1 + x) * (1 - x));
    case Fn::atan: return t / (1 + square(x));
    case Fn::sinh: return t * map(Fn::cosh, {x});
    case Fn::cosh: return t * map(Fn::sinh, {x});
    case Fn::asinh: return t / sqrt(square(x) + 1);
    case Fn::acosh: return t / sqrt((x + 1) * (x - 1));
    case Fn::atanh: return t / ((1 + x) * (1 - x));
    default: bug(cat(fn, " has no derivative"));
  }
}

/// What operand `number` adds to the tangent of `y`, a function of several.
Array of_operand(Fn fn, const Arrays& in, const Array& y, int number, const Array& t) {
  const Array& a = in[0];
  const Array& b = in[1];
  const bool first = number == 0;
  switch (fn) {
    case Fn::add: return t;
    case Fn::sub: return first ? t : -t;
    case Fn::mul: return first ? t * b : a * t;
    case Fn::fma: return number == 2 ? t : of_operand(Fn::mul, in, y, number, t);
    case Fn::div: return first ? t / b : t * -(y / b);
    case Fn::rem: return first ? t : t * round((y - a) / b);
    case Fn::min:
    case Fn::max: {  // A tie gives each side half.
      const Array won = ones_where(equal(in[number], y), y);
      return t * where(equal(a, b), 0.5, won);
    }
    case Fn::pow:
      if (first) return t * (b * map(Fn::pow, {a, where(equal(a, 0) & equal(b, 0), 1, b - 1)}));
      return t * (log(where(equal(a, 0), 1, a)) * y);
    default: bug(cat(fn, " has no derivative"));
  }
}

/// `x` moved one place on along `axis`, with `first` in front.
Array delayed(const Array& x, int axis, double first) {
  return slice(pad(x, axis, 1, 0, first), axis, 0, x.size(axis));
}

/// The solution of y[i] = factors[i] * y[i - 1] + terms[i] along `axis`.
Array recurrence(const Array& factors, const Array& terms, int axis) {
  Graph& graph = terms.graph();
  const Arrays sequences{move_axis(factors, axis, 0), move_axis(terms, axis, 0)};
  const TensorType state{terms.dtype(), from(sequences[1].shape(), 1)};
  const Subgraph body = ops::trace(graph, Types(3, state), [](Graph&, const Arrays& in) {
    return Arrays(2, in[1] * in[0] + in[2]);
  });
  const Arrays results = ops::apply_all(graph, prim::Scan{body, terms.size(axis), 0, 1},
                                        joined(Arrays{ops::zeros(graph, state)}, sequences));
  return move_axis(results[1], 0, axis);
}

/// `take_along_axis` for `positions` that never repeat, whose transpose may therefore run in any
/// order.
Array take_distinct(const Array& x, const Array& positions, int axis) {
  const auto take = [=](const Array& x, const Array& at) { return take_along_axis(x, at, axis); };
  const auto jvp = [](const Arrays& in, const Tangents& tangents, const ops::Itself& itself) {
    return Dual{itself(in), {itself({tangents[0].value(), in[1]})[0]}};
  };
  const auto transpose = [axis, type = x.type()](const Knowns& in, const Tangents& cotangents) {
    const Array& updates = cotangents[0].value();
    Axes follows = axis_range(0, type.rank());
    follows[axis] = prim::kIndexed;
    return Tangents{ops::apply(prim::Scatter{follows, Fn::add, true},
                               {ops::zeros(updates.graph(), type), updates, in[1].value()}),
                    std::nullopt};
  };
  return with_rules(ops::composite("take_distinct", {x, positions}, {}, take),
                    {.jvp = jvp, .transpose = transpose});
}

/// One overload for each primitive.
struct TangentRules {
  const Arrays& in;
  const Array& y;
  const Tangents& tangents;

  const Array& x() const { return in[0]; }
  const Array& t() const { return tangents[0].value(); }
  Array tangent(int number) const { return or_zeros(tangents[number], in[number]); }

  /// Those that are linear in all their floats together.
  Tangent operator()(const Primitive& linear) const {
    Arrays operands = in;
    for (int i = 0; i < std::ssize(in); ++i) {
      if (is_float(in[i].dtype())) operands[i] = tangent(i);
    }
    return ops::apply(linear, operands);
  }
  template <class P>
  Tangent operator()(const P& p) const {
    return (*this)(Primitive(p));
  }

  Tangent operator()(const prim::Stored& /*p*/) const { return t(); }

  Tangent operator()(const prim::Map& p) const {
    if (arity(p.fn) == 1) return of_unary(p.fn, x(), y, t());
    if (p.fn == Fn::select || (p.fn == Fn::sub && tangents[0] && tangents[1])) {
      return (*this)(Primitive(p));
    }
    if (p.fn == Fn::mul && in[0].id() == in[1].id() && tangents[0] && tangents[1] &&
        tangents[0].value().id() == tangents[1].value().id()) {
      return t() * (x() + x());
    }
    Tangent total;
    for (int i = 0; i < arity(p.fn); ++i) {
      if (const Tangent& own = tangents[i]) {
        total = add_tangents(total, of_operand(p.fn, in, y, i, *own));
      }
    }
    return total;
  }

  Tangent operator()(const prim::Dot& p) const {
    Tangent total;
    if (tangents[0]) total = ops::apply(p, {tangent(0), in[1]});
    if (tangents[1]) total = add_tangents(total, ops::apply(p, {in[0], tangent(1)}));
    return total;
  }

  Tangent operator()(const prim::Reduce& p) const {
    if (p.fn == Fn::add) return ops::apply(p, {t()});
    if (p.fn == Fn::mul) return of_product(p.axes);
    // Ties share equally.
    const Array winners = ones_where(equal(x(), y), y);
    return sum(t() * winners, p.axes, ops::kKeepDims) / sum(winners, p.axes, ops::kKeepDims);
  }

  /// Each factor counts with the product of the others. No division finds that, as some may be 0.
  Array of_product(const Axes& axes) const {
    Axes order = axis_range(0, x().rank());
    std::erase_if(order, [&](int axis) { return std::ranges::count(axes, axis) != 0; });
    const int last = static_cast<int>(order.size());
    const auto rows = [&](const Array& a) {
      return merge_axes(ops::transpose(a, joined(order, axes)), last, a.rank());
    };
    const auto before = [&](const Array& a) {
      return delayed(cumulative(Fn::mul, a, last), last, 1);
    };
    const Array others = before(rows(x())) * flip(before(flip(rows(x()), last)), last);
    return reshape(sum(rows(t()) * others, {last}), y.shape());
  }

  Tangent operator()(const prim::Cumulative& p) const {
    if (p.fn == Fn::add) return ops::apply(p, {t()});
    if (p.fn == Fn::mul) return recurrence(x(), delayed(y, p.axis, 1) * t(), p.axis);
    const Array positions = ops::iota(y.graph(), y.size(p.axis), p.axis, y.rank());
    return take_along_axis(t(), cumulative(Fn::max, where(equal(x(), y), positions, 0), p.axis),
                           p.axis);
  }

  Tangent operator()(prim::Sort p) const {
    p.positions = true;
    return take_distinct(t(), ops::apply(p, {x()}), p.axis);
  }

  Array scattered(prim::Scatter p, Fn combine, const Array& data, const Array& updates) const {
    p.combine = combine;
    return ops::apply(p, joined(Arrays{data, updates}, from(in, 2)));
  }
  Array gathered(const prim::Scatter& p, const Array& data) const {
    return ops::apply(prim::Gather{p.follows}, joined(Arrays{data}, from(in, 2)));
  }

  Tangent operator()(const prim::Scatter& p) const {
    if (!p.combine || p.combine == Fn::add) return (*this)(Primitive(p));
    if (p.combine == Fn::mul) {
      const Array own = tangents[0] ? scattered(p, Fn::mul, t(), in[1]) : tangent(0);
      return tangents[1] ? scattered(p, Fn::add, own, tangent(1) * other_factors(p)) : own;
    }
    const Array kept = ones_where(equal(x(), y), y);
    const Array won = ones_where(equal(in[1], gathered(p, y)), y);
    return scattered(p, Fn::add, tangent(0) * kept, tangent(1) * won) /
           scattered(p, Fn::add, kept, won);
  }

  /// For each update, the product of all else that meets it. A lone zero among those stays in the
  /// expression, where second derivatives see it.
  Array other_factors(const prim::Scatter& p) const {
    if (p.unique) return gathered(p, x());
    const Array zero = equal(in[1], 0);
    const auto sum_of_others = [&](const Array& each) {
      return gathered(p, scattered(p, Fn::add, ops::zeros(y.graph(), y.type()), each)) - each;
    };
    const Array zeros = sum_of_others(ones_where(zero, y));
    const Array lone = where(equal(zeros, 1), sum_of_others(where(zero, in[1], 0)), 0);
    const Array safe = where(zero, 1, in[1]);
    return gathered(p, scattered(p, Fn::mul, x(), safe)) / safe * where(equal(zeros, 0), 1, lone);
  }
};

}  // namespace

Tangent tangent_of(const Node& node, const Arrays& operands, const Array& result,
                   const Tangents& tangents) {
  return std::visit(TangentRules{operands, result, tangents}, node.primitive);
}

}  // namespace treadle::transforms
