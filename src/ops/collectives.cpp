#include "ops/collectives.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/fork.h"
#include "base/hash.h"
#include "graph/subgraphs.h"
#include "ops/elementwise.h"
#include "ops/rules.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

using ExchangeKind = Exchange::Kind;

/// Maps unsigned integers to signed ones in the same order, or back.
Array with_other_sign(const Array& x) {
  const int bits = bit_width(x.dtype());
  const DType other = *find_dtype(is_signed(x.dtype()) ? 'u' : 'i', bits);
  return apply(prim::Bitcast{other}, {x}) ^
         map(Fn::shift_left, {full(x.graph(), {other, {}}, 1), bits - 1});
}

/// Libraries lack narrow floats or round their partial sums, some saturate narrow integers, and
/// MPICH 4.0 compares unsigned ones as signed.
Array as_carried(const Exchange& what, const Array& x) {
  if (!what.reduces()) return x;
  if (bit_width(x.dtype()) < 32) return cast(x, is_float(x.dtype()) ? DType::f32 : DType::i32);
  return what.fn != Fn::add && is_unsigned(x.dtype()) ? with_other_sign(x) : x;
}

Array from_carried(const Array& y, DType dtype) {
  return y.dtype() != dtype && bit_width(dtype) >= 32 ? with_other_sign(y) : cast(y, dtype);
}

Arrays add_exchange(const Exchange& what, const Ranks& ranks, const Arrays& operands) {
  // Neither MPI nor NCCL says what an extreme makes of NaN, so flags for it are sent along.
  const auto is_flagged = [&](const Array& x) { return what.fn != Fn::add && is_float(x.dtype()); };
  const int winner = what.fn == Fn::max ? 1 : -1;
  Arrays carried;
  for (const Array& x : operands) carried.push_back(as_carried(what, x));
  for (const Array& x : operands) {
    if (is_flagged(x)) carried.push_back(cast(is_nan(x), DType::i32) * winner);
  }
  prim::Host host{function_of(what), types_of(carried), /*effect=*/true};
  for (auto& [dtype, shape] : host.results) {
    if (what.kind == ExchangeKind::all_gather) shape.insert(shape.begin(), ranks.count);
    if (what.kind == ExchangeKind::reduce_scatter) shape.erase(shape.begin());
  }
  const Arrays all = apply_all(operands[0].graph(), host, carried);
  Arrays results;
  for (auto flags = all.begin() + std::ssize(operands); const Array& x : operands) {
    Array& y = results.emplace_back(from_carried(all[results.size()], x.dtype()));
    if (is_flagged(x)) y = where(equal(*flags++, 0), y, std::numeric_limits<double>::quiet_NaN());
  }
  return results;
}

/// Exchanges those that are not zero.
Tangents exchange_tangents(Exchange what, const Ranks& ranks, Tangents tangents) {
  what.of_derivatives = true;
  Arrays given;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (tangents[i]) given.push_back(*tangents[i]);
    if (!tangents[i]) what.selection = mix(what.selection, i);
  }
  if (given.empty()) return tangents;
  const Arrays results = exchange(what, ranks, given);
  for (auto next = results.begin(); Tangent& tangent : tangents) {
    if (tangent) tangent = *next++;
  }
  return tangents;
}

/// Ranks that tie for an extreme share its derivative equally.
Tangents tangents_of_extremes(const Ranks& ranks, const Arrays& operands, const Arrays& results,
                              Tangents tangents) {
  Tangents ties(tangents.size());
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i]) continue;
    const Array holds = equal(operands[i], results[i]);
    ties[i] = cast(holds, compute_type(operands[i].dtype()));
    tangents[i] = where(holds, *tangents[i], 0);
  }
  ties = exchange_tangents({}, ranks, ties);
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (tangents[i]) tangents[i] = cast(widen(*tangents[i]) / *ties[i], operands[i].dtype());
  }
  return exchange_tangents({}, ranks, tangents);
}

Tangents transpose_exchange(const Exchange& what, const Ranks& ranks, const Knowns& operands,
                            Tangents cotangents) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]) cotangents[i].reset();
  }
  Exchange back{.selection = what.selection};
  if (what.kind == ExchangeKind::all_gather) back.kind = ExchangeKind::reduce_scatter;
  if (what.kind == ExchangeKind::reduce_scatter) back.kind = ExchangeKind::all_gather;
  cotangents = exchange_tangents(back, ranks, cotangents);
  if (what.kind != ExchangeKind::broadcast) return cotangents;
  // Every rank keeps the sum in its graph, so that further derivatives make the same exchanges.
  for (Tangent& sum : cotangents) {
    if (sum) sum = where(full(sum->graph(), {DType::boolean, {}}, ranks.own == what.root), *sum, 0);
  }
  return cotangents;
}

/// All examples travel at once, behind the axis of the ranks.
Arrays batch_exchange(const Exchange& what, const Ranks& ranks, const Batch& batch) {
  const Dim examples = std::ranges::find(batch, true, &Batched::batched)->array.size(0);
  Arrays operands;
  for (const Batched& x : batch) {
    const Array all = spread(x, examples);
    operands.push_back(what.kind == ExchangeKind::reduce_scatter ? swap_axes(all, 0, 1) : all);
  }
  Arrays results = exchange(what, ranks, operands);
  for (Array& y : results) y = what.kind == ExchangeKind::all_gather ? swap_axes(y, 0, 1) : y;
  return results;
}

}  // namespace

Arrays exchange(const Exchange& what, const Ranks& ranks, const Arrays& operands) {
  CallRules rules;
  rules.jvp = [=](const Arrays& values, const Tangents& tangents, const Itself& itself) {
    const Arrays results = itself(values);
    return Dual{results, what.fn == Fn::add
                             ? exchange_tangents(what, ranks, tangents)
                             : tangents_of_extremes(ranks, values, results, tangents)};
  };
  if (what.fn == Fn::add) rules.transpose = std::bind_front(transpose_exchange, what, ranks);
  rules.batch = std::bind_front(batch_exchange, what, ranks);
  const auto body = [&](Graph&, const Arrays& in) { return add_exchange(what, ranks, in); };
  return call_with_rules(operands[0].graph(), cat(what.kind), operands, body, std::move(rules));
}

std::shared_ptr<const HostFunction> function_of(const Exchange& what) {
  static Mutex mutex;
  static auto& functions = *new std::map<Exchange, std::shared_ptr<const HostFunction>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<const HostFunction>& function = functions[what];
  if (!function) function = std::make_shared<HostFunction>(cat(what.kind), what);
  return function;
}

std::vector<ValueId> find_last_awaited(const Graph& graph) {
  std::vector<ValueId> awaited(graph.size());
  ValueId last_effect = 0;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const bool exchanges = node.is<prim::Host>() && exchange_of(*node.as<prim::Host>()->function);
    const bool light =
        node.is<prim::Input, prim::Constant, prim::Size, prim::Iota, prim::Map, prim::Cast,
                prim::Bitcast, prim::Reshape, prim::Transpose, prim::Broadcast, prim::Slice,
                prim::Pad, prim::Concat, prim::Stored, prim::Barrier, prim::Result>();
    if (!light) awaited[value] = exchanges ? last_effect : value;
    for (const ValueId operand : node.operands) {
      awaited[value] = std::max(awaited[value], awaited[operand]);
    }
    if (has_effect(node.primitive)) last_effect = awaited[value];
  }
  return awaited;
}

}  // namespace treadle::ops
