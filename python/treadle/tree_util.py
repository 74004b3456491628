"""Trees: tuples, lists, dicts, None, named tuples and registered classes, nested around leaves."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from treadle import _core
from treadle._core import PyTreeDef
from treadle._errors import ArgumentError

type IsLeaf = Callable[[Any], bool] | None
type KeyPath = tuple[Any, ...]

# For the classes that name their children.
_WITH_KEYS: dict[type, Callable[[Any], Any]] = {}


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves, with those of a dict in the order of its keys, and how they nest."""
    return _core.flatten(tree, is_leaf)


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return _core.flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    return _core.flatten(tree, is_leaf)[1]


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Applies `f` to each leaf of `tree`, together with what the other trees have in its place."""
    leaves, treedef = _core.flatten(tree, is_leaf)
    return treedef.unflatten(map(f, leaves, *map(treedef.flatten_up_to, rest)))


def tree_reduce(
    function: Callable[[Any, Any], Any], tree: Any, initializer: Any = ..., is_leaf: IsLeaf = None
) -> Any:
    first = () if initializer is ... else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *first)


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    return all(tree_leaves(tree, is_leaf))


def tree_transpose(outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, tree: Any) -> Any:
    """Turns a tree of trees inside out."""
    parts = outer_treedef.flatten_up_to(tree)
    inner = tree_structure(parts[0]) if inner_treedef is None else inner_treedef
    rows = [inner.flatten_up_to(part) for part in parts]
    return inner.unflatten(
        outer_treedef.unflatten(row[i] for row in rows) for i in range(inner.num_leaves)
    )


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Repeats each leaf of `prefix_tree` for all the leaves that `full_tree` has in its place."""
    return tree_structure(full_tree).unflatten(broadcast_prefix(prefix_tree, full_tree, is_leaf))


def broadcast_prefix(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of `tree_broadcast`."""
    leaves, treedef = _core.flatten(prefix_tree, is_leaf)
    parts = treedef.flatten_up_to(full_tree)
    return [leaf for leaf, part in zip(leaves, parts, strict=True) for _ in tree_leaves(part)]


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    return treedef.num_nodes == 1


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    return treedef.children()


def register_pytree_node(
    nodetype: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Any]],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_with_keys_func: Callable[[Any], Any] | None = None,
) -> None:
    """`flatten_func` gives an object's children, and other data that `==` can compare."""
    if nodetype in _core.tree_registry or nodetype in (tuple, list, dict, type(None)):
        raise ArgumentError(f"{nodetype} is registered already")
    _core.tree_registry[nodetype] = (flatten_func, unflatten_func)
    if flatten_with_keys_func:
        _WITH_KEYS[nodetype] = flatten_with_keys_func


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: Callable[[Any], Any],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_func: Callable[[Any], Any] | None = None,
) -> None:
    def without_keys(node: Any) -> tuple[list[Any], Any]:
        pairs, data = flatten_with_keys(node)
        return [child for _, child in pairs], data

    register_pytree_node(nodetype, flatten_func or without_keys, unflatten_func, flatten_with_keys)


def register_pytree_node_class(cls: Any) -> Any:
    """Registers a class that has `tree_flatten` and the class method `tree_unflatten`."""
    register_pytree_node(cls, cls.tree_flatten, cls.tree_unflatten)
    return cls


def register_pytree_with_keys_class(cls: Any) -> Any:
    register_pytree_with_keys(cls, cls.tree_flatten_with_keys, cls.tree_unflatten)
    return cls


def register_static(cls: Any) -> Any:
    """Makes a class's objects trees with no leaves, so that `jit` compiles for each value."""
    register_pytree_node(cls, lambda node: ((), node), lambda node, _: node)
    return cls


def register_dataclass(
    nodetype: Any,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> Any:
    """By default its children are the fields whose metadata does not say `static=True`."""
    if (data_fields is None) != (meta_fields is None):
        raise TypeError("give both data_fields and meta_fields, or neither")
    children, static = list(data_fields or ()), list(meta_fields or ())
    if data_fields is None:
        for field in dataclasses.fields(nodetype):
            if field.init and field.name not in drop_fields:
                (static if field.metadata.get("static") else children).append(field.name)
    elif dataclasses.is_dataclass(nodetype):
        names = {field.name for field in dataclasses.fields(nodetype) if field.init}
        if odd := names ^ {*children, *static, *drop_fields}:
            raise ArgumentError(f"the fields given differ from those of {nodetype} in {odd}")

    def flatten(node: Any) -> tuple[Any, Any]:
        pairs = [(GetAttrKey(name), getattr(node, name)) for name in children]
        return pairs, tuple(getattr(node, name) for name in static)

    def unflatten(data: Any, values: Any) -> Any:
        return nodetype(**dict(zip((*children, *static), (*values, *data), strict=True)))

    register_pytree_with_keys(nodetype, flatten, unflatten)
    return nodetype


@dataclasses.dataclass(frozen=True, slots=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclasses.dataclass(frozen=True, slots=True)
class DictKey:
    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclasses.dataclass(frozen=True, slots=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"


def keystr(keys: KeyPath) -> str:
    """A path as Python would spell it, such as "['layers'][0].bias"."""
    return "".join(map(str, keys))


def _paths(tree: Any, treedef: PyTreeDef) -> list[KeyPath]:
    node = treedef.node_data()
    if node is None:
        return [()]
    kind, data = node
    if kind in _WITH_KEYS:
        pairs = _WITH_KEYS[kind](tree)[0]
    elif kind in _core.tree_registry:
        pairs = [(SequenceKey(i), x) for i, x in enumerate(_core.tree_registry[kind][0](tree)[0])]
    elif kind is dict:
        pairs = [(DictKey(key), tree[key]) for key in data]
    elif hasattr(kind, "_fields"):
        pairs = zip(map(GetAttrKey, kind._fields), tree, strict=True)
    else:
        pairs = [(SequenceKey(i), child) for i, child in enumerate(tree or ())]
    children = zip(pairs, treedef.children(), strict=True)
    return [(key, *path) for (key, child), inner in children for path in _paths(child, inner)]


def tree_flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    leaves, treedef = _core.flatten(tree, is_leaf)
    return list(zip(_paths(tree, treedef), leaves, strict=True)), treedef


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    return tree_flatten_with_path(tree, is_leaf)[0]


def tree_map_with_path(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    paths = iter(_paths(tree, tree_structure(tree, is_leaf)))
    return tree_map(lambda *leaves: f(next(paths), *leaves), tree, *rest, is_leaf=is_leaf)


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a tree of its arguments, so that it can pass through `jit`."""


def _describe(treedef: PyTreeDef) -> str:
    node = treedef.node_data()
    if node is None or node[0] is type(None):
        return "None" if node else "*"
    kind, data = node
    children = [_describe(child) for child in treedef.children()]
    if kind is dict:
        return "{" + ", ".join(f"{k!r}: {v}" for k, v in zip(data, children, strict=True)) + "}"
    items = ", ".join(children)
    if kind in (tuple, list):
        return f"[{items}]" if kind is list else f"({items}{',' * (len(children) == 1)})"
    return f"{kind.__name__}{'' if data is None else [data]}({items})"


setattr(PyTreeDef, "__repr__", lambda self: f"PyTreeDef({_describe(self)})")  # noqa: B010

register_pytree_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda func, children: Partial(func, *children[0], **children[1]),
)
register_pytree_with_keys(
    collections.OrderedDict,
    lambda items: ([(DictKey(key), value) for key, value in items.items()], tuple(items)),
    lambda keys, values: collections.OrderedDict(zip(keys, values, strict=True)),
)
register_pytree_with_keys(
    collections.defaultdict,
    lambda items: (
        [(DictKey(key), items[key]) for key in sorted(items)],
        (items.default_factory, tuple(sorted(items))),
    ),
    lambda data, values: collections.defaultdict(data[0], zip(data[1], values, strict=True)),
)
