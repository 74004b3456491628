#pragma once

#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "treadle/flat/control.h"
#include "treadle/tree.h"

/// Loops and branches on trees of arrays, which stay on the device. Their functions are traced, not
/// kept, and may use any array from outside.
namespace treadle {

/// Steps `step(carry, x)` along the first axis of `xs`, which may be a `tree::Empty`. It gives a
/// pair of the next carry and an output, and `scan` a pair of the last carry and the stacked
/// outputs.
template <class Carry, class Xs>
auto scan(const auto& step, const Carry& first, const Xs& xs, const ScanOptions& options = {}) {
  tree::Nesting<std::decay_t<decltype(step(first, xs).second)>> outputs;
  const auto flat_step = [&](const Arrays& carries, const Arrays& elements) {
    const auto next = step(tree::with_leaves(first, carries), tree::with_leaves(xs, elements));
    return flat::Step{tree::leaves_like<Carry>(first, next.first, "the carries of a scan"),
                      outputs.flatten(next.second)};
  };
  const flat::Step all = flat::scan(flat_step, tree::leaves(first), tree::leaves(xs), options);
  return std::pair(tree::with_leaves(first, all.carries), outputs.rebuild(all.outputs));
}

/// Applies `f` along the first axis of `xs`, to one element after the other.
template <class Xs>
auto map(const auto& f, const Xs& xs) {
  const auto step = [&](tree::Empty none, const Xs& x) { return std::pair(none, f(x)); };
  return scan(step, tree::Empty(), xs).second;
}

template <class Carry>
Carry while_loop(const auto& condition, const auto& body, const Carry& first) {
  const auto test = [&](const Arrays& carries) {
    return condition(tree::with_leaves(first, carries));
  };
  const auto step = [&](const Arrays& carries) {
    return tree::leaves_like<Carry>(first, body(tree::with_leaves(first, carries)),
                                    "the carries of a loop");
  };
  return tree::with_leaves(first, flat::while_loop(test, step, tree::leaves(first)));
}

/// Applies `body(i, carry)` for each `i` of a range. A bound is a number, a `Size` or an `Array`.
template <class Lower, class Upper, class Carry>
Carry fori_loop(const Lower& lower, const Upper& upper, const auto& body, const Carry& first) {
  using Bound =
      std::conditional_t<std::is_same_v<Lower, Array> || std::is_same_v<Upper, Array>, Array, Size>;
  const auto step = [&](const Array& i, const Arrays& carries) {
    return tree::leaves_like<Carry>(first, body(i, tree::with_leaves(first, carries)),
                                    "the carries of a loop");
  };
  return tree::with_leaves(first,
                           flat::fori_loop(Bound(lower), Bound(upper), step, tree::leaves(first)));
}

namespace detail {

template <class R>
std::vector<flat::Function> flat_branches(const std::vector<std::function<R()>>& branches,
                                          std::optional<R>& like) {
  std::vector<flat::Function> functions;
  functions.reserve(branches.size());
  for (const std::function<R()>& branch : branches) {
    functions.emplace_back([&](const Arrays&) {
      const R result = branch();
      if (!like) like = result;
      return tree::leaves_like(*like, result, "the results of all branches");
    });
  }
  return functions;
}

}  // namespace detail

/// Runs only one of two functions, which take no arguments.
auto cond(const Array& predicate, const auto& if_true, const auto& if_false) {
  using R = std::decay_t<decltype(if_true())>;
  std::optional<R> like;
  const std::vector<std::function<R()>> branches{if_true, if_false};
  const std::vector<flat::Function> both = detail::flat_branches(branches, like);
  const Arrays results = flat::cond(predicate, both[0], both[1], {});
  return tree::with_leaves(like.value(), results);  // NOLINT(*-optional-access)
}

/// JAX's `switch`: runs only the function numbered `index`, or else the nearest.
template <class R = Array>
R select_branch(const Array& index, const std::vector<std::function<R()>>& branches) {
  std::optional<R> like;
  const Arrays results = flat::select_branch(index, detail::flat_branches(branches, like), {});
  return tree::with_leaves(like.value(), results);  // NOLINT(*-optional-access)
}

/// The running results of an associative `combine(earlier, later)`, which must work on any number
/// of elements along `axis`.
template <class T>
T associative_scan(const auto& combine, const T& elements, bool reverse = false, int axis = 0) {
  const auto flat_combine = [&](const Arrays& earlier, const Arrays& later) {
    const T both =
        combine(tree::with_leaves(elements, earlier), tree::with_leaves(elements, later));
    return tree::leaves_like(elements, both, "the operands and the result of an operator");
  };
  return tree::with_leaves(
      elements, flat::associative_scan(flat_combine, tree::leaves(elements), reverse, axis));
}

}  // namespace treadle
