"""Ops that pick elements by their values. Most leave the trace, since the size of the result is data."""

from __future__ import annotations

import math

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.manipulation import as_axis
from spvkit.api.numpy.scattering import scatter
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.values import Value, leave_trace, on_device, positions, widened


@op("TopK")
def top_k(x: Array, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    values, indices = sk.topk(x, k, axis=axis, largest=bool(largest))
    return [values, indices.astype(sk.int64)]


@op("NonZero")
def non_zero(x: Value) -> Value:
    if isinstance(x, np.ndarray):
        return np.array(np.nonzero(x.reshape(x.shape or 1)), np.int64)
    leave_trace()
    return sk.stack(sk.nonzero(x.reshape(x.shape or 1))).astype(sk.int64)


@op("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    leave_trace()
    x, axis = (x.reshape(-1), 0) if axis is None else (x, as_axis(axis, x.ndim))
    return sk.take(x, sk.nonzero(condition[: x.shape[axis]])[0], axis=axis)


@op("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> list[Array]:
    leave_trace()
    x, axis = (x.reshape(-1), 0) if axis is None else (x, as_axis(axis, x.ndim))
    _, first, inverse, counts = sk.unique_all(x if x.ndim == 1 else _row_ranks(sk.moveaxis(x, axis, 0)))
    if not sorted:
        order = sk.argsort(first)
        first, inverse, counts = sk.take(first, order), sk.take(sk.argsort(order), inverse), sk.take(counts, order)
    return [sk.take(x, first, axis=axis), *(part.astype(sk.int64) for part in (first, inverse, counts))]


def _row_ranks(x: Array) -> Array:
    """Numbers that order the rows as a dictionary would. Each round merges the ranks of neighbouring columns."""
    if not x.size:
        return sk.zeros(len(x), sk.int32, device=x.device)
    ranks: Array = sk.unique_inverse(x.reshape(len(x), -1))[1]
    while ranks.shape[1] > 1:
        pairs = sk.pad(ranks, ((0, 0), (0, ranks.shape[1] % 2))).astype(sk.int64)
        ranks = sk.unique_inverse(pairs[:, ::2] * ranks.size + pairs[:, 1::2])[1]
    return ranks[:, 0]


@fused("boxes")
def _corners(boxes: Array, has_centres: int) -> tuple[Array, Array]:
    first, second = widened(boxes[..., :2]), widened(boxes[..., 2:])
    first, second = (first - second / 2, first + second / 2) if has_centres else (first, second)
    return sk.minimum(first, second), sk.maximum(first, second)


@fused("low", "high", "scores", "is_left", "threshold")
def _pick_best(low: Array, high: Array, scores: Array, is_left: Array, threshold: Value) -> tuple[Array, Array, Array]:
    """For each image and class, the best box that is left, or -1. Then those left after it, and whether any is."""
    boxes = positions(scores.shape[2], 2, 3)
    top = sk.max(sk.where(is_left, scores, -math.inf), 2, keepdims=True)
    best = sk.min(sk.where(is_left & (scores == top), boxes, scores.shape[2]), 2, keepdims=True)
    place = positions(len(low), 0, 4), best[..., None], positions(2, 3, 4)
    best_low, best_high, low, high = gather(low, *place), gather(high, *place), low[:, None], high[:, None]

    def area(sides: Array) -> Array:
        return sides[..., 0] * sides[..., 1]

    shared = area(sk.maximum(sk.minimum(high, best_high) - sk.maximum(low, best_low), 0))
    overlaps = (shared > 0) & (shared / (area(high - low) + area(best_high - best_low) - shared) > threshold)
    is_left = is_left & ~overlaps & (boxes != best)
    return sk.where(best < scores.shape[2], best, -1)[..., 0], is_left, sk.any(is_left)


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: int = 0,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if most <= 0 or not scores.size:
        return np.zeros((0, 3), np.int64)
    leave_trace()
    is_left = scores == scores if score_threshold is None else scores > score_threshold.reshape(())
    threshold = 0.0 if iou_threshold is None else iou_threshold.reshape(())
    (low, high), picks = _corners(boxes, center_point_box), []
    for _ in range(most):
        best, is_left, goes_on = _pick_best(low, high, scores, is_left, threshold)
        picks.append(best)
        if not goes_on:
            break
    table = sk.zeros((*scores.shape[:2], len(picks)), sk.int32, device=scores.device)
    for rank, best in enumerate(picks):
        table[..., rank] = best
    picked = sk.nonzero(table >= 0)
    return sk.stack([*picked[:2], gather(table, *picked)], axis=1).astype(sk.int64)


@op("TfIdfVectorizer")
def tf_idf(
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: list[float] | None = None,
) -> Array:
    rows = x if x.ndim == 2 else x[None]
    counts, done = sk.zeros((len(rows), max(ngram_indexes) + 1), sk.float32), 0
    for n, (start, end) in enumerate(zip(ngram_counts, [*ngram_counts[1:], len(pool_int64s)], strict=True), 1):
        grams = np.array(pool_int64s[start:end], np.int64).reshape(-1, n)
        columns, done = on_device(np.array(ngram_indexes[done : done + len(grams)], np.int32)), done + len(grams)
        is_counted = min_gram_length <= n <= max_gram_length and len(grams)
        for step in range(1, (min(max_skip_count, rows.shape[1]) if n > 1 else 0) + 2) if is_counted else ():
            if (starts := rows.shape[1] - (n - 1) * step) > 0:
                seen = gather(rows, positions(len(rows), 0, 4), positions(starts, 2, 4) + positions(n, 3, 4) * step)
                matches = sk.sum(sk.all(seen == on_device(grams[:, None]), 3), 2).astype(sk.float32)
                counts = scatter(counts, (positions(len(rows), 0, 2), columns), matches, "add")
    scale = on_device(np.array(weights, np.float32)) if weights and mode != "TF" else 1
    counts = sk.minimum(counts, 1) if chosen({"TF": False, "IDF": True, "TFIDF": False}, mode, "the mode") else counts
    return (counts * scale).reshape(*x.shape[:-1], counts.shape[1])
