"""The schedules of attention that never store the scores: an online softmax by invocation, or in fused tiles."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from spvkit.base.dtypes import float32
from spvkit.compiler.lower.lowering import OpWork
from spvkit.compiler.lower.strided import HandKernel, Strided
from spvkit.ir.core import constant
from spvkit.ir.lengths import minimum, nonempty, surely, typical
from spvkit.ir.types import TensorType, tensor_type
from spvkit.kernels.schedules.clusters import Cluster
from spvkit.kernels.schedules.gpu.attention import Attention, attention_work, key_splits, tilings
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.plain import attention_online
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import ceil_divide
from spvkit.tensor.layout import strided
from spvkit.tensor.primitives import ATTEND, REDUCE, SPLAT

_LEAST_FOR_TILES = 1 << 22
_LEAST_FOR_MATMULS = 1 << 16
"""Both count multiply-adds."""
_MOST_SCORES_STORED = 1 << 22
_MOST_SCORES_WRITTEN_OUT = 1 << 26
"""Code that spells out the softmax has set memory aside for them."""
_MAX_ITERATIONS = 60_000
"""Of an invocation's loops in one launch: some drivers cut them short at 65,535."""


def _inputs(work: OpWork) -> list[Any]:
    """The first arguments of the online softmax."""
    builder, (q, k, v, scale, *masking) = work.builder, work.operands
    mask, fill = (*masking, None, None)[:2]
    return [q, k, v, mask, builder.scalar(scale), fill and builder.scalar(fill)]


def _output(work: OpWork) -> Strided:
    q, _, v, scale = work.operands[:4]
    return work.builder.empty(scale.dtype, (*q.shape[:3], v.shape[3]))


def _flags(work: OpWork) -> tuple[Any, ...]:
    return tuple(work.attributes[name] for name in ("is_causal", "zeroes_masked_rows", "score_type"))


def _scores(work: OpWork) -> int:
    q, k = work.operands[:2]
    return typical(prod(q.shape[:3]) * k.shape[2])


def _products(work: OpWork) -> int:
    return _scores(work) * typical(work.operands[0].shape[3] + work.operands[2].shape[3])


def _tiles(work: OpWork) -> Iterator[tuple[int, int, Cluster]]:
    """The queries and keys of an invocation, and the lanes that share their loads of keys."""
    (q, _, _, scale, *_), target = work.operands, work.builder.target
    is_long = typical(q.shape[2]) >= 16
    # A large tile reuses its loads, but is much code: too much for little work, or with functions of 64 bits.
    if scale.dtype.bits < 64 and _products(work) >= _LEAST_FOR_TILES:
        device = heuristics_for(target)
        cluster = Cluster() if device.has_uniform_loads else device.cluster
        if target.kind == "software":
            yield 4 if is_long else 1, 16, cluster
        else:
            # Each score takes about four registers.
            height = min(max(target.registers // 32, 1), 4) if is_long else 1
            yield height, 8 if target.registers >= 128 else 4, cluster
    yield 1, 4 if scale.dtype.bits < 64 else 1, Cluster()


def _keys_a_launch(work: OpWork, tile: tuple[int, int, Cluster]) -> int:
    return max(_MAX_ITERATIONS // (work.operands[0].shape[3] + work.operands[2].shape[3] + 3), 1) * tile[1]


def _online(work: OpWork, tile: tuple[int, int, Cluster]) -> list[Strided]:
    builder, operands, out, flags = work.builder, _inputs(work), _output(work), _flags(work)
    (batch, heads, length, _), count, step = out.shape, operands[1].shape[2], _keys_a_launch(work, tile)
    end = minimum(count, length) if work.attributes["is_causal"] else count
    state = builder.empty(out.dtype, (batch, heads, length, 2)) if count > step else None
    kernel = HandKernel(attention_online.attend, attention_online.INVOCATIONS)
    threads = ceil_divide(length, tile[0]), heads, batch
    for first in range(0, end, step) if count > step else [0]:
        stop = min(first + step, count)
        written = builder.launch(kernel, *operands, out, state, first, stop, tile, flags, threads=threads)
        out, state = written[0], state and written[1]
    return [out]


def _tiled_work(work: OpWork) -> Attention:
    types = [tensor_type(x.dtype, x.shape) for x in work.operands[:3]]
    return attention_work(work.builder.target, types, {**work.attributes, "splits": 1})


def _has_keys(work: OpWork) -> bool:
    """Wherever there is a query. Only the decomposition does without."""
    with nonempty(work.operands[0].shape):
        return surely(1, work.operands[1].shape[2])


def _suits_tiles(work: OpWork) -> bool:
    is_single = work.operands[3].dtype is float32 and work.operands[0].shape[3] > 0
    return is_single and _has_keys(work) and _can_bind(work, 1) and bool(tilings(typical(_tiled_work(work))))


def _tiled(work: OpWork, splits: int) -> list[Strided]:
    builder = work.builder
    found = Strided.of(builder(ATTEND, *map(builder.value, work.operands), **work.attributes, splits=splits))
    if splits == 1:
        return [found]
    # Each result has a row of the splits, with copies of their peaks and totals, so that one kernel joins them.
    (*rows, _, line), outputs = found.shape, work.operands[2].shape[3]
    sums, peaks, totals = (
        Strided(found.base, strided((*rows, outputs, splits), (*found.layout.strides[:3], step, line), first))
        for first, step in ((0, 1), (outputs, 0), (outputs + 1, 0))
    )

    def joined(x: Strided, combine: str = "add") -> Strided:
        return builder.reshape(
            Strided.of(builder(REDUCE, builder.value(x), combine=combine, chunk=0)), (*x.shape[:-1], 1)
        )

    def each(op: str, *operands: Strided) -> Strided:
        return builder.map(op, float32, *operands)

    weights = each("exp", each("subtract", peaks, joined(peaks, "maximum")))
    total = joined(each("multiply", weights, totals))
    if work.attributes["zeroes_masked_rows"]:
        # A query that sees any key has a total of at least 1.
        total = each("maximum", total, Strided.of(builder(SPLAT, constant(1, float32), shape=())))
    return [builder.reshape(each("divide", joined(each("multiply", weights, sums)), total), (*rows, outputs))]


def _online_priority(work: OpWork) -> int:
    """The decomposition's matmuls are about twice as fast, but take several dispatches and store the scores."""
    if not work.attributes["zeroes_masked_rows"]:
        return 1 if _scores(work) > _MOST_SCORES_WRITTEN_OUT else -1
    return 1 if _scores(work) > _MOST_SCORES_STORED or _products(work) < _LEAST_FOR_MATMULS else -1


def _can_bind(work: OpWork, outputs: int) -> bool:
    """A number that the device has computed takes a buffer too."""
    tensors = [x for x in _inputs(work) if isinstance(x, Strided) or (x and isinstance(x.type, TensorType))]
    return len(tensors) + outputs <= work.builder.target.max_storage_buffers


def _suits_online(work: OpWork) -> bool:
    return _has_keys(work) and _can_bind(
        work, 1 + (work.operands[1].shape[2] > _keys_a_launch(work, next(_tiles(work))))
    )


register(Schedule("online_softmax", "nn.attention", FAMILIES, _tiles, _online, _suits_online, _online_priority))
register(
    Schedule("tiles", "nn.attention", ("gpu",), lambda work: key_splits(_tiled_work(work)), _tiled, _suits_tiles, 2)
)
