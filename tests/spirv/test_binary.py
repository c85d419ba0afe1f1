import gzip
import random
import tracemalloc

import pytest
from spirv.samples import SHADERS, assembled, big_endian, compute, with_word

from spvkit.base.errors import InvalidModuleError
from spvkit.spirv import binary
from spvkit.spirv.files import MAX_BYTES
from spvkit.spirv.graph import control_flow_graph
from spvkit.spirv.listing import Listing, disassemble
from spvkit.spirv.reflection import reflect
from spvkit.spirv.summary import summary

DATA = assembled("two_entry_points.spvasm")
OPS = binary.read(DATA).ops


def first(name):
    return next(op for op in OPS if op.name == name)


def test_writing_gives_back_what_was_read():
    module = binary.read_whole(DATA)
    assert module.header.version == (1, 6)
    assert binary.write(module.header, module.ops) == DATA


def test_either_byte_order_reads_the_same():
    swapped = binary.read_whole(big_endian(DATA))
    assert swapped.header.big_endian
    assert swapped.ops == OPS


@pytest.mark.parametrize(
    ("count", "cause"),
    [(0, "word count of 0"), (0xFFFF, "OpTypeInt takes 65535 words"), (3, "in OpTypeInt, an operand is missing")],
)
def test_a_wrong_word_count_is_damage_at_its_offset(count, cause):
    victim = first("OpTypeInt")
    module = binary.read(with_word(DATA, victim.offset, count << 16 | victim.opcode))
    assert module.damage.offset == victim.offset
    assert cause in module.damage.cause
    assert module.ops == OPS[: OPS.index(victim)]


def test_a_string_without_an_end_is_damage():
    victim = first("OpName")
    damage = binary.read(with_word(DATA, victim.offset + len(victim.words), 0x41414141)).damage
    assert damage == (victim.offset, "in OpName, a string has no end")


def test_a_decoration_without_its_parameter_is_damage():
    with pytest.raises(InvalidModuleError, match="in OpDecorate, an operand is missing"):
        reflect(compute(notes="OpDecorate %zero !33"))


def test_a_cut_anywhere_is_noticed():
    data = compute()
    # What ends just before the entry point reads as a whole, empty module; the validator refuses it.
    empty = next(4 * op.offset for op in binary.read(data).ops if op.name == "OpEntryPoint")
    for length in set(range(4, len(data))) - {empty}:
        with pytest.raises(InvalidModuleError, match="damaged at word"):
            binary.read_whole(data[:length])


def test_the_bound_takes_no_memory():
    tracemalloc.start()
    try:
        assert "; Bound: 4294967295" in disassemble(with_word(DATA, 3, 0xFFFFFFFF))
        assert reflect(with_word(DATA, 3, 0xFFFFFFFF)).to_dict() == reflect(DATA).to_dict()
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_the_size_limit():
    with pytest.raises(InvalidModuleError, match="limit of 64 MiB"):
        binary.read(DATA + bytes(MAX_BYTES))


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "it is empty"),
        ((SHADERS / "layouts.comp").read_bytes(), "GLSL source"),
        (b"\xef\xbb\xbf#version 450\r\nvoid main() {}\r\n", "GLSL source"),
        ((SHADERS / "tiles.spvasm").read_bytes(), "spvkit asm"),
        (b"DXBC" + bytes(28) + b"DXIL", "DXIL shader"),
        (b"DXBC" + bytes(28) + b"SHEX", "DXBC shader"),
        (b"[numthreads(1, 1, 1)]\nvoid main() {}", "HLSL"),
        (b"@compute @workgroup_size(1) fn main() {}", "WGSL"),
        (b"__kernel void main() {}", "OpenCL C"),
        (b"{0x07230203, 0x00010000}", "hexadecimal"),
        (b"BC\xc0\xde", "LLVM bitcode"),
        (gzip.compress(DATA, mtime=0), "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x01\x02\x03\x04\x00", "starts with the bytes 01 02 03 04"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(data, named):
    with pytest.raises(InvalidModuleError, match=f"not a SPIR-V module: .*{named}"):
        binary.read(data)


@pytest.mark.parametrize("name", ["two_entry_points.spvasm", "opencl_spaces.spvasm", "layouts.comp"])
def test_every_view_survives_changed_words(shader, name):
    chance = random.Random(name)
    last_words = [op.offset + len(op.words) for op in binary.read(shader(name)).ops]
    for _ in range(100):
        data = shader(name)
        for offset in chance.sample(last_words, 4):
            data = with_word(data, offset, chance.choice((0, 0xFFFFFFFF, chance.randrange(60))))
        module = binary.read(data)
        assert next(summary(module, "changed")).startswith("changed: SPIR-V")
        assert len(list(Listing(module).lines(with_source=True))) > len(module.ops)
        assert list(control_flow_graph(module))[-1] == "}"
