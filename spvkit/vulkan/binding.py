"""The Vulkan C API, through the cffi declarations of the `vulkan` package."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

from spvkit.base.errors import DeviceError

Handle: TypeAlias = Any
Struct: TypeAlias = Any
"""A cffi pointer to a C struct."""


@functools.cache
def _declarations() -> Any:
    # `import vulkan` would also run 1 MB of wrappers that spvkit does not use (27 ms against 8 ms for the
    # declarations), and would insist on a loader in the system's library path.
    package = importlib.util.find_spec("vulkan")
    if package is None or package.origin is None:
        raise DeviceError("the Python package `vulkan` is missing; run: pip install vulkan")
    spec = importlib.util.spec_from_file_location("_vulkancache", Path(package.origin).with_name("_vulkancache.py"))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ffi


class Library:
    """The loader's functions and enumerators under their C names, and `ffi`; each is looked up once."""

    def __init__(self) -> None:
        self._loader: Any = None

    def open(self, loader: str) -> None:
        """Raises OSError when `loader` cannot be loaded."""
        self._loader = self.ffi.dlopen(loader)

    def __getattr__(self, name: str) -> Any:
        value = _declarations() if name == "ffi" else getattr(self._loader, name)
        setattr(self, name, value)
        return value


vk = Library()


@functools.cache
def _structure_types() -> dict[str, int]:
    """`sType` values by their struct's name in capitals."""
    values = vk.ffi.typeof("VkStructureType").relements
    return {name.replace("_STRUCTURE_TYPE_", "").replace("_", ""): value for name, value in values.items()}


@functools.cache
def field_types(struct_name: str) -> dict[str, Any]:
    return {name: field.type for name, field in vk.ffi.typeof(struct_name).fields}


def struct(name: str, /, **fields: Any) -> Struct:
    """A zeroed struct with its `sType` and `fields` set, which keeps alive all that it points to.

    Strings and lists become C arrays, and a list sets the count that stands before it. A struct, or a tuple of its
    members, is copied where the field holds one by value.
    """
    types = field_types(name)
    pointer = vk.ffi.new(f"{name}*")
    if "sType" in types:
        pointer.sType = _structure_types()[name.upper()]
    owned: list[Any] = []
    for count, field in pairwise(types):
        if count.endswith("Count") and isinstance(fields.get(field), list):
            fields[count] = len(fields[field])
    for field, value in fields.items():
        setattr(pointer, field, _to_c(value, types[field], owned))
    # Any method of the list keeps it alive. One written in Python could swallow a Ctrl-C.
    return vk.ffi.gc(pointer, owned.append)


def _to_c(value: Any, ctype: Any, owned: list[Any]) -> Any:
    if isinstance(value, str):
        value = vk.ffi.new("char[]", value.encode())
    elif isinstance(value, list):
        value = vk.ffi.new(vk.ffi.getctype(ctype.item, "[]"), [_to_c(item, ctype.item, owned) for item in value])
    owned.append(value)
    return value[0] if ctype.kind == "struct" and not isinstance(value, tuple) else value


def chain(structs: list[Struct]) -> Struct:
    """Links `structs` through `pNext`, and returns the head. The caller keeps the list alive."""
    head = vk.ffi.NULL
    for item in reversed(structs):
        item.pNext = head
        head = item
    return head


def text(characters: Any) -> str:
    return str(vk.ffi.string(characters), errors="replace")


def result_name(result: int) -> str:
    return str(vk.ffi.string(vk.ffi.cast("VkResult", result)))


def check(result: int, action: str) -> None:
    """Negative results are errors; `action` completes "could not ..."."""
    if result < 0:
        raise DeviceError(f"could not {action}: {result_name(result)}")


def listing(function: Callable[..., int | None], item_type: str, *arguments: Any) -> Any:
    """The array that a count-then-fill function gives. Its items live only as long as it does."""
    count = vk.ffi.new("uint32_t*")
    check(function(*arguments, count, vk.ffi.NULL) or 0, f"list each {item_type}")
    items = vk.ffi.new(f"{item_type}[]", count[0])
    for item in items if (kind := _structure_types().get(item_type.upper())) else ():
        item.sType = kind
    check(function(*arguments, count, items) or 0, f"list each {item_type}")
    return items


def query(function: Callable[..., None], name: str, *arguments: Any) -> Struct:
    """The struct that a function fills in as its last argument."""
    function(*arguments, answer := struct(name))
    return answer


def device_properties(handle: Handle, name: str, supported: bool = True) -> Struct:
    """The VkPhysicalDevice<name> of a physical device; all zeros unless it is `supported`."""
    answer = struct(f"VkPhysicalDevice{name}")
    if supported:
        request = [struct("VkPhysicalDeviceProperties2"), answer]
        vk.vkGetPhysicalDeviceProperties2(handle, chain(request))
    return answer


def extension_names(function: Callable[..., int], *arguments: Any) -> set[str]:
    extensions = listing(function, "VkExtensionProperties", *arguments)
    return {text(extension.extensionName) for extension in extensions}


def unpack_version(packed: int) -> tuple[int, int, int]:
    return packed >> 22 & 0x7F, packed >> 12 & 0x3FF, packed & 0xFFF
