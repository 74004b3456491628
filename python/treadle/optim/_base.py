"""Transformations of gradients on trees, and the bridge to those of the library, on leaves."""

from collections.abc import Callable
from typing import Any, NamedTuple

from treadle import _core
from treadle._core import Array
from treadle._errors import ArgumentError
from treadle._flat import leaves_like
from treadle.tree_util import tree_flatten, tree_leaves, tree_map, tree_structure

# fmt: off
__all__ = [
    "EmptyState", "GradientTransformation", "GradientTransformationExtraArgs", "OptState", "Params",
    "ScalarOrSchedule", "Schedule", "Updates", "apply_updates", "chain", "global_norm", "identity",
    "incremental_update", "named_chain", "set_to_zero", "stateless", "with_extra_args_support",
]
# fmt: on

type Params = Any
type Updates = Any
type OptState = Any
type Schedule = Callable[[Any], Any]
type ScalarOrSchedule = Any

native = _core.training


class GradientTransformation(NamedTuple):
    """`init(params)` gives a state, and `update(updates, state, params)` the next of both."""

    init: Callable[..., OptState]
    update: Callable[..., tuple[Updates, OptState]]


class GradientTransformationExtraArgs(GradientTransformation):
    """One whose `update` also takes any arguments by name."""


class EmptyState(NamedTuple):
    pass


def with_extra_args_support(tx: Any) -> GradientTransformationExtraArgs:
    if isinstance(tx, GradientTransformationExtraArgs):
        return tx
    if not hasattr(tx, "init") or not hasattr(tx, "update"):
        raise ArgumentError(f"expected a transformation such as adam(0.001), but got {tx!r}")

    def update(updates: Updates, state: OptState, params: Params = None, **_: Any) -> Any:
        return tx.update(updates, state, params)

    return GradientTransformationExtraArgs(tx.init, update)


def flatten_both(updates: Updates, params: Params) -> tuple[list[Any], list[Any], Any]:
    """The leaves of the two trees, of which the second may be None, and how they nest."""
    leaves, nesting = tree_flatten(updates)
    others = [] if params is None else leaves_like(nesting, params, "parameters", "their updates")
    return leaves, others, nesting


def on_trees(
    optimizer: Any, layout: Callable[[Params], OptState] = lambda _: EmptyState()
) -> GradientTransformation:
    """Wraps one of the library's. `layout` gives a tree that nests like its state."""
    first_state, transform = optimizer

    def init(params: Params) -> OptState:
        return tree_structure(layout(params)).unflatten(first_state(tree_leaves(params))[0])

    def update(updates: Updates, state: OptState, params: Params = None) -> Any:
        leaves, others, nesting = flatten_both(updates, params)
        kept = tree_structure(layout(updates))
        arrays = leaves_like(kept, state, "the optimizer's state", "the one that its init gives")
        leaves, (arrays, _) = transform(leaves, (arrays, ()), others)
        return nesting.unflatten(leaves), kept.unflatten(arrays)

    return GradientTransformation(init, update)


def chain(*args: Any) -> GradientTransformationExtraArgs:
    """Each transformation takes the updates of the one before."""
    parts = [with_extra_args_support(part) for part in args]

    def update(updates: Updates, state: OptState, params: Params = None, **extra: Any) -> Any:
        if not isinstance(state, tuple | list) or len(state) != len(parts):
            raise ArgumentError(
                f"the state must be a tuple for this chain of {len(parts)}, as its init gives"
            )
        states = []
        for part, own in zip(parts, state, strict=True):
            updates, following = part.update(updates, own, params, **extra)
            states.append(following)
        return updates, tuple(states)

    return GradientTransformationExtraArgs(
        lambda params: tuple(part.init(params) for part in parts), update
    )


def named_chain(*args: tuple[str, Any]) -> GradientTransformationExtraArgs:
    """A chain whose state is a dict."""
    names = [name for name, _ in args]
    if len({*names}) < len(names):
        raise ArgumentError(f"the names of a chain must differ, but are {names}")
    whole = chain(*(part for _, part in args))

    def update(updates: Updates, state: OptState, params: Params = None, **extra: Any) -> Any:
        updates, states = whole.update(updates, [state[name] for name in names], params, **extra)
        return updates, dict(zip(names, states, strict=True))

    return GradientTransformationExtraArgs(
        lambda params: dict(zip(names, whole.init(params), strict=True)), update
    )


def stateless(f: Callable[[Updates, Params], Updates]) -> GradientTransformation:
    return GradientTransformation(
        lambda _: EmptyState(), lambda updates, state, params=None: (f(updates, params), state)
    )


def identity() -> GradientTransformation:
    return stateless(lambda updates, _: updates)


def set_to_zero() -> GradientTransformation:
    return stateless(
        lambda updates, _: tree_map(lambda x: _core.numpy.full_like(x, 0, None), updates)
    )


def apply_updates(params: Params, updates: Updates) -> Params:
    """`params + updates`, in the types of the parameters."""
    leaves, others, nesting = flatten_both(updates, params)
    return nesting.unflatten(native.apply_updates(others, leaves))


def incremental_update(new_tensors: Params, old_tensors: Params, step_size: Any) -> Params:
    """Moves a running average of parameters towards the new ones."""
    return tree_map(lambda new, old: old + step_size * (new - old), new_tensors, old_tensors)


def global_norm(updates: Updates) -> Array:
    return native.global_norm(tree_leaves(updates))
