// Operators that draw random numbers. A node with a seed draws the same ones each time.

#include "ops/random.h"

#include <unistd.h>

#include <bit>
#include <random>

#include "onnx/operators.h"
#include "treadle/host_function.h"

namespace treadle::onnx {
namespace {

/// Keys come from the system, so that threads and forked processes share no state.
void draw_key(HostTensors /*inputs*/, HostTensors outputs) {
  ensure(getentropy(outputs[0].data, outputs[0].bytes()) == 0, "the system gave no random bytes");
}

Array key_of(const Call& call) {
  if (const auto* seed = call.find<double>("seed")) {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(*seed));
    return vector_of(call, DType::u32, std::vector<std::uint32_t>{0, bits});
  }
  const prim::Host source{std::make_shared<HostFunction>("random key", draw_key),
                          {{DType::u32, {2}}}};
  return apply_all(call.graph(), source, {})[0];
}

/// A seeded Dropout drops what ONNX's reference does, which draws from NumPy's Mersenne Twister.
Array twister_draws(const Call& call, std::int64_t seed, const Shape& shape) {
  constexpr std::int64_t kMostDraws = std::int64_t{1} << 29;
  std::vector<std::int64_t> sizes;
  for (const Dim& size : shape) sizes.push_back(call.guards().pin(size));
  const std::int64_t count = call.guards().pin(product(shape));
  if (count > kMostDraws) {
    fail(ErrorKind::unsupported, "with a seed it takes at most ", kMostDraws, " elements");
  }
  std::mt19937 twister(static_cast<std::uint32_t>(seed));
  const auto draws = std::make_shared<std::vector<float>>(count);
  for (float& draw : *draws) {
    draw = static_cast<float>(twister() >> 8U) * 0x1p-24F;
    twister.discard(1);  // The low half of a double.
  }
  const auto* bytes = reinterpret_cast<const std::byte*>(draws->data());
  return constant(call.graph(),
                  Literal(DType::f32, sizes, std::shared_ptr<const std::byte>(draws, bytes)));
}

Arrays dropout(const Call& call) {
  const Array x = call[0];
  if (!call.has(2) || call.dim(2) == 0) {
    if (!call.wants(1)) return {x};
    return {x, full(call.graph(), {call.opset() < 10 ? x.dtype() : DType::boolean, x.shape()}, 1)};
  }
  const Array ratio =
      call.has(1) ? reshape(call[1], {}) : full(call.graph(), {DType::f32, {}}, 0.5);
  const auto* seed = call.find<std::int64_t>("seed");
  const Array draws = seed != nullptr ? twister_draws(call, *seed, x.shape())
                                      : random::uniform(key_of(call), {DType::f32, x.shape()});
  const Array kept = draws >= cast(ratio, DType::f32);
  const Array scaled = widen(x) / (1 - cast(ratio, compute_type(x.dtype())));
  return {cast(where(kept, scaled, 0), x.dtype()), kept};
}

/// An operator whose result has the type in its attributes, or by default that of its input.
Operator sampler(std::string_view type, bool like,
                 Array (*draw)(const Call& call, const TensorType& type)) {
  return {type, [=](const Call& call) {
            const DType dtype = call.dtype("dtype", like ? call[0].dtype() : DType::f32);
            require(is_float(dtype), "it draws floats, not ", dtype);
            const Shape shape = like ? call[0].shape() : call.dims(-1, "shape");
            return draw(call, {dtype, shape});
          }};
}

Array uniform(const Call& call, const TensorType& type) {
  // Drawn in its own type, so that a number from 0 up to 1 never rounds to 1.
  const Array unit = widen(random::uniform(key_of(call), type));
  const double low = call.real("low", 0);
  return cast(unit * (call.real("high", 1) - low) + low, type.dtype);
}

Array normal(const Call& call, const TensorType& type) {
  const Array unit = random::normal(key_of(call), {compute_type(type.dtype), type.shape});
  return cast(unit * call.real("scale", 1) + call.real("mean", 0), type.dtype);
}

Array bernoulli(const Call& call) {
  const Array chances = widen(call[0]);
  require(is_float(chances.dtype()), "its chances must be floats, not ", chances.dtype());
  return cast(random::uniform(key_of(call), chances.type()) < chances,
              call.dtype("dtype", call[0].dtype()));
}

Array multinomial(const Call& call) {
  const Array logits = widen(call[0]);
  require(logits.rank() == 2 && is_float(logits.dtype()), "it takes a matrix of floats, not ",
          logits.type());
  const Array ends = cumulative(Fn::add, exp(logits - max(logits, {1}, kKeepDims)), 1);
  const TensorType type{logits.dtype(), {logits.size(0), call.integer("sample_size", 1)}};
  const Array points = random::uniform(key_of(call), type) * max(ends, {1}, kKeepDims);
  const Array passed = expand_dims(ends, {1}) <= expand_dims(points, {2});
  return cast(sum(cast(passed, DType::i32), {2}), call.dtype("dtype", DType::i32));
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      sampler("RandomNormal", false, normal),
      sampler("RandomNormalLike", true, normal),
      sampler("RandomUniform", false, uniform),
      sampler("RandomUniformLike", true, uniform),
  };
}

}  // namespace treadle::onnx
