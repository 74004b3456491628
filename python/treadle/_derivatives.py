"""Derivatives of functions of trees."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from treadle._core import PyTreeDef, flat
from treadle._errors import ArgumentError
from treadle._flat import Flat, Function, fix_others, leaves_like, wraps
from treadle.tree_util import Partial, treedef_is_leaf

type Argnums = int | Sequence[int]


def _by(fun: Function, argnums: Argnums, args: Any, kwargs: Any, has_aux: bool) -> Flat:
    positions = argnums if isinstance(argnums, Sequence) else [argnums]
    return Flat(*fix_others(fun, positions, args, kwargs), has_aux)


def _like_arguments(f: Flat, argnums: Argnums, leaves: list[Any]) -> Any:
    arguments = f.arguments.unflatten(leaves)
    return arguments if isinstance(argnums, Sequence) else arguments[0]


def value_and_grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """A function that gives the scalar result of `fun` and its gradient by the `argnums`."""

    @wraps(fun)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        f = _by(fun, argnums, args, kwargs, has_aux)
        (value,), aux, gradient = flat.value_and_grad(f.with_aux, f.leaves, holomorphic, allow_int)
        if not treedef_is_leaf(f.results):
            raise ArgumentError(f"grad needs a function that gives a scalar, but got {f.results}")
        result = (value, f.rebuild_aux(aux)) if has_aux else value
        return result, _like_arguments(f, argnums, gradient)

    return differentiated


def grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The gradient of `fun`. With `has_aux`, both give other data as a second result."""
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @wraps(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, derivative = both(*args, **kwargs)
        return (derivative, value[1]) if has_aux else derivative

    return gradient


def _jacobian(forward: bool, fun: Function, argnums: Argnums, has_aux: bool, *flags: bool) -> Any:
    @wraps(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        f = _by(fun, argnums, args, kwargs, has_aux)
        values, aux, blocks = flat.jacobian(forward, f.with_aux, f.leaves, *flags)
        width = len(f.leaves)
        result = f.results.unflatten(
            _like_arguments(f, argnums, blocks[row * width : (row + 1) * width])
            for row in range(len(values))
        )
        return (result, f.rebuild_aux(aux)) if has_aux else result

    return jacobian


def jacfwd(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The Jacobian by forward mode, which suits a function with few inputs."""
    return _jacobian(True, fun, argnums, has_aux, holomorphic, False)


def jacrev(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The Jacobian by reverse mode, which suits a function with few outputs."""
    return _jacobian(False, fun, argnums, has_aux, holomorphic, allow_int)


def hessian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """The result of `fun` at `primals`, and its derivative in the direction of `tangents`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp needs the primals and the tangents each in a tuple or list")
    f = Flat(fun, primals, has_aux)
    given = leaves_like(f.arguments, tuple(tangents), "the tangents", "the primals")
    values, aux, derivatives = flat.jvp(f.with_aux, f.leaves, given)
    results = f.results.unflatten(values), f.results.unflatten(derivatives)
    return (*results, f.rebuild_aux(aux)) if has_aux else results


@dataclasses.dataclass(eq=False)
class _Linear:
    """A derivative, as a function of its residuals and of tangents or a cotangent."""

    linear: Any
    arguments: PyTreeDef
    results: PyTreeDef
    reverse: bool
    # If `jit` returns this, it reads its text, which ties symbolic sizes to their values.
    shapes: list[Any]

    def __call__(self, residuals: Any, *given: Any) -> Any:
        if self.reverse:
            if len(given) != 1:
                raise TypeError("the function from vjp takes one cotangent, a tree like the result")
            leaves = leaves_like(self.results, given[0], "the cotangent", "the result")
            return self.arguments.unflatten(self.linear.pull(residuals, leaves))
        leaves = leaves_like(self.arguments, given, "the tangents", "the primals")
        return self.results.unflatten(self.linear.push(residuals, leaves))


def _linearized(fun: Function, primals: Any, has_aux: bool, reverse: bool) -> tuple[Any, ...]:
    f = Flat(fun, primals, has_aux)
    values, aux, kept, linear = flat.linearize(f.with_aux, f.leaves)
    shapes = [getattr(x, "shape", ()) for x in (*f.leaves, *values, *kept)]
    derivative = _Linear(linear, f.arguments, f.results, reverse, shapes)
    both = f.results.unflatten(values), Partial(derivative, kept)
    return (*both, f.rebuild_aux(aux)) if has_aux else both


def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result of `fun`, and its derivative as a linear function of tangents."""
    return _linearized(fun, primals, has_aux, reverse=False)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result of `fun`, and a function from its cotangent to one for each of `primals`."""
    return _linearized(fun, primals, has_aux, reverse=True)


def checkpoint(
    fun: Function | None = None,
    *,
    prevent_cse: bool = True,
    policy: None = None,
    static_argnums: Argnums = (),
) -> Any:
    """Makes reverse mode keep only the arguments of `fun`, and compute the rest a second time."""
    if policy is not None:
        raise ArgumentError("checkpoint has no policies: apply it to the parts to compute again")
    if fun is None:
        return lambda fun: checkpoint(fun, static_argnums=static_argnums)
    static = [static_argnums] if isinstance(static_argnums, int) else static_argnums

    @wraps(fun)
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        traced = [i for i in range(len(args)) if i not in static and i - len(args) not in static]
        f = Flat(*fix_others(fun, traced, args, kwargs))
        results = flat.checkpoint(f, f.leaves)
        return f.results.unflatten(results)

    return recomputed
