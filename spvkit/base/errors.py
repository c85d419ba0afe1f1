"""Every error that spvkit raises, each tied to a line of the user's code."""

from __future__ import annotations

from spvkit.base.location import UNKNOWN, Location, call_site


class Error(Exception):
    """The base of all spvkit errors. `location` defaults to the line that called into spvkit."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = call_site() if location in (None, UNKNOWN) else location

    def __str__(self) -> str:
        if self.location is None:
            return self.message
        place = self.location.in_user_code()
        lines = [f"{place}: {self.message}", *quote(place)]
        while (caller := place.caller) is not None:
            lines += [f"called from {caller}", *quote(caller)]
            place = caller
        return "\n".join(lines)


def quote(place: Location) -> list[str]:
    """The source line, with a caret under the column when it is known."""
    import linecache

    text = linecache.getline(place.file, place.line).rstrip()
    code = text.lstrip()
    if not code:
        return []
    if not place.column:
        return [f"    {code}"]
    before = text.encode()[: place.column - 1].decode(errors="ignore").lstrip()
    return [f"    {code}", f"    {' ' * len(before)}^"]


class CompileError(Error):
    """Code that cannot be compiled, at all or for this target."""


class InvalidModuleError(Error):
    """Bytes that are not a valid SPIR-V module, or a saved program that is damaged."""


class DeviceError(Error):
    """No usable device, or one that cannot do what was asked."""


class KernelError(Error):
    """A fault found while a kernel ran or was checked."""


class FileError(Error, OSError):
    """A file that cannot be read or written."""


class MissingExtra(Error, ImportError):
    """A package of one of spvkit's extras is not installed."""


class ArgumentError(Error, TypeError):
    """A missing, surplus or wrongly typed argument."""


class DTypeError(Error, TypeError):
    """An element type that the operation does not take."""


class BadValueError(Error, ValueError):
    """An argument of the right type with a value that cannot work."""


class UnsupportedError(BadValueError, TypeError):
    """An option that NumPy may have, and spvkit lacks."""


class MissingNameError(Error, AttributeError):
    """A name that NumPy or SciPy may have, and spvkit lacks."""


def missing_name(module: str, original: str, name: str) -> AttributeError:
    """For a module's `__getattr__`. `original` is the module whose names it has, such as "numpy.fft"."""
    if name.startswith("_"):
        return AttributeError(f"module {module!r} has no attribute {name!r}")
    return MissingNameError(
        f"{module} has no {name!r}. If {original} has it, import that and call {original}.{name} on the host: "
        "numpy.asarray(x) downloads an array, and spvkit.asarray uploads the result"
    )


class ShapeError(BadValueError):
    """Shapes that do not fit together."""


class OutOfRangeError(BadValueError, OverflowError):
    """A Python number that does not fit its element type."""


class IndexingError(Error, IndexError):
    """An index that does not fit the array."""


class KernelIndexError(KernelError, IndexingError):
    """A bad index that the device found."""


class KernelValueError(KernelError, BadValueError):
    """A value that cannot work, which the device found."""


class KernelAssertionError(KernelError, AssertionError):
    """An assertion that was false on the device."""


class AxisError(ShapeError, IndexError):
    """An axis that the array does not have."""
