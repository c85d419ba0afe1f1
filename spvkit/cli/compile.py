"""`spvkit compile`: a kernel to a .spv file, or a jitted function or a front end's file to a saved program."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from spvkit.api.array.arguments import ArraySpec, as_target
from spvkit.api.jit.jit import Jit
from spvkit.api.kernel.kernel import Kernel
from spvkit.api.modules.module import Module
from spvkit.api.programs.program import Program
from spvkit.base.errors import BadValueError
from spvkit.base.target import NAMED, Target
from spvkit.cli.front_ends import front_end_for
from spvkit.cli.streams import write_output, write_text
from spvkit.cli.user_code import find, running
from spvkit.cli.values import split_values
from spvkit.compiler.pipeline import stages
from spvkit.compiler.tensor.program import plan_program
from spvkit.ir.printer import print_function
from spvkit.spirv.text import counted, printable, printable_lines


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
        choices=(*NAMED, "device"),
        default="vulkan1.1",
        help="what that Vulkan version guarantees (vulkan1.1 by default), or the default device",
    )
    parser.add_argument("-o", "--output", metavar="PATH", help="NAME.spv by default, or the folder NAME for a program")
    lines = parser.add_mutually_exclusive_group()
    lines.add_argument("--source", action="store_true", dest="with_source", help="keep the text of the source lines")
    lines.add_argument("--strip", action="store_true", help="leave out the line numbers")
    parser.add_argument("--emit", action="store_true", help="print the IR at each stage; write a file only with -o")
    parser.add_argument("--stage", metavar="STAGE", help="like --emit, for one stage only")
    parser.set_defaults(run=run, usage_error=parser.error)


def run(arguments: argparse.Namespace) -> int:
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
        compiled, name = (
            front_end(path, name).compile(arguments.given, target, **_lines(arguments)),
            PurePath(path).stem,
        )
        if emits:
            _emit(_program_stages(compiled), arguments.stage)
    if emits and arguments.output is None:
        return 0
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
    return 0


def _compile_python(arguments: argparse.Namespace, path: str, name: str | None, target: Target) -> tuple[Any, str]:
    positional, named = split_values(arguments.given, ArraySpec)
    if "target" in named:
        raise BadValueError("an argument named target must be given by position")
    with running(path):
        function = find(path, name)
    if arguments.emit or arguments.stage is not None:
        _emit(_guarded(_stages(function, positional, named, target), path), arguments.stage)
    with running(path):
        compiled = function.compile(*positional, target=target, **named, **_lines(arguments))
    return compiled, name or function.__dict__["__name__"]


def _lines(arguments: argparse.Namespace) -> dict[str, bool]:
    return {"source": True} if arguments.with_source else {"strip": True} if arguments.strip else {}


def _program_stages(program: Program) -> Iterator[tuple[str, str]]:
    yield "plan", str(program)
    yield from (("spirv", module.disassemble()) for module in program.modules)


def _guarded(stages: Iterator[tuple[str, str]], path: str) -> Iterator[tuple[str, str]]:
    """One at a time, so that the stages before a failure are still shown."""
    while True:
        with running(path):
            stage = next(stages, None)
        if stage is None:
            return
        yield stage


def _emit(stages: Iterator[tuple[str, str]], wanted: str | None) -> None:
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
        yield "tensor", print_function(lowered := function.lower(*positional, **named))
        yield "plan", str(function.compile(*positional, target=target, **named))
        recipes = plan_program(lowered, {}, target, function._chosen_options())[1]
        kernels = [(recipe.build(), options) for recipe, options in recipes]
    for kernel, options in kernels:
        yield from ((name, print_function(stage)) for name, stage in stages(kernel, options, target))
    compiled = function.compile(*positional, target=target, **named)
    yield from (("spirv", module.disassemble()) for module in getattr(compiled, "modules", [compiled]))
