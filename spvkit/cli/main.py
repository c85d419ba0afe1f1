"""The `spvkit` command. Each command's file has `register(commands)`, and keeps heavy imports inside its functions."""

from __future__ import annotations

import argparse
import io
import re
import sys
from collections.abc import Sequence

from spvkit.base.errors import Error
from spvkit.base.version import __version__
from spvkit.cli import compile, convert, drivers, dump, run, validate
from spvkit.cli.streams import discard_output, report, write_text
from spvkit.spirv.text import printable

_COMMAND_FILES = (dump, validate, convert, compile, run, drivers)
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 fine, 1 bad input or a failed check, 2 wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Assembly holds a module's strings as they are, so neither the locale nor the platform may change them.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        status = _run(argv)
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


def _run(argv: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(prog="spvkit", description="Compile, explain, check, convert and run SPIR-V.")
    parser.add_argument("--version", action="version", version=f"spvkit {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for file in _COMMAND_FILES:
        file.register(commands)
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
