"""spvkit: Python to SPIR-V, running on any Vulkan device.

The public names are listed once, in `__init__.pyi`. Each is imported on first use, so that reading a module loads
neither NumPy nor Vulkan.
"""

from __future__ import annotations

from functools import cache as _cache
from importlib import import_module as _import_module

_OPTIONAL = ("onnx", "mlir")
"""They need extra packages, so they are not listed for `import *` and for tools that walk `dir`."""


@_cache
def _homes() -> dict[str, str]:
    """The module of each public name, from the stub's lines `from module import name as name`."""
    with open(__file__ + "i", encoding="utf-8") as stub:  # noqa: PTH123
        return {words[3]: words[1] for words in map(str.split, stub) if words[:1] == ["from"]}


def __getattr__(name: str) -> object:
    if name == "__all__":
        return [public for public in __dir__() if not public.startswith("_")]
    if name not in _homes():
        raise _import_module("spvkit.base.errors").missing_name("spvkit", "numpy", name)
    home = _homes()[name]
    value = _import_module(f"spvkit.{name}") if home == "spvkit" else getattr(_import_module(home), name)
    if home.startswith("spvkit.api.numpy."):
        value = _import_module("spvkit.api.numpy.protocols").with_numpy_keywords(value, __name__)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(_homes().keys() - _OPTIONAL)
