"""Kernels, modules and programs reach processes that have neither their source nor their device."""

import importlib
import pickle

import cloudpickle
import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


@sk.kernel
def double(x: sl.Buffer[sk.int32]):
    x[sl.global_id(0)] *= 2


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def test_a_kernel_that_can_be_imported_goes_by_name():
    assert round_trip(double) is double and cloudpickle.loads(cloudpickle.dumps(double)) is double
    assert round_trip(sl.clip) is sl.clip


def test_every_public_name_of_the_language_keeps_its_meaning():
    for name in sl.__all__:
        assert cloudpickle.loads(cloudpickle.dumps(getattr(sl, name))) == getattr(sl, name), name


SENDER = """
from __future__ import annotations
import pickle, sys, cloudpickle, numpy as np, spvkit as sk
from spvkit import lang as sl
from spvkit.lang import global_id, static_range

Small, OFFSET = sk.uint8, 250

@sl.func
def power(x: float, n: sl.Const[int]) -> float:
    return 1.0 if n == 0 else x * power(x, n - 1)

@sk.kernel(workgroup_size=2)
def cube(x: sl.Buffer[sk.float32]):
    x[global_id(0)] = power(x[global_id(0)], 3)

def make(dtype, steps):
    @sk.kernel(workgroup_size=4, debug=True)
    def wrap(x: sl.Buffer[dtype]):
        total: Small = OFFSET
        for _ in static_range(steps):
            total += 5
        x[global_id(0)] = total
    return wrap

x = np.full(2, 2, np.float32)
pickle.loads(pickle.dumps(cube))(x, groups=1)
print(x.tolist())
with open(sys.argv[1], "wb") as file:
    cloudpickle.dump((cube, make(sk.int32, 2)), file)
"""


def test_kernels_of_a_script_outlive_its_file(run_script, tmp_path):
    script, parcel = tmp_path / "sender.py", tmp_path / "parcel"
    script.write_text(SENDER)
    launcher = "import runpy, sys; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    assert run_script(launcher, script, parcel) == (0, "[8.0, 8.0]\n", "")
    script.unlink()
    cube, wrap = pickle.loads(parcel.read_bytes())
    # A Dask scheduler passes on what it has unpickled.
    cube = cloudpickle.loads(cloudpickle.dumps(cube))
    x, y = sk.asarray([1.0, 2.0, 3.0]), sk.zeros(4, sk.int32)
    cube(x, groups=1)
    wrap(y, groups=1)
    assert (x.tolist(), y.tolist()) == ([1, 8, 3], [4] * 4)
    wrap(y, groups=2)
    with pytest.raises(sk.KernelError, match=r"sender.py:23"):
        sk.synchronize()


def test_a_module_and_its_kernel():
    module = double.compile(target="vulkan1.1")
    launched, x = module.kernel(), sk.ones(3, sk.int32)
    launched(x, groups=1)
    round_trip(launched)(x, groups=1)
    assert round_trip(module) == module and x.tolist() == [4] * 3


@pytest.mark.parametrize("loaded", [False, True])
def test_a_program_takes_its_weights_to_the_default_device(open_device, tmp_path, loaded):
    host, elsewhere = np.arange(24, dtype=np.float32).reshape(4, 6), open_device()
    weights = sk.asarray(host, device=elsewhere)[1:, ::2]
    program = sk.jit(lambda x, k: {"y": x @ weights * k + host[0, :3]}).compile(host[:2, :3], 1.0, target="vulkan1.1")
    if loaded:
        program.save(tmp_path / "model")
        program = sk.load(tmp_path / "model", device=elsewhere)
    program(host[:2, :3], 1.0)
    twin = round_trip(program)
    y = twin(host[2:, 3:], k=2.0)["y"]
    np.testing.assert_array_equal(np.asarray(y), host[2:, 3:] @ host[1:, ::2] * 2 + host[0, :3])
    assert y.device is sk.default_device() and bool(twin._compiled.untrusted) is loaded


def test_a_program_is_checked_against_the_device_that_it_reaches():
    roomy = sk.default_device().target._replace(name="a later device", vulkan_version=(1, 3))
    program = sk.jit(lambda x: x + 1).compile(sk.ArraySpec(4, sk.float32), target=roomy)
    program._needs = program._needs._replace(features=("aFeatureOfTomorrow",))
    with pytest.raises(sk.DeviceError, match="aFeatureOfTomorrow"):
        round_trip(program)(np.zeros(4, np.float32))


def test_a_resized_kernel_is_not_taken_for_the_one_of_its_name():
    x = sk.ones(8, sk.int32)
    double(x, threads=len(x))
    cloudpickle.loads(cloudpickle.dumps(double.resized(2)))(x, groups=1)
    double.resized(1)(x, groups=1)
    assert x.tolist() == [8, 4] + [2] * 6


@pytest.mark.parametrize(
    "name", ["spvkit", *(f"spvkit.{name}" for name in ("nn", "linalg", "fft", "random", "sparse"))]
)
def test_every_public_function_pickles_by_its_name(name):
    namespace = importlib.import_module(name)
    for function in filter(callable, (getattr(namespace, name) for name in namespace.__all__)):
        assert pickle.loads(pickle.dumps(function)) is function
