#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "bindings.h"

namespace treadle::python {

using Objects = std::vector<nb::object>;

/// How a Python value nests, without its leaves.
class TreeDef {
 public:
  enum class Kind : std::uint8_t { leaf, none, tuple, list, dict, named_tuple, registered, fixed };

  struct Node {
    Kind kind = Kind::leaf;
    std::size_t arity = 0;
    nb::object type = {};
    /// The sorted keys of a dict, what a registered class gave besides its children, or the value
    /// of a `fixed` node.
    nb::object data = {};
  };

  /// Appends the nodes of `tree`, and its leaves to `leaves`. `is_leaf` may be null.
  void add(nb::handle tree, Objects& leaves, nb::handle is_leaf = {});
  /// Appends a node whose children are added next.
  void add(Node node) { nodes_.push_back(std::move(node)); }

  std::span<const Node> nodes() const { return nodes_; }
  std::size_t leaves() const;
  std::vector<TreeDef> children() const;
  nb::object unflatten(std::span<const nb::object> leaves) const;
  /// The parts of `tree` that lie where this has leaves. Throws if it nests otherwise above them.
  Objects flatten_up_to(nb::handle tree) const;

  /// Throws if a `fixed` value cannot be hashed.
  std::uint64_t hash() const;
  bool operator==(const TreeDef& other) const;

 private:
  std::vector<Node> nodes_;  ///< Each before its children.
};

void bind_tree(nb::module_& module);

}  // namespace treadle::python
