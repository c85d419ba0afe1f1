"""Finds the groups that gain from blocks of results on a software driver, and the axes along which they do."""

from __future__ import annotations

from math import prod
from typing import Any

from spvkit.base.target import Target
from spvkit.compiler.tensor import patterns
from spvkit.compiler.tensor.fusion import row_length
from spvkit.compiler.tensor.recipe import Hook
from spvkit.compiler.tensor.scalar_code import ScalarCode
from spvkit.compiler.tensor.stages import Stages, chunks_of
from spvkit.ir.affine import Index
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.work import MAX_UNROLL, Blocks
from spvkit.tensor.indexed_ops import SCATTER

_NAMES = "plane", "y", "x"


def _chunks(code: ScalarCode) -> int:
    """Chunks of one line lie far apart, so each goes to a plane of its own."""
    return max(map(chunks_of, code.group.reductions), default=1)


def find_blocks(code: ScalarCode, target: Target) -> Blocks | None:
    group, chunks = code.group, _chunks(code)
    count, length = group.size // chunks, max(map(row_length, group.reductions), default=1)
    if code.is_general or group.columns > 1 or group.rooted_in(SCATTER) or count == 1:
        return None
    if group.size * length < heuristics_for(target).least_for_blocks or (chunks > 1 and len(group.reductions) > 1):
        return None
    # A trial run, with one variable for the results, shows how the loads split it up.
    trial = ScalarCode(group, code.places, dynamic=False)
    part, position = trial.variable("part", chunks), trial.variable("position", count)
    stages = Stages(trial, position.times(chunks).plus(part), ())
    if not group.reductions:
        trial.store(position)
        trial.result(position)
    line, lines, *_ = *(sizes := patterns.periods(trial.divisions, position)), count // prod(sizes), 1
    work = Blocks(target, group.size // (line * lines), lines, line, length, not code.dynamic, code.by_address(target))
    if group.reductions:
        return _for_reductions(work, trial, position, stages.steps[0])
    if axis := patterns.transposed_axis(trial.addresses, position, count):
        return work._replace(planes=count // prod(axis), lines=axis[0], line=axis[1], pattern="transposing")
    if sizes and len(trial.addresses) > len(group.loads) + 1:
        return work._replace(pattern="overlapping")
    # Without blocks, each element of a vector would need divisions of its own.
    return work if sizes and (line % WIDE or code.dynamic) else None


def _for_reductions(work: Blocks, trial: ScalarCode, position: Index, step: Index) -> Blocks | None:
    taps = patterns.periods(trial.divisions, step)
    walked = [address for address in trial.addresses if step.variables() & address.variables()]
    if taps:
        return work._replace(taps=taps[0], pattern="overlapping")
    if work.length <= MAX_UNROLL or not all(patterns.steps_by_one([address], step) for address in walked):
        return work
    return None if all(patterns.follows(address, position) for address in walked) else work._replace(pattern="along")


def block_hooks(code: ScalarCode, work: Blocks) -> dict[str, Any]:
    chunks = _chunks(code)
    sizes = work.planes, work.lines, work.line
    plane, y, x = map(code.variable, _NAMES, sizes)
    part, outer = plane.divmod(work.planes // chunks) if chunks > 1 else (Index(), plane)
    place = outer.times(work.lines).plus(y).times(work.line).plus(x).times(chunks).plus(part)
    stages = Stages(code, place, _NAMES, is_fixed=work.is_window)
    return {
        "shape": tuple(Hook(code.size(length)) for length in sizes),
        "stages": stages.hooks,
        "compute": stages.result(place, *_NAMES),
        "store": code.store(place, *_NAMES),
    }
