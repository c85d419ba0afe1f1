"""`Kernel.check`: gives a launch's arguments to the checking interpreter."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from spvkit.api.array.arguments import array_dtype
from spvkit.api.array.binder import identity
from spvkit.api.array.struct_arrays import StructArray, structs_in, words_of
from spvkit.api.kernel.parameters import Parameter
from spvkit.api.kernel.relaunch import filler
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError, KernelError
from spvkit.compiler.grid import Grid
from spvkit.interpreter.checker import Checker
from spvkit.interpreter.machine import MAX_ITERATIONS
from spvkit.ir.types import MemoryType
from spvkit.lang.kernel import Built
from spvkit.lang.parameters import Argument
from spvkit.runtime.storage import View
from spvkit.tensor.layout import Layout, contiguous

SETTINGS = ("subgroup_size", "max_turns")


class HostLaunch:
    """A kernel's IR, and its arguments as that takes them: flat memory for each array, and scalars."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        kinds: Sequence[Argument],
        values: Sequence[Any],
        build: Callable[[], Built],
    ) -> None:
        self._values = values
        self._memories: dict[Hashable, Any] = {}
        self._places: dict[str, tuple[int, Layout, Any]] = {}
        self.flat: list[Any] = []
        for parameter, kind, value in zip(parameters, kinds, values, strict=True):
            self.flat += parameter.bind(kind, value, self._buffer, _rounded)
        self.function, _, arithmetic = build()
        if arithmetic:
            scalars = [part for part in self.flat if not isinstance(part, np.ndarray)]
            filler(self.function.name, arithmetic, DType.fit)(scalars)
            remaining = iter(scalars)
            self.flat = [
                self.flat[at] if isinstance(value.type, MemoryType) else _rounded(value.dtype, next(remaining))
                for at, value in enumerate(self.function.body.arguments)
            ]

    def check(
        self, grid: Grid, threads: Grid, *, subgroup_size: int = 32, max_turns: int = MAX_ITERATIONS
    ) -> dict[str, np.ndarray[Any, Any]]:
        """Each array as the launch would leave it, by its parameter's name."""
        if type(max_turns) is not int or max_turns < 0:
            raise BadValueError(f"max_turns must be an integer that is not negative, not {max_turns!r}")
        try:
            return self.arrays(Checker(self.function, grid, subgroup_size, max_turns, threads).run(self.flat))
        except KernelError as fault:
            raise fault.with_traceback(
                None
            ) from None  # The fault is the kernel's; the interpreter's frames say nothing.

    def arrays(self, flat: Sequence[Any]) -> dict[str, np.ndarray[Any, Any]]:
        """The arrays in what a run gave back."""
        return {name: _window(flat[at], layout, given) for name, (at, layout, given) in self._places.items()}

    def _buffer(self, array: Any, parameter: Parameter) -> tuple[Any, Layout]:
        memory, layout = self._memory(np.asarray(array) if isinstance(array, StructArray) else array, parameter.what)
        self._places[parameter.name] = len(self.flat), layout, array
        return memory, layout

    def _memory(self, array: Any, what: str) -> tuple[Any, Layout]:
        """Arrays share memory here exactly when they do in a launch."""
        if isinstance(array, View):
            views = [array, *(x for x in self._values if isinstance(x, View) and x.storage is array.storage)]
            first, end = min(x.layout.span[0] for x in views), max(x.layout.span[1] for x in views)
            if array.storage not in self._memories:
                whole = View(array.storage, array.dtype, contiguous((end - first,)).shifted(first))
                self._memories[array.storage] = whole.download()
            return self._memories[array.storage], array.layout.shifted(-first)
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"{what} needs an array to be checked on, not {type(array).__name__}")
        host = words_of(array) if array.dtype.names else np.asarray(array, array_dtype(array, what).dtype)
        return self._memories.setdefault(identity(array), host.ravel()), contiguous(host.shape)


def _rounded(dtype: DType, number: Any) -> Any:
    """As a launch rounds it."""
    return dtype.decode(dtype.encode(number))


def _window(memory: Any, layout: Layout, given: Any) -> np.ndarray[Any, Any]:
    if getattr(given.dtype, "names", None):
        return structs_in(memory, given.shape, given.dtype)
    strides = [stride * memory.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, memory.dtype, memory.view(np.uint8).data, layout.offset * memory.itemsize, strides)
