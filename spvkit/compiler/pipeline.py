"""The passes that take a kernel from IR to a validated module, in order."""

from __future__ import annotations

from collections.abc import Iterator

from spvkit.base.collector import collector_paused
from spvkit.base.errors import CompileError, InvalidModuleError
from spvkit.base.target import Target
from spvkit.compiler.addresses import load_by_address
from spvkit.compiler.atomics import lower_atomics
from spvkit.compiler.bounds import guard_accesses
from spvkit.compiler.emit.module import emit
from spvkit.compiler.grid import offset_ids
from spvkit.compiler.indices import IndexBuilder
from spvkit.compiler.legalize import legalize
from spvkit.compiler.limits import check_limits, check_size, size_of
from spvkit.compiler.members import lower_members
from spvkit.compiler.narrow_stores import merge_narrow_stores
from spvkit.compiler.natives import natives_of
from spvkit.compiler.options import Options
from spvkit.compiler.paging import page_buffers
from spvkit.compiler.reciprocals import ReciprocalBuilder
from spvkit.compiler.reports import guard_loops, lower_assertions, lower_prints
from spvkit.compiler.simplify import simplify
from spvkit.compiler.split import split_values
from spvkit.compiler.subgroup_ids import count_by_lanes, number_subgroups
from spvkit.compiler.widen import pair_words, widen_accesses, widen_narrow_accesses
from spvkit.ir.core import Function
from spvkit.ir.verifier import verify
from spvkit.spirv.tools import can_validate, validate


def stages(kernel: Function, options: Options, target: Target | None = None) -> Iterator[tuple[str, Function]]:
    """The kernel after each pass. Every stage means the same as the first.

    Without a target, the passes that only a device needs are left out.
    """
    natives = natives_of(target, options)
    yield "source", kernel
    check_size(kernel, size_of(kernel.body))
    if target:
        yield "numbered", (kernel := count_by_lanes(number_subgroups(kernel, target), target))
    yield "guarded", (kernel := guard_accesses(kernel, options.reports_faults))
    yield "members", (kernel := lower_members(kernel))
    if target:
        yield "reported", (kernel := lower_prints(lower_assertions(kernel, options.strip)))
    if options.split_grid:
        yield "split", (kernel := offset_ids(kernel))
    yield "simplified", (kernel := simplify(kernel))
    if target:
        yield "atomics", (kernel := lower_atomics(kernel, target, natives))
    yield "widened", (kernel := widen_accesses(kernel if options.pages else widen_narrow_accesses(kernel)))
    if target and not kernel.attributes.get("is_scheduled"):
        yield "stores merged", (kernel := merge_narrow_stores(kernel, natives))
    if target and options.pages:
        yield "paged", (kernel := page_buffers(kernel, options.pages, target))
    yield "legalized", (kernel := legalize(kernel, natives, options.fast_math))
    if target and target.worst_case:
        from spvkit.compiler.worst_case import degrade

        yield "degraded", (kernel := degrade(simplify(kernel), target, options.fast_math))
    yield "in words", (kernel := split_values(kernel, natives))
    if target and target.kind != "software" and kernel.attributes.get("is_scheduled"):
        yield "words widened", (kernel := widen_accesses(simplify(kernel)))
    if target:
        yield "addressed", (kernel := load_by_address(kernel, target))
        yield "paired", (kernel := pair_words(kernel, target, natives))
    builder = ReciprocalBuilder if target and target.driver == "swiftshader" else IndexBuilder
    yield "final", (kernel := simplify(kernel, builder))
    if target and options.guards_loops:
        yield "loops guarded", guard_loops(kernel, target, options.strip)


@collector_paused()
def compile_kernel(kernel: Function, target: Target, options: Options) -> bytes:
    try:
        *_, (_, final) = stages(kernel, options, target)
    except RecursionError:
        raise CompileError(f"{kernel.name} is nested too deeply to compile", kernel.location) from None
    verify(final)
    check_limits(final, target)
    code = emit(final, target, options)
    try:
        if can_validate():
            validate(code, target.environment, target.features)
    except InvalidModuleError as problem:
        message = f"spvkit made an invalid module of {kernel.name}; please report this fault: {problem.message}"
        raise CompileError(message, kernel.location) from problem
    return code
