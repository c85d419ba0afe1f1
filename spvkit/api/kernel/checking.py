"""`Kernel.check`: gives a launch's arguments to the checking interpreter."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any

import numpy as np

from spvkit import lang as sl
from spvkit.api.array.arguments import array_dtype
from spvkit.api.array.binder import Binder, device_of, identity
from spvkit.api.array.images import Image
from spvkit.api.array.struct_arrays import StructArray, structs_in, words_of
from spvkit.api.kernel.parameters import Parameter, sampler_words
from spvkit.api.kernel.relaunch import filler
from spvkit.base.dtypes import DType, uint8
from spvkit.base.errors import ArgumentError, BadValueError, KernelError
from spvkit.base.images import DIMENSIONS, ImageView, SamplerState
from spvkit.compiler.grid import Grid
from spvkit.interpreter.addresses import AddressSpace
from spvkit.interpreter.checker import Checker
from spvkit.interpreter.images import BoundImage, Texels
from spvkit.interpreter.machine import MAX_ITERATIONS
from spvkit.ir.image_ops import sampled_pairs
from spvkit.ir.memory_ops import follows_addresses
from spvkit.ir.types import MemoryType
from spvkit.lang.element_types import ElementType, Record, split
from spvkit.lang.kernel import Built
from spvkit.lang.parameters import Argument
from spvkit.runtime.storage import View
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.trace import require_untraced

SETTINGS = ("subgroup_size", "max_turns")


class HostLaunch:
    """A kernel's IR, and its arguments as that takes them: flat memory for each array, images and scalars."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        kinds: Sequence[Argument],
        values: Sequence[Any],
        build: Callable[[], Built],
    ) -> None:
        self._kinds, self._values = kinds, values
        self._memories: dict[Hashable, Any] = {}
        self._results: dict[str, Callable[[Sequence[Any]], Any]] = {}
        """For each parameter that holds memory, what finds its array among those that a run gave back."""
        self.flat: list[Any] = []
        self.function, _, arithmetic = build()
        self._addresses = self._reachable() if follows_addresses(self.function) else AddressSpace({})
        for parameter, self._kind, value in zip(parameters, kinds, values, strict=True):
            self._name = parameter.name
            self.flat += parameter.bind(self._kind, value, self)
        sampler_words(sampled_pairs(self.function), parameters, values)
        if arithmetic:
            given = zip(self.function.body.arguments, self.flat, strict=False)
            scalars = [part for value, part in given if not isinstance(value.type, MemoryType)]
            filler(self.function.name, arithmetic, DType.fit)(scalars)
            remaining = iter(scalars)
            self.flat = [
                self.flat[at] if isinstance(value.type, MemoryType) else self.number(value.dtype, next(remaining))
                for at, value in enumerate(self.function.body.arguments)
            ]

    def check(
        self, grid: Grid, threads: Grid, *, subgroup_size: int = 32, max_turns: int = MAX_ITERATIONS
    ) -> dict[str, np.ndarray[Any, Any]]:
        """Each array as the launch would leave it, by its parameter's name."""
        if type(max_turns) is not int or max_turns < 0:
            raise BadValueError(f"max_turns must be an integer that is not negative, not {max_turns!r}")
        checker = Checker(self.function, grid, subgroup_size, max_turns, threads)
        checker.addresses = self._addresses
        try:
            return self.arrays(checker.run(self.flat))
        except KernelError as fault:
            raise fault.with_traceback(
                None
            ) from None  # The fault is the kernel's; the interpreter's frames say nothing.

    def arrays(self, flat: Sequence[Any]) -> dict[str, np.ndarray[Any, Any]]:
        """The arrays in what a run gave back."""
        return {name: find(flat) for name, find in self._results.items()}

    def array(self, array: Any, what: str) -> tuple[Any, Layout]:
        memory, layout = self._memory(np.asarray(array) if isinstance(array, StructArray) else array, what)
        at = len(self.flat)
        self._results[self._name] = lambda flat: _window(flat[at], layout, array)
        return memory, layout

    def uniform(self, words: Any, what: str) -> Any:
        return words.download() if isinstance(words, View) else words

    def image(self, image: Image, view: ImageView, what: str) -> BoundImage:
        storage = image.handle.storage
        require_untraced(storage)
        if storage not in self._memories:
            shape, levels = storage.image.shape, []
            sizes = [(*shape.extent_at(n)[: shape.dimension.rank], shape.layers, 1)[:3] for n in range(shape.levels)]
            for level, size in enumerate(sizes):
                levels.append(View.allocate(storage.device, image.dtype, (prod(size) * shape.format.width,)))
                storage.copy(level, levels[-1], to_image=False)
            self._memories[storage] = Texels(shape.format, [level.download() for level in levels], sizes)
        texels = self._memories[storage]
        first, end = texels.starts[view.first_level :][:2]
        self._results[self._name] = lambda flat: texels.stored[first:end].reshape(image.shape)
        return BoundImage(texels, view, DIMENSIONS[view.dimension], self._name, isinstance(self._kind, sl.Image))

    def sampler(self, word: int) -> SamplerState:
        return SamplerState.decoded(word)

    def address(self, value: Any, what: str) -> tuple[int, int]:
        address, nbytes = Binder(device_of(self._values)).address(value, what)
        assert isinstance(self._kind, sl.Pointer)
        dtype = _numpy_dtype(self._kind.dtype)
        if follows_addresses(self.function):
            contents = self._addresses.bytes_from(address)[:nbytes]
            self._results[self._name] = lambda flat: np.frombuffer(contents, dtype, len(contents) // dtype.itemsize)
        return address, nbytes

    def number(self, dtype: DType, number: Any) -> Any:
        """As a launch rounds it."""
        return dtype.decode(dtype.encode(number))

    def _reachable(self) -> AddressSpace:
        """Without the arrays that are passed as buffers, whose accesses by both ways could not be compared."""
        device, bound = device_of(self._values), set()
        for kind, value in zip(self._kinds, self._values, strict=True):
            if isinstance(kind, sl.Pointer):
                Binder(device).address(value, "a pointer")
            elif isinstance(value, View | StructArray):
                bound.add((value.data if isinstance(value, StructArray) else value).storage)
        return AddressSpace(
            {
                address: View(storage, uint8, contiguous((storage.nbytes,))).download()
                for address, storage in device.addressed.items()
                if storage not in bound
            }
        )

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


def _numpy_dtype(type: ElementType) -> np.dtype[Any]:
    element, shape = split(type)
    if not isinstance(element, Record):
        return np.dtype((element.dtype, shape))
    fields = {field.name: (_numpy_dtype(field.type), field.offset) for field in element.fields}
    formats, offsets = zip(*fields.values(), strict=True)
    spec: Any = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": element.itemsize}
    return np.dtype((np.dtype(spec), shape))


def _window(memory: Any, layout: Layout, given: Any) -> np.ndarray[Any, Any]:
    if getattr(given.dtype, "names", None):
        return structs_in(memory, given.shape, given.dtype)
    strides = [stride * memory.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, memory.dtype, memory.view(np.uint8).data, layout.offset * memory.itemsize, strides)
