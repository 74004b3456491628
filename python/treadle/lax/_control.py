"""Loops and branches that stay on the device."""

from collections.abc import Sequence
from typing import Any

from treadle._core import PyTreeDef, flat
from treadle._errors import ArgumentError
from treadle._flat import Flat, Function, leaf_names, leaves_like, pair
from treadle._transforms import vmap
from treadle.tree_util import tree_flatten, tree_leaves, tree_map

__all__ = [
    "associative_scan",
    "cond",
    "fori_loop",
    "map",
    "scan",
    "stop_gradient",
    "switch",
    "while_loop",
]


def _next_carry(loop: str, carry: PyTreeDef, given: Any) -> list[Any]:
    return leaves_like(carry, given, f"the carry that the body of {loop} gives", "the first")


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Steps `f(carry, x) -> (carry, y)` along the first axis of `xs`.

    Gives the last carry and the stacked `y`. With `checkpoint`, the gradient needs memory only in
    the square root of the length, and runs each step twice. `unroll` has no effect.
    """
    carries, carry = tree_flatten(init)
    sequences, element = tree_flatten(xs)
    nestings = []

    def step(present: list[Any], elements: list[Any]) -> tuple[list[Any], list[Any]]:
        given = f(carry.unflatten(present), element.unflatten(elements))
        following, output = pair(given, "the body of scan", "the next carry and an output or None")
        outputs, nesting = tree_flatten(output)
        nestings.append(nesting)
        return _next_carry("scan", carry, following), outputs

    options = length, bool(reverse), bool(checkpoint)
    last, stacked = flat.scan(step, carries, sequences, *options, leaf_names(carry))
    return carry.unflatten(last), nestings[-1].unflatten(stacked)


def map(f: Function, xs: Any, *, batch_size: int | None = None) -> Any:
    """Applies `f` along the first axis of `xs`, to one element or one batch after the other."""
    if batch_size is None:
        return scan(lambda _, x: (None, f(x)), None, xs)[1]
    from treadle.numpy import concatenate

    batches, rest = divmod(tree_leaves(xs)[0].shape[0], batch_size)
    whole = batches * batch_size
    split = tree_map(lambda x: x[:whole].reshape(batches, batch_size, *x.shape[1:]), xs)
    ys = tree_map(lambda y: y.reshape(whole, *y.shape[2:]), map(vmap(f), split))
    if rest == 0:
        return ys
    return tree_map(lambda *ys: concatenate(ys), ys, vmap(f)(tree_map(lambda x: x[whole:], xs)))


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Applies `body_fun` while `cond_fun` holds. It has no derivative in reverse mode."""
    carries, carry = tree_flatten(init_val)
    last = flat.while_loop(
        lambda present: cond_fun(carry.unflatten(present)),
        lambda present: _next_carry("while_loop", carry, body_fun(carry.unflatten(present))),
        carries,
        leaf_names(carry),
    )
    return carry.unflatten(last)


def fori_loop(
    lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: int | bool | None = None
) -> Any:
    """Applies `body_fun(i, value)` over a range. With traced bounds it is a `while_loop`."""
    carries, carry = tree_flatten(init_val)

    def step(i: Any, present: list[Any]) -> list[Any]:
        return _next_carry("fori_loop", carry, body_fun(i, carry.unflatten(present)))

    return carry.unflatten(flat.fori_loop(lower, upper, step, carries, leaf_names(carry)))


def _branch(run: Function, functions: Sequence[Function], operands: Any, operand: Any) -> Any:
    if operand is not ...:
        if operands:
            raise TypeError("give operands by position, or one by name, but not both")
        operands = (operand,)
    if not all(callable(function) for function in functions):
        raise TypeError(f"the branches must be functions, but got {functions}")
    branches = [Flat(function, operands) for function in functions]

    def checked(branch: Flat) -> Function:
        def call(leaves: list[Any]) -> list[Any]:
            results = branch(leaves)
            for other in branches:
                if getattr(other, "results", branch.results) != branch.results:
                    raise ArgumentError(
                        f"the results of all branches must nest alike, but one gives "
                        f"{other.results} and another {branch.results}"
                    )
            return results

        return call

    results = run(
        [checked(branch) for branch in branches],
        tree_leaves(operands),
        lambda position: leaf_names(branches[0].results)(position),
    )
    return branches[0].results.unflatten(results)


def cond(
    pred: Any, true_fun: Function, false_fun: Function, *operands: Any, operand: Any = ...
) -> Any:
    """Applies one of two functions to the operands. Both are traced, but only one runs."""
    return _branch(
        lambda both, *rest: flat.cond(pred, *both, *rest), (true_fun, false_fun), operands, operand
    )


def switch(index: Any, branches: Sequence[Function], *operands: Any, operand: Any = ...) -> Any:
    """Applies the function numbered `index`, or else the nearest, to the operands."""
    return _branch(lambda *rest: flat.switch(index, *rest), tuple(branches), operands, operand)


def associative_scan(fn: Function, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """The running results of an associative `fn`, which must work element-wise along `axis`."""
    leaves, nesting = tree_flatten(elems)

    def combine(earlier: list[Any], later: list[Any]) -> list[Any]:
        given = fn(nesting.unflatten(earlier), nesting.unflatten(later))
        return leaves_like(nesting, given, "the result of the operator", "the elements")

    return nesting.unflatten(flat.associative_scan(combine, leaves, bool(reverse), axis))


def stop_gradient(x: Any) -> Any:
    """The tree `x`, which derivatives take for a constant."""
    return tree_map(flat.stop_gradient, x)
