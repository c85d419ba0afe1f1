"""`Kernel.check`: gives a launch's arguments to the checking interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from spvkit.api.array.arguments import array_dtype
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError, KernelError
from spvkit.compiler.grid import Grid
from spvkit.interpreter.checker import Checker
from spvkit.interpreter.machine import MAX_ITERATIONS
from spvkit.lang.kernel import BufferArgument
from spvkit.runtime.storage import View
from spvkit.tensor.layout import Layout, contiguous

if TYPE_CHECKING:
    from spvkit.api.kernel.kernel import Kernel, Lowered

SETTINGS = ("subgroup_size", "max_turns")


def check_launch(
    kernel: Kernel,
    values: Sequence[Any],
    grid: Grid,
    threads: Grid,
    *,
    subgroup_size: int = 32,
    max_turns: int = MAX_ITERATIONS,
) -> dict[str, np.ndarray[Any, Any]]:
    """Each array as the launch would leave it, by its parameter's name."""
    if type(max_turns) is not int or max_turns < 0:
        raise BadValueError(f"max_turns must be an integer that is not negative, not {max_turns!r}")
    lowered = kernel.lower_launch(values)
    arguments = HostArguments(lowered)
    try:
        return arguments.arrays(Checker(lowered.function, grid, subgroup_size, max_turns, threads).run(arguments.flat))
    except KernelError as fault:
        raise fault.with_traceback(None) from None  # The fault is the kernel's; the interpreter's frames say nothing.


class HostArguments:
    """A launch's arguments as a kernel's IR takes them: flat memory for each array, and scalars for its layout."""

    def __init__(self, lowered: Lowered) -> None:
        self.flat: list[Any] = []
        self._values = lowered.values
        self._memories: dict[Any, Any] = {}
        self._places: dict[str, tuple[int, Layout]] = {}
        for name, kind, value in zip(lowered.names, lowered.kinds, lowered.values, strict=True):
            if isinstance(kind, DType):
                self.flat.append(kind.decode(kind.encode(value)))  # Rounded as a launch rounds it.
            elif isinstance(kind, BufferArgument):
                memory, layout = self._memory(value, f"{lowered.function.name}'s parameter {name}")
                self._places[name] = len(self.flat), layout
                self.flat += [memory, layout.offset, *layout.shape, *(layout.strides if kind.strided else ())]

    def arrays(self, flat: Sequence[Any]) -> dict[str, np.ndarray[Any, Any]]:
        """The arrays in what a run gave back."""
        return {name: _window(flat[position], layout) for name, (position, layout) in self._places.items()}

    def _memory(self, array: Any, what: str) -> tuple[Any, Layout]:
        """Arrays share memory here exactly when they do in a launch."""
        if isinstance(array, View):
            spans = [view.layout.span for view in self._values if _shares_storage(view, array)]
            first, end = min(start for start, _ in spans), max(stop for _, stop in spans)
            if array.storage not in self._memories:
                whole = View(array.storage, array.dtype, contiguous((end - first,)).shifted(first))
                self._memories[array.storage] = whole.download()
            return self._memories[array.storage], array.layout.shifted(-first)
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"{what} needs an array to be checked on, not {type(array).__name__}")
        key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        if key not in self._memories:
            self._memories[key] = np.ascontiguousarray(array, array_dtype(array, what).dtype).reshape(-1)
        return self._memories[key], contiguous(array.shape)


def _shares_storage(value: Any, view: View) -> bool:
    return isinstance(value, View) and value.storage is view.storage


def _window(memory: Any, layout: Layout) -> np.ndarray[Any, Any]:
    strides = [stride * memory.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, memory.dtype, memory.view(np.uint8).data, layout.offset * memory.itemsize, strides)
