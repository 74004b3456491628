"""Transformations around others."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from treadle import numpy as tnp
from treadle._errors import ArgumentError
from treadle.optim._base import (
    GradientTransformation,
    GradientTransformationExtraArgs,
    OptState,
    Params,
    ScalarOrSchedule,
    Updates,
    flatten_both,
    named_chain,
    native,
    set_to_zero,
    with_extra_args_support,
)
from treadle.tree_util import tree_flatten, tree_leaves, tree_map

# fmt: off
__all__ = [
    "ApplyIfFiniteState", "InjectHyperparamsState", "MaskedNode", "MaskedState", "MultiSteps",
    "MultiStepsState", "PartitionState", "apply_if_finite", "freeze", "inject_hyperparams",
    "masked", "multi_transform", "partition", "selective_transform",
]
# fmt: on


class MaskedNode(NamedTuple):
    """Stands for the parameters that a mask leaves out."""


class MaskedState(NamedTuple):
    inner_state: OptState


class PartitionState(NamedTuple):
    inner_states: dict[Hashable, OptState]


class MultiStepsState(NamedTuple):
    mini_step: Any
    gradient_step: Any
    inner_opt_state: OptState
    acc_grads: Any
    skip_state: Any = ()


class ApplyIfFiniteState(NamedTuple):
    notfinite_count: Any
    last_finite: Any
    total_notfinite: Any
    inner_state: OptState


class InjectHyperparamsState(NamedTuple):
    count: Any
    hyperparams: dict[str, Any]
    inner_state: OptState


def _for(tree: Any, choice: Any) -> Any:
    return choice(tree) if callable(choice) else choice


def _checked[State](state: Any, kind: type[State]) -> State:
    if not isinstance(state, kind):
        raise ArgumentError(
            f"the state must be the {kind.__name__} that init gives, not a {type(state).__name__}"
        )
    return state


def masked(inner: Any, mask: Any) -> GradientTransformationExtraArgs:
    """Transforms only where `mask`, or what it gives for the parameters, is true."""
    inner = with_extra_args_support(inner)

    def only(chosen: Any, tree: Any) -> Any:
        return tree_map(lambda keep, part: part if keep else MaskedNode(), chosen, tree)

    def update(updates: Updates, state: OptState, params: Params = None, **extra: Any) -> Any:
        chosen = _for(updates, mask)
        some = None if params is None else only(chosen, params)
        within = _checked(state, MaskedState).inner_state
        new, state = inner.update(only(chosen, updates), within, some, **extra)
        merged = tree_map(lambda keep, a, b: a if keep else b, chosen, new, updates)
        return merged, MaskedState(state)

    return GradientTransformationExtraArgs(
        lambda params: MaskedState(inner.init(only(_for(params, mask), params))), update
    )


def partition(transforms: Mapping[Any, Any], param_labels: Any) -> GradientTransformationExtraArgs:
    """Gives each parameter the transformation that its label names."""

    def mask(label: Hashable, tree: Any) -> Any:
        labels = _for(tree, param_labels)
        if unknown := {*tree_leaves(labels)} - {*transforms}:
            raise ArgumentError(f"the labels {unknown} are not among {[*transforms]}")
        return tree_map(lambda own: own == label, labels)

    parts = {name: masked(part, functools.partial(mask, name)) for name, part in transforms.items()}
    whole = named_chain(*parts.items())

    def update(updates: Updates, state: OptState, params: Params = None, **extra: Any) -> Any:
        within = _checked(state, PartitionState).inner_states
        updates, states = whole.update(updates, within, params, **extra)
        return updates, PartitionState(states)

    return GradientTransformationExtraArgs(lambda p: PartitionState(whole.init(p)), update)


multi_transform = partition


def freeze(mask: Any) -> GradientTransformation:
    """Zeroes the updates where `mask` is true."""
    return masked(set_to_zero(), mask)


def selective_transform(optimizer: Any, *, freeze_mask: Any) -> GradientTransformation:
    """Optimizes the parameters that are not frozen, and keeps no state for the others."""
    labels = tree_map(lambda frozen: "freeze" if frozen else "train", freeze_mask)
    return partition({"train": optimizer, "freeze": set_to_zero()}, labels)


def _around(
    inner: Any,
    wrap: Callable[[Any], Any],
    join: Callable[[list[Any], OptState, Any], OptState],
    split: Callable[[OptState], tuple[Any, OptState]],
) -> GradientTransformationExtraArgs:
    """A wrapper of the library's, around a transformation on trees.

    `join` makes the state of the wrapper's arrays, the inner state and how the parameters nest, and
    `split` gives the first two back.
    """
    inner = with_extra_args_support(inner)

    def init(params: Params) -> OptState:
        leaves, nesting = tree_flatten(params)
        arrays, _ = wrap((lambda _: ((), ()), None))[0](leaves)
        return join(arrays, inner.init(params), nesting)

    def update(updates: Updates, state: OptState, params: Params = None, **extra: Any) -> Any:
        leaves, others, nesting = flatten_both(updates, params)
        own, within = split(state)
        kept, layout = tree_flatten(within)

        def transform(given: list[Any], *_: Any) -> Any:
            new, following = inner.update(nesting.unflatten(given), within, params, **extra)
            return tree_leaves(new), (tree_leaves(following), ())

        whole = wrap((None, transform))[1]
        leaves, (arrays, [(kept, _)]) = whole(leaves, (tree_leaves(own), [(kept, ())]), others)
        return nesting.unflatten(leaves), join(arrays, layout.unflatten(kept), nesting)

    return GradientTransformationExtraArgs(init, update)


class MultiSteps:
    """Accumulates gradients, and gives zeros until it has enough for a step of `opt`."""

    def __init__(
        self,
        opt: Any,
        every_k_schedule: ScalarOrSchedule,
        use_grad_mean: bool = True,
        *,
        accumulator_dtype: Any = None,
    ) -> None:
        self.inner_opt = opt
        self.init, self.update = _around(
            opt,
            lambda o: native.multi_steps(o, every_k_schedule, use_grad_mean, accumulator_dtype),
            lambda a, inner, nesting: MultiStepsState(a[0], a[1], inner, nesting.unflatten(a[2:])),
            lambda s: ((*_checked(s, MultiStepsState)[:2], s.acc_grads), s.inner_opt_state),
        )

    def has_updated(self, state: MultiStepsState) -> Any:
        return (state.mini_step == 0) & (state.gradient_step > 0)

    def gradient_transformation(self) -> GradientTransformation:
        return GradientTransformationExtraArgs(self.init, self.update)


def apply_if_finite(inner: Any, max_consecutive_errors: int) -> GradientTransformation:
    """Skips a step whose gradients are not all finite, unless too many in a row are such."""
    return _around(
        inner,
        lambda optimizer: native.apply_if_finite(optimizer, max_consecutive_errors),
        lambda arrays, within, _: ApplyIfFiniteState._make((*arrays, within)),
        lambda state: (_checked(state, ApplyIfFiniteState)[:3], state.inner_state),
    )


def inject_hyperparams(
    inner_factory: Callable[..., Any],
    static_args: str | Iterable[str] = (),
    hyperparam_dtype: Any = None,
) -> Callable[..., GradientTransformationExtraArgs]:
    """Keeps a factory's numbers in the state, where they can be read, set and scheduled."""
    static = {static_args} if isinstance(static_args, str) else {*static_args}
    if unknown := static - {*inspect.signature(inner_factory).parameters}:
        raise ArgumentError(f"static_args names {unknown}, which {inner_factory} does not take")

    def setting(value: Any) -> Any:
        return tnp.array(value, hyperparam_dtype or tnp.asarray(value).dtype)

    @functools.wraps(inner_factory)
    def factory(*args: Any, **kwargs: Any) -> GradientTransformationExtraArgs:
        bound = inspect.signature(inner_factory).bind(*args, **kwargs)
        bound.apply_defaults()
        free = {k: v for k, v in bound.arguments.items() if k not in static and type(v) is not bool}
        numbers = {k: v for k, v in free.items() if type(v) in (int, float) or hasattr(v, "ndim")}
        schedules = {k: v for k, v in free.items() if callable(v)}

        def build(count: Any, values: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            values = values | {name: setting(f(count)) for name, f in schedules.items()}
            return with_extra_args_support(inner_factory(**(bound.arguments | values))), values

        def init(params: Params) -> OptState:
            count = tnp.zeros((), "int32")
            inner, values = build(count, tree_map(setting, numbers))
            return InjectHyperparamsState(count, values, inner.init(params))

        def update(updates: Updates, state: OptState, params: Params = None, **extra: Any) -> Any:
            inner, values = build(*_checked(state, InjectHyperparamsState)[:2])
            updates, within = inner.update(updates, state.inner_state, params, **extra)
            return updates, InjectHyperparamsState(state.count + 1, values, within)

        return GradientTransformationExtraArgs(init, update)

    return factory
