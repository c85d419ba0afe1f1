"""Reductions, scans, softmax and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import working_type
from spvkit.api.numpy.manipulation import as_axis
from spvkit.onnx.ops.elementwise import divide
from spvkit.onnx.ops.shapes import sliced
from spvkit.onnx.registry import op
from spvkit.onnx.values import Value, converted, dtype_of, namespace, on_device, positions, rounds_once, widened
from spvkit.tensor.shapes import as_axes

Axes = tuple[int, ...]


def _reduction(name: str) -> Callable[[Callable[[Value, Axes], Value]], None]:
    """The body keeps the reduced axes, and may give a wider type."""

    def register(body: Callable[[Value, Axes], Value]) -> None:
        @op(f"Reduce{name}")
        def reduce(x: Value, axes: list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
            reduced = as_axes(axes or (() if noop_with_empty_axes else None), x.ndim)
            result = converted(body(widened(x), reduced), dtype_of(x))
            return result if keepdims else namespace(result).squeeze(result, reduced)

    return register


def _sum(x: Value, axes: Axes) -> Value:
    return x.sum(axes, keepdims=True)


def _count(x: Value, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _extreme(x: Value, axes: Axes, combine: str) -> Value:
    if _count(x, axes):
        return getattr(x, combine[:3])(axes, keepdims=True)
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    return sk.full(shape, dtype_of(x).identity(combine), dtype_of(x))


def _mean(x: Value, axes: Axes) -> Value:
    count = _count(x, axes)
    if dtype_of(x).is_integer and dtype_of(x).bits == 64 and count:
        # No type holds the sum, so the quotients and the remainders are summed apart.
        rest = _sum(x % count, axes)
        floor = _sum(x // count, axes) + rest // count
        return namespace(x).where((floor < 0) & (rest % count != 0), floor + 1, floor)
    return divide(_sum(x, axes), max(count, 1) if dtype_of(x).is_integer else count)


def _real(x: Value) -> Value:
    return converted(x, working_type(dtype_of(x)))


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    x = _real(on_device(x))
    top = _extreme(x, axes, "maximum")
    shift = sk.where(sk.isfinite(top), top, 0)
    return sk.log(_sum(sk.exp(x - shift), axes)) + shift


_reduction("Sum")(_sum)
_reduction("Mean")(_mean)
_reduction("Prod")(lambda x, axes: x.prod(axes, keepdims=True))
_reduction("Max")(lambda x, axes: _extreme(x, axes, "maximum"))
_reduction("Min")(lambda x, axes: _extreme(x, axes, "minimum"))
_reduction("L1")(lambda x, axes: _sum(abs(x), axes))
_reduction("L2")(lambda x, axes: namespace(x).sqrt(_sum(_real(x) ** 2, axes)))
_reduction("SumSquare")(lambda x, axes: _sum(x * x, axes))
_reduction("LogSum")(lambda x, axes: namespace(x).log(_sum(_real(x), axes)))
_reduction("LogSumExp")(_log_sum_exp)


def _search(name: str) -> None:
    @op(name)
    def search(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        find = getattr(sk, name.lower())
        position: Array = find(sk.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return (x.shape[axis] - 1 - position if select_last_index else position).astype(sk.int64)


def _scan(name: str, function: str) -> None:
    @op(name)
    def scan(x: Array, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Value:
        ordered = sk.flip(x, axis) if reverse else x
        totals = getattr(sk, function)(ordered, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
        totals = sliced(totals, axis, slice(x.shape[axis]))
        return sk.flip(totals, axis) if reverse else totals


def _along_an_axis(name: str, function: Callable[[Array, int], Array]) -> None:
    @op(name)
    def over_the_rest(x: Array, *, axis: int = 1) -> Array:
        """Until opset 13, all the axes from this one on count as one."""
        axis = as_axis(axis, x.ndim)
        return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), axis).reshape(x.shape)

    @op(name, since=13)
    def over_one(x: Array, *, axis: int = -1) -> Array:
        return function(x, axis)


def _log_softmax(x: Array, axis: int) -> Value:
    """The greatest element's 1 stays out of the sum, so that a probability near 1 keeps the digits of its logarithm."""
    shifted = widened(x) - _extreme(widened(x), (axis % x.ndim,), "maximum")
    ties = _sum(converted(shifted == 0, shifted.dtype), (axis,))
    rest = _sum(sk.where(shifted == 0, 0, sk.exp(shifted)), (axis,))
    return converted(shifted - sk.log1p(ties - 1 + rest), x.dtype)


def _hardmax(x: Array, axis: int) -> Array:
    return (sk.argmax(x, axis, keepdims=True) == positions(x.shape[axis], axis, x.ndim)).astype(x.dtype)


_search("ArgMax")
_search("ArgMin")
_scan("CumSum", "cumulative_sum")
_scan("CumProd", "cumulative_prod")
_along_an_axis("Softmax", lambda x, axis: sk.nn.softmax(x, axis))
_along_an_axis("LogSoftmax", _log_softmax)
_along_an_axis("Hardmax", _hardmax)


@op("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return a @ b


@op("Gemm")
@rounds_once
def gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    product = (a.mT if transA else a) @ widened(b.mT if transB else b)
    working = working_type(a.dtype)
    product = product if alpha == 1 else converted(product, working) * alpha
    return product if c is None or not beta else product + (c if beta == 1 else converted(c, working) * beta)


@op("Einsum")
def einsum(*operands: Array, equation: str) -> Value:
    return converted(sk.einsum(equation, *operands), operands[0].dtype)


@op("Det")
@rounds_once
def determinant(x: Array) -> Value:
    return sk.linalg.det(x)


@op("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, transposes: int, starts_with_rows: int) -> Array:
        x = sk.moveaxis(x, 0, -2) if starts_with_rows else x
        return x.mT if transposes and x.ndim > 1 else x

    return arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB) * alpha
