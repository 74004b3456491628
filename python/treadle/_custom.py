"""Functions with derivatives of the user's own."""

import contextlib
import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

from treadle._core import PyTreeDef, flat
from treadle._errors import ArgumentError
from treadle._flat import Flat, Function, fix_others, is_traced, leaves_like, pair
from treadle._jit import parameters
from treadle.tree_util import broadcast_prefix, tree_flatten, tree_leaves, tree_map


def _closed_over(fixed: list[Any], *rules: Any) -> list[Any]:
    """The traced arrays that rules may use besides their arguments."""
    values = list(fixed)
    for rule in rules:
        for cell in getattr(rule, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # The variable is not yet set.
                if is_traced(cell.cell_contents):
                    values.append(cell.cell_contents)
    return [leaf for leaf in tree_leaves(values) if is_traced(leaf)]


def _derivatives_like(treedef: PyTreeDef, tree: Any, what: str) -> list[Any]:
    """The leaves of `tree`, in which None stands for zeros."""
    skeleton = treedef.unflatten(range(treedef.num_leaves))
    try:
        return broadcast_prefix(tree, skeleton, lambda part: part is None)
    except ArgumentError as error:
        raise ArgumentError(f"{what} must nest like {treedef}, but {error}") from None


class _Custom:
    def __init__(
        self, fun: Function, nondiff_argnums: Sequence[int] = (), nondiff_argnames: Any = ()
    ) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun = fun
        self.name = getattr(fun, "__name__", "a function")
        self.nondiff_argnums = sorted(set(parameters(fun, nondiff_argnums, nondiff_argnames)[0]))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(ValueError):  # A built-in function may have no signature.
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise TypeError(f"{self.name} has a rule, so it cannot take {[*kwargs]} by name only")
        varying = [i for i in range(len(args)) if i not in self.nondiff_argnums]
        f = Flat(*fix_others(self.fun, varying, args, {}))
        results = self._apply(f, args, varying, [args[i] for i in self.nondiff_argnums])
        return f.results.unflatten(results)

    def _apply(self, f: Flat, args: Any, varying: list[int], fixed: list[Any]) -> list[Any]:
        raise NotImplementedError

    def _values(self, f: Flat, value: Any) -> list[Any]:
        return leaves_like(f.results, value, f"the result of the rule of {self.name}", "its own")


class custom_jvp(_Custom):
    """A function whose derivative, in both modes, is the rule given to `defjvp`."""

    jvp: Function | None = None

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(*nondiff_args, primals, tangents)` gives the result and its tangent."""
        self.jvp = jvp
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """One `rule(tangent, result, *primals)` for each argument, or None."""

        def total(primals: Any, tangents: Any) -> tuple[Any, Any]:
            result = self(*primals)
            rules = zip(jvps, tangents, strict=True)
            terms = [rule(tangent, result, *primals) for rule, tangent in rules if rule]
            add = functools.partial(tree_map, lambda a, b: a + b)
            return result, functools.reduce(add, terms) if terms else None

        self.defjvp(total)

    def _apply(self, f: Flat, args: Any, varying: list[int], fixed: list[Any]) -> list[Any]:
        def rule(primals: list[Any], tangents: list[Any]) -> tuple[Any, Any]:
            if self.jvp is None:
                raise ArgumentError(f"{self.name} has no derivative yet: give it one with defjvp")
            given = self.jvp(*fixed, *map(f.arguments.unflatten, (primals, tangents)))
            value, tangent = pair(given, f"the rule of {self.name}", "a result and its tangent")
            what = f"the tangent of {self.name}"
            return self._values(f, value), _derivatives_like(f.results, tangent, what)

        return flat.custom_jvp(self.name, f, rule, f.leaves, _closed_over(fixed, self.jvp))


class custom_vjp(_Custom):
    """A function whose derivative, in reverse mode only, is the pair given to `defvjp`."""

    fwd: Function | None = None
    bwd: Function | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd` takes the function's arguments, and gives its result and residuals.

        `bwd(*nondiff_args, residuals, cotangent)` gives a cotangent for each other argument.
        """
        self.fwd, self.bwd = fwd, bwd

    def _apply(self, f: Flat, args: Any, varying: list[int], fixed: list[Any]) -> list[Any]:
        def rule(primals: list[Any]) -> tuple[Any, Any, Function]:
            fwd, bwd = self.fwd, self.bwd
            if fwd is None or bwd is None:
                raise ArgumentError(f"{self.name} has no derivative yet: give it one with defvjp")
            given = fix_others(fwd, varying, args, {})[0](*f.arguments.unflatten(primals))
            value, saved = pair(given, f"the rule of {self.name}", "a result and residuals")
            leaves, nesting = tree_flatten(saved)

            def backward(residuals: list[Any], cotangents: list[Any]) -> list[Any]:
                computed = iter(residuals)
                kept = nesting.unflatten(next(computed) if is_traced(x) else x for x in leaves)
                pulled = bwd(*fixed, kept, f.results.unflatten(cotangents))
                if not isinstance(pulled, tuple | list):
                    raise ArgumentError(
                        f"the way back of {self.name} must give a tuple, with a cotangent for each "
                        f"of its {len(varying)} arguments"
                    )
                what = f"the cotangents of {self.name}"
                return _derivatives_like(f.arguments, tuple(pulled), what)

            return self._values(f, value), [x for x in leaves if is_traced(x)], backward

        closure = _closed_over(fixed, self.fwd, self.bwd)
        return flat.custom_vjp(self.name, f, rule, f.leaves, closure)
