"""`spvkit asm`, `opt` and `cross`: one form of a module to another."""

from __future__ import annotations

import argparse
from pathlib import Path

from spvkit.base.errors import InvalidModuleError
from spvkit.cli.streams import is_terminal, name_of, read_input, write_output, write_text
from spvkit.cli.validate import add_environment_option, add_rule_options
from spvkit.spirv.binary import is_spirv
from spvkit.spirv.files import naming
from spvkit.spirv.programs import cross_compile, optimize
from spvkit.spirv.text import printable_lines
from spvkit.spirv.tools import assemble

_LANGUAGES = ("glsl", "hlsl", "msl")
_LANGUAGE_OF_SUFFIX = {".hlsl": "hlsl", ".metal": "msl", ".msl": "msl"}
_BINARY_INPUT = "a SPIR-V binary, or - for standard input"
_BINARY_OUTPUT = "the file to write; standard output by default"


def configure_asm(parser: argparse.ArgumentParser) -> None:
    parser.description = "Assemble text into a SPIR-V binary."
    parser.add_argument("file", help="SPIR-V assembly, or - for standard input")
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help=_BINARY_OUTPUT)
    add_environment_option(parser)
    parser.set_defaults(run=run_asm)


def configure_opt(parser: argparse.ArgumentParser) -> None:
    parser.description = "Optimize a module with SPIRV-Tools, keeping its bindings and specialization constants."
    parser.add_argument("file", help=_BINARY_INPUT)
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help=_BINARY_OUTPUT)
    parser.add_argument("-O", action="append_const", dest="passes", const="-O", help="for speed (the default)")
    parser.add_argument("-Os", action="append_const", dest="passes", const="-Os", help="for size")
    parser.add_argument(
        "--pass",
        action="append",
        dest="passes",
        type="--{}".format,
        metavar="NAME",
        help="a spirv-opt pass without its dashes, such as strip-debug; passes run in the order given",
    )
    add_rule_options(parser)
    parser.set_defaults(run=run_opt)


def configure_cross(parser: argparse.ArgumentParser) -> None:
    parser.description = "Translate a module to shader source with SPIRV-Cross."
    parser.add_argument("file", help=_BINARY_INPUT)
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help=_BINARY_OUTPUT)
    parser.add_argument("--to", choices=_LANGUAGES, help="by default what the output's suffix says, or else glsl")
    parser.add_argument("--entry", metavar="NAME", help="the entry point, where the module has several")
    parser.add_argument("--std", metavar="VERSION", help="the language's version: 460 or 310es; 6.2; 2.3")
    parser.set_defaults(run=run_cross)


def run_asm(arguments: argparse.Namespace) -> int:
    data, name = read_input(arguments.file), name_of(arguments.file)
    if is_spirv(data):
        raise InvalidModuleError(f"{name}: this is a SPIR-V binary already; `spvkit dump --asm` gives its text")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidModuleError(f"{name}:{line}: not UTF-8 text; save the file as UTF-8") from None
    write_output(arguments.output, assemble(text, arguments.target_env, name))
    return 0


def run_opt(arguments: argparse.Namespace) -> int:
    data = read_input(arguments.file)
    with naming(name_of(arguments.file)):
        optimized = optimize(data, arguments.passes or ["-O"], arguments.target_env, arguments.features)
    write_output(arguments.output, optimized)
    return 0


def run_cross(arguments: argparse.Namespace) -> int:
    language = arguments.to or _LANGUAGE_OF_SUFFIX.get(Path(arguments.output).suffix.lower(), "glsl")
    data = read_input(arguments.file)
    with naming(name_of(arguments.file)):
        source = cross_compile(data, language, arguments.entry, arguments.std)
    if arguments.output == "-":
        write_text(printable_lines(source) if is_terminal() else source)
    else:
        write_output(arguments.output, source.encode())
    return 0
