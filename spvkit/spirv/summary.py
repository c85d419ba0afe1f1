"""The summary at the top of a dump: a module's interface, for people."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from spvkit.spirv.binary import Binary
from spvkit.spirv.declarations import enum_name
from spvkit.spirv.grammar import core, generator_name
from spvkit.spirv.reflection import EntryPoint, Member, Reflection, SpecConstant, Variable
from spvkit.spirv.text import PLAIN, Palette, clipped, counted, printable

Row = tuple[str, ...]

_WIDEST_COLUMN = 40
_LEADING_CLASSES = ("StorageBuffer", "Uniform", "UniformConstant", "PushConstant", "Workgroup", "Input", "Output")
_ACCESS = {(True, True): "read-write", (True, False): "read-only", (False, True): "write-only"}


def summary(binary: Binary, title: str, palette: Palette = PLAIN) -> Iterator[str]:
    reflection = Reflection(binary)
    traits = ["SPIR-V {}.{}".format(*reflection.version), counted(binary.size, "byte")]
    traits += ["big-endian"] * binary.header.big_endian
    yield palette.heading(f"{printable(title)}: {', '.join(traits)}")
    yield from _table(_overview(binary, reflection))
    for heading, rows in _sections(binary, reflection):
        if rows:
            yield ""
            yield palette.heading(heading)
            yield from _table(rows)


def _overview(binary: Binary, reflection: Reflection) -> list[Row]:
    generator = binary.header.generator
    sources = (op.words for op in binary.ops if op.name == "OpSource" and op.words[0])
    languages = [f"{enum_name('SourceLanguage', words[0])} {words[1] or ''}".strip() for words in sources]
    rows = {
        "Generator": f"{generator_name(generator)}, version {generator & 0xFFFF}" if generator >> 16 else "",
        "Source": ", ".join(dict.fromkeys(languages)),
        "Memory model": _joined(reflection.addressing_model, reflection.memory_model),
        "Capabilities": ", ".join(reflection.capabilities),
        "Extensions": ", ".join(reflection.extensions),
        "Imports": ", ".join(reflection.instruction_sets),
        "Storage": ", ".join(reflection.storage_classes),
        "Incomplete": str(binary.damage or ""),
    }
    return [row for row in rows.items() if row[1]]


def _sections(binary: Binary, reflection: Reflection) -> Iterator[tuple[str, list[Row]]]:
    # With one entry point, "unused" on a variable says it all.
    several = len(reflection.entry_points) > 1
    names = {variable.id: clipped(_name(variable), _WIDEST_COLUMN) for variable in reflection.variables if several}
    yield "Entry points", [row for entry in reflection.entry_points for row in _entry_point(entry, names)]
    yield "Specialization constants", [_spec_constant(constant) for constant in reflection.spec_constants]
    by_class: defaultdict[str, list[Variable]] = defaultdict(list, {name: [] for name in _LEADING_CLASSES})
    for variable in sorted(reflection.variables, key=_place):
        by_class[variable.storage_class].append(variable)
    for storage_class, variables in by_class.items():
        heading = f"Storage class {storage_class}" if storage_class.isdigit() else storage_class
        yield heading, [row for variable in variables for row in _variable(variable)]
    rows: list[Row] = []
    for pointee in reflection.pointees:
        rows += [(pointee.type, "", _size(pointee.size, False)), *_members(pointee.members, 1)]
    yield "PhysicalStorageBuffer (reached through pointers)", rows
    yield f"Instructions ({len(binary.ops):,})", _census(binary)


def _entry_point(entry: EntryPoint, names: dict[int, str]) -> Iterator[Row]:
    axes = zip(entry.workgroup_size or (), entry.workgroup_size_spec_ids or (), strict=True)
    size = " x ".join(f"{'?' if n is None else n}{'' if id is None else f' (SpecId {id})'}" for n, id in axes)
    facts = _joined(
        size and f"workgroup {size}",
        entry.push_constant_bytes and f"{counted(entry.push_constant_bytes, 'byte')} of push constants",
        entry.shared_bytes and f"{counted(entry.shared_bytes, 'byte')} of shared memory",
        *(mode for mode in entry.modes if mode not in ("LocalSize", "LocalSizeId")),
    )
    yield entry.name, entry.model, facts
    if names and entry.variables:
        yield "", "", "uses " + ", ".join(names[id] for id in entry.variables)


def _spec_constant(constant: SpecConstant) -> Row:
    default = "?" if constant.default is None else str(constant.default).lower()
    return constant.name or "(unnamed)", constant.type, f"SpecId {constant.id}, default {default}"


def _place(variable: Variable) -> tuple[int, ...]:
    return tuple(-1 if number is None else number for number in (variable.set, variable.binding, variable.location))


def _name(variable: Variable) -> str:
    return variable.name or f"%{variable.id}"


def _variable(variable: Variable) -> Iterator[Row]:
    # Elsewhere the storage class settles the access.
    shows_access = variable.descriptor is not None or not (variable.readable and variable.writable)
    shows_access &= variable.storage_class not in ("Input", "PushConstant")
    facts = _joined(
        _numbered("set", variable.set),
        _numbered("binding", variable.binding),
        _numbered("location", variable.location),
        _numbered("component", variable.component),
        variable.builtin and f"builtin {variable.builtin}",
        variable.descriptor and variable.descriptor.replace("_", " "),
        shows_access and _access(variable),
        _size(variable.size, variable.runtime_array),
        not variable.used and "unused",
    )
    yield _name(variable), variable.type or "?", facts
    yield from _members(variable.members or (), 1, _access(variable))


def _members(members: Sequence[Member], depth: int, outer_access: str = "read-write") -> Iterator[Row]:
    for index, member in enumerate(members):
        facts = _joined(
            _numbered("offset", member.offset),
            _numbered("stride", member.array_stride),
            _numbered("matrix stride", member.matrix_stride),
            member.row_major and "row-major",
            member.builtin and f"builtin {member.builtin}",
            _access(member) not in ("read-write", outer_access) and _access(member),
        )
        yield f"{'  ' * depth}.{member.name or index}", member.type, facts
        yield from _members(member.members or (), depth + 1, outer_access)


def _census(binary: Binary) -> list[Row]:
    known = core().by_opcode
    by_category: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for opcode, count in Counter(op.opcode for op in binary.ops).items():
        category, name = (known[opcode].category, known[opcode].name) if opcode in known else ("Unknown", str(opcode))
        by_category["Vendor" if category == "@exclude" else category.replace("_", " ")][name] = count
    width = len(f"{len(binary.ops):,}")
    rows: list[Row] = []
    for category, counts in sorted(by_category.items(), key=lambda item: (-item[1].total(), item[0])):
        commonest = [f"{name} {count:,}" for name, count in counts.most_common(4)]
        rows.append((category, f"{counts.total():>{width},}", _joined(*commonest, len(counts) > 4 and "...")))
    return rows


def _access(holder: Variable | Member) -> str:
    return _ACCESS.get((holder.readable, holder.writable), "no access")


def _size(size: int | None, runtime_array: bool) -> str:
    if runtime_array:
        return f"{counted(size, 'byte')} and a runtime array" if size else ""
    return "" if size is None else counted(size, "byte")


def _numbered(label: str, number: int | None) -> str:
    return "" if number is None else f"{label} {number}"


def _joined(*facts: str | int | None) -> str:
    return ", ".join(str(fact) for fact in facts if fact)


def _table(rows: Iterable[Row]) -> Iterator[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
