import copy
import pickle

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


@sk.kernel
def copy_into(x: sl.Buffer[sk.float32], out: sl.Buffer[sk.float32]):
    out[sl.global_id(0)] = x[sl.global_id(0)]


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "float64", "complex64"])
def test_a_view_moves_through_every_device_and_back(open_device, dtype):
    host = np.arange(12).reshape(3, 4).astype(dtype)
    x = sk.asarray(host).T[::-1, 1:]
    for device in [open_device(kind="discrete"), *sk.devices(), sk.default_device()]:
        x = x.to_device(device)
        assert x.device is device
    np.testing.assert_array_equal(np.asarray(x), host.T[::-1, 1:], strict=True)


def test_mixing_devices_is_refused_however_warm_the_call(open_device):
    other, add = open_device(), sk.jit(lambda a, b: a + b)
    here, there = sk.ones(4), sk.ones(4, device=other)
    program = add.compile(here, here)
    uses = [
        lambda a, b: a + b,
        lambda a, b: a.__setitem__(..., b),
        lambda a, b: copy_into(a, b, threads=4),
        lambda a, b: copy_into(a, a, threads=4, device=b.device),
        lambda a, b: sk.jit(lambda x: x + b)(a),
        add,
        program,
    ]
    for use in uses:
        for same in (here, there, here, there):
            use(same, same)
        with pytest.raises(sk.DeviceError, match=r"test_devices.py:\d+: .*spvkit.Device"):
            use(here, there)
    assert add(there, there).device is other


def test_a_device_pickles_as_itself_or_else_as_the_default(open_device):
    for device in sk.devices():
        assert pickle.loads(pickle.dumps(device)) is device is copy.deepcopy(device)
    stranger = open_device(name="a device of another machine")
    assert pickle.loads(pickle.dumps(stranger)) is sk.default_device()
