"""`spvkit dump`: explains a module."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from spvkit.base.collector import collector_paused
from spvkit.base.errors import InvalidModuleError
from spvkit.cli.streams import is_terminal, name_of, read_input, write_text
from spvkit.spirv.binary import Binary, read
from spvkit.spirv.c_header import c_header
from spvkit.spirv.files import naming
from spvkit.spirv.graph import control_flow_graph
from spvkit.spirv.listing import Listing
from spvkit.spirv.reflection import Reflection
from spvkit.spirv.summary import summary
from spvkit.spirv.text import COLOURED, PLAIN, printable, printable_lines


def configure_dump(parser: argparse.ArgumentParser) -> None:
    parser.description = "Print a summary of a module's interface, then its disassembly."
    parser.add_argument("file", help="a SPIR-V binary, or - for standard input")
    views = parser.add_mutually_exclusive_group()
    views.add_argument("--summary", action="store_true", help="print only the summary")
    views.add_argument("--asm", action="store_true", help="print only the disassembly, which spirv-as accepts")
    views.add_argument("--json", action="store_true", help="print the reflection as JSON")
    views.add_argument("--cfg", action="store_true", help="print the control-flow graph for Graphviz")
    views.add_argument("--header", choices=["c"], help="print structs for its blocks and constants for its bindings")
    views.add_argument("--stats", action="store_true", help="print the driver's figures, such as registers and spills")
    parser.add_argument("--isa", action="store_true", help="print those figures and the driver's machine code")
    parser.add_argument("--raw-id", action="store_true", help="show ids as numbers, not names")
    parser.add_argument("--source", action="store_true", help="interleave the source lines that the module carries")


def run_dump(arguments: argparse.Namespace) -> None:
    if arguments.source and (arguments.summary or arguments.json or arguments.header):
        arguments.usage_error("--source goes with the disassembly or --cfg, not with --summary, --json or --header")
    asks_driver = arguments.stats or arguments.isa
    others = "summary", "asm", "json", "cfg", "header", "source", "raw_id"
    if asks_driver and any(getattr(arguments, name) for name in others):
        arguments.usage_error("--stats and --isa go with no other option")
    data = read_input(arguments.file)
    if asks_driver:
        with naming(name_of(arguments.file)):
            _write(_from_driver(data, arguments.isa))
        return
    # A large module is a million tuples with no cycle among them, which the collector would walk again and again.
    with collector_paused(), naming(name_of(arguments.file)):
        binary = read(data)
        _show(binary, arguments)
        if binary.damage:
            raise InvalidModuleError(str(binary.damage))


def _show(binary: Binary, arguments: argparse.Namespace) -> None:
    coloured = is_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    palette = COLOURED if coloured else PLAIN
    if arguments.json:
        _write([json.dumps(Reflection(binary).to_dict(), indent=2)])
    elif arguments.header:
        if not binary.damage:  # A header for a part of a module would compile, and mislead.
            _write(c_header(Reflection(binary), Path(arguments.file).stem))
    elif arguments.cfg:
        _write(control_flow_graph(binary, arguments.raw_id, arguments.source))
    elif arguments.summary:
        _write(summary(binary, name_of(arguments.file), palette))
    else:
        try:
            _write([] if arguments.asm else [*summary(binary, name_of(arguments.file), palette), ""])
        except InvalidModuleError as error:
            raise InvalidModuleError(f"{error.message}; --asm lists it without a summary") from None
        _write(Listing(binary, arguments.raw_id, palette).lines(arguments.source))


def _from_driver(data: bytes, shows_code: bool) -> Iterator[str]:
    from spvkit.api.modules.module import Module
    from spvkit.runtime.device import default_device

    module = Module(data)
    entries = module.reflect().entry_points
    names: list[str | None] = [entry.name for entry in entries if entry.model == "GLCompute"]
    # With no compute entry point, asking for a kernel gives the reason.
    for name in names or [None]:
        kernel = module.kernel(name)
        statistics, code = kernel.inspect()
        yield f"{kernel.name} on {printable(default_device().name)}"
        width = max(map(len, statistics), default=0)
        yield from (f"  {printable(key):<{width}}  {value}" for key, value in statistics.items())
        if shows_code:
            yield from ("", printable_lines(code) or "The driver shows no machine code.")


def _write(lines: Iterable[str]) -> None:
    """In batches, so that a pager has its first screen early."""
    remaining = iter(lines)
    while batch := list(islice(remaining, 2000)):
        write_text("\n".join(batch) + "\n")
