#include "treadle/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "numpy/support.h"

#include "ops/random.h"
#include "ops/rules.h"
#include "ops/special.h"
#include "treadle/linalg.h"

namespace treadle::random {
namespace {

using numpy::array_of;
using numpy::operation;
using numpy::value_of;

ops::Array key_of(const Array& key) {
  if (key.dtype() != DType::u32 || key.rank() != 1 || key.size(0) != 2) {
    fail(ErrorKind::argument, "a key is uint32[2], but this is ", key.type(),
         ". Make one with key(seed), and use vmap for several");
  }
  return value_of(key).data;
}

ops::Array integer_scalar(const Array& x, std::string_view role) {
  if (x.rank() != 0 || !is_integer(x.dtype().real))
    fail(ErrorKind::argument, "the ", role, " must be an integer scalar, not ", x.type());
  // A number that 32 bits cannot hold keeps its low ones, unless numbers have 64.
  return x.number() ? cast(value_of(x, DType::i64).data, x.dtype().real) : value_of(x).data;
}

DType checked(ElementType dtype, bool (*fits)(DType), std::string_view wanted) {
  if (dtype.complex || !fits(dtype.real))
    fail(ErrorKind::argument, "the type must be ", wanted, ", not ", dtype);
  return dtype.real;
}
DType float_type(AnyType dtype) {
  return checked(dtype.value_or(default_float()), is_float, "a float");
}
DType integer_type(AnyType dtype) {
  return checked(dtype.value_or(default_int()), is_integer, "an integer");
}

/// The shape of the result, to which all `parameters` must broadcast.
Shape shape_for(const AnyShape& given, std::vector<Sizes> parameters = {}) {
  if (given) parameters.push_back(*given);
  const Sizes shape = numpy::broadcast_shapes(parameters);
  if (given && shape != *given)
    fail(ErrorKind::argument, "the parameters need the shape ", shape, ", not ", *given);
  if (std::ranges::any_of(shape, [](const Size& size) { return size < 0; }))
    fail(ErrorKind::argument, "the shape ", shape, " has a negative size");
  return array::to_shape(shape);
}

/// What a distribution of floats is drawn from.
struct Draw {
  ops::Array key;
  TensorType type;
  ops::Arrays parameters;

  const ops::Array& operator[](int number) const { return parameters[number]; }
  /// One of two draws that are independent.
  Draw half(int number) const { return {pick(ops::random::split(key, {2}), 0, number), type}; }

  double epsilon() const { return std::ldexp(1.0, -ops::random::fraction_bits(type.dtype)); }
  double tiny() const {
    return Scalar{type.dtype, std::uint64_t{1} << ops::random::fraction_bits(type.dtype)}
        .to_double();
  }
  ops::Array uniform(const ops::Operand& low = 0, const ops::Operand& high = 1) const {
    return ops::random::uniform(key, type, low, high);
  }
  ops::Array normal() const { return ops::random::normal(key, type); }
  ops::Array exponential() const { return -log1p(-uniform()); }
  ops::Array gumbel() const { return -log(-log(uniform(tiny()))); }
  ops::Array log_gamma(const ops::Array& a) const {
    return cast(ops::random::log_gamma(key, broadcast_to(widen(a), type.shape)), type.dtype);
  }
};

Array drawn(std::string_view name, const Array& key, const AnyShape& shape, AnyType dtype,
            const Arrays& parameters, const std::function<ops::Array(const Draw&)>& distribution) {
  return operation(name, [&] {
    std::vector<Sizes> shapes;
    for (const Array& parameter : parameters) shapes.push_back(parameter.shape());
    Draw draw{key_of(key), {float_type(dtype), shape_for(shape, shapes)}};
    for (const Array& parameter : parameters)
      draw.parameters.push_back(value_of(parameter, draw.type.dtype).data);
    return distribution(draw);
  });
}

DType float_type_of(const Array& x) { return numpy::inexact(numpy::kind_of(x)).dtype.real; }

/// `shape`, or else the batch of the parameters, followed by the size of one event.
Sizes with_event(const AnyShape& shape, const std::vector<Sizes>& batches, const Size& event) {
  Sizes whole = array::to_sizes(shape_for(shape, batches));
  whole.push_back(event);
  return whole;
}

Sizes batch_of(const Array& x, int own) {
  if (x.rank() < own) fail(ErrorKind::argument, "a parameter has too few axes: ", x.type());
  return {x.shape().begin(), x.shape().end() - own};
}

/// A bound of `randint` within the range of `dtype`, and whether it lay above that.
std::pair<ops::Array, ops::Array> clipped(const Array& bound, DType dtype) {
  const bool large = bound.dtype() == DType::u64;
  const DType wide = large ? DType::u64 : DType::i64;
  const ops::Array x = value_of(bound, wide).data;
  const auto limit = [&](Fn fn) {
    return ops::constant(x.graph(), Scalar::identity(fn, dtype).cast(wide));
  };
  const ops::Array raised = large ? x : ops::maximum(x, limit(Fn::max));
  const ops::Array above = dtype == DType::u64 ? x < x : raised > limit(Fn::min);
  return {cast(where(above, limit(Fn::min), raised), dtype), above};
}

/// `x`, or for a scalar the numbers below it.
Array population(const Array& x) {
  if (x.rank() > 0) return x;
  integer_scalar(x, "number of choices");
  return numpy::arange(Size(x.item().integer));
}

Array take(const Array& x, const ops::Array& positions, int axis) {
  return numpy::moved({}, x,
                      [&](const ops::Array& data) { return ops::take(data, positions, axis); });
}

ops::Array shuffled_positions(const Array& key, const Size& count) {
  return ops::random::shuffle(key_of(key), value_of(numpy::arange(count)).data, 0);
}

ops::Array weighted_positions(const Array& key, const Array& p, const Sizes& shape, bool replace) {
  const DType dtype = float_type_of(p);
  const ops::Array weights = value_of(p, dtype).data;
  if (!replace) {
    const ops::Array scores = value_of(gumbel(key, p.shape(), dtype)).data + log(weights);
    return top_k(scores, product(array::to_shape(shape))).positions;
  }
  const ops::Array sums = cumulative(Fn::add, weights, 0);
  const ops::Array marks = pick(sums, 0, -1) * (1 - value_of(uniform(key, shape, dtype)).data);
  return value_of(numpy::searchsorted(array_of(sums), array_of(marks))).data;
}

}  // namespace

Array key(const Array& seed) {
  return operation("key", [&] { return ops::random::key(integer_scalar(seed, "seed")); });
}

Array split(const Array& key, const Sizes& shape) {
  return operation("split", [&] { return ops::random::split(key_of(key), shape_for(shape)); });
}

Array fold_in(const Array& key, const Array& data) {
  return operation("fold_in",
                   [&] { return ops::random::fold_in(key_of(key), integer_scalar(data, "data")); });
}

Array bits(const Array& key, const Sizes& shape, AnyType dtype) {
  return operation("bits", [&] {
    const ElementType type = dtype.value_or(x64_enabled() ? DType::u64 : DType::u32);
    return ops::random::bits(key_of(key),
                             {checked(type, is_unsigned, "unsigned"), shape_for(shape)});
  });
}

Array uniform(const Array& key, const Sizes& shape, AnyType dtype, const Array& low,
              const Array& high) {
  return drawn("uniform", key, shape, dtype, {low, high},
               [](const Draw& draw) { return draw.uniform(draw[0], draw[1]); });
}

Array randint(const Array& key, const Sizes& shape, const Array& low, const Array& high,
              AnyType dtype) {
  return operation("randint", [&] {
    const DType type = integer_type(dtype);
    const DType wide = bit_width(type) < 32 ? DType::i32 : type;
    const ops::Array least = cast(clipped(low, type).first, wide);
    const auto [most, closed] = clipped(high, type);
    const Shape sizes = shape_for(shape, {low.shape(), high.shape()});
    return cast(ops::random::integers(key_of(key), sizes, least, cast(most, wide), closed), type);
  });
}

Array normal(const Array& key, const Sizes& shape, AnyType dtype) {
  if (!dtype || !dtype->complex) return drawn("normal", key, shape, dtype, {}, &Draw::normal);
  return operation("normal", [&] {
    const Draw draw{key_of(key), {dtype->real, shape_for(shape)}};
    const ops::Array pairs = ops::paired({draw.half(0).normal(), draw.half(1).normal()});
    return numpy::Value{pairs / std::numbers::sqrt2, true};
  });
}

Array exponential(const Array& key, const Sizes& shape, AnyType dtype) {
  return drawn("exponential", key, shape, dtype, {}, &Draw::exponential);
}

Array gumbel(const Array& key, const Sizes& shape, AnyType dtype) {
  return drawn("gumbel", key, shape, dtype, {}, &Draw::gumbel);
}

Array laplace(const Array& key, const Sizes& shape, AnyType dtype) {
  return drawn("laplace", key, shape, dtype, {}, [](const Draw& draw) {
    const ops::Array u = draw.uniform(draw.epsilon() / 2 - 1);
    return sign(u) * log1p(-abs(u));
  });
}

Array logistic(const Array& key, const Sizes& shape, AnyType dtype) {
  return drawn("logistic", key, shape, dtype, {}, [](const Draw& draw) {
    const ops::Array u = draw.uniform(draw.tiny());
    return log(u) - log1p(-u);
  });
}

Array cauchy(const Array& key, const Sizes& shape, AnyType dtype) {
  return drawn("cauchy", key, shape, dtype, {}, [](const Draw& draw) {
    return ops::map(Fn::tan, {std::numbers::pi * (draw.uniform(draw.epsilon()) - 0.5)});
  });
}

Array rademacher(const Array& key, const Sizes& shape, AnyType dtype) {
  return operation("rademacher", [&] {
    return numpy::astype(numpy::where(bernoulli(key, 0.5, shape), 1, -1),
                         dtype.value_or(default_int()));
  });
}

Array truncated_normal(const Array& key, const Array& lower, const Array& upper,
                       const AnyShape& shape, AnyType dtype) {
  return drawn("truncated_normal", key, shape, dtype, {lower, upper}, [](const Draw& draw) {
    constexpr double kRoot = std::numbers::sqrt2;
    const auto inside = [&](int end) {
      return next_after(stop_gradient(draw[end]), stop_gradient(draw[1 - end]));
    };
    return clip(kRoot * erf_inv(draw.uniform(erf(draw[0] / kRoot), erf(draw[1] / kRoot))),
                inside(0), inside(1));
  });
}

Array multivariate_normal(const Array& key, const Array& mean, const Array& covariance,
                          const AnyShape& shape, AnyType dtype) {
  return operation("multivariate_normal", [&] {
    const std::vector batches{batch_of(mean, 1), batch_of(covariance, 2)};
    const DType type = dtype ? float_type(dtype) : float_type_of(covariance);
    const Array noise = normal(key, with_event(shape, batches, mean.size(-1)), type);
    const Array factor = numpy::astype(linalg::cholesky(covariance), type);
    return numpy::astype(mean, type) + numpy::einsum("...ij,...j->...i", {factor, noise});
  });
}

Array lognormal(const Array& key, const Array& sigma, const AnyShape& shape, AnyType dtype) {
  return drawn("lognormal", key, shape, dtype, {sigma},
               [](const Draw& draw) { return exp(draw.normal() * draw[0]); });
}

Array pareto(const Array& key, const Array& b, const AnyShape& shape, AnyType dtype) {
  return drawn("pareto", key, shape, dtype, {b},
               [](const Draw& draw) { return exp(draw.exponential() / draw[0]); });
}

Array rayleigh(const Array& key, const Array& scale, const AnyShape& shape, AnyType dtype) {
  return drawn("rayleigh", key, shape, dtype, {scale},
               [](const Draw& draw) { return draw[0] * sqrt(log(draw.uniform()) * -2); });
}

Array weibull_min(const Array& key, const Array& scale, const Array& concentration,
                  const AnyShape& shape, AnyType dtype) {
  return drawn("weibull_min", key, shape, dtype, {scale, concentration},
               [](const Draw& draw) { return power(draw.exponential(), 1 / draw[1]) * draw[0]; });
}

Array gamma(const Array& key, const Array& a, const AnyShape& shape, AnyType dtype) {
  return drawn("gamma", key, shape, dtype, {a},
               [](const Draw& draw) { return exp(draw.log_gamma(draw[0])); });
}

Array loggamma(const Array& key, const Array& a, const AnyShape& shape, AnyType dtype) {
  return drawn("loggamma", key, shape, dtype, {a},
               [](const Draw& draw) { return draw.log_gamma(draw[0]); });
}

Array beta(const Array& key, const Array& a, const Array& b, const AnyShape& shape, AnyType dtype) {
  return drawn("beta", key, shape, dtype, {a, b}, [](const Draw& draw) {
    return sigmoid(draw.half(0).log_gamma(draw[0]) - draw.half(1).log_gamma(draw[1]));
  });
}

Array dirichlet(const Array& key, const Array& alpha, const AnyShape& shape, AnyType dtype) {
  return operation("dirichlet", [&] {
    const Sizes batch = batch_of(alpha, 1);
    return ops::softmax(
        value_of(loggamma(key, alpha, with_event(shape, {batch}, alpha.size(-1)), dtype)).data);
  });
}

Array chisquare(const Array& key, const Array& df, const AnyShape& shape, AnyType dtype) {
  return drawn("chisquare", key, shape, dtype, {df},
               [](const Draw& draw) { return 2 * exp(draw.log_gamma(draw[0] * 0.5)); });
}

Array t(const Array& key, const Array& df, const AnyShape& shape, AnyType dtype) {
  return drawn("t", key, shape, dtype, {df}, [](const Draw& draw) {
    const ops::Array a = draw[0] * 0.5;
    return draw.half(0).normal() * sqrt(a / exp(draw.half(1).log_gamma(a)));
  });
}

Array orthogonal(const Array& key, const Size& rows, const Size& columns, const Sizes& shape,
                 AnyType dtype) {
  return operation("orthogonal", [&] {
    Sizes tall = shape;
    tall.insert(tall.end(), {std::max(rows, columns), std::min(rows, columns)});
    const auto [q, r] = linalg::qr(normal(key, tall, float_type(dtype)));
    // The factorisation's choice of signs would bias the result.
    const Array even = q * numpy::expand_dims(numpy::sign(numpy::diagonal(r, 0, -2, -1)), -2);
    return rows < columns ? numpy::swapaxes(even, -1, -2) : even;
  });
}

Array bernoulli(const Array& key, const Array& p, const AnyShape& shape) {
  return drawn("bernoulli", key, shape, float_type_of(p), {p},
               [](const Draw& draw) { return draw.uniform() < draw[0]; });
}

Array geometric(const Array& key, const Array& p, const AnyShape& shape, AnyType dtype) {
  return drawn("geometric", key, shape, float_type_of(p), {p}, [&](const Draw& draw) {
    const ops::Array u = draw.uniform();
    return cast(floor(log(where(u > 0, u, 1)) / log1p(-draw[0])) + 1, integer_type(dtype));
  });
}

Array poisson(const Array& key, const Array& rate, const AnyShape& shape, AnyType dtype) {
  return drawn("poisson", key, shape, DType::f32, {rate}, [&](const Draw& draw) {
    const ops::Array rates = broadcast_to(stop_gradient(draw[0]), draw.type.shape);
    return cast(ops::random::poisson(draw.key, rates), integer_type(dtype));
  });
}

Array categorical(const Array& key, const Array& logits, int axis, const AnyShape& shape,
                  bool replace) {
  return operation("categorical", [&] {
    axis = ops::normalize_axis(axis, logits.rank());
    Sizes batch = logits.shape();
    batch.erase(batch.begin() + axis);
    const Shape result = shape_for(shape, {batch});
    const int added = static_cast<int>(result.size() - batch.size());
    const ops::Array given = value_of(logits, float_type_of(logits)).data;
    Draw draw{key_of(key), given.type()};
    if (!replace) {
      const ops::Top top =
          top_k(given + draw.gumbel(), product(std::span(result).first(added)), axis);
      return cast(reshape(move_axis(top.positions, axis, 0), result), DType::i32);
    }
    draw.type.shape = result;
    draw.type.shape.insert(draw.type.shape.begin() + added + axis, given.size(axis));
    return cast(arg_reduce(Fn::max, draw.gumbel() + given, added + axis), default_int());
  });
}

Array permutation(const Array& key, const Array& x, int axis, bool independent) {
  return operation("permutation", [&] {
    const Array all = population(x);
    axis = ops::normalize_axis(axis, all.rank());
    if (!independent) return take(all, shuffled_positions(key, all.size(axis)), axis);
    const ops::Array places =
        value_of(numpy::positions_along(all.size(axis), axis, all.rank())).data;
    const ops::Array order =
        ops::random::shuffle(key_of(key), broadcast_to(places, array::to_shape(all.shape())), axis);
    return numpy::take_along_axis(all, array_of(order), axis);
  });
}

Array choice(const Array& key, const Array& x, const Sizes& shape, bool replace,
             const std::optional<Array>& p, int axis) {
  return operation("choice", [&] {
    const Array all = population(x);
    axis = ops::normalize_axis(axis, all.rank());
    const Size& count = all.size(axis);
    const Shape sizes = shape_for(shape);
    const Size draws = array::to_size(product(sizes));
    if (draws > count && (!replace || count == 0))
      fail(ErrorKind::argument, "it cannot draw ", draws, " of ", count,
           replace ? "" : " without replacement");
    if (p && p->shape() != Sizes{count})
      fail(ErrorKind::argument, "p must have one weight for each of ", count, " choices, but is ",
           p->type());
    const ops::Array positions = p ? weighted_positions(key, *p, shape, replace)
                                 : replace
                                     ? value_of(randint(key, shape, 0, count)).data
                                     : slice(shuffled_positions(key, count), 0, 0, product(sizes));
    return x.rank() == 0 ? array_of(cast(reshape(positions, sizes), default_int()))
                         : take(all, reshape(positions, sizes), axis);
  });
}

}  // namespace treadle::random
