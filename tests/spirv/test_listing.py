import random
import re

import pytest
from spirv.samples import assembled, compute, newer_than_the_grammar, raw_string

from spvkit.spirv import binary
from spvkit.spirv.listing import Listing, disassemble
from spvkit.spirv.tools import assemble, validate


def listed(data):
    """The text, once it is known to give the same words back."""
    assert assemble(disassemble(data, raw_id=True))[20:] == data[20:]
    return disassemble(data)


def quotations(data):
    return [line[2:] for line in Listing(binary.read(data)).lines(with_source=True) if line.startswith("; ")][5:]


def test_ids_have_the_familiar_names():
    text = listed(assembled("opencl_spaces.spvasm"))
    assert "%factor = OpVariable %_ptr_UniformConstant_float UniformConstant %float_0_1\n" in text
    assert "    %v3float = OpTypeVector %float 3\n" in text
    assert re.search(r"OpSwitch %\d+ %\d+ 4294967296 %\d+\n", text)
    assert " Volatile|Aligned 4\n" in text
    assert re.search(r"OpExtInst %float %\d+ sqrt ", text)


def test_names_that_clash_stay_apart():
    wishes = {"bool": "x", "int": "x", "uint": "x_0", "float": "1", "zero": "größe", "void": ""}
    data = compute(notes="\n".join(f'OpName %{id} "{name}"' for id, name in wishes.items()))
    results = re.findall(r"(%\w+) = ", listed(data))
    assert len(set(results)) == len(results)
    validate(assemble(disassemble(data)))


@pytest.mark.parametrize(
    ("type", "literal"),
    [
        ("Float 32", "0.1"),
        ("Float 32", "-0"),
        ("Float 32", "3.4028235e+38"),
        ("Float 32", "-0x1p+128"),
        ("Float 32", "0x1.8p+128"),
        ("Float 64", "0.1"),
        ("Float 16", "0.333251953125"),
        ("Int 8 1", "-128"),
        ("Int 64 1", "-5000000000"),
        ("Int 64 0", "18446744073709551615"),
    ],
)
def test_literals_read_as_they_were_written(type, literal):
    text = listed(compute(declarations=f"%t = OpType{type}\n%c = OpConstant %t {literal}"))
    assert re.search(rf"OpConstant %\w+ {re.escape(literal)}\n", text)


@pytest.mark.parametrize(
    "type",
    ["Float 8 Float8E4M3EXT", "Float 8 Float8E5M2EXT", "Float 16 BFloat16KHR", "Float 16", "Float 32", "Float 64"],
)
def test_any_bits_of_a_float_come_back(type):
    bits, chance = int(type.split()[1]), random.Random(0)
    # Every top byte with the least and the greatest rest reaches the subnormals, the infinities and the NaNs.
    patterns = [top << bits - 8 | rest for top in range(256) for rest in (0, 1, (1 << bits - 8) - 1)]
    patterns += [chance.getrandbits(bits) for _ in range(1000)] + [0xFFFFFFFF]
    words = [f"!{pattern & 0xFFFFFFFF}" + (f" !{pattern >> 32}" if bits == 64 else "") for pattern in patterns]
    constants = [f"%c{at} = OpConstant %t {literal}" for at, literal in enumerate(words)]
    assert listed(compute(declarations="\n".join([f"%t = OpType{type}", *constants]))).count("OpConstant") > 1000


def test_what_the_grammar_lacks_is_listed_as_numbers():
    data = newer_than_the_grammar()
    text = listed(data)
    assert "OpCapability !60001\n" in text
    assert "OpUnknown(60005, 3) !900 !5\n" in text
    # The unknown instruction may refer to the variable, so it has to keep its number.
    assert "%900 = OpVariable" in text


def test_an_instruction_with_more_operands_than_the_grammar_knows():
    text = listed(compute(body="OpUnknown(126, 5) %int %negated %zero !70000"))
    assert re.search(r"OpUnknown\(126, 5\) %int %\d+ %uint_0 !70000 ; OpSNegate\n", text)


@pytest.mark.parametrize("set_name", ["NonSemantic.DebugPrintf", "NonSemantic.Mine"])
def test_an_instruction_whose_name_the_assembler_lacks(set_name):
    data = compute(head=f'%set = OpExtInstImport "{set_name}"', body="%r = OpExtInst %void %set 1 %zero")
    remark = " ; DebugPrintf" if "Printf" in set_name else ""
    assert f" 1 %uint_0{remark}\n" in listed(data)


@pytest.mark.parametrize("text", ['say "hi" \\ there', "two\r\nlines\n\tand a tab", "größe ; %1", ""])
def test_ordinary_strings_are_quoted(text):
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    assert f'OpString "{escaped}"\n' in listed(compute(notes=f"%s = OpString {raw_string(text.encode())}"))


@pytest.mark.parametrize("name", [b"\x1b[2J", b"a\rb", b"caf\xe9", "\u009b1m".encode(), "a\u202eb".encode()])
def test_other_strings_are_raw_words_with_a_harmless_comment(name):
    text = listed(compute(notes=f"OpName %main {raw_string(name)}"))
    assert re.search(r'OpName %\w+( !\d+)+ ; ".*"\n', text)
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("options", [("-g",), ("-gVS",), ("-g", "--target-env", "spirv1.0")])
def test_source_lines_from_glslang(shader, options):
    assert "layouts.comp:41: barrier();" in quotations(shader("layouts.comp", *options))


def test_source_lines_are_quoted_once_and_escaped():
    start, rest = raw_string(b"\n\tx = 'caf\xc3"), raw_string(b"\xa9'\r\ny = '\x1b[0m'")
    data = compute(
        notes=f"""%k = OpString "k.py"
            %o = OpString "other.py"
            OpSource Unknown 0 %k {start}
            OpSourceContinued {rest}""",
        body="OpLine %k 2 1\nOpLine %k 2 9\nOpLine %k 3 1\nOpLine %k 99 1\nOpLine %o 1 1",
    )
    assert quotations(data) == ["k.py:2: x = 'café'", "k.py:3: y = '\\x1b[0m'", "k.py:99", "other.py:1"]
