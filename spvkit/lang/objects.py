"""The context in which kernel code is compiled, and the objects that such code can use."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import Any, Literal, TypeAlias

import numpy as np

from spvkit.base.errors import CompileError
from spvkit.base.target import Target
from spvkit.ir.builder import Builder
from spvkit.ir.core import Value
from spvkit.lang.host_numbers import HostNumbers
from spvkit.lang.outside import Outside
from spvkit.lang.state import Journal, KernelList

MAX_STEPS = 500_000
MAX_NESTING = 128

Bounds: TypeAlias = Literal["raise", "zero", "unchecked"]
"""What a bad index does."""


class Context:
    """What one compilation shares among all the calls that it inlines."""

    def __init__(
        self,
        builder: Builder,
        workgroup_size: tuple[int, ...] = (1, 1, 1),
        bounds: Bounds = "raise",
        target: Target | None = None,
    ) -> None:
        """Without a target, the library builds code that any device and the checker can run."""
        self.builder = builder
        self.body = builder.region
        self.target = target
        self.scratch: dict[Any, Value] = {}
        self.users_arrays: set[Value] = set()
        self.bounds = bounds
        self.workgroup_size = workgroup_size
        self.journal = Journal()
        self.outside = Outside(builder)
        self.numbers = HostNumbers(self.body)
        self.diverges = False
        """Whether only part of a workgroup may reach a call that needs all of it."""
        self.has_tiles = False
        self.call_depth = 0
        self.homes: dict[Any, Callable[[Any, Iterable[str] | None], None]] = {}
        """For each vector or struct that a call in progress was passed: stores some fields of a new value, or all."""
        self._steps = 0
        self.unrolled_iterations = 0

    def step(self) -> None:
        """For each expression and statement. Helpers that call others twice, and nested loops, can multiply them."""
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise self.error(
                f"the kernel has more than {MAX_STEPS:,} expressions once it is unrolled and inlined; loop over a range"
            )
        if self.journal.depth > MAX_NESTING:
            raise self.error(f"branches and loops are nested too deeply: over {MAX_NESTING}, counting each elif")

    def error(self, message: str) -> CompileError:
        return self.builder.error(message)

    def new_list(self, items: Iterable[Any]) -> KernelList:
        return KernelList(items, self.journal.now)


class KernelObject:
    """A compile-time object whose operations build IR. Each operation is refused unless a subclass has it."""

    description = "this object"

    def call(self, context: Context, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        raise context.error(f"{self.description} cannot be called")

    def attribute(self, context: Context, name: str) -> Any:
        raise context.error(f"{self.description} has no attribute {name} in a kernel")

    def item(self, context: Context, index: Any) -> Any:
        raise context.error(f"{self.description} cannot be indexed")

    def set_item(self, context: Context, index: Any, value: Any) -> None:
        raise context.error(f"{self.description} has no items to assign")

    def length(self, context: Context) -> Any:
        raise context.error(f"{self.description} has no length")

    def items(self, context: Context) -> Iterable[Any]:
        raise context.error(f"{self.description} cannot be unpacked or unrolled; use it in a for statement")

    def take_name(self, name: str) -> None:
        """Hears the name of a variable that it is assigned to."""


class Intrinsic(KernelObject):
    """A function of the kernel language, implemented by a Python function that takes the Context first."""

    def __init__(self, implementation: Callable[..., Any], name: str | None = None, doc: str | None = None) -> None:
        update_wrapper(self, implementation)
        self.__doc__ = doc or implementation.__doc__
        self.implementation = implementation
        self.description = name or implementation.__name__

    def call(self, context: Context, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        try:
            return self.implementation(context, *arguments, **keywords)
        except TypeError:
            try:
                inspect.signature(self.implementation).bind(context, *arguments, **keywords)
            except TypeError as mismatch:
                raise context.error(f"{self.description}(): {mismatch}") from None
            raise

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise CompileError(f"{self.description} can only be called in a @sk.kernel or @sl.func function")

    def __repr__(self) -> str:
        return f"<kernel function {self.description}>"


class HostArray(np.ndarray[Any, Any]):
    """A NumPy array that stands for a value of the kernel language."""

    def in_kernel(self) -> Any:
        raise NotImplementedError


def is_compile_time(value: Any) -> bool:
    """Whether plain Python code can work on it."""
    if isinstance(value, tuple | list):
        return all(map(is_compile_time, value))
    return not isinstance(value, Value | KernelObject)


def describe(value: Any) -> str:
    if isinstance(value, Value):
        return f"a device {value.type}"
    if isinstance(value, KernelObject):
        return value.description
    if isinstance(value, tuple | list):
        return f"a {'tuple' if isinstance(value, tuple) else 'list'} of {len(value)}"
    if isinstance(value, slice):
        return "a slice"
    return "None" if value is None else f"a Python {type(value).__name__}"
