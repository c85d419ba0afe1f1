"""Branches and loops that depend on arrays. The data stays on the device; the host reads only the predicate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.arguments import array_dtype, common_device, is_number
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import is_scalar, is_weak
from spvkit.api.array.trees import Structure, flatten, leaf_names, ordered_like, unflatten
from spvkit.api.state.watch import without_changes
from spvkit.base import dtypes
from spvkit.base.dtypes import DEFAULTS, OF_PYTHON, DType
from spvkit.base.errors import ArgumentError, CompileError, DTypeError, ShapeError
from spvkit.base.promotion import promote_weak
from spvkit.ir.control_ops import IF, WHILE
from spvkit.ir.core import Region, Value
from spvkit.tensor.opaque_ops import ITEM
from spvkit.tensor.trace import active_trace


def cond(predicate: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], /, *operands: Any) -> Any:
    """`true_fn(*operands)` if the predicate holds, else `false_fn(*operands)`.

    Under jit both are traced, and must give the same nesting, shapes and types.
    """
    _require_functions("cond", true_fn, false_fn)
    _require_predicate(predicate, "the predicate of cond")
    trace = active_trace()
    if not trace or is_number(predicate):
        taken: list[Any] = []
        structure = flatten((true_fn if predicate else false_fn)(*operands), taken)
        # As from a branch on the device, the results are new arrays.
        return unflatten(structure, (sk.copy(leaf) if type(leaf) is Array else leaf for leaf in taken))
    condition, arms = _condition(predicate), (Region(), Region())
    leaves: tuple[list[Any], list[Any]] = [], []
    structures: list[Structure] = []
    for arm, function, own in zip(arms, (true_fn, false_fn), leaves, strict=True):
        with trace.inside(arm):
            result = without_changes(trace, function, operands, operands)
            structures.append(flatten(ordered_like(structures[0], result) if structures else result, own))
    _require_structure(structures[0], structures[1], "the functions of cond")
    for name, *pair in zip(leaf_names(structures[0], "result"), *leaves, strict=True):
        if pair[0] is not None or pair[1] is not None:
            dtype = _alike(pair[0], pair[1], f"cond's {name}", ("where the predicate holds", "where it does not"))
            for arm, leaf in zip(arms, pair, strict=True):
                with trace.inside(arm):
                    arm.yields.append(tracing.tensor(leaf, dtype))
    results = _in_place_of(leaves[0], trace.create(IF, [condition], {}, arms))
    for at, both in enumerate(zip(*leaves, strict=True)):
        if all(is_scalar(leaf) and is_weak(leaf) for leaf in both):
            # Python numbers keep their digits.
            results[at] = sk.where(tracing.traced(predicate).reshape(()), *both)
    return unflatten(structures[0], iter(results))


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any, /) -> Any:
    """Repeats `state = body_fn(state)` while `cond_fn(state)`. Shapes and types stay as they are in `init`.

    The loop works on its own copy of `init`, whose Python numbers become arrays.
    """
    _require_functions("while_loop", cond_fn, body_fn)
    leaves: list[Any] = []
    structure = flatten(init, leaves)
    trace, names = active_trace(), leaf_names(structure, "state")
    device = None if trace else common_device(leaves)

    def owned(leaf: Any, dtype: DType | None = None) -> Array:
        if trace and not isinstance(leaf, np.generic):
            return tracing.wrap(tracing.tensor(leaf, dtype))
        return sk.asarray(leaf, dtype, device=device)

    def called(function: Callable[[Any], Any], state: Sequence[Any]) -> Any:
        tree = unflatten(structure, iter(state))
        return without_changes(trace, function, [tree]) if trace else function(tree)

    def holds(state: Sequence[Any]) -> Any:
        _require_predicate(predicate := called(cond_fn, state), "the result of cond_fn")
        return predicate

    def iteration(state: Sequence[Any]) -> list[Any]:
        after: list[Any] = []
        result = ordered_like(structure, called(body_fn, state))
        _require_structure(structure, flatten(result, after), "init and body_fn")
        for at, (name, old, new) in enumerate(zip(names, state, after, strict=True)):
            if old is not None or new is not None:
                after[at] = owned(new, _alike(old, new, f"while_loop's {name}", ("before an iteration", "after it")))
                if not trace and new is not old:
                    # The next iteration may write to it, which no other array must see.
                    after[at] = sk.copy(after[at])
        return after

    state = [leaf if leaf is None else sk.copy(owned(leaf)) for leaf in leaves]
    if not trace:
        while holds(state):
            state = iteration(state)
        return unflatten(structure, iter(state))
    firsts = [tracing.tensor(leaf) for leaf in state if leaf is not None]
    test, body = (Region([Value(first.type) for first in firsts]) for _ in range(2))
    with trace.inside(test):
        tested = _in_place_of(state, test.arguments)
        test.yields = [_condition(holds(tested))]
        if [leaf.storage.value for leaf in tested if leaf is not None] != test.arguments:
            raise CompileError("under jit, cond_fn cannot write to the loop's state; do that in body_fn")
    with trace.inside(body):
        body.yields = [
            tracing.tensor(leaf) for leaf in iteration(_in_place_of(state, body.arguments)) if leaf is not None
        ]
    return unflatten(structure, iter(_in_place_of(state, trace.create(WHILE, firsts, {}, [test, body]))))


def _condition(predicate: Any) -> Value:
    return tracing.apply(ITEM, tracing.tensor(tracing.traced(predicate).reshape(()), dtypes.bool))


def _in_place_of(leaves: Sequence[Any], values: Sequence[Value]) -> list[Any]:
    """None stays, and is not carried."""
    arrays = map(tracing.wrap, values)
    return [leaf if leaf is None else next(arrays) for leaf in leaves]


def _alike(first: Any, second: Any, what: str, when: tuple[str, str]) -> DType:
    """The type of two leaves that stand for each other. A Python number takes that of the array."""
    (a, a_is_weak), (b, b_is_weak) = _type_of(first, what), _type_of(second, what)
    shapes = [getattr(leaf, "shape", ()) for leaf in (first, second)]
    if shapes[0] != shapes[1]:
        raise ShapeError(f"{what} has the shape {shapes[0]} {when[0]}, but {shapes[1]} {when[1]}; it must keep one")
    if a is b or (b_is_weak and promote_weak(a, b) is a):
        return a
    if a_is_weak and promote_weak(b, a) is b:
        return b
    raise DTypeError(f"{what} is {a} {when[0]}, but {b} {when[1]}; cast one of them")


def _type_of(leaf: Any, what: str) -> tuple[DType, bool]:
    leaf = tracing.as_python_number(leaf)
    if type(leaf) in OF_PYTHON:
        return DEFAULTS[type(leaf)], True
    if not isinstance(leaf, Array | np.ndarray | np.generic):
        raise ArgumentError(f"{what} must be an array or a number, not {type(leaf).__name__}")
    return array_dtype(leaf, what), tracing.is_weak_operand(leaf)


def _require_functions(name: str, *functions: Any) -> None:
    for function in functions:
        if not callable(function):
            raise ArgumentError(
                f"{name} takes functions, not {type(function).__name__}; to choose arrays, use sk.where"
            )


def _require_predicate(predicate: Any, what: str) -> None:
    _type_of(predicate, what)
    if getattr(predicate, "size", 1) != 1:
        raise ShapeError(f"{what} must have one element, but has the shape {predicate.shape}; use sk.any or sk.all")


def _require_structure(first: Structure, second: Structure, what: str) -> None:
    if first != second:
        a, b = (
            unflatten(s, iter(leaf_names(s, "x"))) if not s or s.static is None else s.static for s in (first, second)
        )
        raise ArgumentError(f"{what} must give the same nesting of tuples, lists and dicts, not {a!r} and {b!r}")
