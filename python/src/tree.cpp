#include "tree.h"

#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

namespace treadle::python {
namespace {

using Kind = TreeDef::Kind;
using Node = TreeDef::Node;

/// From each registered class to its functions `(flatten, unflatten)`.
nb::handle registry;  // NOLINT(*-non-const-global-variables): set when the module loads.

/// Turns a tree that is too deep, or holds itself, into a RecursionError.
class Descent {
 public:
  Descent() {
    if (Py_EnterRecursiveCall(" in a tree") != 0) throw nb::python_error();
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { Py_LeaveRecursiveCall(); }
};

nb::object as_tuple(nb::handle items) { return checked(PySequence_Tuple(items.ptr())); }

/// The top of `tree`. Unless that is a leaf or None, `children` becomes a tuple of its children.
Node open(nb::handle tree, nb::object& children) {
  Node node{.type = nb::borrow(tree.type())};
  PyObject* object = tree.ptr();
  if (tree.is_none()) return {Kind::none, 0, node.type};
  if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
    node.kind = PyTuple_CheckExact(object) ? Kind::tuple : Kind::list;
    children = as_tuple(tree);
  } else if (PyDict_CheckExact(object)) {
    node.kind = Kind::dict;
    node.data = checked(PyDict_Keys(object));
    if (PyList_Sort(node.data.ptr()) != 0) throw nb::python_error();
    children = checked(PyTuple_New(PyList_Size(node.data.ptr())));
    Py_ssize_t position = 0;
    for (const nb::handle key : nb::borrow<nb::list>(node.data)) {
      PyTuple_SetItem(children.ptr(), position++, nb::object(tree[key]).release().ptr());
    }
  } else if (const nb::handle functions = PyDict_GetItem(registry.ptr(), node.type.ptr())) {
    const nb::object parts = as_tuple(functions[0](tree));
    if (nb::len(parts) != 2) {
      throw nb::type_error("the flatten function of a class must give its children and its data");
    }
    node.kind = Kind::registered;
    children = as_tuple(parts[0]);
    node.data = parts[1];
  } else if (PyTuple_Check(object) && nb::hasattr(node.type, "_fields")) {
    node.kind = Kind::named_tuple;
    children = as_tuple(tree);
  } else {
    return {};
  }
  node.arity = PyTuple_Size(children.ptr());
  return node;
}

bool same(const Node& a, const Node& b) {
  return a.kind == b.kind && a.arity == b.arity && a.type.is(b.type) &&
         (a.data.is(b.data) || a.data.equal(b.data));
}

nb::object build(const Node*& next, const nb::object*& leaf) {
  const Node& node = *next++;
  if (node.kind == Kind::leaf) return *leaf++;
  if (node.kind == Kind::none) return nb::none();
  if (node.kind == Kind::fixed) return node.data;
  const Descent descent;
  const auto arity = static_cast<Py_ssize_t>(node.arity);
  if (node.kind == Kind::dict) {
    nb::dict items;
    for (Py_ssize_t i = 0; i < arity; ++i) items[node.data[i]] = build(next, leaf);
    return items;
  }
  nb::object children = checked(PyTuple_New(arity));
  for (Py_ssize_t i = 0; i < arity; ++i) {
    PyTuple_SetItem(children.ptr(), i, build(next, leaf).release().ptr());
  }
  if (node.kind == Kind::tuple) return children;
  if (node.kind == Kind::list) return checked(PySequence_List(children.ptr()));
  if (node.kind == Kind::named_tuple) return node.type(*children);
  return registry[node.type][1](node.data, children);
}

std::string describe(const Node& node) {
  if (node.kind == Kind::leaf) return "a leaf";
  if (node.kind == Kind::none) return "None";
  return cat("a ", nb::type_name(node.type).c_str(), " of ", node.arity,
             node.data ? cat(" with ", nb::repr(node.data).c_str()) : "");
}

void match(const Node*& next, nb::handle tree, Objects& parts) {
  const Node& node = *next++;
  if (node.kind == Kind::leaf) return parts.push_back(nb::borrow(tree));
  const Descent descent;
  nb::object children;
  if (const Node given = open(tree, children); !same(node, given)) {
    fail(ErrorKind::argument, "the trees nest differently: one has ", describe(node),
         " where the other has ", describe(given));
  }
  for (std::size_t i = 0; i < node.arity; ++i) match(next, children[i], parts);
}

}  // namespace

void TreeDef::add(nb::handle tree, Objects& leaves, nb::handle is_leaf) {
  nb::object children;
  nodes_.push_back(is_leaf && nb::bool_(is_leaf(tree)) ? Node() : open(tree, children));
  if (nodes_.back().kind == Kind::leaf) leaves.push_back(nb::borrow(tree));
  if (!children) return;
  const Descent descent;
  for (const nb::handle child : nb::borrow<nb::tuple>(children)) add(child, leaves, is_leaf);
}

std::size_t TreeDef::leaves() const { return std::ranges::count(nodes_, Kind::leaf, &Node::kind); }

std::vector<TreeDef> TreeDef::children() const {
  std::vector<TreeDef> children(nodes_[0].arity);
  auto next = nodes_.begin() + 1;
  for (TreeDef& child : children) {
    for (std::size_t missing = 1; missing > 0; --missing) {
      missing += next->arity;
      child.add(*next++);
    }
  }
  return children;
}

nb::object TreeDef::unflatten(std::span<const nb::object> leaves) const {
  if (leaves.size() != this->leaves()) {
    fail(ErrorKind::argument, "the tree has ", this->leaves(), " leaves, but got ", leaves.size());
  }
  const Node* next = nodes_.data();
  const nb::object* leaf = leaves.data();
  return build(next, leaf);
}

Objects TreeDef::flatten_up_to(nb::handle tree) const {
  Objects parts;
  const Node* next = nodes_.data();
  match(next, tree, parts);
  return parts;
}

std::uint64_t TreeDef::hash() const {
  std::uint64_t hash = 0;
  for (const Node& node : nodes_) {
    hash = mix(mix(hash, node.arity), reinterpret_cast<std::uintptr_t>(node.type.ptr()));
    if (node.kind == Kind::fixed) hash = mix(hash, nb::hash(node.data));
  }
  return hash;
}

bool TreeDef::operator==(const TreeDef& other) const {
  return std::ranges::equal(nodes_, other.nodes_, same);
}

void bind_tree(nb::module_& module) {
  registry = nb::dict().release();
  module.attr("tree_registry") = registry;
  nb::class_<TreeDef>(module, "PyTreeDef", "How a value nests, without its leaves.")
      .def_prop_ro("num_leaves", &TreeDef::leaves)
      .def_prop_ro("num_nodes", [](const TreeDef& self) { return self.nodes().size(); })
      .def("children", &TreeDef::children)
      .def("flatten_up_to", &TreeDef::flatten_up_to, nb::arg("tree").none())
      .def("unflatten",
           [](const TreeDef& self, nb::handle leaves) {
             Objects all;
             for (const nb::handle leaf : leaves) all.push_back(nb::borrow(leaf));
             return self.unflatten(all);
           })
      .def("node_data",
           [](const TreeDef& self) -> nb::object {
             const Node& top = self.nodes()[0];
             if (top.kind == Kind::leaf) return nb::none();
             if (top.kind == Kind::dict) return nb::make_tuple(top.type, as_tuple(top.data));
             return nb::make_tuple(top.type, top.data ? top.data : nb::none());
           })
      .def("__eq__", &TreeDef::operator==, nb::is_operator())
      .def("__hash__", &TreeDef::hash);
  module.def(
      "flatten",
      [](nb::handle tree, nb::handle is_leaf) {
        TreeDef structure;
        Objects leaves;
        structure.add(tree, leaves, is_leaf.is_none() ? nb::handle() : is_leaf);
        return nb::make_tuple(leaves, std::move(structure));
      },
      nb::arg("tree").none(), nb::arg("is_leaf") = nb::none());
}

}  // namespace treadle::python
