#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "treadle/array.h"

/// Trees of arrays. A tree is an `Array`, or a tuple, pair, array, vector, map or optional of
/// trees, or a struct that lists the trees in it:
///
///     struct Layer {
///       Array weight;
///       Array bias;
///       auto fields() { return std::tie(weight, bias); }
///     };
///
/// Numbers, enumerators and strings in a tree are static: they belong to its structure.
namespace treadle::tree {

/// A tree with no arrays.
using Empty = std::tuple<>;

namespace detail {

/// Calls `leaf` with each array, and `fixed` with the bytes of everything else.
template <class T>
void visit(T& tree, const auto& leaf, const auto& fixed) {
  using Plain = std::remove_const_t<T>;
  const auto number = [&](auto value) { fixed(&value, sizeof value); };
  if constexpr (std::is_same_v<T, Array>) {
    leaf(tree);
  } else if constexpr (std::is_arithmetic_v<Plain> || std::is_enum_v<Plain>) {
    number(tree);
  } else if constexpr (std::is_same_v<Plain, std::string>) {
    number(tree.size());
    fixed(tree.data(), tree.size());
  } else if constexpr (requires { tree.fields(); }) {
    auto fields = tree.fields();
    detail::visit(fields, leaf, fixed);
  } else if constexpr (requires { tree.has_value(); }) {
    number(tree.has_value());
    if (tree) detail::visit(*tree, leaf, fixed);
  } else if constexpr (requires { tree.begin(); }) {
    number(tree.size());
    for (auto& child : tree) detail::visit(child, leaf, fixed);
  } else {
    static_assert(
        requires { std::tuple_size<Plain>::value; },
        "this is no tree: give the struct a method fields() that ties its members");
    std::apply([&](auto&... children) { (detail::visit(children, leaf, fixed), ...); }, tree);
  }
}

inline constexpr auto kIgnore = [](const auto&...) {};

}  // namespace detail

template <class T>
Arrays leaves(T tree) {
  Arrays all;
  detail::visit(tree, [&](Array& leaf) { all.push_back(std::move(leaf)); }, detail::kIgnore);
  return all;
}

/// Equal for trees of one type that differ only in their arrays.
template <class T>
std::string structure(T tree) {
  std::string text;
  detail::visit(tree, detail::kIgnore, [&](const void* bytes, std::size_t size) {
    text.append(static_cast<const char*>(bytes), size);
  });
  return text;
}

/// The tree with `arrays` for its leaves.
template <class T>
T with_leaves(T tree, const Arrays& arrays) {
  std::size_t next = 0;
  detail::visit(tree, [&](Array& leaf) { leaf = arrays.at(next++); }, detail::kIgnore);
  return tree;
}

/// The leaves of `tree`, which must have the structure of `like`. `what` names it in the error.
template <class T>
Arrays leaves_like(const T& like, const T& tree, const char* what) {
  if (structure(like) != structure(tree)) {
    throw Error(ErrorKind::argument,
                std::string(what) + " must have the same structure: the same " +
                    "lengths, keys and static values. Make an Array of a number that changes");
  }
  return leaves(tree);
}

/// Applies `f` to each array of `first`, together with those of the other trees in its place.
template <class T, std::same_as<T>... Rest>
T map(const auto& f, const T& first, const Rest&... rest) {
  const auto mapped = [&](Arrays all, const auto&... others) {
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = f(all[i], others[i]...);
    return all;
  };
  return with_leaves(first,
                     mapped(leaves(first), leaves_like(first, rest, "the trees of a map")...));
}

/// Remembers the structure of a tree that a traced function gave.
template <class T>
class Nesting {
 public:
  Arrays flatten(const T& tree) {
    like_ = tree;
    return leaves(tree);
  }
  const T& like() const { return like_.value(); }  // NOLINT(*-optional-access)
  T rebuild(const Arrays& arrays) const { return with_leaves(like(), arrays); }

 private:
  std::optional<T> like_;
};

}  // namespace treadle::tree
