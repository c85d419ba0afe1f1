"""`@sk.kernel`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial, update_wrapper
from itertools import compress
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from spvkit.api.array.arguments import (
    as_target,
    as_triple,
    export_options,
    launch_grid,
    python_number,
)
from spvkit.api.array.array import Array
from spvkit.api.array.binder import Binder, device_of
from spvkit.api.array.indirect import device_grid, is_on_device
from spvkit.api.kernel.parameters import Parameter, sampler_words
from spvkit.api.kernel.relaunch import MAX_VARIANTS, Launchers, filler
from spvkit.api.modules.module import Module
from spvkit.base.cache import BoundedCache
from spvkit.base.dtypes import uint32
from spvkit.base.errors import ArgumentError, BadValueError, DeviceError
from spvkit.base.target import Target
from spvkit.compiler.grid import Grid, as_indirect, exceeds
from spvkit.compiler.options import Options
from spvkit.ir.core import Function, constant
from spvkit.ir.image_ops import sampled_pairs
from spvkit.ir.lengths import Length, fixed
from spvkit.lang.annotations import Buffer
from spvkit.lang.kernel import Built, Host, KernelSource
from spvkit.lang.objects import Bounds
from spvkit.lang.outside import Follower
from spvkit.lang.parameters import Argument, BufferArgument, NumberArgument, RecordArgument
from spvkit.lang.pickling import Portable, importable_name, portable
from spvkit.lang.resources import Image, Resource, Sampler, Texture, Uniform
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.launch import Launcher, compile_cached
from spvkit.runtime.storage import Range, View
from spvkit.tensor.opaque_ops import KernelCode
from spvkit.tensor.trace import Trace, active_trace
from spvkit.vulkan.memory import SplitAllocation

if TYPE_CHECKING:
    from spvkit.api.kernel.checking import HostLaunch

DEFAULT_WORKGROUP_SIZE = 64
_ONE = 1, 1, 1
_BOUND = frozenset((BufferArgument, RecordArgument, Texture, Image, Sampler, Uniform))
"""The kinds whose first argument takes a binding."""


class Kernel:
    """A compute kernel. It is compiled on first launch, once for each list of argument types."""

    def __init__(
        self,
        function: Callable[..., Any],
        workgroup_size: Any = DEFAULT_WORKGROUP_SIZE,
        fast_math: bool = False,
        debug: bool = False,
        check_bounds: bool = True,
        bounds: str = "raise",
    ) -> None:
        if bounds not in ("raise", "zero") or (bounds == "zero" and not check_bounds):
            raise BadValueError(f'bounds must be "raise", or "zero" in a kernel that checks them; not {bounds!r}')
        self._source = KernelSource(function)
        update_wrapper(self, function)
        self.name = self._source.name
        self.workgroup_size = as_triple(workgroup_size, "workgroup_size", 1)
        self._options = Options(fast_math=bool(fast_math))
        self._debug = bool(debug)
        self._checks_bounds = bool(check_bounds)
        self._bounds: Bounds = "zero" if bounds == "zero" else "raise"
        self._parameters = [
            Parameter(self.name, *item, not self._source.source.location.is_internal)
            for item in self._source.declared.items()
        ]
        self._launchers = Launchers(self._parameters)
        self._codes: BoundedCache[Any, list[tuple[KernelCode, Built]]] = BoundedCache(256)

    @property
    def _is_debugged(self) -> bool:
        return self._debug or os.environ.get("SPVKIT_DEBUG", "") not in ("", "0")

    @property
    def export_options(self) -> Options:
        return self._options._replace(reports_faults=self._is_debugged)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(self._source.declared)

    def resized(self, workgroup_size: Any) -> Kernel:
        """The same kernel with other workgroups."""
        other = object.__new__(Kernel)
        vars(other).update(vars(self), _launchers=Launchers(self._parameters), _codes=BoundedCache(256))
        other.workgroup_size = as_triple(workgroup_size, "workgroup_size", 1)
        return other

    def __call__(
        self, /, *arguments: Any, groups: Any = None, threads: Any = None, device: Any = None, **keywords: Any
    ) -> None:
        """Launches the kernel, without waiting unless it writes a NumPy array."""
        values = self._bind(arguments, keywords) if keywords or len(arguments) != len(self._parameters) else arguments
        count = groups if threads is None else threads
        if type(count) is not int and is_on_device(count):
            self._launch_indirect(values, device_grid(groups, threads, self.workgroup_size, self.name), device)
            return
        grid, threads = launch_grid(groups, threads, self.workgroup_size)
        if trace := active_trace():
            self._trace(trace, values, grid, threads, device)
        elif not self._launchers.launch_again(values, grid, threads, device):
            self._launch(values, grid, threads, device)

    def _launch_indirect(self, values: Sequence[Any], counts: Array, device: Any) -> None:
        if trace := active_trace():
            self._trace(trace, values, _ONE, _ONE, device, counts)
        else:
            self._launch(values, _ONE, _ONE, device, counts)

    def _trace(
        self, trace: Trace, values: Sequence[Any], grid: Grid, threads: Grid, device: Any, counts: Array | None = None
    ) -> None:
        """With `counts`, the launch is indirect."""
        from spvkit.api.array.traced_numbers import value_of
        from spvkit.api.kernel import traced_launch

        values = [value.as_number() if type(value) is Length else fixed(value) for value in values]
        kinds = list(map(traced_launch.kind_of, self._parameters, values))
        if device is not None:
            trace.require_device(as_device(device))
        given = zip(self._parameters, kinds, values, strict=True)
        parts = [part for each in given for part in traced_launch.arguments_for(*each)]
        key = (debug := self._is_debugged), (is_indirect := counts is not None), *kinds
        fitting = (
            old for old in self._codes.get(key, ()) if old[1].guards.hold() and traced_launch.fits(old[1], parts)
        )
        if not (known := next(fitting, None)):
            host = Host(self._numbers(kinds, map(value_of, values)), checks_ranges=False)
            built, launched = self._build(kinds, None, debug, host), as_indirect if is_indirect else lambda same: same
            code = KernelCode(
                launched(built.function),
                lambda to: launched(self._build(kinds, to, debug, host)[0]),
                self._options.fast_math,
            )
            self._codes.keep(key, [known := (code, built), *self._codes.get(key, [])[: MAX_VARIANTS - 1]])
        trace.guards.include(known[1].guards)
        arguments = traced_launch.with_numbers(known[1], parts) + ([] if counts is None else [counts])
        if any(isinstance(kind, Sampler) for kind in kinds):
            words = sampler_words(sampled_pairs(known[1].function), self._parameters, values)
            for at, parameter in enumerate(known[1].function.body.arguments):
                arguments[at] = constant(words[parameter.name], uint32) if parameter.name in words else arguments[at]
        traced_launch.launch(known[0], arguments, grid, threads)

    def _launch(
        self, values: Sequence[Any], grid: Grid, threads: Grid, wanted: Any, counts: Array | None = None
    ) -> None:
        kinds = self._kinds(values)
        device = device_of((*values, counts), wanted)
        binder, target = Binder(device), device.target
        resources: list[tuple[Any, Parameter]] = []
        ranges: list[Range] = []
        scalars: list[Any] = []
        needs_pages = False
        for parameter, kind, value in zip(self._parameters, kinds, values, strict=True):
            parts = parameter.bind(kind, value, binder)
            if type(kind) in _BOUND:
                resources.append((value, parameter))
                ranges.append(bound := parts.pop(0))
                # The short way neither binds pages nor refuses a write.
                if bound[2] > target.max_binding_bytes or isinstance(bound[0], SplitAllocation):
                    needs_pages = True
                elif isinstance(value, View) and not value.layout.repeats_elements:
                    value.as_argument = kind, bound, parts, device
            scalars += parts
        if counts is not None:
            ranges.append(counts.binding().range)
        pages = self._pages(ranges, target) if needs_pages else ()
        launcher = self._launcher(kinds, values, scalars, device, exceeds(grid, target), pages, counts is not None)
        for value, parameter in compress(resources, launcher.written):
            binder.will_write(value, parameter.what)
        if launcher.samples:
            words = sampler_words(launcher.samples, self._parameters, values)
            for at, (_, parameter) in enumerate(resources):
                ranges[at] = binder.sampler(words[parameter.name]) if parameter.name in words else ranges[at]
        launcher.launch(tuple(ranges), scalars, grid, threads)
        binder.copy_back()

    def _pages(self, ranges: Sequence[Range], target: Target) -> tuple[int, ...]:
        """How many bindings each array takes."""
        pages = tuple(max(-(-size // target.page_bytes), 1) for _, _, size in ranges)
        if sum(pages) > target.max_storage_buffers:
            raise DeviceError(
                f"the arrays of {self.name} need {sum(pages)} bindings of {target.page_bytes:,} bytes, but "
                f"{target.name} has {target.max_storage_buffers}; pass parts of them"
            )
        return pages

    def _launcher(
        self,
        kinds: Sequence[Argument],
        values: Sequence[Any],
        scalars: list[Any],
        device: Device,
        splits: bool,
        pages: tuple[int, ...],
        is_indirect: bool,
    ) -> Launcher:
        """It also completes the scalars."""
        key = Launchers.key(kinds, device, splits) + pages + ("indirect",) * is_indirect
        for fill, launcher in self._launchers.get(key, ()):
            if launcher.guards.hold() and (not fill or fill(scalars)):
                return launcher
        function, guards, arithmetic = self._build(
            kinds, device.target, self._is_debugged, Host(self._numbers(kinds, values))
        )
        function = as_indirect(function) if is_indirect else function
        launcher = Launcher(function, guards, device, self._options._replace(split_grid=splits, pages=pages))
        self._launchers.add(key, fill := arithmetic and filler(self.name, arithmetic), launcher)
        if fill:
            fill(scalars)
        return launcher

    def _numbers(self, kinds: Sequence[Argument], values: Iterable[Any]) -> dict[str, Any]:
        given = zip(self.parameter_names, kinds, values, strict=True)
        return {name: python_number(value) for name, kind, value in given if isinstance(kind, NumberArgument)}

    def check(self, /, *arguments: Any, groups: Any = None, threads: Any = None, **keywords: Any) -> Any:
        """Interprets the launch on copies of the arguments, and raises KernelError for a race or another fault."""
        from spvkit.api.kernel.checking import SETTINGS

        settings = {name: keywords.pop(name) for name in SETTINGS if name in keywords.keys() - self._source.declared}
        keywords.pop("device", None)
        groups, threads = (np.atleast_1d(n).tolist() if is_on_device(n) else n for n in (groups, threads))
        values, grid = self._bind(arguments, keywords), launch_grid(groups, threads, self.workgroup_size)
        return self.lower_launch(values).check(*grid, **settings)

    def compile(self, /, *arguments: Any, target: Any = None, **keywords: Any) -> Module:
        """The kernel's module. It needs arguments only if a parameter has no type or is a Const.

        It carries names and line numbers. `source=True` adds the text, and `strip=True` leaves out the numbers.
        """
        own = [p.name for p in self._parameters[len(arguments) :] if not isinstance(p.declared, Buffer | Resource)]
        target, options = as_target(target).portable(), export_options(self.export_options, keywords, own)
        return Module(compile_cached(self.lower(*arguments, target=target, **keywords), target, options))

    def lower(self, /, *arguments: Any, target: Any = None, **keywords: Any) -> Function:
        """The kernel's IR before any pass. Without a target it is code that any device can run."""
        target = None if target is None else as_target(target)
        return self._build(self._partial_kinds(arguments, keywords), target, self._is_debugged, Host(is_foreign=True))[
            0
        ]

    def lower_launch(self, values: Sequence[Any]) -> HostLaunch:
        """For the checker: the IR before any pass, for no particular target, with every bound in place."""
        from spvkit.api.kernel.checking import HostLaunch

        kinds = self._kinds(values)
        host = Host(self._numbers(kinds, values), is_checker=True)
        return HostLaunch(self._parameters, kinds, values, lambda: self._build(kinds, None, True, host))

    def _build(self, kinds: Sequence[Argument], target: Target | None, checks: bool, host: Host) -> Built:
        """`checks` is for finding what an unchecked kernel would touch, as its padding invocations do too."""
        bounds = self._bounds if self._checks_bounds or checks else "unchecked"
        if not self._source.source.location.is_internal:
            host = host._replace(make_follower=_kernel_calls)
        built = self._source.build(kinds, self.workgroup_size, bounds, target, host)
        if checks and not self._checks_bounds:
            built.function.attributes = {**built.function.attributes, "checks_padding": True}
        return built

    def _kinds(self, values: Sequence[Any]) -> list[Argument]:
        return list(map(Parameter.kind, self._parameters, values))

    def _partial_kinds(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Argument]:
        given = self._bound(self._source.signature.bind_partial, arguments, keywords)
        named = {p for p in self._parameters if p.name in given and not isinstance(p.declared, Resource)}
        return [p.kind(given[p.name]) if p in named else p.fixed_kind() for p in self._parameters]

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Sequence[Any]:
        return list(self._bound(self._source.signature.bind, arguments, keywords).values())

    def _bound(self, bind: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = bind(*arguments, **keywords)
        except TypeError as mismatch:
            raise ArgumentError(f"{self.name}({', '.join(self._source.declared)}): {mismatch}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where another process can import it; otherwise as its function, without what was compiled."""
        source = self._source
        settings = self.workgroup_size, self._options.fast_math, self._debug, self._checks_bounds, self._bounds
        name = importable_name(self, source.source.function)
        return name or (object.__new__, (Kernel,), (portable(source.source, source.annotations), *settings))

    def __setstate__(self, state: tuple[Portable, Grid, bool, bool, bool, str]) -> None:
        Kernel.__init__(self, state[0].unpacked(), *state[1:])
        self._source.source.tree = state[0].tree

    def __repr__(self) -> str:
        return f"<spvkit kernel {self.name}>"


def _kernel_calls() -> Follower:
    from spvkit.api.state.kernel_calls import KernelCalls

    return KernelCalls()


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *, workgroup_size: Any = ..., fast_math: bool = ..., debug: bool = ..., check_bounds: bool = ..., bounds: str = ...
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Any = None,
    /,
    *,
    workgroup_size: Any = DEFAULT_WORKGROUP_SIZE,
    fast_math: bool = False,
    debug: bool = False,
    check_bounds: bool = True,
    bounds: str = "raise",
) -> Any:
    """Makes a function a compute kernel.

    `fast_math` takes the driver's own functions, with no accuracy promise. A bad index raises at the next wait;
    with `bounds="zero"` it reads 0 and writes nothing, and without `check_bounds` it may touch any memory. `debug`
    checks bounds in any case, and has the exported module report its faults too.
    """
    make = partial(
        Kernel,
        workgroup_size=workgroup_size,
        fast_math=fast_math,
        debug=debug,
        check_bounds=check_bounds,
        bounds=bounds,
    )
    return make if function is None else make(function)
