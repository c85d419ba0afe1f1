from concurrent.futures import ThreadPoolExecutor

import pytest
from spirv.samples import assembled, big_endian, compute, newer_than_the_grammar, with_word

from spvkit.base.errors import BadValueError, InvalidModuleError
from spvkit.spirv import binary
from spvkit.spirv.tools import ENVIRONMENTS, TooNewError, assemble, validate


def test_an_error_gives_the_word_and_the_instruction():
    data = compute(body="%sum = OpIAdd %float %zero %zero")
    offset = next(op.offset for op in binary.read(data).ops if op.name == "OpIAdd")
    for spelling in (data, big_endian(data)):
        with pytest.raises(InvalidModuleError, match=rf"invalid for spv1.3 at word {offset}: .*\n.*OpIAdd %float"):
            validate(spelling)


def test_an_environment_adds_its_rules():
    data = assembled("opengl_counter.spvasm")
    validate(data, "opengl4.5")
    with pytest.raises(InvalidModuleError, match=r"invalid for vulkan1\.1 .*AtomicStorage"):
        validate(data, "vulkan1.1")
    with pytest.raises(BadValueError, match=r"choose from spv1\.0"):
        validate(data, "vulkan1.10")


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_the_library_knows_every_environment(environment):
    assert binary.is_spirv(assemble("OpCapability Shader", environment))


def test_a_devices_features_loosen_rules():
    data = compute(modes="LocalSizeId %one %one %one", declarations="%one = OpConstant %uint 1")
    validate(data, "vulkan1.1", ["maintenance4"])
    with pytest.raises(InvalidModuleError, match="LocalSizeId"):
        validate(data, "vulkan1.1")


@pytest.mark.parametrize(
    ("data", "novelty"),
    [
        (newer_than_the_grammar(), r"capability 60001 \(SPV_TEST_future\)"),
        (with_word(compute(), 1, 0x00010700), r"SPIR-V 1\.7"),
        (compute(head='OpExtension "SPV_TEST_future"', body="OpUnknown(60005, 1)"), "SPV_TEST_future"),
        (compute(head='OpExtension "SPV_TEST_future"', notes="OpDecorate %zero !60002"), "SPV_TEST_future"),
        (compute(notes="OpSource !900 1"), "source language 900"),
    ],
    ids=["capability", "version", "opcode", "enumerant", "language"],
)
def test_a_newer_module_is_too_new_to_judge(data, novelty):
    with pytest.raises(TooNewError, match=f"too new .*to judge.*{novelty}"):
        validate(data)


def test_an_unknown_opcode_that_nothing_announces_is_invalid():
    with pytest.raises(InvalidModuleError, match=r"invalid for spv1\.3.*60005"):
        validate(compute(body="OpUnknown(60005, 1)"))


def test_stray_bytes_after_a_valid_module_are_damage():
    with pytest.raises(InvalidModuleError, match="ends with 1 byte of a word"):
        validate(compute() + b"\n")


def test_threads_validate_together():
    def verdict(data):
        try:
            return validate(data)
        except InvalidModuleError as error:
            return error.message

    modules = [compute(), compute(body="OpReturn")]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(verdict, modules * 50)) == list(map(verdict, modules)) * 50


def test_the_version_comes_from_the_environment_or_else_the_comment():
    def version(text, environment=None):
        return binary.read_header(assemble(text + "OpCapability Shader", environment)).version

    assert version("; SPIR-V\r\n; Version: 1.2\r\n") == (1, 2)
    assert version("; Version: 1.2\n", "vulkan1.1") == (1, 3)
    assert version("") == (1, 6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("OpCapability Shader\n  OpCapability Shady", r"a\.spvasm:2:16: .*Shady"),
        ("OpNop\n\0OpNop", r"a\.spvasm:2: a NUL"),
    ],
)
def test_an_assembly_error_has_its_line(text, message):
    with pytest.raises(InvalidModuleError, match=message):
        assemble(text, file="a.spvasm")
