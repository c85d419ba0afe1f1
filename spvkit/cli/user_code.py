"""Runs a user's Python file for `spvkit compile`, and reports whatever it raises at the line that raised it."""

from __future__ import annotations

import linecache
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from spvkit.api.jit.jit import Jit
from spvkit.api.kernel.kernel import Kernel
from spvkit.base.errors import BadValueError, CompileError, Error
from spvkit.base.location import Location
from spvkit.spirv.binary import is_spirv
from spvkit.spirv.files import read_file
from spvkit.spirv.text import printable

_MODULE = "__spvkit_source__"
"""Not __main__, so that a script's own launches stay behind their guard."""


@contextmanager
def running(path: str) -> Iterator[None]:
    """As under `python path`, its neighbours can be imported. Its prints stay out of the command's output."""
    saved = sys.path[:], sys.argv
    sys.path.insert(0, str(Path(path).absolute().parent))
    sys.argv = [path]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SyntaxError as error:
        if error.filename and error.lineno and not error.filename.startswith("<"):
            column = len((error.text or "")[: max((error.offset or 1) - 1, 0)].encode(errors="replace")) + 1
            raise CompileError(error.msg, Location(error.filename, error.lineno, column)) from None
        raise _at_users_line(error, path) from None
    except Error:
        raise
    except (Exception, SystemExit) as error:
        raise _at_users_line(error, path) from None
    finally:
        sys.path[:], sys.argv = saved
        sys.modules.pop(_MODULE, None)


def find(path: str, name: str | None) -> Kernel | Jit:
    """Without a name, the file's only kernel or jitted function. Call it inside `running`."""
    source = read_file(path)
    if is_spirv(source):
        raise BadValueError(f"{printable(path)} is a SPIR-V binary already; compile takes a Python file")
    linecache.checkcache(path)
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    found = {key: value for key, value in vars(module).items() if isinstance(value, Kernel | Jit)}
    if name in found or (name is None and len(found) == 1):
        return found[name or next(iter(found))]
    if name in vars(module):
        raise BadValueError(f"{name} in {printable(path)} is not decorated with @sk.kernel or @sk.jit")
    problem = f"there is no {name}" if name else "name one kernel or jitted function, as in FILE:NAME"
    raise BadValueError(f"{printable(path)}: {problem}; the file has {', '.join(found) or 'none'}")


def _at_users_line(error: BaseException, path: str) -> CompileError:
    libraries = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    place = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        here = Location(frame.f_code.co_filename, line)
        if here.file == path or not (here.is_internal or here.file.startswith((*libraries, "<"))):
            place = here
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    return CompileError(message if place else f"{printable(path)}: {message}", place)
