"""A library function stands for the scalar op whose name it has."""

from __future__ import annotations

from types import ModuleType

from spvkit.ir.opdef import REGISTRY
from spvkit.lang.objects import KernelObject


def op_functions(*modules: ModuleType) -> dict[str, KernelObject]:
    """Those that the modules define, leaving out what they import."""
    return {
        name: function
        for module in modules
        for name, function in vars(module).items()
        if name in REGISTRY and getattr(function, "__module__", None) == module.__name__
    }
