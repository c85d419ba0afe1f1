"""A saved program, from a folder that anybody may have written. All that the manifest says is held to the files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from spvkit.api.array.traced_lengths import Symbol
from spvkit.api.calls.compiled import Compiled
from spvkit.api.modules.module import Module
from spvkit.api.programs.needs import LIMITS, Needs, require_device
from spvkit.api.programs.parameters import Fixed, Leaf, Parameter, Parameters, count_leaves
from spvkit.api.programs.saved.fields import Field
from spvkit.api.programs.saved.folder import MANIFEST, VERSION, between_saves, digest_of, read_manifest, read_named_file
from spvkit.api.programs.saved.graphs import MAX_GRAPH_BYTES, SavedGraph
from spvkit.api.programs.saved.interfaces import Interface, interface_of
from spvkit.api.programs.saved.plans import MAX_BUFFER_BYTES, PlanReader, example_in, read_shape
from spvkit.api.programs.saved.values import decode_structure
from spvkit.base.dtypes import BY_NAME, OF_PYTHON
from spvkit.base.errors import FileError, InvalidModuleError
from spvkit.base.target import Target
from spvkit.base.version import __version__
from spvkit.runtime.storage import Operand
from spvkit.spirv.files import MAX_BYTES, AnyPath, as_path, naming
from spvkit.spirv.text import printable
from spvkit.spirv.tools import validate
from spvkit.tensor.layout import Layout, contiguous
from spvkit.tensor.shapes import MAX_INDEX, MAX_RANK

_NUMBER_TYPES = {kind.__name__: kind for kind in OF_PYTHON}
_ARGUMENT_KINDS: dict[str, Callable[[Field], Any]] = {
    "array": lambda field: Operand(field.get("dtype").choice(BY_NAME), _layout(field.get("shape"))),
    "number": lambda field: field.get("type").choice(_NUMBER_TYPES),
    "scalar": lambda field: field.get("dtype").choice(BY_NAME),
    "static": lambda field: Fixed(field.get("text").name()),
}


class Saved(NamedTuple):
    compiled: Compiled
    """Each of its constants is a function that uploads it to a device."""
    modules: list[Module]
    interfaces: list[Interface]
    parameters: Parameters
    needs: Needs
    graph: SavedGraph | None


def read_program(path: AnyPath, get_target: Callable[[], Target]) -> Saved:
    """The target is asked for late, so that damage is reported as such even where there is no driver."""
    folder = as_path(path)
    if folder.name == MANIFEST and folder.is_file():
        folder = folder.parent
    if folder.is_file():
        raise FileError(
            f"{printable(str(folder))} is a file, but a saved program is a folder; Module.load reads a .spv"
        )
    with naming(str(folder / MANIFEST)):
        manifest, files = between_saves(folder, lambda: _read_files(folder))
        needs, parameters = _needs(manifest.get("requires")), _parameters(manifest)
        read = [_module(files, entry) for entry in manifest.get("modules").items()]
        modules, interfaces = [module for module, _ in read], [interface for _, interface in read]
        plan, routing = (reader := PlanReader(manifest, files, parameters, interfaces)).read()
        graph = _graph(manifest.get("graph"), files, reader) if manifest.has("graph") else None
        compiled_for = Target(manifest.get("target").name(), needs.vulkan)
        compiled = Compiled(parameters.name, plan, list(map(bytes, modules)), compiled_for, routing)
        target = get_target()
        require_device(compiled, modules, needs, target)
        for module in modules:
            with naming(module.file):
                validate(bytes(module), target.environment, target.features)
        # Last, since every other check can say more about what is wrong.
        if manifest.get("digest").text() != _digest(manifest):
            raise InvalidModuleError("it has changed since it was saved: its digest differs")
    return Saved(compiled, modules, interfaces, parameters, needs, graph)


def _digest(manifest: Field) -> str:
    try:
        return digest_of(manifest.value)
    except RecursionError:
        raise InvalidModuleError("its JSON is nested too deeply") from None


def _read_files(folder: Path) -> tuple[Field, dict[str, bytes]]:
    manifest = read_manifest(folder)
    if (version := manifest.get("version").integer(1)) > VERSION:
        raise InvalidModuleError(
            f"its format is version {version}, but spvkit {__version__} reads up to {VERSION}; upgrade spvkit"
        )
    entries = [(entry, MAX_BYTES) for entry in manifest.get("modules").items()]
    entries += [(manifest.get("graph"), MAX_GRAPH_BYTES)] if manifest.has("graph") else []
    for buffer in manifest.get("buffers").items():
        most = example_in(buffer.get("bytes")).integer(0, MAX_BUFFER_BYTES)
        entries += [(buffer, most)] if buffer.get("role").value == "constant" else []
        entries += [(buffer.get("runs"), 8 * most)] if buffer.has("runs") else []
    seen: set[str] = set()
    for entry, _ in entries:
        # Otherwise a small folder could fill the memory.
        if (name := entry.get("file").text().lower()) in seen:
            entry.get("file").refuse("names a file that an earlier entry names")
        seen.add(name)
    return manifest, {entry.get("file").text(): read_named_file(folder, entry, most) for entry, most in entries}


def _layout(field: Field) -> Layout:
    """Of an argument, whose lengths may be names."""
    items = field.items(most=MAX_RANK)
    if not any(isinstance(item.value, str) for item in items):
        return contiguous(read_shape(field))
    for item in items:
        if isinstance(item.value, str) and not (item.value.isidentifier() and item.value.isascii()):
            item.refuse("must be a length or a name")
    read_shape(field._replace(value=[1 if isinstance(item.value, str) else item.value for item in items]))
    return Layout(tuple(field.value), ())


def _needs(field: Field) -> Needs:
    major, minor = (part.integer(0, 1023) for part in field.get("vulkan").items(2))
    features, extensions, operations = (
        tuple(item.name() for item in field.get(key).items())
        for key in ("features", "extensions", "subgroup_operations")
    )
    size, limits = field.get("subgroup_size"), {}
    for name, target_field in LIMITS.items():
        limit, has_axes = field.get("limits").get(name), isinstance(Target._field_defaults[target_field], tuple)
        limits[name] = tuple(part.integer() for part in (limit.items(3) if has_axes else [limit]))
    subgroup_size = None if size.value is None else size.integer(1)
    return Needs(
        (major, minor), features, extensions, operations, subgroup_size, field.get("loop_turns").integer(), limits
    )


def _parameters(manifest: Field) -> Parameters:
    parameters = [
        Parameter(item.get("name").name(), decode_structure(item.get("structure")), item.get("keyword_only").flag())
        for item in manifest.get("parameters").items()
    ]
    if len({parameter.name for parameter in parameters}) < len(parameters):
        manifest.get("parameters").refuse("has a name twice")
    arguments = manifest.get("arguments").items(sum(count_leaves(parameter.structure) for parameter in parameters))
    leaves = [Leaf(item.get("name").name(), item.get("kind").choice(_ARGUMENT_KINDS)(item)) for item in arguments]
    return Parameters(manifest.get("name").name(), parameters, leaves)


def _graph(field: Field, files: Mapping[str, bytes], reader: PlanReader) -> SavedGraph:
    numbers = list(map(reader.number, field.get("numbers").items()))
    listed = (item.items(5) for item in field.get("symbols").items()) if field.has("symbols") else ()
    symbols = [
        Symbol(name.name(), reader.number(at), *(n.integer(-MAX_INDEX, MAX_INDEX) for n in rest))
        for name, at, *rest in listed
    ]
    settings = field.get("target").value, field.get("options").value
    return SavedGraph(files[field.get("file").text()], numbers, *settings, symbols)


def _module(files: Mapping[str, bytes], entry: Field) -> tuple[Module, Interface]:
    data = files[name := entry.get("file").text()]
    with naming(name):
        module = Module(data)
        interface = interface_of(module)
    module.file = name
    for key, value in interface.summary().items():
        if entry.get(key).value != value:
            entry.get(key).refuse(f"must be {value!r}, as {name} has it")
    return module, interface
