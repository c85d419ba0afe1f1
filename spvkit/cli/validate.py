"""`spvkit validate`: checks modules against the specification, an environment or a device."""

from __future__ import annotations

import argparse

from spvkit.base.errors import Error, InvalidModuleError
from spvkit.base.target import Target
from spvkit.cli.streams import name_of, read_input, report, write_text
from spvkit.spirv.binary import read_header
from spvkit.spirv.environments import ENVIRONMENTS, RELAXATIONS, universal
from spvkit.spirv.files import naming
from spvkit.spirv.reflection import reflect
from spvkit.spirv.requirements import problems
from spvkit.spirv.text import printable
from spvkit.spirv.tools import validate


def configure_validate(parser: argparse.ArgumentParser) -> None:
    parser.description = "Check modules, by default against the universal rules of each one's SPIR-V version."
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
