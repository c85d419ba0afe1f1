"""The passes that take a kernel from IR to a validated module, in order."""

from __future__ import annotations

from collections.abc import Iterator

from spvkit.base.errors import CompileError, InvalidModuleError
from spvkit.base.target import Target
from spvkit.compiler.bounds import guard_accesses
from spvkit.compiler.emit.module import emit
from spvkit.compiler.grid import offset_ids
from spvkit.compiler.legalize import legalize
from spvkit.compiler.limits import check_limits
from spvkit.compiler.options import Options
from spvkit.compiler.simplify import simplify
from spvkit.compiler.widen import widen_accesses
from spvkit.ir.core import Function
from spvkit.ir.verifier import verify
from spvkit.spirv.tools import validate


def stages(kernel: Function, options: Options) -> Iterator[tuple[str, Function]]:
    """The kernel after each pass. Every stage means the same as the first."""
    yield "source", kernel
    yield "guarded", (kernel := guard_accesses(kernel))
    if options.split_grid:
        yield "split", (kernel := offset_ids(kernel))
    yield "simplified", (kernel := simplify(kernel))
    yield "widened", (kernel := widen_accesses(kernel))
    yield "legalized", (kernel := legalize(kernel, options))
    yield "final", simplify(kernel)


def compile_kernel(kernel: Function, target: Target, options: Options) -> bytes:
    try:
        *_, (_, final) = stages(kernel, options)
    except RecursionError:
        raise CompileError(f"{kernel.name} is nested too deeply to compile", kernel.location) from None
    verify(final)
    check_limits(final, target)
    code = emit(final, target)
    try:
        validate(code, target.environment)
    except InvalidModuleError as problem:
        message = f"spvkit made an invalid module of {kernel.name}; please report this fault: {problem.message}"
        raise CompileError(message, kernel.location) from problem
    return code
