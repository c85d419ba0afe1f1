"""The interface that docs/modules.md promises. None of this needs a driver."""

import re

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.target import NAMED


@sk.kernel(workgroup_size=(8, 4))
def mixed(
    gain: float,
    x: sl.Buffer[sk.float32, 2],
    unused: sl.Buffer[sk.int32],
    count: sk.uint32,
    out: sl.Buffer[sk.float32],
    on: bool,
):
    tile, own = sl.shared(32, sk.float32), sl.local(4, sk.float32)
    own[count] = x[sl.local_id(0), 1]
    tile[sl.local_index()] = own[count ^ 1] * gain
    out[sl.local_index()] = gain
    sl.barrier()
    out[0] = tile[3]


def by_name(module):
    return {variable.name: variable for variable in module.reflect().variables}


@pytest.mark.parametrize(("target", "version"), [("vulkan1.1", (1, 3)), ("vulkan1.2", (1, 5)), ("vulkan1.3", (1, 6))])
def test_storage_classes_and_decorations(target, version):
    module = mixed.compile(target=target)
    module.validate(target)
    reflection, variables, text = module.reflect(), by_name(module), module.disassemble()
    assert (reflection.version, reflection.capabilities, reflection.extensions) == (version, ("Shader",), ())
    assert (reflection.entry_point().name, reflection.entry_point().workgroup_size) == ("mixed", (8, 4, 1))
    buffers = [(v.name, v.set, v.binding, v.writable) for v in variables.values() if v.storage_class == "StorageBuffer"]
    assert buffers == [("x", 0, 0, False), ("unused", 0, 1, False), ("out", 0, 2, True)]
    assert [(m.name, m.offset, m.array_stride) for m in variables["x"].members] == [("data", 0, 4)]
    assert (variables["tile"].storage_class, variables["tile"].size) == ("Workgroup", 128)
    assert variables["push"].storage_class == "PushConstant"
    assert [(m.name, m.offset, m.type) for m in variables["push"].members] == [
        ("gain", 0, "float32"),
        ("count", 4, "uint32"),
        ("on", 8, "uint32"),
        *((name, 12 + 4 * n, "int32") for n, name in enumerate(["x.offset", "x.shape0", "x.shape1"])),
        *((name, 24 + 4 * n, "int32") for n, name in enumerate(["unused.offset", "unused.shape0"])),
        ("out.offset", 32, "int32"),
        ("out.shape0", 36, "int32"),
    ]
    assert re.search(r"%own = OpVariable \S+ Function", text)
    assert re.findall(r"OpDecorate %(\w+) Coherent", text) == ["out"]


def test_scalars_spill_to_a_buffer_after_the_others():
    def kernel_with(count):
        @sk.kernel
        def total(v: sl.Vector[sk.float32, count], out: sl.Buffer[sk.float32]):
            out[0] = sum(v)

        return by_name(total.compile(target="vulkan1.1"))

    assert kernel_with(30)["push"].size == 128
    variables = kernel_with(31)
    spilled = variables["spilled.scalars"]
    assert "push" not in variables
    assert (spilled.storage_class, spilled.binding, spilled.writable) == ("StorageBuffer", 1, False)
    assert [member.name for member in spilled.members[-3:]] == ["v[30]", "out.offset", "out.shape0"]


def test_only_debug_print_and_a_driver_that_cuts_loops_add_a_report():
    def loops(x: sl.Buffer[sk.int32], prints: sl.Const[bool], turns: sl.Const[int | None]):
        for i in range(turns or len(x)):
            assert x[i] > 0
            x[i] += 1
        if prints:
            print(x[0])

    def has_report(target=NAMED["vulkan1.1"], prints=False, turns=None, debug=False):
        module = sk.kernel(debug=debug)(loops).compile(prints=prints, turns=turns, target=target)
        return "spvkit.report" in by_name(module)

    cutting = NAMED["vulkan1.1"]._replace(max_loop_iterations=1000)
    assert not has_report()
    assert not has_report(cutting, turns=900)
    assert (
        has_report(cutting, turns=1000) and has_report(cutting) and has_report(prints=True) and has_report(debug=True)
    )


def test_compile_takes_arrays_or_specs_for_what_is_not_annotated():
    @sk.kernel
    def copy(x, out: sl.Buffer[sk.float32]):
        out[0] = x[0, 0]

    module = copy.compile(sk.ArraySpec((2, 3), "float32"), target="vulkan1.1")
    assert module == copy.compile(x=np.zeros((5, 1), np.float32), target="vulkan1.1")
    with pytest.raises(TypeError, match="parameter x has no fixed type"):
        copy.compile(target="vulkan1.1")


def test_special_values_are_kept_unless_math_is_fast():
    def add(x: sl.Buffer[sk.float32]):
        x[0] = x[1] + x[2]

    target = NAMED["vulkan1.1"]._replace(features=("shaderSignedZeroInfNanPreserveFloat32",))
    careful, fast = (sk.kernel(fast_math=fast)(add).compile(target=target).disassemble() for fast in (False, True))
    for word in ("NoContraction", "SignedZeroInfNanPreserve 32", "SPV_KHR_float_controls"):
        assert word in careful
        assert word not in fast
