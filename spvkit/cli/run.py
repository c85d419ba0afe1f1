"""`spvkit run`: a compute module, a saved program or a front end's file, on .npy files."""

from __future__ import annotations

import argparse
import io
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.array.trees import flatten, leaf_names, unflatten
from spvkit.api.modules.module import Module
from spvkit.api.numpy.creation import asarray
from spvkit.api.programs.parameters import Fixed
from spvkit.api.programs.program import load_program
from spvkit.api.programs.saved.folder import MANIFEST
from spvkit.base.dtypes import BY_NAME
from spvkit.base.errors import ArgumentError, BadValueError
from spvkit.cli.front_ends import front_end_for
from spvkit.cli.streams import name_of, read_input, write_text
from spvkit.cli.values import file_type, is_in_file_type, parse_value, split_values, zeros
from spvkit.runtime.device import synchronize
from spvkit.runtime.storage import Operand
from spvkit.spirv.files import cannot, naming, write_file
from spvkit.spirv.text import counted, printable, printable_lines

_MODULE_OPTIONS = ("groups", "threads", "entry", "constant", "push")


def configure_run(parser: argparse.ArgumentParser) -> None:
    parser.description = "Run the file, and print or save its results and the arrays that it writes."
    parser.add_argument(
        "file", help="a SPIR-V binary, - for standard input, a saved program's folder, or a .onnx or .mlir file"
    )
    parser.add_argument(
        "values",
        nargs="*",
        metavar="[NAME=]VALUE",
        help="an argument: a .npy file, float32[8,4] for an array of zeros, or a Python literal",
    )
    parser.add_argument("-o", "--output", metavar="PATH", help="a folder for NAME.npy files, or one .npy file")
    parser.add_argument("--device", help="an index or part of a name; see `spvkit devices`")
    module = parser.add_argument_group("for a module")
    size = module.add_mutually_exclusive_group()
    size.add_argument("--groups", type=_grid, metavar="X[,Y[,Z]]", help="the number of workgroups")
    size.add_argument("--threads", type=_grid, metavar="X[,Y[,Z]]", help="the number of invocations, rounded up")
    module.add_argument("--entry", metavar="NAME", help="the entry point or MLIR function, where there are several")
    module.add_argument("--constant", action="append", metavar="NAME=VALUE", help="by name or SpecId")
    module.add_argument("--push", metavar="VALUES", help="all the push constants, as a Python list or dict")


def _grid(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d{1,10}([,x]\d{1,10}){0,2}", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"expected one to three counts, as in 16 or 8,8, not {text!r}")
    return tuple(map(int, re.split("[,x]", text)))


def run_run(arguments: argparse.Namespace) -> None:
    path = Path(arguments.file)
    is_program = arguments.file != "-" and (path.name == MANIFEST or os.path.isdir(path))  # noqa: PTH112 (Path.is_dir can raise)
    front_end = None if is_program else front_end_for(arguments.file)
    given = [name for name in _MODULE_OPTIONS if getattr(arguments, name) is not None]
    if misplaced := [name for name in given if is_program or (front_end and name != "entry")]:
        kind = "a saved program" if is_program else "not one"
        arguments.usage_error(f"--{misplaced[0]} is for a module, and {name_of(arguments.file)} is {kind}")
    if front_end:
        outputs = front_end(arguments.file, arguments.entry).run(arguments.values, arguments.device)
    else:
        outputs = _run_program(arguments) if is_program else _run_module(arguments)
    outputs = [(name, np.asarray(value) if isinstance(value, Array) else value) for name, value in outputs]
    synchronize()
    if arguments.output is not None:
        _save(outputs, Path(arguments.output))
        return
    for name, value in outputs:
        if isinstance(value, np.ndarray):
            shape = ",".join(map(str, value.shape))
            write_text(printable_lines(f"{printable(name)}: {value.dtype}[{shape}]\n{value}\n"))
        else:
            write_text(printable(f"{name}: {value!r}") + "\n")


def _run_module(arguments: argparse.Namespace) -> list[tuple[str, Any]]:
    data = read_input(arguments.file)
    with naming(name := name_of(arguments.file)):
        module = Module(data)
    module.file = name
    unnamed, constants = split_values(arguments.constant or (), zeros)
    if unnamed:
        arguments.usage_error("--constant takes NAME=VALUE")
    kernel = module.kernel(arguments.entry, {int(key) if key.isdecimal() else key: constants[key] for key in constants})
    if arguments.groups is None and arguments.threads is None:
        arguments.usage_error("a module needs --groups or --threads")
    buffers, named = split_values(arguments.values, zeros)
    push = None if arguments.push is None else parse_value(arguments.push)
    # Names that a launch reserves can still be push constants.
    if reserved := {key: named.pop(key) for key in ("groups", "threads", "device", "push") if key in named}:
        if push is not None:
            raise ArgumentError(f"give {min(reserved)} in --push too")
        push = reserved
    kernel(*buffers, groups=arguments.groups, threads=arguments.threads, device=arguments.device, push=push, **named)
    given = kernel.match_buffers(buffers, {key: named[key] for key in named if not kernel.is_member(key)})
    return [(slot.name or f"buffer{at}", value) for at, (slot, value) in enumerate(given) if slot.written]


def _run_program(arguments: argparse.Namespace) -> list[tuple[str, Any]]:
    program = load_program(arguments.file, arguments.device, recompile=True)
    leaves = program.parameters.leaves
    positional, named = split_values(arguments.values, zeros, [leaf.name for leaf in leaves])
    wanted = [leaf.name for leaf in leaves if not isinstance(leaf.kind, Fixed)]
    usage = f"{program.parameters.name} takes {', '.join(wanted) or 'no arguments'}"
    if unknown := [name for name in named if name not in [leaf.name for leaf in leaves]]:
        raise ArgumentError(f"{usage}, not {printable(unknown[0])}")
    if len(positional) != len([name for name in wanted if name not in named]):
        raise ArgumentError(f"{usage}, but was given {counted(len(arguments.values), 'argument')}")
    rest = iter(positional)
    values = [
        named[name] if name in named else kind if isinstance(kind, Fixed) else next(rest) for name, kind in leaves
    ]
    for at, (_, kind) in enumerate(leaves):
        if isinstance(kind, Operand) and is_in_file_type(values[at], kind.dtype):
            values[at] = asarray(values[at], kind.dtype, device=arguments.device)
    remaining = iter(values)
    given = {name: unflatten(structure, remaining) for name, structure, _ in program.parameters.parameters}
    returned = program(**given)
    results: list[Any] = []
    names = [] if returned is None else leaf_names(flatten(returned, results), "result")
    return [*zip(names, results, strict=True), *((leaves[at].name, values[at]) for at in program.written_leaves)]


def _save(outputs: list[tuple[str, Any]], path: Path) -> None:
    arrays = [(name, array) for name, value in outputs if not (array := np.asarray(value)).dtype.hasobject]
    if path.suffix.lower() == ".npy":
        if len(arrays) != 1:
            names = ", ".join(printable(name) for name, _ in arrays) or "none"
            raise BadValueError(f"one .npy file takes one array, but the outputs are {names}; give -o a folder")
        files = [path]
    else:
        # The names come from the module, so they must not be able to leave the folder or stand for one file.
        stems = [re.sub(r"\W", "_", name[:100]) or "_" for name, _ in arrays]
        if len({stem.lower() for stem in stems}) < len(stems):
            stems = [f"{at}_{stem}" for at, stem in enumerate(stems)]
        files = [path / f"{stem}.npy" for stem in stems]
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise cannot("write", path, error) from None
    for file, (_, array) in zip(files, arrays, strict=True):
        if array.dtype.name in BY_NAME and not BY_NAME[array.dtype.name].in_numpy:
            array = array.astype(file_type(BY_NAME[array.dtype.name]).dtype)
        np.save(stream := io.BytesIO(), array, allow_pickle=False)
        write_file(file, stream.getvalue())
        write_text(f"{printable(str(file))}\n")
