"""A module's interface as a header for C11 and C++: constants for its bindings, and structs for its blocks.

The module's names are untrusted. They reach the header only as identifiers of plain letters that nothing else has
taken, as escaped strings, or in comments without punctuation that could end one.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spvkit.spirv.layouts import round_up
from spvkit.spirv.reflection import Member, Reflection

_LONGEST_NAME = 64
_LARGEST_TYPE = 2**31 - 1
_BLOCK_CLASSES = ("Uniform", "StorageBuffer", "PushConstant", "ShaderRecordBufferKHR")
_DESCRIPTOR_TYPES = {
    "sampler": 0,
    "combined_image_sampler": 1,
    "sampled_image": 2,
    "storage_image": 3,
    "uniform_texel_buffer": 4,
    "storage_texel_buffer": 5,
    "uniform_buffer": 6,
    "storage_buffer": 7,
    "input_attachment": 10,
    "acceleration_structure": 1000150000,
    "tensor": 1000460000,
}
"""Their VkDescriptorType."""

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do double
dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace new
noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq"""
_MACROS = "NULL NDEBUG errno linux unix i386 near far complex imaginary noreturn stdin stdout stderr"
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS}".split())
_OF_THE_LIBRARY = re.compile(
    r"(u?int\w*|size|ptrdiff|max_align|nullptr|w?char\d*)_t"
    r"|(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_(MIN|MAX|WIDTH|C)"
)


class _Names:
    """One scope of identifiers."""

    def __init__(self, outer: _Names | None = None) -> None:
        self._taken: set[str] = set()
        self._outer = outer._taken if outer else set()
        self._tries: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = stem = wanted + "_" * bool(wanted in _RESERVED or _OF_THE_LIBRARY.fullmatch(wanted))
        while name in self._taken or name in self._outer:
            self._tries[stem] += 1
            name = f"{wanted}_{self._tries[stem] + 1}"
        self._taken.add(name)
        return name


class _CType(NamedTuple):
    base: str
    size: int
    alignment: int
    lengths: tuple[int, ...] = ()

    def declare(self, name: str) -> str:
        return f"{self.base} {name}{''.join(f'[{length}]' for length in self.lengths)}"


def c_header(reflection: Reflection, prefix: str) -> Iterator[str]:
    """Its lines. Every name in the file's scope starts with the prefix, so that several headers can be included."""
    header = _Header(_identifier(prefix, "module"))
    guard = header.names.fresh(f"{header.prefix}_SPV_H".upper())
    constants = list(header.constants(reflection))
    for variable in reflection.variables:
        if variable.storage_class in _BLOCK_CLASSES and variable.members:
            name = _type_name(variable.type or "") or variable.name or variable.storage_class
            header.struct(name, variable.members)
    for pointee in reflection.pointees:
        header.struct(_type_name(pointee.type) or "pointee", pointee.members)
    yield "/* The interface of a SPIR-V module, written by `spvkit dump --header c`. */"
    yield from (f"#ifndef {guard}", f"#define {guard}", "")
    yield from (f"#include <{name}.h>" for name in ("assert", "stddef", "stdint"))
    yield from (*constants, *header.types, "", "#endif")


class _Header:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.names = _Names()
        self.types: list[str] = []
        self._structs: dict[tuple[str, int, int], _CType | None] = {}

    def constants(self, reflection: Reflection) -> Iterator[str]:
        for entry in reflection.entry_points:
            sizes = zip("XYZ", entry.workgroup_size or (), strict=False)
            yield from self._defines(
                entry.name if len(reflection.entry_points) > 1 else None,
                f"{entry.model} entry point",
                ENTRY_POINT=_string(entry.name),
                **{f"WORKGROUP_SIZE_{axis}": size for axis, size in sizes},
                PUSH_CONSTANT_BYTES=entry.push_constant_bytes,
            )
        for variable in reflection.variables:
            if variable.binding is not None:
                yield from self._defines(
                    variable.name or f"set{variable.set}_binding{variable.binding}",
                    f"{(variable.descriptor or 'descriptor').replace('_', ' ')}: {variable.type}",
                    SET=variable.set or 0,
                    BINDING=variable.binding,
                    DESCRIPTOR_TYPE=_DESCRIPTOR_TYPES.get(variable.descriptor or ""),
                    DESCRIPTOR_COUNT=variable.descriptor_count,
                )
        for constant in reflection.spec_constants:
            remark = f"specialization constant: {constant.type}"
            yield from self._defines(constant.name or f"constant{constant.id}", remark, CONSTANT_ID=constant.id)

    def _defines(self, owner: str | None, remark: str, **values: int | str | None) -> Iterator[str]:
        stem = self.prefix if owner is None else f"{self.prefix}_{_identifier(owner, 'unnamed')}"
        yield from ("", _comment(remark))
        for name, value in values.items():
            if value is not None:
                yield f"#define {self.names.fresh(f'{stem}_{name}'.upper())} {value}"

    def struct(self, name: str, members: Sequence[Member], stride: int = 0) -> _CType | None:
        """Declares it once, padded to the stride of the array that holds it. None if it has no bytes."""
        key = name, id(members), stride
        if key not in self._structs:
            self._structs[key] = self._declare(f"{self.prefix}_{_identifier(name, 'struct')}", members, stride)
        return self._structs[key]

    def _declare(self, stem: str, members: Sequence[Member], stride: int) -> _CType | None:
        placed = sorted((m for m in members if m.offset is not None), key=lambda member: member.offset or 0)
        types = [self._member_type(member, stem) for member in placed]
        name, fields = self.names.fresh(stem), _Names(self.names)
        body, offsets, end, alignment = [], {}, 0, 1
        for at, (member, type) in enumerate(zip(placed, types, strict=True)):
            start = member.offset or 0
            room = (placed[at + 1].offset or 0 if at + 1 < len(placed) else stride or _LARGEST_TYPE) - start
            is_open = member.runtime_array
            if type and (start % type.alignment or stride % type.alignment or (type.size > room and not is_open)):
                # C cannot place it so, as when HLSL packs the next member into an array's padding.
                type = None if is_open else _bytes(min(type.size, room))
            if not type or start > _LARGEST_TYPE or (is_open and (not start or at + 1 < len(placed))):
                body.append(f"    {_comment(f'{member.name}: {member.type}, at offset {start}')}")
                continue
            field = fields.fresh(_identifier(member.name or "", f"member{at}"))
            if start > end:
                body.append(f"    uint8_t _pad{at}[{start - end}];")
            remark = f" {_comment(member.type + ', row-major' * bool(member.row_major))}" * (not _is_plain(member))
            body.append(f"    {type.declare(field + '[]' * is_open)};{remark}")
            offsets[field], end = start, start + type.size * (not is_open)
            alignment = max(alignment, type.alignment)
        if not offsets:
            return None
        if stride > end:
            body.append(f"    uint8_t _pad[{stride - end}];")
        size = round_up(max(end, stride), alignment)
        self.types += ["", f"typedef struct {name} {{", *body, f"}} {name};"]
        self.types += [_assertion(f"offsetof({name}, {field})", start) for field, start in offsets.items()]
        self.types.append(_assertion(f"sizeof({name})", size))
        return _CType(name, size, alignment)

    def _member_type(self, member: Member, owner: str) -> _CType | None:
        """For a runtime array it is that of an element, which also gets a name."""
        axes = list(zip(member.shape, member.strides, strict=True))
        if member.row_major:
            axes[-2:] = axes[:-3:-1]
        name = f"{owner}_{_identifier(member.name or '', 'data')}"
        if member.members is not None:
            stride = min(axes[-1][1] or 0, _LARGEST_TYPE) if axes else 0
            type = self.struct(_type_name(member.type) or member.name or "", member.members, stride)
        else:
            type = _scalar(member)
        for axis, (length, step) in reversed(list(enumerate(axes))):
            if not type or not step or step > _LARGEST_TYPE or step < type.size or step % type.alignment:
                return None if member.runtime_array else _bytes(member.size or 0)
            type = self._padded(type, step, name)
            if member.runtime_array and not axis:
                element = self.names.fresh(f"{name}_element")
                self.types += ["", f"typedef {type.declare(element)};", _assertion(f"sizeof({element})", step)]
            elif length:
                type = type._replace(size=length * step, lengths=(length, *type.lengths))
            else:
                return None
        return type if type and type.size <= _LARGEST_TYPE else None

    def _padded(self, type: _CType, size: int, stem: str) -> _CType:
        """A vector gains components, as in `float[4]` for a `vec3`. Anything else is wrapped in a struct."""
        if size == type.size:
            return type
        if len(type.lengths) == 1 and type.size == type.lengths[0] * type.alignment and size <= 4 * type.alignment:
            return type._replace(size=size, lengths=(size // type.alignment,))
        name = self.names.fresh(f"{stem}_padded")
        self.types += ["", f"typedef struct {{ {type.declare('value')}; uint8_t _pad[{size - type.size}]; }} {name};"]
        return _CType(name, size, type.alignment)


def _scalar(member: Member) -> _CType | None:
    """A float that C lacks is its bits, and a pointer is a device address."""
    scalar = "uint64" if member.type.startswith("ptr<PhysicalStorageBuffer") else member.scalar or ""
    if not (width := re.match(r"[a-z]+(8|16|32|64)(?!\d)", scalar)):
        return None
    plain = {"float32": "float", "float64": "double"}.get(scalar)
    base = plain or f"{'' if scalar.startswith('int') else 'u'}int{width[1]}_t"
    return _CType(base, int(width[1]) // 8, int(width[1]) // 8)


def _is_plain(member: Member) -> bool:
    return bool(re.fullmatch(r"u?int\d+|float(32|64)", member.type))


def _bytes(count: int) -> _CType | None:
    return _CType("uint8_t", count, 1, (count,)) if 0 < count <= _LARGEST_TYPE else None


def _type_name(text: str) -> str:
    """A struct's own name, if it has one."""
    return "" if text.startswith("struct %") else text.partition("[")[0]


def _identifier(text: str, fallback: str) -> str:
    """It starts with a letter, and has no two underscores in a row, which C and C++ reserve."""
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:_LONGEST_NAME].rstrip("_") or fallback
    return name if name[0].isalpha() else f"n{name}"


def _string(text: str) -> str:
    escaped = re.sub(rb"\W", lambda found: b"\\%03o" % found[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _comment(text: str) -> str:
    return f"/* {re.sub(r'[^][A-Za-z0-9<>,.:% -]', '_', text)} */"


def _assertion(expression: str, value: int) -> str:
    return f'static_assert({expression} == {value}, "layout");'
