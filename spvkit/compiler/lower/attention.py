"""The schedules of attention that never store the scores: an online softmax, and two passes on matrix units."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from spvkit.compiler.lower.lowering import OpWork
from spvkit.compiler.lower.strided import HandKernel, Strided
from spvkit.ir.types import TensorType
from spvkit.kernels.schedules.clusters import Cluster
from spvkit.kernels.schedules.gpu import attention_matrices
from spvkit.kernels.schedules.gpu.attention_matrices import Tiling
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.plain import attention_online
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import ceil_divide

_LEAST_FOR_TILES = 1 << 22
_LEAST_FOR_MATMULS = 1 << 16
"""Both count multiply-adds."""
_MOST_SCORES_STORED = 1 << 22
_MOST_SCORES_WRITTEN_OUT = 1 << 26
"""Code that spells out the softmax has set memory aside for them."""
_MAX_ITERATIONS = 60_000
"""Of an invocation's loops in one launch: some drivers cut them short at 65,535."""


def _inputs(work: OpWork) -> list[Any]:
    """The first arguments of both kernels."""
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
    return prod(q.shape[:3]) * k.shape[2]


def _products(work: OpWork) -> int:
    return _scores(work) * (work.operands[0].shape[3] + work.operands[2].shape[3])


def _tiles(work: OpWork) -> Iterator[tuple[int, int, Cluster]]:
    """The queries and keys of an invocation, and the lanes that share their loads of keys."""
    (q, _, _, scale, *_), target = work.operands, work.builder.target
    is_long = q.shape[2] >= 16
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
    end = min(count, length) if work.attributes["is_causal"] else count
    state = builder.empty(out.dtype, (batch, heads, length, 2)) if count > step else None
    kernel = HandKernel(attention_online.attend, attention_online.INVOCATIONS)
    threads = ceil_divide(length, tile[0]), heads, batch
    for first in range(0, end, step):
        stop = min(first + step, count)
        written = builder.launch(kernel, *operands, out, state, first, stop, tile, flags, threads=threads)
        out, state = written[0], state and written[1]
    return [out]


def _tilings(work: OpWork) -> list[Tiling]:
    q, k, v = work.operands[:3]
    suits = q.dtype is k.dtype is v.dtype and _can_bind(work, 1)
    tiling = suits and attention_matrices.tiling_for(work.builder.target, q.dtype, q.shape[3], v.shape[3])
    return [tiling] if tiling else []


def _on_matrices(work: OpWork, tiling: Tiling) -> list[Strided]:
    operands, out, flags = _inputs(work), _output(work), _flags(work)
    batch, heads, length, _ = out.shape
    threads = ceil_divide(length, tiling.queries) * tiling.invocations, heads, batch
    kernel = HandKernel(attention_matrices.attend, tiling.invocations)
    return work.builder.launch(kernel, *operands, out, tuple(tiling), flags, threads=threads)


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
    return _can_bind(work, 1 + (work.operands[1].shape[2] > _keys_a_launch(work, next(_tiles(work)))))


register(Schedule("online_softmax", "nn.attention", FAMILIES, _tiles, _online, _suits_online, _online_priority))
register(Schedule("matrix_units", "nn.attention", ("gpu",), _tilings, _on_matrices, _tilings, priority=2))
