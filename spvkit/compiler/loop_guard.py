"""Notices that a driver has cut a loop short.

Such a driver gives the invocations of a subgroup one budget of iterations for all their loops, and leaves every
loop after one once that is spent. So a short loop at the kernel's end runs in full only if all before it did.
"""

from __future__ import annotations

import math

from spvkit.base.target import Target
from spvkit.compiler.library_calls import call
from spvkit.compiler.reports import Reporter
from spvkit.ir.control_ops import FOR, IF
from spvkit.ir.core import Constant, Function, Op, Region
from spvkit.ir.report_ops import literal
from spvkit.kernels import reporting
from spvkit.kernels.report_layout import LAUNCH, Site


def guard_loops(kernel: Function, target: Target, strip: bool) -> Function:
    limit = target.max_loop_iterations
    if limit is None or _most_iterations(kernel.body) < limit:
        return kernel
    # A library function's loop is short, so one of the user's own is the better guess.
    loops = [op for op in kernel.body.walk() if op.regions and op.definition is not IF]
    suspect = max(loops, key=lambda op: (op.definition is FOR, _iterations(op)))
    text = (
        f"a loop of {kernel.name} was cut short, so its results are wrong: {target.name} stops an invocation's loops "
        f"after {limit:,} iterations in all; spread the work over more invocations, or use a newer driver"
    )
    reporter = Reporter(kernel, strip)
    guarded = reporter.function(kernel)
    with reporter.builder.inside(guarded.body):
        reporter.builder.location = kernel.location
        site = reporter.number(Site("cut", literal(text), ()), suspect.location)
        call(reporter.builder, reporting.note_cut_loops, reporter.buffer, reporter.parameter(LAUNCH), site)
    return reporter.finished(guarded)


def _most_iterations(region: Region) -> float:
    """Both arms of a branch count, since the lanes of a subgroup may take both."""
    return sum(_iterations(op) for op in region.ops if op.regions)


def _iterations(op: Op) -> float:
    inner = sum(map(_most_iterations, op.regions))
    if op.definition is IF:
        return inner
    count = op.operands[0] if op.definition is FOR else None
    return (max(count.number, 0) + 1) * (inner + 1) if isinstance(count, Constant) else math.inf
