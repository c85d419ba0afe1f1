import struct

import pytest

from spvkit.base.errors import DeviceError
from spvkit.vulkan import pipeline
from spvkit.vulkan.pipeline import Binding

pytestmark = pytest.mark.device

STORE = "%to = OpAccessChain %Element %out %zero %i\nOpStore %to %value"


def test_no_buffers_and_no_push_constants(bench, context):
    array = bench.array([0] * 4)
    bench.add(array, array, 1)
    context.dispatch(context.pipeline(bench.shader(), "main", [], 0), (), b"", (1, 1, 1))
    bench.add(array, array, 1)
    assert bench.read(array) == [2] * 4


def test_sets_with_gaps_and_a_uniform_buffer(bench, context):
    out, given = Binding(3, 7, written=True), Binding(1, 2, written=False, kind="uniform_buffer")
    code = bench.shader(
        f"%from = OpAccessChain %Given %given %zero\n%value = OpLoad %uint %from\n{STORE}",
        "%U = OpTypePointer Uniform %Word\n%Given = OpTypePointer Uniform %uint\n%given = OpVariable %U Uniform",
        out=out,
        given=given,
    )
    result, longer_than_a_uniform_block = context.allocate(16), bench.array([42] * 50_000)
    buffers = ((result, 0, 16), (longer_than_a_uniform_block, 0, 200_000))
    context.dispatch(context.pipeline(code, "main", [out, given], 0), buffers, b"", (4, 1, 1))
    assert bench.read(result) == [42] * 4


@pytest.mark.parametrize(("constants", "value"), [({}, 5 - 3), ({9: 1}, 5 - 1), ({9: 1, 4: 50}, 50 - 1)])
def test_specialization_constants(bench, context, constants, value):
    out = Binding(0, 0, written=True)
    code = bench.shader(
        f"%value = OpISub %uint %a %b\n{STORE}",
        "%a = OpSpecConstant %uint 5\n%b = OpSpecConstant %uint 3",
        "OpDecorate %a SpecId 4\nOpDecorate %b SpecId 9",
        out=out,
    )
    packed = {identifier: struct.pack("I", number) for identifier, number in constants.items()}
    result = context.allocate(4)
    context.dispatch(context.pipeline(code, "main", [out], 0, constants=packed), ((result, 0, 4),), b"", (1, 1, 1))
    assert bench.read(result, 1) == [value]


def test_a_binding_starts_at_its_offset(bench, context):
    step = context.target.binding_alignment
    source, result = bench.array(range(step)), context.allocate(16)
    context.dispatch(bench.adder, ((source, step, 16), (result, 0, 16)), bytes(4), (4, 1, 1))
    assert bench.read(result) == [step // 4 + n for n in range(4)]


def test_a_robust_pipeline_leaves_its_neighbours_alone(bench, context):
    source, target, neighbour = bench.array([1] * 128), bench.array([0] * 64), bench.array([7] * 64)
    assert neighbour.offset == target.offset + 256
    context.dispatch(bench.pipeline(robust=True), ((source, 0, 512), (target, 0, 256)), bytes(4), (128, 1, 1))
    assert (bench.read(target, 64), bench.read(neighbour, 64)) == ([1] * 64, [7] * 64)


def test_a_dropped_pipeline_lasts_until_its_work_is_done(bench, context):
    array, live = bench.array([0] * 4), context._pipelines.live
    for _ in range(3):
        bench.add(array, array, 1, pipeline=bench.pipeline())
    assert len(live) == 4
    assert bench.read(array) == [3] * 4
    assert live == [bench.adder.handle]


def test_limits_are_named(bench, context):
    code, room = bench.shader(), context.target.max_push_constant_bytes
    with pytest.raises(DeviceError, match=f"needs {room + 4} bytes of push constants, and .* has {room}"):
        context.pipeline(code, "main", [], room + 4)
    with pytest.raises(DeviceError, match="needs 101 descriptor sets"):
        context.pipeline(code, "main", [Binding(100, 0, written=False)], 0)
    with pytest.raises(DeviceError, match="same set and binding"):
        context.pipeline(code, "main", [Binding(0, 0, written=False), Binding(0, 0, written=True)], 0)


@pytest.mark.parametrize(
    ("offset", "nbytes", "message"), [(1, 4, "at a multiple of"), (0, 0, "binds 1 to"), (0, 260, "outside")]
)
def test_a_bad_range_is_not_bound(bench, context, offset, nbytes, message):
    array = context.allocate(256)
    with pytest.raises(DeviceError, match=message):
        context.dispatch(bench.adder, ((array, 0, 4), (array, offset, nbytes)), bytes(4), (1, 1, 1))


def test_pipelines_that_are_compiled_at_once_keep_their_order(bench, monkeypatch):
    monkeypatch.setattr(pipeline, "_BYTES_WORTH_THREADS", 0)
    made = bench.context.pipelines(*(pipeline.Source(bench.shader(), "main", [], 4 * size) for size in range(5)))
    assert len({each.handle for each in made}) == 5
    assert [each.layout for each in made] == [
        bench.context.pipeline(bench.shader(), "main", [], 4 * size).layout for size in range(5)
    ]
