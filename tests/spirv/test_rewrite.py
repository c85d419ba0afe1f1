import re

import pytest
from spirv.samples import assembled, big_endian, compute

from spvkit.spirv.binary import read_whole
from spvkit.spirv.listing import disassemble
from spvkit.spirv.reflection import reflect
from spvkit.spirv.rewrite import allow_aliasing, for_driver
from spvkit.spirv.tools import validate


@pytest.mark.parametrize("name", ["layouts.comp", "two_entry_points.spvasm", "opengl_counter.spvasm"])
def test_every_storage_buffer_becomes_aliased_and_promises_nothing(shader, name):
    data = allow_aliasing(shader(name))
    validate(data)
    text = disassemble(data, raw_id=True)
    buffers = [variable.id for variable in reflect(data).variables if variable.descriptor == "storage_buffer"]
    assert [int(id) for id in re.findall(r"OpDecorate %(\d+) Aliased", text)] == buffers != []
    assert not re.search("NonWritable|NonReadable|Restrict", text)
    assert allow_aliasing(data) == data


def test_images_keep_their_decorations(shader):
    variables = {variable.name: variable for variable in reflect(allow_aliasing(shader("textured.frag"))).variables}
    assert variables["materials"].writable
    assert not variables["history"].readable


def test_a_driver_gets_the_same_interface_without_decoration_groups():
    members = compute(
        notes="""OpName %first "first"
            OpDecorate %first Offset 8
            %first = OpDecorationGroup
            OpGroupMemberDecorate %first %Push 0
            OpDecorate %Push Block""",
        declarations="""%Push = OpTypeStruct %uint
            %pointer = OpTypePointer PushConstant %Push
            %push = OpVariable %pointer PushConstant""",
    )
    for data in assembled("two_entry_points.spvasm"), members:
        plain = for_driver(big_endian(data))
        validate(plain, "vulkan1.3")
        assert plain[:4] == data[:4]
        assert not any("Group" in op.name for op in read_whole(plain).ops)
        assert reflect(plain).to_dict() == reflect(data).to_dict()
