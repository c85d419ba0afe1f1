"""The `spvkit` command. Only the module of the chosen command is imported, so that a light one starts quickly."""

from __future__ import annotations

import argparse
import io
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from spvkit.base.errors import Error
from spvkit.base.version import __version__
from spvkit.cli.streams import discard_output, report, write_text
from spvkit.spirv.text import printable

_COMMANDS = {
    "dump": ("dump", "explain a module"),
    "validate": ("tools", "check modules"),
    "asm": ("tools", "assemble SPIR-V text"),
    "opt": ("tools", "optimize a module"),
    "cross": ("tools", "translate a module to GLSL, HLSL or MSL"),
    "compile": ("compile", "compile a Python kernel or jitted function, or an ONNX or MLIR file"),
    "run": ("run", "run a module, a saved program, or an ONNX or MLIR file"),
    "devices": ("drivers", "list the Vulkan devices; * marks the default"),
    "doctor": ("drivers", "check the installation: what was found, and why the rest was not"),
    "setup": ("drivers", "unpack a software driver into your data folder, unless a GPU or SwiftShader already works"),
}
"""The module that has each command's `run_<name>` and any `configure_<name>(parser)`, and its line of help."""
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 fine, 1 bad input or a failed check, 2 wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Assembly holds a module's strings as they are, so neither the locale nor the platform may change them.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        write_text("")
    except Error as error:
        report(error)
        return 1
    except MemoryError:
        report(Error("out of memory"))
        return 1
    except BrokenPipeError:
        discard_output()
        return 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="spvkit", description="Compile, explain, check, convert and run SPIR-V.")
    parser.add_argument("--version", action="version", version=f"spvkit {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    chosen = next((word for word in argv if word in _COMMANDS), None)
    for name, (module, about) in _COMMANDS.items():
        command = commands.add_parser(name, help=about, description=about)
        if name == chosen:
            functions = vars(import_module(f"spvkit.cli.{module}"))
            command.set_defaults(run=functions[f"run_{name}"], usage_error=command.error)
            if configure := functions.get(f"configure_{name}"):
                configure(command)
    try:
        arguments, rest = parser.parse_known_args(argv)
        # argparse ends a list of values at the first option, and leaves those after it over.
        if hasattr(arguments, "values") and not any(re.match(r"-(?![\d.])", text) for text in rest):
            arguments.values += rest
        elif rest:
            parser.error(f"unrecognized arguments: {printable(' '.join(rest))}")
        return int(arguments.run(arguments) or 0)
    except SystemExit as stop:
        # argparse ends this way after --help, --version and wrong usage.
        return int(stop.code or 0)
