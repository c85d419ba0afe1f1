"""The driver's own instructions, for spvkit's library. `ir.scalar_ops` says where each is undefined."""

from __future__ import annotations

from spvkit.ir.opdef import REGISTRY
from spvkit.lang.objects import Intrinsic
from spvkit.lang.python_builtins import scalar_function

_INSTRUCTIONS = {
    name.removeprefix("native."): scalar_function(op) for name, op in REGISTRY.items() if name.startswith("native.")
}


def __getattr__(name: str) -> Intrinsic:
    if name not in _INSTRUCTIONS:
        raise AttributeError(f"there is no native instruction {name}")
    return _INSTRUCTIONS[name]
