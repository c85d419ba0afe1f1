"""Finds the groups that gain from blocks of results on a software driver, and the axes along which they do."""

from __future__ import annotations

from math import prod
from typing import Any

from spvkit.compiler.tensor import patterns
from spvkit.compiler.tensor.fusion import row_length
from spvkit.compiler.tensor.gpu_patterns import transposed_axis
from spvkit.compiler.tensor.recipe import Hook
from spvkit.compiler.tensor.scalar_code import ScalarCode
from spvkit.compiler.tensor.stages import Stages, chunks_of
from spvkit.ir.affine import Index
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.schedules.blocks import LEAST_WORK, MAX_UNROLL, BlockShape
from spvkit.tensor.indexed_ops import SCATTER

_NAMES = "plane", "y", "x"


def _chunks(code: ScalarCode) -> int:
    """Chunks of one line lie far apart, so each goes to a plane of its own."""
    return max(map(chunks_of, code.group.reductions), default=1)


def block_shape(code: ScalarCode) -> BlockShape | None:
    group, chunks = code.group, _chunks(code)
    count, length = group.size // chunks, max(map(row_length, group.reductions), default=1)
    if code.is_general or group.columns > 1 or group.rooted_in(SCATTER) or group.size * length < LEAST_WORK:
        return None
    if count == 1 or (chunks > 1 and len(group.reductions) > 1):
        return None
    # A trial run, with one variable for the results, shows how the loads split it up.
    trial = ScalarCode(group, code.places, dynamic=False)
    part, position = trial.variable("part", chunks), trial.variable("position", count)
    stages = Stages(trial, position.times(chunks).plus(part), ())
    if not group.reductions:
        trial.store(position)
        trial.result(position)
    line, lines, *_ = *(sizes := patterns.periods(trial.divisions, position)), count // prod(sizes), 1
    shape = BlockShape(group.size // (line * lines), lines, line, length, is_static=not code.dynamic)
    if group.reductions:
        return _for_reductions(shape, trial, position, stages.steps[0])
    if axis := transposed_axis(trial.addresses, position, count):
        return shape._replace(planes=count // prod(axis), lines=axis[0], line=axis[1], walk="transposing")
    if sizes and len(trial.addresses) > len(group.loads) + 1:
        return shape._replace(walk="overlapping")
    # Without blocks, each element of a pack would need divisions of its own.
    return shape if sizes and (line % WIDE or code.dynamic) else None


def _for_reductions(shape: BlockShape, trial: ScalarCode, position: Index, step: Index) -> BlockShape | None:
    taps = patterns.periods(trial.divisions, step)
    walked = [address for address in trial.addresses if step.variables() & address.variables()]
    if taps:
        return shape._replace(taps=taps[0], walk="overlapping")
    if shape.length <= MAX_UNROLL or not all(patterns.steps_by_one([address], step) for address in walked):
        return shape
    return None if all(patterns.follows(address, position) for address in walked) else shape._replace(walk="along")


def block_hooks(code: ScalarCode, shape: BlockShape) -> dict[str, Any]:
    chunks = _chunks(code)
    plane, y, x = map(code.variable, _NAMES, shape[:3])
    part, outer = plane.divmod(shape.planes // chunks) if chunks > 1 else (Index(), plane)
    place = outer.times(shape.lines).plus(y).times(shape.line).plus(x).times(chunks).plus(part)
    stages = Stages(code, place, _NAMES, is_fixed=shape.is_window)
    return {
        "shape": tuple(Hook(code.size(length)) for length in shape[:3]),
        "stages": stages.hooks,
        "compute": stages.result(place, *_NAMES),
        "store": code.store(place, *_NAMES),
    }
