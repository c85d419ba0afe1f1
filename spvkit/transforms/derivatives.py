"""`grad`, `jvp`, `vjp`, `jacobian` and `hessian`, with JAX's arguments and meanings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array, as_result
from spvkit.api.array.trees import CONTAINERS, Dataclass, Node, Structure, flatten, leaves_like, unflatten
from spvkit.api.jit.jit import Jit, implicitly_jitted
from spvkit.api.state.tracer import call_untraced
from spvkit.base.errors import ArgumentError, DTypeError, ShapeError
from spvkit.compiler.options import Options
from spvkit.compiler.simplify import remove_dead_code
from spvkit.ir.core import Function, Region, Value
from spvkit.ir.types import Type
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.shapes import as_integers
from spvkit.transforms import jvp as forward
from spvkit.transforms.closure import closed
from spvkit.transforms.interpreter import is_inexact
from spvkit.transforms.registry import array_or_zeros
from spvkit.transforms.transpose import transpose
from spvkit.transforms.wrapping import as_tensor, transformed

_COTANGENTS = "a function's results and their cotangents"


class _Tree(NamedTuple):
    """The form of a function's arguments or of its result."""

    structure: Structure
    types: tuple[Type | None, ...]
    """Of each leaf. None stays None."""

    @classmethod
    def of(cls, tree: Any, what: str) -> tuple[_Tree, list[Value]]:
        """With the tensor of each leaf that is not None."""
        leaves: list[Any] = []
        structure = flatten(tree, leaves, CONTAINERS)
        values = [None if leaf is None else as_tensor(leaf, what) for leaf in leaves]
        return cls(structure, tuple(value.type if value else None for value in values)), list(filter(None, values))

    def build(self, arrays: Iterable[Any]) -> Any:
        remaining = iter(arrays)
        return unflatten(self.structure, (type and as_result(next(remaining)) for type in self.types))

    def like(self, tree: Any, what: str) -> list[Value]:
        """The tensors of a tree of tangents or cotangents. Those given for integers do not count."""
        values = []
        for type, leaf in zip(self.types, leaves_like(self.structure, tree, what), strict=True):
            if type and is_inexact(like := Value(type)):
                if (shape := tensor_of(value := as_tensor(leaf, what)).shape) != tensor_of(like).shape:
                    raise ShapeError(f"{what} must have the same shapes, not {tensor_of(like).shape} and {shape}")
                if value.dtype.is_complex and not like.dtype.is_complex:
                    raise DTypeError(f"{what} must have the same types, not {like.dtype} and {value.dtype}")
                values.append(tracing.tensor(leaf, like.dtype))
            elif type:
                values.append(tracing.tensor(array_or_zeros(None, Value(type))))
        return values


class _Differentiated(NamedTuple):
    arguments: _Tree
    inputs: list[Value]
    output: _Tree
    results: list[Value]
    aux: tuple[Any, ...]
    """Nothing, or the auxiliary data."""
    derivative: Any
    """The results' tangents, or the linear map to them from those of the inexact inputs."""

    def value(self) -> Any:
        return self.output.build(map(tracing.wrap, self.results))


def _differentiate(f: Any, primals: Sequence[Any], has_aux: bool, tangents: Any = None) -> _Differentiated:
    """In forward mode if there are tangents."""
    trace, (arguments, inputs) = tracing.current(), _Tree.of(tuple(primals), "an argument that is differentiated")
    active = list(filter(is_inexact, inputs))
    given = None if tangents is None else list(filter(is_inexact, arguments.like(tangents, "primals and tangents")))
    with trace.recording(active) as recording, trace.differentiated():
        body, stand_ins = recording.body, iter(recording.body.arguments)
        result = f(*arguments.build(tracing.wrap(next(stand_ins) if is_inexact(x) else x) for x in inputs))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise ArgumentError("with has_aux, the function must return a pair: its result, and the auxiliary data")
        result, *aux = result if has_aux else [result]
        output, body.yields = _Tree.of(result, "the result of a function that is differentiated")
        count = len(body.yields)
    rewrite = (
        partial(forward.linearize, body, active, count) if given is None else partial(forward.jvp, body, active, given)
    )
    values, derivative = call_untraced(rewrite, (), {})
    recording.resume(values)
    return _Differentiated(arguments, inputs, output, values[:count], tuple(aux), derivative)


def _cotangents(linear: Region, given: Sequence[Value], inputs: Sequence[Value], known: Any = ()) -> list[Array]:
    """One for each input. Integers get zeros."""
    found = iter(call_untraced(partial(transpose, linear, given, dict(known)), (), {}))
    return [array_or_zeros(next(found) if is_inexact(value) else None, value) for value in inputs]


def _chosen(f: Any, argnums: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, list[Any]]:
    """The function of the arguments that are differentiated alone, and those."""
    if any(not -len(arguments) <= at < len(arguments) for at in as_integers(argnums, "argnums")):
        raise ArgumentError(f"argnums is {argnums}, but the function was given {len(arguments)} positional arguments")
    positions = [at % len(arguments) for at in as_integers(argnums, "argnums")]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"argnums names an argument twice: {argnums}")
    primals, leaves = [arguments[at] for at in positions], list[Any]()
    flatten(primals, leaves, Dataclass)
    for leaf in leaves:
        # A node, such as a sparse tensor, may hold indices beside its values.
        values = _Tree.of(leaf, "an argument that is differentiated")[1]
        if values and not any(map(is_inexact, values)):
            raise DTypeError(f"only floats and complex numbers can be differentiated, not {_kind(leaf, values[0])}")

    def function(*own: Any) -> Any:
        replaced = dict(zip(positions, own, strict=True))
        return f(*(replaced.get(at, argument) for at, argument in enumerate(arguments)), **keywords)

    return function, primals


def _kind(leaf: Any, value: Value) -> str:
    if isinstance(leaf, Node):
        return f"a {type(leaf).__name__}; pass it as another argument"
    return f'{value.dtype}; write 1.0 for 1, or give a field of a dataclass metadata={{"static": True}}'


def _require_output(run: _Differentiated, name: str, holomorphic: bool) -> None:
    for value in run.results:
        if not is_inexact(value) or value.dtype.is_complex != holomorphic:
            wanted = "with holomorphic=True needs complex" if holomorphic else "needs real floating-point"
            advice = "; pass holomorphic=True, or use sk.vjp" * value.dtype.is_complex
            raise DTypeError(f"{name} {wanted} results, not {value.dtype}{advice}")
    if holomorphic and not all(value.dtype.is_complex for value in run.inputs):
        raise DTypeError(f"{name} with holomorphic=True needs complex arguments")


def _by_argument(argnums: Any, derivatives: tuple[Any, ...]) -> Any:
    return derivatives if np.ndim(argnums) else derivatives[0]


def _value_and_grad(f: Any, argnums: Any, has_aux: bool, holomorphic: bool, /, *arguments: Any, **keywords: Any) -> Any:
    run = _differentiate(*_chosen(f, argnums, arguments, keywords), has_aux)
    if run.output.structure or not run.results or tensor_of(run.results[0]).shape:
        found = (
            f"the shape {tensor_of(run.results[0]).shape}"
            if run.results and not run.output.structure
            else "another form"
        )
        raise ArgumentError(
            f"grad needs a function whose result is a scalar, but it has {found}; sum it, pass has_aux=True, or use "
            "sk.jacobian"
        )
    _require_output(run, "grad", holomorphic)
    cotangents = _cotangents(run.derivative, [tracing.tensor(1, run.results[0].dtype)], run.inputs)
    gradients = (own if is_inexact(x) else tracing.wrap(x) for own, x in zip(cotangents, run.inputs, strict=True))
    return (run.value(), *run.aux) if has_aux else run.value(), _by_argument(argnums, run.arguments.build(gradients))


def _grad(f: Any, argnums: Any, has_aux: bool, holomorphic: bool, /, *arguments: Any, **keywords: Any) -> Any:
    value, gradient = _value_and_grad(f, argnums, has_aux, holomorphic, *arguments, **keywords)
    return (gradient, value[1]) if has_aux else gradient


def grad(f: Callable[..., Any], argnums: Any = 0, has_aux: bool = False, holomorphic: bool = False) -> Jit:
    """The function that gives the gradient of `f`, whose result is a real scalar, by reverse mode.

    `argnums` is the position of the argument to differentiate, or a tuple of them. With `has_aux`, `f` returns
    `(scalar, aux)`, and the result is `(gradient, aux)`. With `holomorphic`, `f` is complex and analytic.
    """
    return transformed("grad", _grad, f, argnums, has_aux, holomorphic)


def value_and_grad(f: Callable[..., Any], argnums: Any = 0, has_aux: bool = False, holomorphic: bool = False) -> Jit:
    """As `grad`, but the function gives `(value, gradient)`, or `((value, aux), gradient)`."""
    return transformed("value_and_grad", _value_and_grad, f, argnums, has_aux, holomorphic)


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`f(*primals)`, and its derivative in the direction of the tangents, by forward mode. Any `aux` comes last."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise ArgumentError("jvp takes the primals and the tangents as tuples, with an item for each argument")
    return _jvp(f, tuple(primals), tuple(tangents), has_aux)


@implicitly_jitted("has_aux")
def _jvp(f: Any, primals: Any, tangents: Any, has_aux: bool) -> Any:
    run = _differentiate(f, primals, has_aux, tangents)
    return run.value(), run.output.build(map(array_or_zeros, run.derivative, run.results)), *run.aux


class _Transpose:
    """All of a pullback that is compiled in."""

    def __init__(self, run: _Differentiated, linear: Region) -> None:
        self.linear, self.output, self.arguments = linear, run.output, run.arguments
        self.jitted = Jit(self._apply, (), Options(), watch=False)

    def _apply(self, residuals: Sequence[Array], leaves: Sequence[Any]) -> Any:
        given = self.output.like(unflatten(self.output.structure, iter(leaves)), _COTANGENTS)
        own = self.linear.arguments[len(self.linear.arguments) - len(residuals) :]
        known = dict(zip(own, map(tracing.tensor, residuals), strict=True))
        inputs = [Value(type) for type in self.arguments.types if type]
        found = iter(_cotangents(self.linear, given, inputs, known))
        return [type and as_result(next(found)) for type in self.arguments.types]


class Pullback(Node):
    """Takes a cotangent for the function's result, and gives one for each of its arguments."""

    def __init__(self, transposed: _Transpose, residuals: Iterable[Array]) -> None:
        self.transposed, self.residuals = transposed, tuple(residuals)

    def __call__(self, cotangents: Any, /) -> Any:
        leaves = leaves_like(self.transposed.output.structure, cotangents, _COTANGENTS)
        return unflatten(self.transposed.arguments.structure, iter(self.transposed.jitted(self.residuals, leaves)))

    def _to_tree(self) -> tuple[_Transpose, dict[str, Any]]:
        return self.transposed, {str(at): residual for at, residual in enumerate(self.residuals)}

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> Pullback:
        return cls(static, parts.values())


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`f(*primals)`, and a function from its cotangent to a tuple with those of the primals. Any `aux` comes last."""
    return _vjp(f, primals, has_aux)


@implicitly_jitted("has_aux")
def _vjp(f: Any, primals: Any, has_aux: bool) -> Any:
    run = _differentiate(f, primals, has_aux)
    remove_dead_code(Function("", run.derivative))
    linear, residuals = closed(run.derivative)
    return run.value(), Pullback(_Transpose(run, linear), map(tracing.wrap, residuals)), *run.aux


def _basis(values: Sequence[Value]) -> list[Array]:
    """The rows of an identity matrix over all their elements, as a stack for each."""
    shapes = [tensor_of(value).shape for value in values]
    count = sum(sizes := list(map(prod, shapes)))
    blocks = (sk.eye(count, size, -sum(sizes[:at]), values[at].dtype) for at, size in enumerate(sizes))
    return [block.reshape(count, *shape) for block, shape in zip(blocks, shapes, strict=True)]


def _blocks(stack: Array, values: Sequence[Value]) -> Iterable[Array]:
    """The part of the stack that belongs to each value, with that value's axes in front."""
    for value in values:
        yield stack[: tensor_of(value).size].reshape((*tensor_of(value).shape, *stack.shape[1:]))
        stack = stack[tensor_of(value).size :]


def _jacobian(f: Any, argnums: Any, has_aux: bool, holomorphic: bool, /, *arguments: Any, **keywords: Any) -> Any:
    run = _differentiate(*_chosen(f, argnums, arguments, keywords), has_aux)
    _require_output(run, "jacobian", holomorphic)

    def row(*given: Array) -> list[Array]:
        return _cotangents(run.derivative, list(map(tracing.tensor, given)), run.inputs)

    stacks = [list(_blocks(stack, run.results)) for stack in sk.vmap(row)(*_basis(run.results))] if run.results else []
    rows = (run.arguments.build(stack[at] for stack in stacks) for at in range(len(run.results)))
    result = run.output.build(_by_argument(argnums, each) for each in rows)
    return (result, *run.aux) if has_aux else result


def jacobian(f: Callable[..., Any], argnums: Any = 0, has_aux: bool = False, holomorphic: bool = False) -> Jit:
    """The function that gives all of the derivatives of `f`, by reverse mode. The result's axes come first."""
    return transformed("jacobian", _jacobian, f, argnums, has_aux, holomorphic)


def _hessian(f: Any, argnums: Any, has_aux: bool, holomorphic: bool, /, *arguments: Any, **keywords: Any) -> Any:
    function, primals = _chosen(f, argnums, arguments, keywords)
    tree, inputs = _Tree.of(tuple(primals), "an argument that is differentiated")
    if not holomorphic and any(value.dtype.is_complex for value in inputs):
        raise DTypeError("hessian needs real arguments, or holomorphic=True")
    every = tuple(range(len(primals))) if np.ndim(argnums) else 0
    first, runs = partial(_jacobian, function, every, has_aux, holomorphic), []

    def column(*tangents: Array) -> Any:
        run = _differentiate(first, primals, has_aux, tree.build(tangents))
        runs.append(run)
        return list(map(array_or_zeros, run.derivative, run.results)), run.aux

    stacks, aux = sk.vmap(column, out_axes=(0, None))(*_basis(inputs))

    def by_input(stack: Array) -> Any:
        own = stack.ndim - 1
        moved = (sk.moveaxis(x, range(x.ndim - own, x.ndim), range(own)) for x in _blocks(stack, inputs))
        return _by_argument(argnums, tree.build(moved))

    result = runs[0].output.build(map(by_input, stacks))
    return (result, *aux) if has_aux else result


def hessian(f: Callable[..., Any], argnums: Any = 0, has_aux: bool = False, holomorphic: bool = False) -> Jit:
    """The function that gives the second derivatives of `f`, by forward mode over reverse mode."""
    return transformed("hessian", _hessian, f, argnums, has_aux, holomorphic)
