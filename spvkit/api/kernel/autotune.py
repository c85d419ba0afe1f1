"""`@sk.autotune`: the tuner, for hand-written kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial, update_wrapper
from itertools import product
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.binder import device_of
from spvkit.api.array.images import Image
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.kernel.kernel import Kernel
from spvkit.base.cache import BoundedCache
from spvkit.base.errors import ArgumentError, BadValueError, CompileError
from spvkit.ir.memory_ops import follows_addresses
from spvkit.ir.printer import print_function
from spvkit.runtime.device import Device
from spvkit.runtime.search import Runner, fastest, winner
from spvkit.tensor.trace import active_trace

MAX_CANDIDATES = 1024
_SIZE = "workgroup_size"


class TunedKernel:
    """A kernel that times its settings on the first launch with each list of shapes, and then uses the fastest."""

    def __init__(self, kernel: Kernel, choices: Mapping[str, Iterable[Any]]) -> None:
        if not isinstance(kernel, Kernel):
            raise ArgumentError(f"autotune goes above @sk.kernel, and takes no {type(kernel).__name__}")
        update_wrapper(self, kernel, updated=())
        lists = {name: list(values) if isinstance(values, Iterable) else [] for name, values in choices.items()}
        for name, values in lists.items():
            if name not in (_SIZE, *kernel.parameter_names):
                raise ArgumentError(f"autotune has {name}, which is neither {_SIZE} nor a parameter of {kernel.name}")
            if not values:
                raise BadValueError(f"autotune needs a list of values for {name}")
        if np.prod([len(values) for values in lists.values()], dtype=float) > MAX_CANDIDATES:
            raise BadValueError(f"autotune tries at most {MAX_CANDIDATES:,} settings")
        self._kernel = kernel
        self._settings = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
        self._sized = [kernel.resized(each[_SIZE]) if _SIZE in each else kernel for each in self._settings]
        self._winners: BoundedCache[Any, int] = BoundedCache(1024)
        self.best: dict[str, Any] | None = None
        """The settings of the last launch."""

    def __call__(self, /, *arguments: Any, device: Any = None, **keywords: Any) -> None:
        """`groups` and `threads` may be functions of the settings, which they get as a dict."""
        values = [*arguments, *(value for name, value in keywords.items() if name not in ("groups", "threads"))]
        key = tuple(keywords), *map(_kind, values)
        if active_trace():
            if (number := self._winners.get(key)) is None:
                raise CompileError(
                    f"{self._kernel.name} needs real data to be tuned on; launch it once outside jit with these shapes"
                )
        elif (number := self._winners.get((key, device := device_of(values, device)))) is None:
            number = self._winners.keep((key, device), self._search(key, arguments, keywords, device))
            self._winners.keep(key, number)
        self.best = self._settings[number]
        self._launch(number, arguments, keywords, device)

    def _launch(self, number: int, arguments: Iterable[Any], keywords: Mapping[str, Any], device: Any) -> None:
        settings = self._settings[number]
        grid = {name: value(dict(settings)) for name in ("groups", "threads") if callable(value := keywords.get(name))}
        self._sized[number](*arguments, device=device, **{**keywords, **grid}, **_passed(settings))

    def _search(self, key: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], device: Device) -> int:
        """The first settings are the reference. Every trial works on copies, so the caller's arrays stay whole."""

        def runner(number: int) -> Runner:
            copies: dict[int, Any] = {}

            def copied(value: Any) -> Any:
                if isinstance(value, Array | np.ndarray | StructArray) and id(value) not in copies:
                    copies[id(value)] = sk.asarray(np.array(value), _own_dtype(value), device=device)
                elif isinstance(value, Image) and id(value) not in copies:
                    copies[id(value)] = value.copy()
                return copies.get(id(value), value)

            given = list(map(copied, arguments)), {name: copied(value) for name, value in keywords.items()}
            (launch := partial(self._launch, number, *given, device))()
            return Runner(launch, list(map(np.array, copies.values())))

        labels = {f"{number}: {settings}": number for number, settings in enumerate(self._settings)}
        named = {name: value for name, value in keywords.items() if name not in ("groups", "threads")}
        code = print_function(lowered := self._sized[0].lower(*arguments, **named, **_passed(self._settings[0])))
        if follows_addresses(lowered):
            raise CompileError(f"{self._kernel.name} follows pointers, so its trials could not work on copies")
        candidates = {label: partial(runner, number) for label, number in labels.items()}
        search = partial(fastest, self._kernel.name, device, partial(runner, 0), candidates)
        return labels[winner(device, repr((code, key, list(labels))), search)]


def _passed(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name != _SIZE}


def _own_dtype(array: Any) -> Any:
    return array.dtype if isinstance(array, Array) else None


def _kind(value: Any) -> Any:
    return (value.shape, value.dtype.name) if getattr(value, "shape", ()) else None


def autotune(**choices: Iterable[Any]) -> Callable[[Kernel], TunedKernel]:
    """Goes above `@sk.kernel`. Each keyword is `workgroup_size` or one of the kernel's parameters, with its choices."""
    return partial(TunedKernel, choices=choices)
