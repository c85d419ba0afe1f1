"""The losses, and their backward ops, that PyTorch has no decomposition for."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.torch.table import LIBRARY, decomposition, rule, widened

_SEQUENCES = "Tensor log_probs, Tensor labels, Tensor frames, Tensor ends"
LIBRARY.define(f"ctc({_SEQUENCES}) -> Tensor")
LIBRARY.define(f"ctc_posteriors({_SEQUENCES}) -> Tensor")
LIBRARY.impl("ctc", lambda x, *_: x.new_empty(x.shape[1]), "Meta")
LIBRARY.impl("ctc_posteriors", lambda x, *_: x.new_empty(x.shape), "Meta")
_IMPOSSIBLE = -1e30
"""Stands for the logarithm of 0, at which the derivatives would be NaN."""


@rule("spvkit::ctc")
def _ctc(log_probs: Array, labels: Array, frames: Array, ends: Array) -> Array:
    """The forward recursion of Graves and others' "Connectionist temporal classification"."""
    places = sk.arange(labels.shape[1], dtype=sk.int32)
    may_skip = labels != sk.roll(labels, 2, 1)
    emissions = sk.maximum(sk.take_along_axis(widened(log_probs), labels[None]), _IMPOSSIBLE)

    def moved(alpha: Array, by: int) -> Array:
        return sk.where(places < by, _IMPOSSIBLE, sk.roll(alpha, by, 1))

    def step(alpha: Array, frame: Any) -> tuple[Array, None]:
        time, emission = frame
        arrivals = sk.logaddexp(sk.logaddexp(alpha, moved(alpha, 1)), sk.where(may_skip, moved(alpha, 2), _IMPOSSIBLE))
        return sk.where(time < frames[:, None], sk.maximum(arrivals + emission, _IMPOSSIBLE), alpha), None

    first = sk.where(places == 0, sk.zeros(labels.shape, emissions.dtype), _IMPOSSIBLE)
    alpha, _ = sk.scan(step, first, (sk.arange(log_probs.shape[0]), emissions))
    total = sk.take_along_axis(sk.logaddexp(alpha, moved(alpha, 1)), ends[:, None])[:, 0]
    return sk.where(total < _IMPOSSIBLE / 2, sk.inf, -total)


@rule("spvkit::ctc_posteriors")
def _posteriors(log_probs: Array, labels: Array, frames: Array, ends: Array) -> Array:
    return -sk.grad(lambda own: sk.sum(_ctc(own, labels, frames, ends)))(widened(log_probs))


def _sequences(log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any, blank: int) -> Any:
    """Each target with blanks around its labels; each input's length; and the place of each target's last blank."""
    frames, counts = (each.tolist() if torch.is_tensor(each) else each for each in (input_lengths, target_lengths))
    length, batch, classes = log_probs.shape
    room = targets.shape[1] >= max(counts) if targets.ndim == 2 else targets.numel() == sum(counts)
    if not (len(frames) == len(counts) == batch and min(frames + counts) >= 0 and max(frames) <= length and room):
        raise RuntimeError(f"the lengths {frames} and {counts} do not fit the shapes of log_probs and targets")
    if not 0 <= blank < classes:
        raise RuntimeError("blank must be in label range")
    # A power of two, so that few kernels serve all batches.
    places = torch.arange(1 << max(counts).bit_length(), device=log_probs.device)
    frames, counts = (torch.tensor(each, device="cpu").to(log_probs.device) for each in (frames, counts))
    starts = (
        counts.cumsum(0) - counts if targets.ndim == 1 else torch.ones_like(counts).cumsum(0).sub(1) * targets.shape[1]
    )
    sources = torch.where(places < counts[:, None], starts[:, None] + places, -1)
    labels = functional.pad(targets.to(log_probs.device, torch.int64).flatten(), (0, 1), value=blank)[sources]
    return log_probs, torch.stack([torch.full_like(labels, blank), labels], 2).flatten(1), frames, 2 * counts


@decomposition("_ctc_loss", stepwise=True)
def _ctc_loss(
    log_probs: Any, targets: Any, frames: Any, counts: Any, blank: int = 0, zero_infinity: bool = False
) -> Any:
    """The backward pass computes the recursion again, so its table is left empty."""
    return torch.ops.spvkit.ctc(*_sequences(log_probs, targets, frames, counts, blank)), log_probs.new_empty(0)


@decomposition("_ctc_loss_backward", stepwise=True)
def _ctc_loss_backward(
    grad: Any,
    log_probs: Any,
    targets: Any,
    frames: Any,
    counts: Any,
    losses: Any,
    table: Any,
    blank: int,
    zero_infinity: bool = False,
) -> Any:
    """As in PyTorch, it is the gradient for the scores that `log_softmax` was given."""
    sequences = _sequences(log_probs, targets, frames, counts, blank)
    gradient = (log_probs.exp() - torch.ops.spvkit.ctc_posteriors(*sequences)) * grad[:, None]
    gradient = torch.where(losses.isinf()[:, None], 0 if zero_infinity else torch.nan, gradient)
    return torch.where(
        torch.arange(log_probs.shape[0], device=grad.device)[:, None, None] < sequences[2][:, None], gradient, 0
    )


def _per_score(grad: Any, rows: Any, reduction: int) -> Any:
    """A margin loss is a mean over the classes, and with the reduction 1, over the batch too."""
    return grad.reshape(-1, 1) / (rows.numel() if reduction == 1 else rows.shape[1])


@decomposition("multi_margin_loss_backward")
def _multi_margin_backward(
    grad: Any, x: Any, target: Any, p: int, margin: float, weight: Any = None, reduction: int = 1
) -> Any:
    rows, target = torch.atleast_2d(x), target.reshape(-1, 1)
    excess = (margin - rows.gather(1, target) + rows).scatter(1, target, 0)
    slopes = torch.where(excess > 0, 2 * excess if p == 2 else torch.ones_like(excess), 0)
    slopes = slopes if weight is None else slopes * torch.atleast_1d(weight)[target]
    return (slopes.scatter(1, target, -slopes.sum(1, keepdim=True)) * _per_score(grad, rows, reduction)).view(x.shape)


@decomposition("multilabel_margin_loss_backward")
def _multilabel_margin_backward(grad: Any, x: Any, target: Any, reduction: int, is_target: Any) -> Any:
    rows, target = torch.atleast_2d(x), torch.atleast_2d(target)
    is_listed, target = (target < 0).cumsum(1) == 0, target.clamp(min=0)
    is_close = 1 - rows.gather(1, target)[:, :, None] + rows[:, None] > 0
    pairs = (is_close & is_listed[:, :, None] & (torch.atleast_2d(is_target) == 0)[:, None]).to(x.dtype)
    return (pairs.sum(1).scatter_add(1, target, -pairs.sum(2)) * _per_score(grad, rows, reduction)).view(x.shape)
