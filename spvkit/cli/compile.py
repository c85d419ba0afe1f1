"""`spvkit compile`: a kernel to a .spv file, or a jitted function or a front end's file to a saved program."""

from __future__ import annotations

import argparse
import linecache
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from spvkit.api.array.arguments import ArraySpec, as_target
from spvkit.api.jit.jit import Jit
from spvkit.api.kernel.kernel import Kernel
from spvkit.api.modules.module import Module
from spvkit.base.errors import BadValueError, CompileError, Error
from spvkit.base.location import Location
from spvkit.base.target import NAMED, Target
from spvkit.cli.front_ends import front_end_for
from spvkit.cli.streams import write_output, write_text
from spvkit.cli.values import split_values
from spvkit.compiler.pipeline import stages
from spvkit.compiler.tensor.program import plan_program
from spvkit.ir.printer import print_function
from spvkit.spirv.binary import is_spirv
from spvkit.spirv.files import read_file
from spvkit.spirv.text import counted, printable, printable_lines

_MODULE = "__spvkit_source__"
"""Not __main__, so that a script's own launches stay behind their guard."""


def configure_compile(parser: argparse.ArgumentParser) -> None:
    parser.description = "Compile a kernel to a module, or a jitted function, an ONNX model or MLIR to a program."
    parser.add_argument("source", metavar="FILE[:NAME]", help="the name may be left out if the file has only one")
    parser.add_argument(
        "-a",
        "--arg",
        action="append",
        default=[],
        dest="given",
        metavar="[NAME=]VALUE",
        help="an example argument: float32[8,4] or a .npy file for an array, else a Python literal",
    )
    parser.add_argument(
        "--target",
        default="vulkan1.1",
        help=f"{', '.join(NAMED)}, a Vulkan profile's .json file, or device for the default one; vulkan1.1 by default",
    )
    parser.add_argument("-o", "--output", metavar="PATH", help="NAME.spv by default, or the folder NAME for a program")
    lines = parser.add_mutually_exclusive_group()
    lines.add_argument("--source", action="store_true", dest="with_source", help="keep the text of the source lines")
    lines.add_argument("--strip", action="store_true", help="leave out the line numbers")
    parser.add_argument("--emit", action="store_true", help="print the IR at each stage; write a file only with -o")
    parser.add_argument("--stage", metavar="STAGE", help="like --emit, for one stage only")


def run_compile(arguments: argparse.Namespace) -> None:
    emits = arguments.emit or arguments.stage is not None
    if emits and arguments.output == "-":
        arguments.usage_error("standard output cannot take both the IR and the module")
    path, _, name = arguments.source.rpartition(":")
    if not path or not (name.isidentifier() or front_end_for(path)):
        path, name = arguments.source, None
    target = as_target(None if arguments.target == "device" else arguments.target)
    if not (front_end := front_end_for(path)):
        compiled, name = _compile_python(arguments, path, name, target)
    else:
        compiled = front_end(path, name).compile(arguments.given, target, **_lines(arguments))
        name = PurePath(path).stem
        if emits:
            _emit([("plan", str(compiled)), *_listings(compiled)], arguments.stage)
    if emits and arguments.output is None:
        return
    output = arguments.output or name + ".spv" * isinstance(compiled, Module)
    if isinstance(compiled, Module):
        write_output(output, bytes(compiled))
        summary = counted(len(bytes(compiled)), "byte")
    elif output == "-":
        raise BadValueError("a program is a folder, which standard output cannot take; name one with -o")
    else:
        compiled.save(output)
        summary = counted(len(compiled.modules), "module")
    if output != "-" and not emits:
        write_text(f"{printable(output)}: {summary}, for {printable(target.name)}\n")


def _compile_python(arguments: argparse.Namespace, path: str, name: str | None, target: Target) -> tuple[Any, str]:
    positional, named = split_values(arguments.given, ArraySpec)
    if "target" in named:
        raise BadValueError("an argument named target must be given by position")
    with _running(path):
        function = _find(path, name)
    if arguments.emit or arguments.stage is not None:
        _emit(_guarded(_stages(function, positional, named, target), path), arguments.stage)
    with _running(path):
        compiled = function.compile(*positional, target=target, **named, **_lines(arguments))
    return compiled, name or function.__dict__["__name__"]


def _lines(arguments: argparse.Namespace) -> dict[str, bool]:
    return {"source": True} if arguments.with_source else {"strip": True} if arguments.strip else {}


def _listings(compiled: Any) -> Iterator[tuple[str, str]]:
    return (("spirv", module.disassemble()) for module in getattr(compiled, "modules", [compiled]))


def _guarded(stages: Iterator[tuple[str, str]], path: str) -> Iterator[tuple[str, str]]:
    """One at a time, so that the stages before a failure are still shown."""
    while True:
        with _running(path):
            stage = next(stages, None)
        if stage is None:
            return
        yield stage


def _emit(stages: Iterable[tuple[str, str]], wanted: str | None) -> None:
    seen, previous = [], None
    for name, text in stages:
        seen.append(name)
        if wanted is None:
            shown = "// unchanged" if text == previous else text
            write_text(printable_lines(f"// ---- {name} ----\n{shown.rstrip()}\n\n"))
        elif wanted == name:
            write_text(printable_lines(text.rstrip() + "\n"))
        previous = text
    if wanted not in (None, *seen):
        raise BadValueError(f"there is no stage {wanted!r}; the stages are {', '.join(dict.fromkeys(seen))}")


def _stages(
    function: Kernel | Jit, positional: list[Any], named: dict[str, Any], target: Target
) -> Iterator[tuple[str, str]]:
    target = target.portable()
    if isinstance(function, Kernel):
        lowered = function.lower(*positional, target=target, **named)
        kernels = [(lowered, function.export_options._replace(guards_loops=target.max_loop_iterations is not None))]
    else:
        yield "tensor", print_function(function.lower(*positional, **named))
        yield "plan", str(function.compile(*positional, target=target, **named))
        with function._lowered(tuple(positional), named) as lowered:
            recipes = plan_program(lowered, {}, target, function._chosen_options())[1]
            kernels = [(recipe.build(target), options) for recipe, options in recipes]
    for kernel, options in kernels:
        yield from ((name, print_function(stage)) for name, stage in stages(kernel, options, target))
    yield from _listings(function.compile(*positional, target=target, **named))


@contextmanager
def _running(path: str) -> Iterator[None]:
    """As under `python path`, its neighbours can be imported. Its prints stay out of the command's output.

    Whatever it raises is reported at the user's line that raised it.
    """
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


def _find(path: str, name: str | None) -> Kernel | Jit:
    """Without a name, the file's only kernel or jitted function. Call it inside `_running`."""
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
