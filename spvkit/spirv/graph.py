"""A module's control-flow graph, in Graphviz's language."""

from __future__ import annotations

from collections.abc import Iterator

from spvkit.spirv.binary import Binary, Op
from spvkit.spirv.declarations import Function
from spvkit.spirv.listing import Listing, Sources
from spvkit.spirv.operands import NUMBER
from spvkit.spirv.text import clipped, printable

_WIDEST_LINE = 100
_STRUCTURE_STYLES = {"merge": ", style=dashed", "continue": ", style=dotted"}


def control_flow_graph(binary: Binary, raw_id: bool = False, with_source: bool = False) -> Iterator[str]:
    """A cluster for each function, a node for each block. Merge edges are dashed, continue edges dotted."""
    listing = Listing(binary, raw_id)
    sources = Sources(binary, listing.declarations, listing.reader) if with_source else None
    yield "digraph module {"
    yield '  node [shape=box, fontname="monospace", fontsize=10];'
    yield '  edge [fontname="monospace", fontsize=9];'
    for function in listing.declarations.functions.values():
        if blocks := _blocks(function):
            yield f"  subgraph cluster_{function.id} {{"
            yield f'    label="{_escaped(listing.id(function.id))}";'
            for label, ops in blocks:
                yield f"    b{label} [label={_label(ops, listing, sources)}];"
                for target, name in (edge for op in ops for edge in _edges(op, listing)):
                    yield f'    b{label} -> b{target} [label="{name}"{_STRUCTURE_STYLES.get(name, "")}];'
            yield "  }"
    yield "}"


def _blocks(function: Function) -> list[tuple[int, list[Op]]]:
    blocks: list[tuple[int, list[Op]]] = []
    for op in function.ops:
        if op.name == "OpLabel":
            blocks.append((op.words[0], []))
        if blocks and op.name != "OpFunctionEnd":
            blocks[-1][1].append(op)
    return blocks


def _label(ops: list[Op], listing: Listing, sources: Sources | None) -> str:
    lines = []
    for op in ops:
        if sources and (quotation := sources.quote(op)):
            lines.append(f"; {quotation}")
        if op.name not in ("OpLine", "OpNoLine"):
            lines.append(listing.line(op).strip())
    # One string a line: Graphviz refuses a single long one.
    return "\n      + ".join(f'"{_escaped(line)}\\l"' for line in lines)


def _escaped(text: str) -> str:
    visible = clipped(printable(text[: _WIDEST_LINE + 1]), _WIDEST_LINE)
    return visible.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _edges(op: Op, listing: Listing) -> Iterator[tuple[int, str]]:
    match op.name:
        case "OpBranch":
            yield op.words[0], ""
        case "OpBranchConditional":
            yield from ((op.words[1], "true"), (op.words[2], "false"))
        case "OpSelectionMerge":
            yield op.words[0], "merge"
        case "OpLoopMerge":
            yield from ((op.words[0], "merge"), (op.words[1], "continue"))
        case "OpSwitch":
            yield op.words[1], "default"
            scalar, cases = listing.reader.literal_type(op), listing.reader.tail(op)
            for literal, target in zip(cases[::2], cases[1::2], strict=False):
                assert scalar is not None and literal.kind == NUMBER, "cases of an unknown type are one raw field"
                yield target.words[0], scalar.text(literal.words) or "?"
