"""A device's own float16 and float64, where they need help to give NumPy's answer."""

from types import SimpleNamespace

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.target import FLOAT_CONTROLS, Target, float_controls
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import compile_kernel, stages
from spvkit.interpreter.machine import Machine
from spvkit.spirv.requirements import problems

CONTROLS = [f"shader{mode}Float16" for mode in FLOAT_CONTROLS]


def target_with(controls):
    return Target("halves", (1, 2), features=("shaderFloat16", "shaderInt16", "storageBuffer16BitAccess", *controls))


@sk.kernel
def halves(x, y, out):
    i = sl.global_id(0)
    out[0, i], out[1, i], out[2, i] = x[i] * y[i] + x[i], x[i] / y[i] - y[i], x[i] * 0.0


def halves_module(controls):
    line, lines = sk.ArraySpec((4,), sk.float16), sk.ArraySpec((3, 4), sk.float16)
    return halves.compile(line, line, lines, target=target_with(controls))


def test_float16_is_native_under_its_float_controls(monkeypatch):
    monkeypatch.delenv("SPVKIT_EMULATE", raising=False)
    module = halves_module(CONTROLS)
    text = module.disassemble()
    assert all(f"{mode} 16" in text for mode in FLOAT_CONTROLS)
    assert all(f"{name} %half" in text for name in ("OpFMul", "OpFAdd", "OpFSub", "OpFConvert"))
    assert "shaderDenormPreserveFloat16" in "".join(problems(module.reflect(), target_with(CONTROLS[1:])))


@pytest.mark.parametrize("lacking", CONTROLS)
def test_float16_is_only_stored_if_a_control_is_lacking(lacking):
    assert "Float16" not in halves_module(set(CONTROLS) - {lacking}).reflect().capabilities


def test_native_float16_code_means_what_numpy_does():
    x, y = np.random.default_rng(0).integers(2**16, size=(2, 4096), dtype=np.uint16).view(np.float16)
    lowered = halves.lower_launch([x, y, np.zeros((3, len(x)), np.float16)])
    *_, (_, final) = stages(lowered.function, Options(reports_faults=False), target_with(CONTROLS))
    results = Machine(final, (len(x) // final.attributes["workgroup_size"][0], 1, 1)).run(lowered.flat)
    got = [result for result in results if np.size(result) == 3 * len(x)]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got[0].reshape(3, -1), [x * y + x, x / y - y, x * np.float16(0)])


@pytest.mark.parametrize(
    ("independence", "has_64", "usable"), [(1, False, True), (0, True, True), (0, False, False), (2, True, False)]
)
def test_a_control_counts_only_if_it_can_be_set_apart_from_float32(independence, has_64, usable):
    offered = {f"shader{mode}Float{bits}": bits < 64 or has_64 for mode in FLOAT_CONTROLS for bits in (16, 32, 64)}
    properties = SimpleNamespace(denormBehaviorIndependence=independence, roundingModeIndependence=1, **offered)
    assert (
        target_with(float_controls(vars(properties).get, ("shaderFloat16", "shaderFloat64"))).has_exact_float16
        == usable
    )


@pytest.mark.parametrize(("has_float64", "usable"), [(False, True), (True, False)])
def test_one_rounding_mode_for_all_widths_serves_if_every_type_of_the_device_has_it(has_float64, usable):
    offered = {f"shader{mode}Float{bits}": bits < 64 for mode in FLOAT_CONTROLS for bits in (16, 32, 64)}
    properties = SimpleNamespace(denormBehaviorIndependence=2, roundingModeIndependence=2, **offered)
    controls = float_controls(vars(properties).get, ("shaderFloat16", *["shaderFloat64"] * has_float64))
    assert ("shaderRoundingModeRTEFloat32" in controls) == usable


@sk.kernel
def convert_and_add(n: sl.Buffer[sk.int32], x: sl.Buffer[sk.float32], wide: sl.Buffer[sk.float64]):
    i = sl.global_id(0)
    x[i], wide[i] = sk.float32(n[i]) + x[i], wide[i] + wide[i + 1]


EVERY_CONTROL = [f"shader{mode}Float{bits}" for mode in FLOAT_CONTROLS[1:] for bits in (32, 64)]


def converting_module(*features, **options):
    target = Target("a GPU", (1, 2), "discrete", features=("shaderFloat64", "shaderInt64", *features), **options)
    return sk.Module(compile_kernel(convert_and_add.lower(), target, Options())).disassemble()


def test_a_module_asks_for_rounding_and_for_nan_in_each_type_that_it_uses():
    text = converting_module(*EVERY_CONTROL)
    assert all(f"{mode} {bits}" in text for mode in FLOAT_CONTROLS[1:] for bits in (32, 64))
    assert "OpConvertSToF" in text and "OpFAdd %double" in text


@pytest.mark.parametrize("lacking", EVERY_CONTROL[:2] + EVERY_CONTROL[3:])
def test_what_a_device_cannot_be_asked_for_is_done_in_integers(lacking):
    text = converting_module(*(name for name in EVERY_CONTROL if name != lacking))
    assert ("OpFAdd %double" if lacking.endswith("64") else "OpConvertSToF") not in text


@pytest.mark.parametrize(("driver", "has_modes"), [("radv", True), ("moltenvk", False)])
def test_fast_math_modes_take_the_place_of_the_older_ones(driver, has_modes):
    text = converting_module(*EVERY_CONTROL, "shaderFloatControls2", driver=driver)
    assert (text.count("FPFastMathDefault") == 2) == ("FPFastMathMode None" in text) == has_modes
    assert ("NoContraction" in text) == ("SignedZeroInfNanPreserve" in text) != has_modes


@pytest.mark.device
def test_a_float64_fma_and_matmul_keep_subnormals():
    @sk.kernel
    def fused(a, b, c, out):
        i = sl.global_id(0)
        out[i] = sl.fma(a[i], b[i], c[i])

    # Every product is exact or far out of range, so one rounding and two agree.
    sizes = np.array([0, 2.0**-1074, 3 * 2.0**-1040, 2.0**-1022, 2.0**-520, 1, 2.0**500, np.inf])
    values = np.concatenate([sizes, -sizes])
    a, b, c = (axis.ravel() for axis in np.meshgrid(values, values, values))
    out = np.empty_like(a)
    fused(a, b, c, out, threads=len(a))
    with np.errstate(all="ignore"):
        expected = a * b + c
    np.testing.assert_array_equal(out, expected)
    assert np.array_equal(np.signbit(out[out == 0]), np.signbit(expected[out == 0]))

    small = np.arange(1.0, 37).reshape(6, 6) * 2.0**-1070
    for other in (np.ones((6, 6)), np.full((6, 6), 2.0**1000)):
        assert np.array_equal(np.asarray(sk.asarray(small) @ sk.asarray(other)), small @ other)
