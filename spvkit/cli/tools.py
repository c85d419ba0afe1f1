"""`spvkit asm`, `opt`, `cross` and `validate`: the commands that hand a module to Khronos's tools."""

from __future__ import annotations

import argparse
from pathlib import Path

from spvkit.base.errors import Error, InvalidModuleError
from spvkit.base.target import Target
from spvkit.cli.streams import is_terminal, name_of, read_input, report, write_output, write_text
from spvkit.spirv.binary import is_spirv, read_header
from spvkit.spirv.files import naming
from spvkit.spirv.programs import cross_compile, optimize
from spvkit.spirv.reflection import reflect
from spvkit.spirv.requirements import problems
from spvkit.spirv.text import printable, printable_lines
from spvkit.spirv.tools import ENVIRONMENTS, RELAXATIONS, assemble, universal, validate

_LANGUAGES = ("glsl", "hlsl", "msl")
_LANGUAGE_OF_SUFFIX = {".hlsl": "hlsl", ".metal": "msl", ".msl": "msl"}


def _add_files(parser: argparse.ArgumentParser, form: str = "a SPIR-V binary") -> None:
    parser.add_argument("file", help=f"{form}, or - for standard input")
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="the file to write, or standard output")


def configure_asm(parser: argparse.ArgumentParser) -> None:
    parser.description = "Assemble text into a SPIR-V binary."
    _add_files(parser, "SPIR-V assembly")
    _add_environment_option(parser)


def configure_opt(parser: argparse.ArgumentParser) -> None:
    parser.description = "Optimize a module with SPIRV-Tools, keeping its bindings and specialization constants."
    _add_files(parser)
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
    _add_rule_options(parser)


def configure_cross(parser: argparse.ArgumentParser) -> None:
    parser.description = "Translate a module to shader source with SPIRV-Cross."
    _add_files(parser)
    parser.add_argument("--to", choices=_LANGUAGES, help="by default what the output's suffix says, or else glsl")
    parser.add_argument("--entry", metavar="NAME", help="the entry point, where the module has several")
    parser.add_argument("--std", metavar="VERSION", help="the language's version: 460 or 310es; 6.2; 2.3")


def run_asm(arguments: argparse.Namespace) -> None:
    data, name = read_input(arguments.file), name_of(arguments.file)
    if is_spirv(data):
        raise InvalidModuleError(f"{name}: this is a SPIR-V binary already; `spvkit dump --asm` gives its text")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidModuleError(f"{name}:{line}: not UTF-8 text; save the file as UTF-8") from None
    write_output(arguments.output, assemble(text, arguments.target_env, name))


def run_opt(arguments: argparse.Namespace) -> None:
    data = read_input(arguments.file)
    with naming(name_of(arguments.file)):
        optimized = optimize(data, arguments.passes or ["-O"], arguments.target_env, arguments.features)
    write_output(arguments.output, optimized)


def run_cross(arguments: argparse.Namespace) -> None:
    language = arguments.to or _LANGUAGE_OF_SUFFIX.get(Path(arguments.output).suffix.lower(), "glsl")
    data = read_input(arguments.file)
    with naming(name_of(arguments.file)):
        source = cross_compile(data, language, arguments.entry, arguments.std)
    if arguments.output == "-":
        write_text(printable_lines(source) if is_terminal() else source)
    else:
        write_output(arguments.output, source.encode())


def configure_validate(parser: argparse.ArgumentParser) -> None:
    parser.description = "Check modules, by default against the universal rules of each one's SPIR-V version."
    parser.add_argument("files", nargs="+", metavar="file", help="a SPIR-V binary, or - for standard input")
    _add_rule_options(parser)
    parser.add_argument(
        "--device",
        action="store_true",
        help="also check the features and limits of the default device, or of the one that SPVKIT_DEVICE picks",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print only failures")


def _add_environment_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target-env", choices=ENVIRONMENTS, metavar="ENV", help=f"one of {', '.join(ENVIRONMENTS)}")


def _add_rule_options(parser: argparse.ArgumentParser) -> None:
    _add_environment_option(parser)
    parser.set_defaults(features=[])
    for feature, relaxation in RELAXATIONS.items():
        help = f"allow what the Vulkan feature {feature} allows"
        parser.add_argument(relaxation.flag, action="append_const", dest="features", const=feature, help=help)


def run_validate(arguments: argparse.Namespace) -> int:
    target, status = None, 0
    if arguments.device:
        from spvkit.cli.drivers import default_adapter

        target = default_adapter().target
    for path in arguments.files:
        try:
            data = read_input(path)
            with naming(name_of(path)):
                verdict = _check(data, arguments.target_env, arguments.features, target)
        except Error as error:
            report(error)
            status = 1
        else:
            if not arguments.quiet:
                write_text(f"{name_of(path)}: {verdict}\n")
    return status


def _check(data: bytes, environment: str | None, features: list[str], target: Target | None) -> str:
    if environment or target is None:
        environment = environment or universal(read_header(data).version)
        validate(data, environment, features)
    if target is None:
        return f"valid for {environment}"
    # What the device lacks goes first: the validator would refuse the same things without naming the device.
    if lacking := problems(reflect(data), target):
        raise InvalidModuleError("\n  ".join([f"cannot run on {printable(target.name)}:", *lacking]))
    validate(data, target.environment, target.features)
    return f"valid for {environment or target.environment} on {printable(target.name)}"
