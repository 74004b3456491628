#include "ops/attention.h"

#include "ops/ops.h"
#include "ops/rules.h"

namespace treadle::ops {
namespace {

// In this file the operands are the query, the key, the value and perhaps a bias.
constexpr std::size_t kBias = 3;

Array barrier(const Array& x) { return apply(prim::Barrier{}, {x}); }
Array scores_of(const Array& rows, const Array& columns) {
  return widen(matmul(rows, turned(columns)));
}
Array mixed(const Array& weights, const Array& values) {
  return matmul(cast(weights, values.dtype()), values);
}

Array logits_of(const Arrays& in, double scale) {
  const Array scores = scores_of(in[0], in[1]) * scale;
  return in.size() > kBias ? scores + cast(in[kBias], scores.dtype()) : scores;
}

/// The result, and two statistics from which any weight can be computed again: the largest logit of
/// each row, and the inverse of its sum. Their log-sum-exp would lose the sum beside a finite mask.
Arrays attended(const Arrays& in, double scale) {
  const Array logits = logits_of(in, scale);
  const Array largest = max(logits, {-1}, kKeepDims);
  const Array weights = exp(logits - largest);
  const Array total = sum(weights, {-1}, kKeepDims);
  const Array inverse = 1 / total;
  return {mixed(weights / total, in[2]), largest, inverse};
}

/// The tangents of the result and of the inverse. The largest logit counts as a constant.
Arrays tangents_of(const Arrays& in, const Array& inverse, const Tangents& t, double scale) {
  Arrays operands = in;
  operands[0] = barrier(in[0]);
  const Array weights = softmax(logits_of(operands, scale));
  Tangent logits;
  if (t[0]) logits = scores_of(t[0].value(), in[1]);
  if (t[1]) logits = add_tangents(logits, scores_of(in[0], t[1].value()));
  if (logits) logits = *logits * scale;
  if (in.size() > kBias && t[kBias])
    logits = add_tangents(logits, cast(t[kBias].value(), weights.dtype()));
  const Tangent by_values = t[2] ? Tangent(mixed(weights, t[2].value())) : std::nullopt;
  if (!logits) return {by_values.value(), zeros(inverse.graph(), inverse.type())};
  const Array mean = sum(weights * *logits, {-1}, kKeepDims);
  return {add_tangents(mixed(weights * (*logits - mean), in[2]), by_values).value(),
          -inverse * mean};
}

/// The cotangents of the operands that are `wanted`. Each is a product of weights that are computed
/// for it alone, with its own rows as theirs, so that it is one kernel that needs no atomic sum.
/// The barriers keep those computations apart.
Tangents cotangents_of(const Arrays& in, const Arrays& results, const Tangents& cotangents,
                       const std::vector<bool>& wanted, double scale) {
  const Array incoming = or_zeros(cotangents[0], results[0]);
  // Without the barriers, the kernel that makes the later of the two would store their product.
  Array mean = sum(widen(barrier(incoming)) * widen(barrier(results[0])), {-1}, kKeepDims);
  if (cotangents[1]) mean = mean + results[2] * cotangents[1].value();
  mean = apply(prim::Stored{}, {mean});  // So that it lies along the queries, as the others do.

  // By keys, a row belongs to a key and a column to a query.
  const auto facing = [](const Array& x, bool by_keys) { return by_keys ? turned(x) : x; };
  const auto weights = [&](const Array& rows, const Array& columns, bool by_keys) {
    Arrays operands{rows, columns, in[2]};
    if (in.size() > kBias) operands.push_back(facing(in[kBias], by_keys));
    const Array logits = logits_of(operands, scale);
    return exp(logits - facing(barrier(results[1]), by_keys)) * facing(results[2], by_keys);
  };
  const auto slopes = [&](bool by_keys) {
    const Array own = weights(barrier(in[by_keys ? 1 : 0]), in[by_keys ? 0 : 1], by_keys);
    const Array pulls = by_keys ? scores_of(in[2], incoming) : scores_of(incoming, in[2]);
    return own * (pulls - facing(mean, by_keys));
  };
  const auto or_shared = [](const Array& own, const Array& by_queries) {
    return composite(std::string(kOwnOrShared), {own, turned(by_queries)}, {},
                     [](const Array& first, const Array& /*second*/) { return first; });
  };

  Tangents all(in.size());
  const Array by_queries = slopes(false);
  if (wanted[0]) all[0] = mixed(by_queries * scale, in[1]);
  if (wanted[1]) all[1] = mixed(or_shared(slopes(true) * scale, by_queries * scale), in[0]);
  if (wanted[2]) {
    all[2] = mixed(
        or_shared(weights(in[1], barrier(in[0]), true), weights(barrier(in[0]), in[1], false)),
        incoming);
  }
  if (in.size() > kBias && wanted[kBias]) {
    Axes repeated = axis_range(0, mean.rank());
    std::erase_if(repeated, [&](int axis) { return in[kBias].size(axis) != 1; });
    all[kBias] = cast(sum(by_queries, repeated, kKeepDims), in[kBias].dtype());
  }
  return all;
}

/// A call that is linear in the tangents, whose other operands are those of attention and its
/// results. Reverse mode keeps no more than these.
Dual differentiated(const Arrays& in, const Arrays& results, const Tangents& tangents,
                    double scale) {
  const auto count = std::ssize(in);
  const auto known = count + std::ssize(results);
  Arrays all = in;
  all.insert(all.end(), results.begin(), results.end());
  std::vector<bool> moving;
  for (const Tangent& tangent : tangents) {
    moving.push_back(tangent.has_value());
    if (tangent) all.push_back(*tangent);
  }
  const auto body = [&](Graph&, const Arrays& inner) {
    Tangents own;
    for (auto next = inner.begin() + known; const bool moves : moving)
      own.push_back(moves ? Tangent(*next++) : std::nullopt);
    return tangents_of({inner.begin(), inner.begin() + count}, inner[known - 1], own, scale);
  };
  const auto transpose = [=](const Knowns& operands, const Tangents& cotangents) {
    Arrays kept;
    for (const auto& operand : std::span(operands).first(known)) {
      if (!operand) return Tangents{};
      kept.push_back(*operand);
    }
    Tangents found(known);
    for (const Tangent& cotangent :
         cotangents_of({kept.begin(), kept.begin() + count}, {kept.begin() + count, kept.end()},
                       cotangents, moving, scale)) {
      if (cotangent) found.push_back(cotangent);
    }
    return found;
  };
  const Arrays moved =
      call_with_rules(in[0].graph(), "attention", all, body, {.transpose = transpose});
  return {results, {moved[0], std::nullopt, moved[1]}};
}

/// Gives the query, the key and the value one batch, of an axis at least, and the bias their rank.
Arrays aligned(Arrays in) {
  Shape batch{1};
  for (Array& x : in) {
    x = expand_dims(x, axis_range(0, std::max(2 - x.rank(), 0)));
    Shape own = x.shape();
    own.resize(own.size() - 2);
    batch = broadcast_shapes(batch, own, x.guards());
  }
  for (std::size_t i = 0; i < in.size(); ++i) {
    Shape shape = batch;
    shape.insert(shape.end(), {in[i].size(-2), in[i].size(-1)});
    in[i] = i < kBias ? broadcast_to(in[i], shape)
                      : expand_dims(in[i], axis_range(0, std::ssize(shape) - in[i].rank()));
  }
  return in;
}

}  // namespace

Array attention(const Array& query, const Array& key, const Array& value, double scale,
                const std::optional<Array>& bias) {
  Arrays operands{query, key, value};
  if (bias) operands.push_back(*bias);
  const Array result =
      composite_of("attention", operands, {{"scale", scale}},
                   [&](const Arrays& in) { return mixed(softmax(logits_of(in, scale)), in[2]); });
  // Up to here, the weights are no larger than the operands, and cheaper to keep than to compute.
  const Guards& guards = key.guards();
  const Dim widths = key.size(-1) + value.size(-1);
  if (query.rank() < 2 || guards.example(key.size(-2)) <= guards.example(widths)) return result;

  const auto rule = [scale](const Arrays& in, const Tangents& tangents, const Itself& itself) {
    return differentiated(in, itself(in), tangents, scale);
  };
  const auto body = [&](Graph&, const Arrays& in) { return attended(in, scale); };
  return reshape(
      call_with_rules(key.graph(), "attention", aligned(operands), body, {.jvp = rule})[0],
      result.shape());
}

}  // namespace treadle::ops
