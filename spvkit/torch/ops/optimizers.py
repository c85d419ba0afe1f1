"""The optimizers with `fused=True`. Each parameter's step is one op, whose rate and other numbers are run-time ones."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.torch.table import LIBRARY, decomposition, rule, typed, widened

_OWN_ARGUMENTS = {
    "adam": "Tensor(c!) mean, Tensor(d!) square, Tensor(e!)? greatest, Tensor step, "
    "Scalar beta1, Scalar beta2, Scalar eps, bool is_decoupled",
    "adagrad": "Tensor(c!) total, Tensor step, Scalar lr_decay, Scalar eps",
    "sgd": "Tensor(c!)? velocity, Scalar momentum, Scalar dampening, bool nesterov, bool is_first_step",
}
for _name, _arguments in _OWN_ARGUMENTS.items():
    for _overload, _kind in ("", "Scalar"), (".tensor_lr", "Tensor"):
        LIBRARY.define(
            f"{_name}_{_overload}(Tensor(a!) x, Tensor(b!) grad, {_arguments}, *, {_kind} lr, Scalar weight_decay, "
            "bool maximize, Tensor? grad_scale=None, Tensor? found_inf=None) -> ()"
        )


def _each(name: str, *lists: list[Any], **options: Any) -> None:
    """A list is empty if the optimizer keeps no such state."""
    op = getattr(getattr(torch.ops.spvkit, name), "tensor_lr" if torch.is_tensor(options["lr"]) else "default")
    for at in range(len(lists[0])):
        op(*(tensors[at] if tensors else None for tensors in lists), **options)


for _name, _is_decoupled in ("_fused_adam_", False), ("_fused_adamw_", True):
    decomposition(_name, stepwise=True)(
        partial(lambda *lists, amsgrad, **options: _each("adam_", *lists, **options), is_decoupled=_is_decoupled)
    )
decomposition("_fused_adagrad_", stepwise=True)(partial(_each, "adagrad_"))
decomposition("_fused_sgd_", stepwise=True)(partial(_each, "sgd_"))


def _assign(found_inf: Array | None, *pairs: tuple[Array | None, Any]) -> None:
    """A step whose gradients overflowed changes nothing."""
    for target, value in pairs:
        if target is not None:
            target[...] = value if found_inf is None else sk.where(found_inf.reshape(()) == 1, target, value)


def _descent(grad: Array, maximize: bool, grad_scale: Array | None, found_inf: Array | None) -> Array:
    """It also unscales the gradient in place."""
    unscaled = widened(grad)
    if grad_scale is not None:
        _assign(found_inf, (grad, unscaled := unscaled / grad_scale.reshape(())))
    return -unscaled if maximize else unscaled


def _rate(lr: Any, like: Array) -> Array:
    return typed(lr, like.dtype).reshape(())


@rule("spvkit::adam_", takes_numbers=True)
def _adam(
    x: Array,
    grad: Array,
    mean: Array,
    square: Array,
    greatest: Any,
    step: Array,
    beta1: Any,
    beta2: Any,
    eps: Any,
    is_decoupled: bool,
    lr: Any,
    weight_decay: Any,
    maximize: bool,
    grad_scale: Any,
    found_inf: Any,
) -> None:
    grad, weights = _descent(grad, maximize, grad_scale, found_inf), widened(x)
    lr = _rate(lr, weights)
    if is_decoupled:
        weights = weights * (1 - lr * weight_decay)
    else:
        grad = grad + weight_decay * weights
    first, second = beta1 * widened(mean) + (1 - beta1) * grad, beta2 * widened(square) + (1 - beta2) * grad * grad
    peak = second if greatest is None else sk.maximum(greatest, second)
    # 1 - beta ** step would lose half of float32's digits.
    corrections = [-sk.expm1(step.reshape(()) * sk.log1p(typed(beta - 1, weights.dtype))) for beta in (beta1, beta2)]
    weights = weights - lr / corrections[0] * first / (sk.sqrt(peak / corrections[1]) + eps)
    _assign(found_inf, (x, weights), (mean, first), (square, second), (greatest, peak))


@rule("spvkit::adagrad_", takes_numbers=True)
def _adagrad(
    x: Array,
    grad: Array,
    total: Array,
    step: Array,
    lr_decay: Any,
    eps: Any,
    lr: Any,
    weight_decay: Any,
    maximize: bool,
    grad_scale: Any,
    found_inf: Any,
) -> None:
    grad = _descent(grad, maximize, grad_scale, found_inf) + weight_decay * widened(x)
    squares, lr = total + grad * grad, _rate(lr, grad) / (1 + (step.reshape(()) - 1) * lr_decay)
    _assign(found_inf, (x, x - lr * grad / (sk.sqrt(squares) + eps)), (total, squares))


@rule("spvkit::sgd_", takes_numbers=True)
def _sgd(
    x: Array,
    grad: Array,
    velocity: Any,
    momentum: Any,
    dampening: Any,
    nesterov: bool,
    is_first_step: bool,
    lr: Any,
    weight_decay: Any,
    maximize: bool,
    grad_scale: Any,
    found_inf: Any,
) -> None:
    grad = direction = _descent(grad, maximize, grad_scale, found_inf) + weight_decay * widened(x)
    if velocity is not None and not is_first_step:
        direction = momentum * widened(velocity) + (1 - dampening) * grad
    change = grad + momentum * direction if nesterov else direction
    _assign(found_inf, (x, x - _rate(lr, grad) * change), (velocity, direction))
