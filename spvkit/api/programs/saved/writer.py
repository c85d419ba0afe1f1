"""A compiled program as a manifest and files."""

from __future__ import annotations

import json
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from spvkit.api.array.arguments import python_number
from spvkit.api.array.captured_storage import CapturedStorage
from spvkit.api.array.formulas import Formulas
from spvkit.api.calls.compiled import Argument, Compiled, Number, Result
from spvkit.api.programs.needs import Needs
from spvkit.api.programs.parameters import Fixed, Leaf, Parameters
from spvkit.api.programs.saved.fields import MAX_ITEMS
from spvkit.api.programs.saved.folder import (
    FORMAT,
    MAX_MANIFEST_BYTES,
    VERSION,
    VERSION_WITHOUT_LENGTHS,
    describe_file,
    digest_of,
    write_folder,
)
from spvkit.api.programs.saved.graphs import SavedGraph
from spvkit.api.programs.saved.interfaces import Interface
from spvkit.api.programs.saved.values import MAX_DEPTH, encode_structure, encode_value
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError
from spvkit.base.version import __version__
from spvkit.compiler.tensor.plan import Branch, Flow, Loop, Varying, example_of, with_examples
from spvkit.runtime.storage import Operand
from spvkit.spirv.files import AnyPath, as_path
from spvkit.tensor.shapes import MAX_INDEX


def save(
    folder: AnyPath,
    compiled: Compiled,
    interfaces: Sequence[Interface],
    parameters: Parameters,
    needs: Needs,
    graph: SavedGraph | None,
) -> None:
    _require_one_piece(compiled)
    files: dict[str, bytes] = {}
    plan, formulas = compiled.plan, compiled.routing.formulas or Formulas(0, (), ())
    has_lengths = bool(parameters.lengths or compiled.routing.lengths or compiled.routing.conditions)

    def number(size: Any) -> dict[str, int]:
        return {"number": compiled.routing.lengths[size.position], "example": size.example}

    manifest: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION if has_lengths else VERSION_WITHOUT_LENGTHS,
        "producer": f"spvkit {__version__}",
        "name": compiled.name,
        "target": compiled.target.name,
        "requires": _requires(needs),
        "arguments": list(map(_argument, parameters.leaves)),
        "literals": [encode_value(x if isinstance(x, np.generic) else python_number(x)) for x in formulas.literals],
        "computed": [step._asdict() for step in formulas.steps],
        "buffers": _buffers(compiled, files),
        "modules": [_module(at, code, interfaces[at], files) for at, code in enumerate(compiled.codes)],
        "dispatches": [_dispatch(at, interfaces[step.kernel], compiled) for at, step in enumerate(plan.steps)],
        "flow": _flow(plan.flow or tuple(range(len(plan.steps)))),
        "results": [_result(result, compiled) for result in compiled.routing.results],
        "parameters": [
            {"name": name, "keyword_only": keyword_only, "structure": encode_structure(structure)}
            for name, structure, keyword_only in parameters.parameters
        ],
        "returns": encode_structure(compiled.routing.structure),
    }
    if has_lengths:
        manifest["lengths"] = list(parameters.lengths)
        manifest["conditions"] = [
            {"number": position, "text": text, "of_modules": of_plan}
            for position, text, of_plan in compiled.routing.conditions
        ]
        manifest = json.loads(json.dumps(manifest, default=number))
    if max(plan.sizes, default=0) > plan.page_bytes:
        manifest["page_bytes"] = plan.page_bytes
    if graph:
        settings = {key: getattr(graph, key) for key in ("numbers", "target", "options", *["symbols"] * has_lengths)}
        manifest["graph"] = _add_file(files, "graph", "ir", graph.text) | settings
    text = _laid_out(manifest | {"digest": digest_of(manifest)})
    if len(text) > MAX_MANIFEST_BYTES or any(len(part) > MAX_ITEMS for part in manifest.values() if type(part) is list):
        raise BadValueError(f"{compiled.name} is too large to save: it has {len(plan.steps):,} dispatches")
    write_folder(as_path(folder), files, text.encode())


def _laid_out(manifest: dict[str, Any]) -> str:
    """A line for each item of a list, so that it reads as a table and compares well."""

    def part(value: Any) -> str:
        is_table = isinstance(value, list) and not all(isinstance(item, int) for item in value)
        return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]" if is_table else json.dumps(value)

    return "{\n" + ",\n".join(f'  "{key}": {part(value)}' for key, value in manifest.items()) + "\n}\n"


def _add_file(files: dict[str, bytes], stem: str, suffix: str, data: bytes) -> dict[str, str]:
    entry = describe_file(stem, suffix, data)
    files[entry["file"]] = data
    return entry


def _requires(needs: Needs) -> dict[str, Any]:
    limits = {name: values if len(values) > 1 else values[0] for name, values in needs.limits.items()}
    return needs._asdict() | {"limits": limits}


def _argument(leaf: Leaf) -> dict[str, Any]:
    name, kind = leaf
    if isinstance(kind, Operand):
        return {"name": name, "kind": "array", "dtype": kind.dtype.name, "shape": kind.layout.shape}
    if isinstance(kind, Fixed):
        return {"name": name, "kind": "static", "text": kind.text}
    if isinstance(kind, DType):
        return {"name": name, "kind": "scalar", "dtype": kind.name}
    return {"name": name, "kind": "number", "type": kind.__name__}


def _buffers(compiled: Compiled, files: dict[str, bytes]) -> list[dict[str, Any]]:
    plan, sizes, buffers = compiled.plan, compiled.plan.sizes, []
    for slot, (input, source) in enumerate(zip(plan.inputs, compiled.routing.inputs, strict=True)):
        entry: dict[str, Any] = {"bytes": sizes[slot], "written": input.written}
        if isinstance(input.elements, Varying):
            entry["bytes"] = {"example": sizes[slot]}
        if isinstance(source, Argument):
            buffers.append({"role": "argument", **entry, "argument": source.leaf})
        else:
            host, runs = source.used() if isinstance(source, CapturedStorage) else (source, None)
            data = np.ascontiguousarray(host, input.dtype.dtype.newbyteorder("<")).tobytes()
            file = _add_file(files, f"constant{slot}", "bin", data)
            buffers.append({"role": "constant", **entry, "dtype": input.dtype.name, **file})
            if runs is not None:
                buffers[-1]["runs"] = _add_file(files, f"runs{slot}", "bin", runs.tobytes())
    for slot, nbytes in enumerate(plan.buffers, len(plan.inputs)):
        buffers.append({"role": "result" if slot in plan.outputs else "temporary", "bytes": nbytes})
    return buffers


def _require_one_piece(compiled: Compiled) -> None:
    """Another host gives each array one allocation, and binds it from its start."""
    results = (result.layout.shape for result in compiled.routing.results if isinstance(result, Result))
    sizes = (*(example_of(input.elements) for input in compiled.plan.inputs), *map(prod, map(with_examples, results)))
    if max(sizes, default=0) > MAX_INDEX or any(step.starts for step in compiled.plan.steps):
        raise BadValueError(
            f"{compiled.name} cannot be saved: each array of a saved program has at most {MAX_INDEX:,} elements, and "
            f"those of a kernel fit the {compiled.target.max_storage_buffers} bindings of its target"
        )


def _module(position: int, code: bytes, interface: Interface, files: dict[str, bytes]) -> dict[str, Any]:
    return {**_add_file(files, f"{position}_{interface.entry_point}", "spv", code), **interface.summary()}


def _dispatch(number: int, interface: Interface, compiled: Compiled) -> dict[str, Any]:
    step = compiled.plan.steps[number]
    return {
        "module": step.kernel,
        "buffers": step.slots,
        **({"pages": step.pages} if step.pages else {}),
        "groups": step.groups,
        "scalars": interface.scalars(compiled.plan, number, compiled.routing.scalars, compiled.routing.lengths),
        "operations": step.operations,
        "traffic": step.traffic,
        **({"sites": [site.fields() for site in step.sites]} if step.sites else {}),
    }


def _flow(flow: Flow, depth: int = 0) -> list[Any]:
    if depth == MAX_DEPTH:
        raise BadValueError(f"a saved program's branches and loops can be nested at most {MAX_DEPTH} deep")

    def item(part: int | Branch | Loop) -> Any:
        if isinstance(part, int):
            return part
        if isinstance(part, Branch):
            return {"if": part.truth, "then": inner(part.then), "else": inner(part.otherwise)}
        loop = {"test": inner(part.test), "while": part.truth, "do": inner(part.body), "swap": part.swaps}
        return loop if part.iterations is None else loop | {"iterations": part.iterations}

    def inner(part: Flow) -> list[Any]:
        return _flow(part, depth + 1)

    return list(map(item, flow))


def _result(result: Any, compiled: Compiled) -> dict[str, Any]:
    if isinstance(result, Number):
        return {"kind": "number", "argument": result.position}
    if not isinstance(result, Result):
        return {"kind": "value", **encode_value(result)}
    slot = result.position if result.of_input else compiled.plan.outputs[result.position]
    return {
        "kind": "array",
        "buffer": slot,
        "dtype": result.dtype.name,
        "itemsize": result.dtype.itemsize,
        **result.layout._asdict(),
    }
