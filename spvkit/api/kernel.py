"""`@sk.kernel`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any, NamedTuple, overload

import numpy as np

from spvkit.api.arguments import (
    ArraySpec,
    HostArrays,
    array_dtype,
    as_target,
    as_triple,
    common_device,
    launch_grid,
    require_writable,
    scalar_argument,
)
from spvkit.api.module import Module
from spvkit.base.dtypes import BY_NAME, OF_PYTHON, DType
from spvkit.base.errors import ArgumentError, CompileError, DTypeError, ShapeError
from spvkit.base.guards import Guards
from spvkit.base.recent import Recent
from spvkit.compiler.grid import exceeds
from spvkit.compiler.options import Options
from spvkit.ir.core import Function
from spvkit.lang.annotations import Buffer, Const
from spvkit.lang.kernel import Argument, BufferArgument, ConstArgument, Declared, KernelSource
from spvkit.runtime.launch import Launcher, compile_cached
from spvkit.runtime.storage import View
from spvkit.tensor.trace import active_trace, require_untraced

DEFAULT_WORKGROUP_SIZE = 64


class Lowered(NamedTuple):
    """A launch as IR. The three sequences run parallel, and list the function's parameters in order.

    A ConstArgument stands for no parameter and a DType for one. A BufferArgument stands for its memory, its offset,
    its extents and, if it is strided, its strides; its value is a NumPy array or a View.
    """

    function: Function
    names: Sequence[str]
    kinds: Sequence[Argument]
    values: Sequence[Any]


class Kernel:
    """A compute kernel. It is compiled on first launch, once for each list of argument types."""

    def __init__(
        self, function: Callable[..., Any], workgroup_size: Any = DEFAULT_WORKGROUP_SIZE, fast_math: bool = False
    ) -> None:
        self._source = KernelSource(function)
        update_wrapper(self, function)
        self.name = self._source.name
        self.workgroup_size = as_triple(workgroup_size, "workgroup_size", 1)
        self.options = Options(fast_math=fast_math)
        self._parameters = [(f"{self.name}'s parameter {name}", kind) for name, kind in self._source.declared.items()]
        self._launchers: Recent[Any, Launcher] = Recent(256)

    def __call__(
        self, /, *arguments: Any, groups: Any = None, threads: Any = None, device: Any = None, **keywords: Any
    ) -> None:
        """Launches the kernel, without waiting unless it writes a NumPy array."""
        if active_trace():
            raise CompileError(f"the kernel {self.name} cannot be launched inside a jitted function; launch it outside")
        values = self._bind(arguments, keywords)
        grid = launch_grid(groups, threads, self.workgroup_size)
        device = common_device(values, device)
        kinds = tuple(map(_argument_kind, self._parameters, values))
        key = kinds, device, exceeds(grid, device.target)
        launcher = self._launchers.get(key)
        if launcher is None or not launcher.guards.hold():
            options = self.options._replace(split_grid=key[2])
            launcher = self._launchers.keep(key, Launcher(*self._build(kinds), device, options))
        hosts: HostArrays | None = None
        ranges: list[Any] = []
        scalars: list[Any] = []
        for (what, _), kind, value in zip(self._parameters, kinds, values, strict=True):
            if isinstance(kind, DType):
                scalars.append(scalar_argument(value, kind, what))
            elif isinstance(kind, BufferArgument):
                written = launcher.executable.written[len(ranges)]
                if not isinstance(value, View):
                    if not isinstance(value, np.ndarray):
                        raise ArgumentError(f"{what} needs an array to launch on, not {type(value).__name__}")
                    hosts = hosts or HostArrays(device)
                    if written:
                        hosts.will_write(value, what)
                    value = hosts.upload(value)
                elif written and kind.strided:
                    require_writable(value, what)
                bound, lead, (_, (shape, strides, offset), _) = value.binding()
                ranges.append(bound)
                scalars += (lead + offset, *shape, *strides) if kind.strided else (lead, *shape)
        launcher.launch(tuple(ranges), scalars, grid)
        if hosts:
            hosts.copy_back()

    def check(self, /, *arguments: Any, groups: Any = None, threads: Any = None, **keywords: Any) -> Any:
        """Interprets the launch on copies of the arguments, and raises KernelError for a race or another fault."""
        from spvkit.api.checking import check_launch

        values = self._bind(arguments, keywords)
        return check_launch(self, values, launch_grid(groups, threads, self.workgroup_size))

    def compile(self, /, *arguments: Any, target: Any = None, **keywords: Any) -> Module:
        """The kernel's module. It needs arguments only if a parameter has no type or is a Const."""
        return Module(compile_cached(self.lower(*arguments, **keywords), as_target(target), self.options))

    def lower(self, /, *arguments: Any, **keywords: Any) -> Function:
        """The kernel's IR, before any pass."""
        if arguments:
            return self._build(list(map(_argument_kind, self._parameters, self._bind(arguments, keywords))))[0]
        given = self._source.signature.bind_partial()
        given.apply_defaults()
        values = given.arguments | keywords
        if unknown := values.keys() - self._source.declared.keys():
            raise ArgumentError(f"{self.name} has no parameter {min(unknown)}")
        kinds = [
            _argument_kind(parameter, values[name]) if name in values else _declared_kind(*parameter)
            for name, parameter in zip(self._source.declared, self._parameters, strict=True)
        ]
        return self._build(kinds)[0]

    def lower_launch(self, values: Sequence[Any]) -> Lowered:
        """For the checker: the IR before any pass, for no particular target, with every bound in place."""
        kinds = list(map(_argument_kind, self._parameters, values))
        checked = [
            scalar_argument(value, kind, what) if isinstance(kind, DType) else value
            for (what, _), kind, value in zip(self._parameters, kinds, values, strict=True)
        ]
        return Lowered(self._build(kinds)[0], list(self._source.declared), kinds, checked)

    def _build(self, kinds: Sequence[Argument]) -> tuple[Function, Guards]:
        return self._source.build(kinds, self.workgroup_size)

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Sequence[Any]:
        if not keywords and len(arguments) == len(self._parameters):
            return arguments
        try:
            bound = self._source.signature.bind(*arguments, **keywords)
        except TypeError as mismatch:
            raise ArgumentError(f"{self.name}({', '.join(self._source.declared)}): {mismatch}") from None
        bound.apply_defaults()
        return list(bound.arguments.values())

    def __repr__(self) -> str:
        return f"<spvkit kernel {self.name}>"


def _declared_kind(what: str, declared: Declared) -> Argument:
    if isinstance(declared, Buffer):
        return BufferArgument(declared.dtype, declared.rank)
    if not isinstance(declared, DType):
        raise ArgumentError(f"{what} has no fixed type or value, so compile() needs an argument for it")
    return declared


def _argument_kind(parameter: tuple[str, Declared], value: Any) -> Argument:
    """What the kernel is compiled for, given this argument."""
    what, declared = parameter
    if isinstance(declared, DType):
        return declared
    if isinstance(declared, Const) or (declared is None and (callable(value) or value is None)):
        return _constant_kind(what, declared or Const(), value)
    if isinstance(value, View):
        require_untraced(value.storage)
        kind = BufferArgument(value.dtype, len(value.layout.shape), not value.layout.is_contiguous)
    elif isinstance(value, np.ndarray | ArraySpec):
        kind = BufferArgument(array_dtype(value, what), len(value.shape))
    elif declared is None and isinstance(value, int | float | np.bool_ | np.integer | np.floating):
        number = value.item() if isinstance(value, np.generic) else value
        default = next(dtype for python_type, dtype in OF_PYTHON.items() if isinstance(number, python_type))
        return BY_NAME.get(value.dtype.name, default) if isinstance(value, np.generic) else default
    else:
        raise ArgumentError(f"{what} must be {declared or 'an array or a number'}, not {type(value).__name__}")
    if declared and kind.dtype is not declared.dtype:
        raise DTypeError(f"{what} must be an array of {declared.dtype}, not of {kind.dtype}")
    if declared and kind.rank != declared.rank:
        shape = value.layout.shape if isinstance(value, View) else value.shape
        raise ShapeError(f"{what} must have rank {declared.rank}, but the array has the shape {shape}")
    return kind


def _constant_kind(what: str, declared: Const, value: Any) -> ConstArgument:
    wanted = declared.type
    if isinstance(value, np.generic):
        value = value.item()
    if wanted is float and type(value) is int:
        value = float(value)
    if isinstance(wanted, type) and not isinstance(value, wanted):
        raise ArgumentError(f"{what} must be {wanted.__name__}, not {type(value).__name__}")
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(
            f"{what} is a Const, so it must be hashable, which a {type(value).__name__} is not"
        ) from None
    return ConstArgument(value, repr(value))


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(*, workgroup_size: Any = ..., fast_math: bool = ...) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Any = None, /, *, workgroup_size: Any = DEFAULT_WORKGROUP_SIZE, fast_math: bool = False) -> Any:
    """Makes a function a compute kernel. `fast_math` takes the driver's own functions, with no accuracy promise."""
    make = partial(Kernel, workgroup_size=workgroup_size, fast_math=fast_math)
    return make if function is None else make(function)
