#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "treadle/flat/jit.h"
#include "treadle/flat/transforms.h"
#include "treadle/tree.h"

/// Transforms of C++ functions that take and give trees of arrays. A function's parameters must
/// have types, and not be `auto`. Each transform keeps a copy of it.
namespace treadle {

using flat::DerivativeOptions;

namespace detail {

/// The function, with its parameters as constant references.
template <class R, class... Args>
std::function<R(const std::decay_t<Args>&...)> typed(std::function<R(Args...)> f) {
  return f;
}
auto typed_from(auto f) { return typed(std::function(std::move(f))); }

/// A function of the leaves of argument `Position`, with the other arguments fixed. A result that
/// is a pair has its second part passed on.
template <std::size_t Position, class R, class... Args>
struct ByArgument {
  static constexpr bool kHasAux = !std::is_same_v<R, Array>;

  flat::FunctionWithAux function() {
    return [this](const Arrays& leaves) {
      std::tuple<Args...> varied = arguments;
      std::get<Position>(varied) = like_argument(leaves);
      const R result = std::apply(f, varied);
      if constexpr (kHasAux) {
        return flat::Results{{result.first}, aux.flatten(std::pair(Array(0), result.second))};
      } else {
        return flat::Results{{result}};
      }
    };
  }
  Arrays leaves() const { return tree::leaves(std::get<Position>(arguments)); }
  auto like_argument(const Arrays& leaves) const {
    return tree::with_leaves(std::get<Position>(arguments), leaves);
  }
  /// `first`, paired with the auxiliary data if there is any.
  auto with_aux(auto first, const flat::Results& results) const {
    if constexpr (kHasAux) {
      return std::pair(std::move(first), aux.rebuild(results.aux).second);
    } else {
      return first;
    }
  }

  const std::function<R(const Args&...)>& f;
  std::tuple<Args...> arguments;
  tree::Nesting<R> aux = {};
};

/// Makes a function that gives `finish` the arguments as a `ByArgument`.
template <std::size_t Position, class R, class... Args>
auto by_argument(std::function<R(const Args&...)> f, auto finish) {
  return [f = std::move(f), finish](const Args&... arguments) {
    return finish(ByArgument<Position, R, Args...>{f, {arguments...}});
  };
}

template <std::size_t Position>
auto jacobian(flat::Mode mode, auto f, const DerivativeOptions& options) {
  return by_argument<Position>(typed_from(std::move(f)), [=](auto by) {
    const flat::Differentiated all = flat::jacobian(mode, by.function(), by.leaves(), options);
    return by.with_aux(by.like_argument(all.derivatives), all.results);
  });
}

/// `f` as a function of the leaves of `arguments`, which notes how its result nests.
template <class R, class Arguments>
auto flattened(const auto& f, const Arguments& arguments, tree::Nesting<R>& result) {
  return [&](const Arrays& leaves) {
    return result.flatten(std::apply(f, tree::with_leaves(arguments, leaves)));
  };
}

inline flat::FunctionWithAux without_aux(flat::Function f) {
  return [f = std::move(f)](const Arrays& leaves) { return flat::Results{f(leaves)}; };
}

inline flat::Tangents tangents(const Arrays& arrays) { return {arrays.begin(), arrays.end()}; }

}  // namespace detail

/// A function that is compiled for the types of its arguments when it first meets them. Copies
/// share the code, and any number of threads may call them at once.
template <class R, class... Args>
class Jitted {
 public:
  Jitted(std::function<R(const Args&...)> f, JitOptions options)
      : shared_(std::make_shared<Shared>(std::move(f), std::move(options))) {}

  R operator()(const Args&... arguments) const {
    const std::tuple<Args...> all(arguments...);
    const flat::Jit::Outcome outcome = code_for(all).call(traced(all), tree::leaves(all));
    return static_cast<const tree::Nesting<R>*>(outcome.structure.get())->rebuild(outcome.arrays);
  }

  /// How a call would run: see `to_string`. It compiles, but runs nothing.
  Plan plan(const Args&... arguments) const {
    const std::tuple<Args...> all(arguments...);
    return code_for(all).plan(traced(all), tree::leaves(all));
  }

  /// The same, with the time that each step takes. Donated arguments stay as they are.
  Plan profile(const Args&... arguments) const {
    const std::tuple<Args...> all(arguments...);
    return code_for(all).profile(traced(all), tree::leaves(all));
  }

  int compilations() const {
    const std::scoped_lock lock(shared_->mutex);
    int count = 0;
    for (const auto& [structure, code] : shared_->code) count += code.compilations();
    return count;
  }

 private:
  struct Shared {
    Shared(std::function<R(const Args&...)> f, JitOptions options)
        : f(std::move(f)), options(std::move(options)) {}

    std::function<R(const Args&...)> f;
    JitOptions options;
    std::mutex mutex;
    std::map<std::string, flat::Jit> code;
  };

  flat::Jit::Function traced(const std::tuple<Args...>& all) const {
    return [this, &all](const Arrays& leaves) {
      const auto result = std::make_shared<tree::Nesting<R>>();
      return flat::Jit::Outcome{detail::flattened(shared_->f, all, *result)(leaves), result};
    };
  }

  flat::Jit& code_for(const std::tuple<Args...>& all) const {
    const std::string structure = tree::structure(all);
    const std::scoped_lock lock(shared_->mutex);
    const auto known = shared_->code.find(structure);
    if (known != shared_->code.end()) return known->second;
    return shared_->code.try_emplace(structure, flat_options(all)).first->second;
  }

  /// The options, with donated leaves for donated arguments.
  JitOptions flat_options(const std::tuple<Args...>& all) const {
    std::vector<int> first{0};
    const auto count = [&](const auto& one) {
      first.push_back(first.back() + static_cast<int>(tree::leaves(one).size()));
    };
    std::apply([&](const auto&... each) { (count(each), ...); }, all);
    JitOptions options = shared_->options;
    for (const int position : std::exchange(options.donate, {})) {
      if (position < 0 || position >= static_cast<int>(sizeof...(Args))) {
        throw Error(ErrorKind::argument,
                    "jit has no argument " + std::to_string(position) + " to donate");
      }
      for (int leaf = first[position]; leaf < first[position + 1]; ++leaf)
        options.donate.push_back(leaf);
    }
    return options;
  }

  std::shared_ptr<Shared> shared_;
};

/// Parameters that are not trees of arrays, such as an `int`, are static: each value gets its code.
auto jit(auto f, JitOptions options = {}) {
  return Jitted(detail::typed_from(std::move(f)), std::move(options));
}

// The next five differentiate by argument `Position`. `f` gives an array, or a pair of that and a
// tree of other data, which then comes back beside the value or derivative.

template <std::size_t Position = 0>
auto value_and_grad(auto f, const DerivativeOptions& options = {}) {
  return detail::by_argument<Position>(detail::typed_from(std::move(f)), [=](auto by) {
    const flat::Differentiated all = flat::value_and_grad(by.function(), by.leaves(), options);
    return std::pair(by.with_aux(all.results.values[0], all.results),
                     by.like_argument(all.derivatives));
  });
}

template <std::size_t Position = 0>
auto grad(auto f, const DerivativeOptions& options = {}) {
  return detail::by_argument<Position>(detail::typed_from(std::move(f)), [=](auto by) {
    const flat::Differentiated all = flat::value_and_grad(by.function(), by.leaves(), options);
    return by.with_aux(by.like_argument(all.derivatives), all.results);
  });
}

template <std::size_t Position = 0>
auto jacfwd(auto f, const DerivativeOptions& options = {}) {
  return detail::jacobian<Position>(flat::Mode::forward, std::move(f), options);
}

template <std::size_t Position = 0>
auto jacrev(auto f, const DerivativeOptions& options = {}) {
  return detail::jacobian<Position>(flat::Mode::reverse, std::move(f), options);
}

/// The argument must be one array.
template <std::size_t Position = 0>
auto hessian(auto f, const DerivativeOptions& options = {}) {
  return jacfwd<Position>(jacrev<Position>(std::move(f), options), options);
}

/// The result of `f` at `point`, and its derivative in the direction of `tangent`.
template <class T>
auto jvp(const auto& f, const T& point, const std::type_identity_t<T>& tangent) {
  tree::Nesting<decltype(f(point))> result;
  const std::tuple<T> arguments(point);
  const flat::Differentiated all =
      flat::jvp(detail::without_aux(detail::flattened(f, arguments, result)), tree::leaves(point),
                detail::tangents(tree::leaves_like(point, tangent, "a point and its tangent")));
  return std::pair(result.rebuild(all.results.values), result.rebuild(all.derivatives));
}

/// The result of `f` at `point`, and its derivative there as a linear function of a tangent.
template <class T>
auto linearize(const auto& f, const T& point) {
  tree::Nesting<decltype(f(point))> result;
  const std::tuple<T> arguments(point);
  const flat::Linearized at = flat::linearize(
      detail::without_aux(detail::flattened(f, arguments, result)), tree::leaves(point));
  return std::pair(result.rebuild(at.results.values), [=](const T& tangent) {
    const Arrays given = tree::leaves_like(point, tangent, "a point and its tangent");
    return result.rebuild(at.linear.push(at.residuals, detail::tangents(given)));
  });
}

/// The result of `f` at `point`, and a function from its cotangent to that of the point.
template <class T>
auto vjp(const auto& f, const T& point) {
  using R = decltype(f(point));
  tree::Nesting<R> result;
  const std::tuple<T> arguments(point);
  const flat::Linearized at = flat::linearize(
      detail::without_aux(detail::flattened(f, arguments, result)), tree::leaves(point));
  return std::pair(result.rebuild(at.results.values), [=](const R& cotangent) {
    const Arrays given = tree::leaves_like(result.like(), cotangent, "a result and its cotangent");
    return tree::with_leaves(point, at.linear.pull(at.residuals, detail::tangents(given)));
  });
}

/// Applies `f` to each example. `in_axes` is empty for the first axis of every argument, or has an
/// axis for each, with none for one that is the same in all examples.
auto vmap(auto f, std::vector<std::optional<int>> in_axes = {}, int out_axis = 0) {
  return [&]<class R, class... Args>(std::function<R(const Args&...)> one) {
    if (in_axes.empty()) in_axes.assign(sizeof...(Args), 0);
    if (in_axes.size() != sizeof...(Args)) {
      throw Error(ErrorKind::argument, "vmap needs an axis, or none, for each argument");
    }
    return [=](const Args&... arguments) {
      std::vector<flat::Mapped> mapped;
      const auto add = [](auto& all, const Arrays& leaves, std::optional<int> axis) {
        for (const Array& leaf : leaves) all.push_back({leaf, axis});
      };
      auto axis = in_axes.begin();
      (add(mapped, tree::leaves(arguments), *axis++), ...);
      const std::tuple<Args...> all(arguments...);
      tree::Nesting<R> result;
      const auto example = [&](const Arrays& leaves) {
        std::vector<flat::Mapped> results;
        add(results, detail::flattened(one, all, result)(leaves), out_axis);
        return results;
      };
      return result.rebuild(flat::vmap(example, mapped));
    };
  }(detail::typed_from(std::move(f)));
}

/// Makes reverse mode keep only the arguments of `f`, and compute the rest a second time.
auto checkpoint(auto f) {
  return []<class R, class... Args>(std::function<R(const Args&...)> whole) {
    return [=](const Args&... arguments) {
      const std::tuple<Args...> all(arguments...);
      tree::Nesting<R> result;
      return result.rebuild(
          flat::checkpoint(detail::flattened(whole, all, result), tree::leaves(all)));
    };
  }(detail::typed_from(std::move(f)));
}

/// `f` with a derivative of the user's own. `rule` takes the arguments and then their tangents, and
/// gives a pair of the result and its tangent.
auto custom_jvp(auto f, auto rule) {
  return [&]<class R, class... Args>(std::function<R(const Args&...)> plain) {
    return [=](const Args&... arguments) {
      const std::tuple<Args...> all(arguments...);
      const auto flat_rule = [=](const Arrays& leaves, const Arrays& tangents) {
        const std::pair<R, R> both = std::apply(
            rule, std::tuple_cat(tree::with_leaves(all, leaves), tree::with_leaves(all, tangents)));
        return std::pair(tree::leaves(both.first), detail::tangents(tree::leaves(both.second)));
      };
      tree::Nesting<R> result;
      return result.rebuild(flat::custom_jvp("a function", detail::flattened(plain, all, result),
                                             flat_rule, tree::leaves(all)));
    };
  }(detail::typed_from(std::move(f)));
}

/// The same for reverse mode only. `forward` takes the arguments, and gives a pair of the result
/// and a tree of residuals. `backward` takes those and the result's cotangent, and gives a tuple
/// with a cotangent for each argument.
auto custom_vjp(auto f, auto forward, auto backward) {
  return [&]<class R, class... Args>(std::function<R(const Args&...)> plain) {
    return [=](const Args&... arguments) {
      const std::tuple<Args...> all(arguments...);
      const auto rule = [=](const Arrays& leaves) {
        const auto both = std::apply(forward, tree::with_leaves(all, leaves));
        const auto back = [=](const Arrays& residuals, const Arrays& cotangents) {
          return detail::tangents(
              tree::leaves(backward(tree::with_leaves(both.second, residuals),
                                    tree::with_leaves(both.first, cotangents))));
        };
        return flat::Forward{tree::leaves(both.first), tree::leaves(both.second), back};
      };
      tree::Nesting<R> result;
      return result.rebuild(flat::custom_vjp("a function", detail::flattened(plain, all, result),
                                             rule, tree::leaves(all)));
    };
  }(detail::typed_from(std::move(f)));
}

/// The tree, which derivatives take for a constant.
template <class T>
T stop_gradient(const T& tree) {
  return tree::map(flat::stop_gradient, tree);
}

}  // namespace treadle
