#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "treadle/array.h"

/// Checkpoints: trees of arrays in safetensors files. docs/training.md has the format.
namespace treadle {

/// Notes of the user's own, which a checkpoint keeps beside its arrays.
using Notes = std::map<std::string, std::string>;

namespace flat {

using NamedArrays = std::vector<std::pair<std::string, Array>>;

TREADLE_API void save_checkpoint(const std::string& path, const NamedArrays& arrays,
                                 const Notes& notes = {});
/// Every array of a checkpoint, or of any other safetensors file, in the host's memory.
TREADLE_API NamedArrays load_checkpoint(const std::string& path);
/// The arrays with the names, types and shapes of `like`, which must be all that the file holds.
/// Each goes to the device that `device_put` gave its model.
TREADLE_API Arrays load_checkpoint(const std::string& path, const NamedArrays& like);

}  // namespace flat

TREADLE_API Notes checkpoint_notes(const std::string& path);

namespace detail {

/// Calls `leaf` with each array and number of a tree, and with the positions and keys that lead to
/// it, joined by dots.
template <class T>
void visit_named(T& tree, const std::string& name, const auto& leaf) {
  const auto below = [&]<class Key>(const Key& key) {
    if constexpr (std::is_arithmetic_v<Key>) {
      return name + (name.empty() ? "" : ".") + std::to_string(key);
    } else {
      return name + (name.empty() ? "" : ".") + key;
    }
  };
  if constexpr (std::is_same_v<T, Array> || std::is_arithmetic_v<T>) {
    leaf(name, tree);
  } else if constexpr (requires { tree.fields(); }) {
    auto fields = tree.fields();
    detail::visit_named(fields, name, leaf);
  } else if constexpr (requires { tree.has_value(); }) {
    if (tree) detail::visit_named(*tree, name, leaf);
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (auto& [key, child] : tree) detail::visit_named(child, below(key), leaf);
  } else if constexpr (requires { tree.begin(); }) {
    static_assert(!std::is_same_v<T, std::string>, "keep text in a checkpoint's notes");
    for (std::size_t i = 0; auto& child : tree) detail::visit_named(child, below(i++), leaf);
  } else {
    std::size_t i = 0;
    std::apply([&](auto&... children) { (detail::visit_named(children, below(i++), leaf), ...); },
               tree);
  }
}

template <class T>
flat::NamedArrays named_leaves(T tree) {
  flat::NamedArrays all;
  visit_named(tree, "", [&]<class Leaf>(const std::string& name, const Leaf& leaf) {
    if constexpr (std::is_arithmetic_v<Leaf>) {
      all.emplace_back(name, Array::of({}, std::vector{leaf}));
    } else {
      all.emplace_back(name, leaf);
    }
  });
  return all;
}

}  // namespace detail

/// Writes a tree's arrays and numbers. Whatever happens, `path` then holds all of them or what it
/// held before.
template <class T>
void save_checkpoint(const std::string& path, const T& tree, const Notes& notes = {}) {
  flat::save_checkpoint(path, detail::named_leaves(tree), notes);
}

/// The saved tree, which must have the structure, types and shapes of `like`.
template <class T>
T load_checkpoint(const std::string& path, T like) {
  const Arrays arrays = flat::load_checkpoint(path, detail::named_leaves(like));
  auto next = arrays.begin();
  detail::visit_named(like, "", [&]<class Leaf>(const std::string&, Leaf& leaf) {
    if constexpr (std::is_arithmetic_v<Leaf>) {
      leaf = (next++)->template values<Leaf>()[0];
    } else {
      leaf = *next++;
    }
  });
  return like;
}

}  // namespace treadle
