"""Losses, and the other functions that training needs."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import in_range, require
from spvkit.api.numpy.creation import as_array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, DTypeError, ShapeError
from spvkit.nn.activations import log_softmax
from spvkit.nn.operands import real_result_type, shaped, widened
from spvkit.tensor.shapes import as_integer
from spvkit.tensor.trace import require_eager


def _reduced(losses: Array, reduction: str, dtype: DType, count: Any = None) -> Array:
    """`count` is what a mean divides by, if not by the number of losses."""
    if reduction not in ("none", "mean", "sum"):
        raise BadValueError(f'reduction must be "none", "mean" or "sum", not {reduction!r}')
    if reduction != "none":
        losses = sk.sum(losses) / (1 if reduction == "sum" else losses.size if count is None else count)
    return sk.astype(losses, dtype, copy=False)


def _is_class(labels: Array, classes: int) -> Array:
    """Along a new last axis. A label that is no class is a fault."""
    checked = in_range(labels, 0, classes, "index", "the class {} is out of bounds for {} classes")
    return sk.equal(sk.astype(checked, sk.int32)[..., None], iota(classes))


@fused("x", "target", "weight")
def cross_entropy(
    x: Any,
    /,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """`-sum(weight * target * log_softmax(x))` over the classes. x is (C,) or (N, C, ...).

    `target` has probabilities in the shape of x, or integer classes without the axis C. Then the mean divides by the
    weights of those classes, and leaves out the targets that equal `ignore_index`.
    """
    x, target, dtype = tracing.traced(x), tracing.traced(target), real_result_type(x)
    if not x.ndim:
        raise ShapeError("cross_entropy needs an input with an axis of classes")
    require((label_smoothing >= 0) & (label_smoothing <= 1), "label_smoothing must be from 0 to 1")
    axis = min(x.ndim - 1, 1)
    surprise, classes = -sk.moveaxis(log_softmax(widened(x, dtype), axis), axis, -1), x.shape[axis]
    weights = sk.ones((), surprise.dtype) if weight is None else widened(shaped(weight, (classes,), "weight"), dtype)
    is_kept, count = None, None
    if target.dtype.is_float:
        chances = sk.moveaxis(widened(shaped(target, x.shape, "a target of probabilities"), dtype), axis, -1)
        losses = sk.sum(chances * weights * surprise, -1)
    elif target.dtype.is_integer:
        is_kept = shaped(target, surprise.shape[:-1], "a target of classes") != ignore_index
        is_target = _is_class(sk.where(is_kept, target, 0), classes) & is_kept[..., None]
        losses = sk.sum(sk.where(is_target, weights * surprise, 0), -1)
        count = sk.sum(sk.astype(is_kept, weights.dtype) if weight is None else sk.where(is_target, weights, 0))
    else:
        raise DTypeError(f"the target of cross_entropy must be of integers or of floats, not {target.dtype}")
    if isinstance(label_smoothing, Array) or label_smoothing:
        even = sk.mean(weights * surprise, -1)
        losses = (1 - label_smoothing) * losses + label_smoothing * (
            even if is_kept is None else sk.where(is_kept, even, 0)
        )
    return _reduced(losses, reduction, dtype, count)


@fused("x", "target", "weight")
def mse_loss(x: Any, /, target: Any, *, reduction: str = "mean", weight: Any = None) -> Array:
    """`weight * (x - target)**2`. With weights, the mean divides by their sum."""
    dtype = real_result_type(x, target)
    squares = sk.square(widened(x, dtype) - widened(target, dtype))
    if weight is None:
        return _reduced(squares, reduction, dtype)
    weights = widened(shaped(weight, squares.shape, "weight"), dtype)
    return _reduced(squares * weights, reduction, dtype, sk.sum(weights))


@fused("x", "target", "weight", "pos_weight")
def binary_cross_entropy_with_logits(
    x: Any, /, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Array:
    """`-weight * (pos_weight * target * log(sigmoid(x)) + (1 - target) * log(sigmoid(-x)))`."""
    x = widened(x, dtype := real_result_type(x))
    target = widened(shaped(target, x.shape, "the target"), dtype)
    positive = target if pos_weight is None else target * widened(pos_weight, dtype)
    losses = positive * sk.logaddexp(-x, 0) + (1 - target) * sk.logaddexp(x, 0)
    return _reduced(losses if weight is None else losses * widened(weight, dtype), reduction, dtype)


def one_hot(x: Any, /, num_classes: int = -1) -> Array:
    """`int64` along a new last axis: 1 at each class of x, else 0. By default the greatest class is the last."""
    x, classes = as_array(x), as_integer(num_classes, "num_classes")
    if not x.dtype.is_integer:
        raise DTypeError(f"one_hot takes integer classes, not {x.dtype}")
    if classes == -1:
        require_eager("one_hot's result", "give num_classes")
        classes = int(sk.max(x)) + 1
    if classes < 1:
        raise BadValueError("one_hot needs at least one class")
    return _one_hot(x, classes)


@fused("x")
def _one_hot(x: Any, classes: int) -> Array:
    return sk.astype(_is_class(x, classes), sk.int64)


def dropout(x: Any, /, p: float = 0.5, training: bool = True, *, rng: Any = None) -> Array:
    """Each element is 0 with the probability `p`, and otherwise divided by `1 - p`.

    It draws from the generator `rng`, or else from that of `sk.random`. Unless `training`, it gives x.
    """
    array = as_array(x)
    require((p >= 0) & (p <= 1), "the probability of dropout must be from 0 to 1")
    if not training or (type(p) in (int, float) and not p):
        return array
    return _dropped(array, (sk.random if rng is None else rng).random(array.shape, sk.float32), p)


@fused("x", "draws", "p")
def _dropped(x: Any, draws: Any, p: Any) -> Array:
    dtype = real_result_type(x)
    return sk.astype(sk.where(draws >= p, widened(x, dtype) / (1 - p), 0), dtype, copy=False)
