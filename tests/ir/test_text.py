"""The text form reads back as what was printed, and bad text gets an error at its place."""

import struct
from pathlib import Path

import pytest
from compiler.random_kernels import Case

import spvkit.tensor.primitives  # noqa: F401
from spvkit.base.dtypes import float32, int32
from spvkit.base.errors import CompileError
from spvkit.base.location import Location
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import stages
from spvkit.ir.core import Function, Region, Value, constant
from spvkit.ir.parser import parse_function
from spvkit.ir.printer import print_function

ODD_NAMES = ["x", "x#1", "1", "é", "a b", 'a"b', "a\\", "a\nb", "//", "%x", "yield", "int32", "-1", "\ud800", "x."]


def reread(function):
    return parse_function(print_function(function, locations=True))


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("samples").iterdir()), ids=lambda path: path.stem)
def test_a_sample_prints_as_it_was_written(path):
    assert print_function(parse_function(path.read_text()), locations=True) == path.read_text()


@pytest.mark.parametrize("seed", range(8))
def test_every_stage_of_a_kernel_reads_back(seed):
    for _, function in stages(Case(seed).lowered().function, Options()):
        again = reread(function)
        assert str(again) == str(function)
        assert [op.location for op in again.body.walk()] == [op.location for op in function.body.walk()]


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_any_text_can_be_a_name(name):
    body = Region([Value(int32, name=given) for given in (name, "", name, "x")])
    body.yields = body.arguments[::-1]
    location = Location(name, 3, 4, Location(name, 5))
    again = reread(Function(name, body, {name: name, "tuple": (), "type": int32, "flag": True}, location))
    assert (again.name, again.location) == (name, location)
    assert again.attributes == {name: name, "tuple": (), "type": int32, "flag": True}
    assert [value.name for value in again.body.arguments] == [name, "", name, "x"]
    assert again.body.yields == again.body.arguments[::-1]


@pytest.mark.parametrize(
    "bits", [0, 1, 0x80000000, 0x007FFFFF, 0x3DCCCCCD, 0x7F7FFFFF, 0x7F800000, 0xFF800000, 0x7FC00000, 0xFFC01234]
)
def test_a_float_keeps_its_bits(bits):
    body = Region()
    body.yields = [constant(*struct.unpack("<f", struct.pack("<I", bits)), float32)]
    assert reread(Function("f", body)).body.yields[0].bits == struct.pack("<I", bits)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("^frobnicate()", "expected an op, found frobnicate"),
        ("%y: int32 = add(%x, ^%z)", "expected a value that is defined here, found %z"),
        ("%y: int32 = add(%x, ^%y)", "expected a value that is defined here"),
        ("if(true:bool) then { %y: int32 = abs(%x) } else { } yield(^%y)", "expected a value that is defined here"),
        ("%x: int32 = abs(%x^)", "%x is defined twice"),
        ("%y: int32 = ^add(%x)", "add lacks the operand b"),
        ("%y: bool = ^add(%x, %x)", r"add gives \(int32\)"),
        ("%y: ^int33 = abs(%x)", "expected a type, found int33"),
        ("%y: buffer<int32, 4^> = abs(%x)", "a buffer type has no size"),
        ("%y: tensor<int32, ^-1> = abs(%x)", "expected a size"),
        ("yield(^2147483648:int32)", "2147483648 is not a int32"),
        ("yield(^0x123456789:float32)", "is not a float32"),
        ("yield(^1:bool)", "1 is not a bool"),
        ("%y: int32 = id() [axis = ^0.5]", "expected an attribute's value, found 0.5"),
        ("%y: int32 = id() [axis = 0, axis = 1^]", "an attribute is given twice"),
        ('barrier() @ ^"unclosed:1:1', "expected a file name, found"),
        ("if(true:bool) then { } ^}", "expected else"),
        ("} ^}", "expected the end of the text"),
    ],
)
def test_bad_text_is_refused_at_its_place(line, problem):
    with pytest.raises(CompileError, match=problem) as caught:
        parse_function("func f (%x: int32) {  // a comment\n" + line.replace("^", "") + "\n}", "bad.ir")
    assert caught.value.location == Location("bad.ir", 2, line.index("^") + 1)


def test_text_cut_short_anywhere_is_refused():
    text = Path(__file__).with_name("samples").joinpath("parallel.ir").read_text().rstrip()
    for length in range(len(text)):
        with pytest.raises(CompileError):
            parse_function(text[:length])


def test_deep_nesting_is_refused_before_the_stack_runs_out():
    with pytest.raises(CompileError, match="nested more than"):
        parse_function("func f {" + "if(true:bool) then {" * 5000)
