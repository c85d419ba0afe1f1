"""`spvkit validate`: checks modules against the specification, an environment or a device."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from spvkit.base.errors import Error, InvalidModuleError
from spvkit.cli.drivers import default_adapter
from spvkit.cli.streams import Commands, name_of, read_input, report, write_text
from spvkit.spirv.environments import ENVIRONMENTS, RELAXATIONS
from spvkit.spirv.files import naming
from spvkit.spirv.text import printable

if TYPE_CHECKING:
    from spvkit.base.target import Target


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "validate",
        help="check modules",
        description="Check modules, by default against the universal rules of each one's SPIR-V version.",
    )
    parser.add_argument("files", nargs="+", metavar="file", help="a SPIR-V binary, or - for standard input")
    add_rule_options(parser)
    parser.add_argument(
        "--device",
        action="store_true",
        help="also check the features and limits of the default device, or of the one that SPVKIT_DEVICE picks",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print only failures")
    parser.set_defaults(run=run)


def add_environment_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target-env", choices=ENVIRONMENTS, metavar="ENV", help=f"one of {', '.join(ENVIRONMENTS)}")


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    add_environment_option(parser)
    parser.set_defaults(features=[])
    for feature, relaxation in RELAXATIONS.items():
        help = f"allow what the Vulkan feature {feature} allows"
        parser.add_argument(relaxation.flag, action="append_const", dest="features", const=feature, help=help)


def run(arguments: argparse.Namespace) -> int:
    target = default_adapter().target if arguments.device else None
    status = 0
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
    from spvkit.spirv.binary import read_header
    from spvkit.spirv.environments import universal
    from spvkit.spirv.reflection import reflect
    from spvkit.spirv.requirements import problems
    from spvkit.spirv.tools import validate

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
