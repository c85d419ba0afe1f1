"""Which variables a module's code may write. Many shaders declare every buffer writable, and only read most."""

from __future__ import annotations

from spvkit.spirv.declarations import VARIABLES, Declarations

_DERIVING = ("OpAccessChain", "OpInBoundsAccessChain", "OpPtrAccessChain", "OpCopyObject")
_HARMLESS = (*_DERIVING, "OpLoad", "OpArrayLength", "OpLine")


def possibly_written(declarations: Declarations) -> set[int]:
    """A variable counts as written unless every pointer into it is only narrowed, loaded from or measured."""
    ops = [op for function in declarations.functions.values() for op in function.ops]
    variables = {id: id for id, op in declarations.definitions.items() if op.name in VARIABLES}
    # A definition stands before its uses, except in an OpPhi, which the second pass sees.
    for op in ops:
        if op.name in _DERIVING and op.words[2] in variables:
            variables[op.words[1]] = variables[op.words[2]]
    initializers = [word for op in declarations.all(*VARIABLES) for word in op.words[3:]]
    operands = [word for op in ops if op.name not in _HARMLESS for word in op.words]
    return {variables[word] for word in (*initializers, *operands) if word in variables}
