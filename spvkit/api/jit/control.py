"""Branches and loops that depend on arrays. The data stays on the device; the host reads only the predicate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.arguments import array_dtype, common_device, is_number
from spvkit.api.array.array import Array, as_result
from spvkit.api.array.traced_numbers import is_scalar, is_weak, known
from spvkit.api.array.trees import CONTAINERS, flatten, leaf_names, leaves_like, unflatten
from spvkit.api.jit.jit import implicitly_jitted
from spvkit.api.state.watch import without_changes
from spvkit.base import dtypes
from spvkit.base.dtypes import DEFAULTS, OF_PYTHON, DType
from spvkit.base.errors import ArgumentError, CompileError, DTypeError, ShapeError
from spvkit.base.promotion import promote, promote_weak
from spvkit.ir.control_ops import IF, WHILE
from spvkit.ir.core import Region, Value
from spvkit.ir.types import tensor_type
from spvkit.tensor.opaque_ops import ITEM, SCAN_LOOP
from spvkit.tensor.shapes import as_shape, require_int32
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
        structure = flatten((true_fn if predicate else false_fn)(*operands), taken, CONTAINERS)
        # As from a branch on the device, the results are new arrays.
        return unflatten(structure, (sk.copy(leaf) if type(leaf) is Array else leaf for leaf in taken))
    condition, arms = _condition(predicate), (Region(), Region())
    leaves: list[list[Any]] = [[]]
    with trace.inside(arms[0]):
        structure = flatten(without_changes(trace, true_fn, operands, operands), leaves[0], CONTAINERS)
    with trace.inside(arms[1]):
        result = without_changes(trace, false_fn, operands, operands)
        leaves.append(leaves_like(structure, result, "the results of cond's functions"))
    for name, *pair in zip(leaf_names(structure, "result"), *leaves, strict=True):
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
    return unflatten(structure, iter(results))


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any, /) -> Any:
    """Repeats `state = body_fn(state)` while `cond_fn(state)`. Shapes and types stay as they are in `init`.

    The loop works on its own copy of `init`, whose Python numbers become arrays.
    """
    _require_functions("while_loop", cond_fn, body_fn)
    leaves: list[Any] = []
    structure = flatten(init, leaves, CONTAINERS)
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
        after = leaves_like(structure, called(body_fn, state), "init and the result of body_fn")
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


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Repeats `carry, y = f(carry, x)` for each row x of `xs`, from `init`. Gives the last carry and the stacked ys.

    `xs` may be None if `length` is given. With `reverse`, the last row comes first. `f` is traced once, and the loop
    never waits for the device.
    """
    _require_functions("scan", f)
    length = None if length is None else as_shape(known(length))[0]
    result: tuple[Any, Any] = _scan(f, init, xs, length, bool(reverse))
    return result


@implicitly_jitted("length", "reverse")
def _scan(f: Callable[..., Any], init: Any, xs: Any, length: int | None, reverse: bool) -> tuple[Any, Any]:
    trace, state, given = tracing.current(), list[Any](), list[Any]()
    carry_structure, xs_structure = flatten(init, state, CONTAINERS), flatten(xs, given, CONTAINERS)
    names = leaf_names(carry_structure, "carry")
    types = [None if x is None else _type_of(x, f"scan's {name}")[0] for x, name in zip(state, names, strict=True)]
    stacks = [x for x in given if x is not None]
    length = _common_length(stacks, length)
    while True:
        firsts = [tracing.tensor(x, dtype) for x, dtype in zip(state, types, strict=True) if x is not None]
        rows = [Value(tensor_type(array_dtype(stack, "scan's xs"), stack.shape[1:])) for stack in stacks]
        with trace.inside(Region([*(Value(first.type) for first in firsts), *rows])) as body:
            before, row = _in_place_of(state, body.arguments), _in_place_of(given, rows)
            trees = unflatten(carry_structure, iter(before)), unflatten(xs_structure, iter(row))
            if not isinstance(result := without_changes(trace, f, trees), tuple | list) or len(result) != 2:
                raise ArgumentError("the function given to scan must return a pair: the next carry, and an output")
            after, ys = leaves_like(carry_structure, result[0], "init and the carry that f returns"), list[Any]()
            if types != (types := list(map(_carried_type, state, types, after))):
                continue
            for name, old, new in zip(names, before, after, strict=True):
                if old is not None or new is not None:
                    dtype = _alike(old, new, f"scan's {name}", ("before a step", "after it"))
                    body.yields.append(tracing.tensor(new, dtype))
            ys_structure = flatten(result[1], ys, CONTAINERS)
            body.yields += [tracing.tensor(y, _type_of(y, "scan's output")[0]) for y in ys if y is not None]
            now = [x.storage.value for x in row if x is not None]
            written = [(stack, new) for stack, old, new in zip(stacks, rows, now, strict=True) if new is not old]
            body.yields += [new for _, new in written]
        break
    attributes = {"length": length, "carried": len(firsts), "reverse": reverse}
    results = trace.create(SCAN_LOOP, [*firsts, *map(tracing.tensor, stacks)], attributes, [body])
    for (stack, _), new in zip(reversed(written), reversed(results), strict=False):
        tracing.writable(stack)[...] = tracing.wrap(new)
    last = unflatten(carry_structure, map(as_result, _in_place_of(state, results)))
    return last, unflatten(ys_structure, iter(_in_place_of(ys, results[len(firsts) :])))


def _common_length(stacks: Sequence[Any], length: int | None) -> int:
    if not all(getattr(stack, "shape", ()) for stack in stacks):
        raise ShapeError("scan takes rows of its xs, so each must be an array with at least one axis")
    lengths = [*(stack.shape[0] for stack in stacks), *([] if length is None else [length])]
    if not lengths or any(other != lengths[0] for other in lengths):
        raise ShapeError(f"scan needs one length, from its xs or from `length`, but has {sorted({*lengths}) or 'none'}")
    require_int32(lengths[0], "scan")
    return lengths[0]


def _carried_type(first: Any, dtype: DType | None, after: Any) -> DType | None:
    """A Python number takes the type that a step gives it."""
    if dtype is None or after is None or not tracing.is_weak_operand(first):
        return dtype
    return promote(dtype, _type_of(after, "scan's carry")[0], widens_signs=True)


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
