#include "ops/random.h"

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "ops/ops.h"
#include "ops/rules.h"
#include "ops/special.h"

namespace treadle::ops::random {
namespace {

using Words = std::array<Array, 2>;

Array shifted_left(const Array& x, int count) { return map(Fn::shift_left, {x, count}); }
Array shifted_right(const Array& x, int count) { return map(Fn::shift_right, {x, count}); }
DType unsigned_of(int bits) { return find_dtype('u', bits).value(); }

/// Encrypts `counter`, whose axes follow those of the keys.
Words threefry(const Array& key, Words counter, int rank) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr std::uint32_t kParity = 0x1BD11BDA;
  const Axes added = axis_range(key.rank() - 1, key.rank() - 1 + rank);
  const Array first = expand_dims(pick(key, -1, 0), added);
  const Array second = expand_dims(pick(key, -1, 1), added);
  const std::array schedule{first, second, first ^ second ^ kParity};
  auto& [x, y] = counter;
  for (int round = 0;; ++round) {
    if (const int step = round / 4; round % 4 == 0) {
      x = x + schedule.at(step % 3);
      y = y + (schedule.at((step + 1) % 3) + step);
    }
    if (round == 20) return counter;
    const int rotation = kRotations.at(round % 8);
    x = x + y;
    y = (shifted_left(y, rotation) | shifted_right(y, 32 - rotation)) ^ x;
  }
}

/// Encrypts the row-major positions of `shape`.
Words stream(const Array& key, const Shape& shape) {
  // Zero stands for the high word where it can, which spares arithmetic on 64 bits.
  const Array position = reshape(iota(key.graph(), product(shape)), shape);
  const bool few = key.guards().less(product(shape), std::int64_t{1} << 32);
  const Array high = few ? full(key.graph(), position.type(), 0) : shifted_right(position, 32);
  return threefry(key, {cast(high, DType::u32), cast(position, DType::u32)},
                  static_cast<int>(shape.size()));
}

/// Choosing between the words, as `stack` would not, lets one kernel compute both.
Array as_keys(const Words& words) {
  return where(iota(words[0].graph(), 2) < 1, expand_dims(words[0], {-1}),
               expand_dims(words[1], {-1}));
}

Arrays subkeys(const Array& key, int count) {
  const Array all = split(key, {count});
  Arrays keys;
  for (int i = 0; i < count; ++i) keys.push_back(pick(all, -2, i));
  return keys;
}

/// Takes the constants and the carries, and gives the next carries.
using Attempt = std::function<Arrays(const Arrays&, const Arrays&)>;

/// Repeats `attempt` while any element of the first carry is set.
Arrays until_settled(const Arrays& constants, const Arrays& carries, const Attempt& attempt) {
  Graph& graph = carries[0].graph();
  Arrays operands = constants;
  operands.insert(operands.end(), carries.begin(), carries.end());
  const auto count = static_cast<int>(constants.size());
  const Subgraph condition = trace(graph, types_of(operands), [&](Graph&, const Arrays& in) {
    return Arrays{max(in[count], axis_range(0, in[count].rank()))};
  });
  const Subgraph body = trace(graph, types_of(operands), [&](Graph&, const Arrays& in) {
    return attempt({in.begin(), in.begin() + count}, {in.begin() + count, in.end()});
  });
  return apply_all(graph, prim::While{condition, body, count}, operands);
}

Array everywhere(const Array& like) {
  return full(like.graph(), {DType::boolean, like.shape()}, 1);
}

/// 1 + x `scale` for a normal x, drawn until that is positive. Gives x.
Array positive_normal(const Array& keys, const Array& scale) {
  const auto attempt = [](const Arrays& constants, const Arrays& carries) {
    const Arrays next = subkeys(carries[1], 2);
    const Array x = where(carries[0], normal(next[1], {carries[2].dtype(), {}}), carries[2]);
    return Arrays{1 + x * constants[0] <= 0, next[0], x};
  };
  return until_settled({scale}, {everywhere(scale), keys, scale}, attempt)[2];
}

/// Marsaglia and Tsang's method, with a key for each element. A shape below 1 is raised by 1, and a
/// power of a uniform variate makes up for that.
Array draw_log_gamma(const Array& key, const Array& alpha) {
  const auto attempt = [](const Arrays& constants, const Arrays& carries) {
    const Array& d = constants[0];
    const Arrays next = subkeys(carries[1], 3);
    const Array scale = (1.0 / 3) / sqrt(d);
    const Array x = positive_normal(next[1], scale);
    const Array cube = power(1 + x * scale, 3);
    const Array u = uniform(next[2], {d.dtype(), {}});
    const Array rejected = (u >= 1 - 0.0331 * square(square(x))) &
                           (log(u) >= square(x) * 0.5 + d * (1 - cube + log(cube)));
    return Arrays{carries[0] & rejected, next[0], where(carries[0], cube, carries[2])};
  };
  const Arrays keys = subkeys(split(key, alpha.shape()), 2);
  const Array d = where(alpha >= 1, alpha, alpha + 1) - 1.0 / 3;
  const Array cube = until_settled({d}, {everywhere(d), keys[0], d}, attempt)[2];
  const Array lowered = log1p(-uniform(keys[1], {alpha.dtype(), {}}));
  return log(d) + log(cube) + where((alpha >= 1) | equal(lowered, 0), 0, lowered / alpha);
}

/// How the logarithm y of a gamma variate moves with the shape, if its quantile stays. It is the
/// integral of (y + u - digamma) times the density at y + u over that at y, taken over the lighter
/// tail by a doubly exponential rule.
Array log_gamma_slope(const Array& shape, const Array& sample) {
  const int nodes = shape.dtype() == DType::f64 ? 256 : 64;
  const double spacing = 7.0 / nodes;
  const Array t = cast(iota(shape.graph(), nodes), shape.dtype()) * spacing - 4;
  const Array alpha = expand_dims(shape, {-1});
  const Array y = expand_dims(sample, {-1});
  const Array x = exp(y);
  const Array reach = stop_gradient(1 / (abs(x - alpha) + sqrt(alpha)));
  const Array u = minimum(
      where(x < alpha + 1, -reach, reach) * exp(map(Fn::sinh, {t}) * (std::numbers::pi / 2)), 20);
  const Array weight = u * map(Fn::cosh, {t}) * (spacing * std::numbers::pi / 2);
  return sum(weight * (y + u - digamma(alpha)) * exp(alpha * u - x * expm1(u)), {-1});
}

/// Knuth's method: counts exponential waits until they pass the rate.
Array small_poisson(const Array& key, const Array& rate) {
  const auto attempt = [](const Arrays& constants, const Arrays& carries) {
    const Arrays next = subkeys(carries[1], 2);
    const Array waited = carries[3] - log(uniform(next[1], constants[0].type()));
    const Array goes_on = waited < constants[0];
    return Arrays{goes_on, next[0], carries[2] + cast(goes_on, DType::f32), waited};
  };
  const Array zero = zeros(key.graph(), rate.type());
  return until_settled({rate}, {rate > 0, key, zero, zero}, attempt)[2];
}

/// Hörmann's transformed rejection, for rates from 10 on.
Array large_poisson(const Array& key, const Array& rates, const Array& wanted) {
  const auto attempt = [](const Arrays& constants, const Arrays& carries) {
    const Array& rate = constants[0];
    const Arrays next = subkeys(carries[1], 3);
    const Array b = 0.931 + 2.53 * sqrt(rate);
    const Array a = 0.02483 * b - 0.059;
    const Array u = uniform(next[1], rate.type()) - 0.5;
    const Array v = uniform(next[2], rate.type());
    const Array margin = 0.5 - abs(u);
    const Array k = floor((2 * a / margin + b) * u + rate + 0.43);
    const Array hat = log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / square(margin) + b));
    const Array surely = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2));
    const Array never = (k < 0) | ((margin < 0.013) & (v > margin));
    const Array accepted = surely | (~never & (hat <= k * log(rate) - rate - lgamma(k + 1)));
    return Arrays{carries[0] & ~accepted, next[0], where(carries[0], k, carries[2])};
  };
  return until_settled({rates}, {wanted, key, rates}, attempt)[2];
}

}  // namespace

int fraction_bits(DType dtype) { return std::countr_zero(Scalar::of(dtype, 1.0).bits); }

Array key(const Array& seed) {
  const Array wide =
      cast(cast(seed, unsigned_of(std::max(bit_width(seed.dtype()), 32))), DType::u64);
  return as_keys({cast(shifted_right(wide, 32), DType::u32), cast(wide, DType::u32)});
}

Array split(const Array& key, const Shape& shape) { return as_keys(stream(key, shape)); }

Array fold_in(const Array& key, const Array& data) {
  return as_keys(
      threefry(key, {full(key.graph(), {DType::u32, {}}, 0), cast(data, DType::u32)}, 0));
}

Array bits(const Array& key, const TensorType& type) {
  const auto [high, low] = stream(key, type.shape);
  if (type.dtype != DType::u64) return cast(high ^ low, type.dtype);
  return shifted_left(cast(high, DType::u64), 32) | cast(low, DType::u64);
}

Array uniform(const Array& key, const TensorType& type, const Operand& low, const Operand& high) {
  const int fraction = fraction_bits(type.dtype);
  const int drawn = fraction < 8 ? 8 : bit_width(type.dtype);
  const Array digits = shifted_right(bits(key, {unsigned_of(drawn), type.shape}), drawn - fraction);
  const Array one_to_two = cast(digits, unsigned_of(bit_width(type.dtype))) |
                           static_cast<std::int64_t>(Scalar::of(type.dtype, 1.0).bits);
  const Array unit = ops::apply(prim::Bitcast{type.dtype}, {one_to_two}) - 1;
  const Array least = low.in(key.graph(), type.dtype);
  return maximum(least, unit * (high - least) + least);
}

Array normal(const Array& key, const TensorType& type) {
  const double above_minus_one = std::ldexp(1.0, -1 - fraction_bits(type.dtype)) - 1;
  return std::numbers::sqrt2 * erf_inv(uniform(key, type, above_minus_one, 1));
}

Array integers(const Array& key, const Shape& shape, const Array& low, const Array& high,
               const Array& closed) {
  // Twice the bits, modulo the span, leave little bias. A span of 0 stands for the whole type.
  const int width = bit_width(low.dtype());
  const TensorType natural{unsigned_of(width), shape};
  const Array span =
      where(high <= low, 1, cast(high - low, natural.dtype) + cast(closed, natural.dtype));
  const auto reduced = [&](const Array& x) { return where(equal(span, 0), x, x % span); };
  const Arrays keys = subkeys(key, 2);
  const Array root = Operand(std::int64_t{1} << width / 2).in(key.graph(), natural.dtype);
  const Array offset = reduced(bits(keys[0], natural)) * reduced(square(reduced(root))) +
                       reduced(bits(keys[1], natural));
  return low + cast(reduced(offset), low.dtype());
}

Array shuffle(Array key, Array x, int axis) {
  // Enough rounds that two elements seldom tie in all of them.
  const auto count = static_cast<double>(std::max<std::int64_t>(x.guards().pin(x.count()), 1));
  const auto rounds = static_cast<int>(std::ceil(3 * std::log(count) / std::log(0x1p32 - 1)));
  for (int round = 0; round < rounds; ++round) {
    const Arrays next = subkeys(key, 2);
    key = next[0];
    x = take_along_axis(x, argsort(bits(next[1], {DType::u32, x.shape()}), axis), axis);
  }
  return x;
}

Array log_gamma(const Array& key, const Array& alpha) {
  return with_derivative(composite("log_gamma", {key, alpha}, {}, draw_log_gamma),
                         [](const Arrays& operands, const Array& sample, const Tangents& tangents) {
                           return tangents[1].value() * log_gamma_slope(operands[1], sample);
                         });
}

Array poisson(const Array& key, const Array& rate) {
  const Array large = (rate >= 10) & is_finite(rate);
  const Array few = small_poisson(key, where(rate < 10, rate, 0));
  return where(large, large_poisson(key, rate, large), where((rate >= 0) & (rate < 10), few, -1));
}

}  // namespace treadle::ops::random
