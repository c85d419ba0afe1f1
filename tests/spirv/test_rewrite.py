import re

import pytest

from spvkit.spirv.listing import disassemble
from spvkit.spirv.reflection import reflect
from spvkit.spirv.rewrite import allow_aliasing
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
