"""DLPack with NumPy and PyTorch. Memory is shared exactly where the device allows it."""

import ctypes
import gc

import numpy as np
import pytest
from tensor_checks import sample

import spvkit as sk

pytestmark = pytest.mark.device
X = sample((3, 4))


def shares():
    return sk.default_device().context.shares_host_memory


def aligned(count, skip=0):
    memory = np.zeros(count + 2048, np.float32)
    first = -memory.ctypes.data % 4096 // 4 + skip
    return memory[first : first + count]


def test_an_export_shares_memory_and_outlives_its_array():
    x = sk.asarray(X) * 2
    host = np.from_dlpack(x[1:, ::2])
    np.testing.assert_array_equal(host, X[1:, ::2] * 2)
    x += 1
    expected = X[1:, ::2] * 2 + shares()
    np.testing.assert_array_equal(host, expected)
    del x
    gc.collect()
    sk.ones((3, 4)).tolist()
    np.testing.assert_array_equal(host, expected)


@pytest.mark.parametrize("view", [lambda x: x[::-1], lambda x: x[:0], lambda x: x[1, 2, ...], lambda x: x > 0])
def test_every_view_can_be_exported(view):
    np.testing.assert_array_equal(np.from_dlpack(view(sk.asarray(X))), view(X), strict=True)


def test_an_aligned_import_shares_memory_where_the_device_can():
    host = aligned(12).reshape(3, 4)
    try:
        x, is_shared = sk.from_dlpack(host.T, copy=False), True
    except BufferError:
        x, is_shared = sk.from_dlpack(host.T), False
    assert is_shared or not shares()
    host[0, 1] = 5
    x[2] += 1
    assert (x[1, 0].item(), host[0, 2]) == (5 * is_shared, is_shared)
    assert np.from_dlpack(sk.from_dlpack(host, copy=True)).ctypes.data != host.ctypes.data


@pytest.mark.parametrize("host", [aligned(4, skip=1), aligned(4)[::-1], np.broadcast_to(aligned(4), (2, 4))])
def test_memory_that_cannot_be_shared_is_copied_unless_that_is_forbidden(host):
    x = sk.from_dlpack(host)
    x += 1
    assert x.shape == host.shape and not host.any()
    with pytest.raises(BufferError, match="copy=False"):
        sk.from_dlpack(host, copy=False)


@pytest.mark.parametrize(
    ("host", "cause"),
    [
        (X.astype(X.dtype.newbyteorder()), "byte order"),
        (np.array(["text"]), "dtypes"),
        (np.ma.array([1, 2], mask=[False, True]), "mask"),
        ([1, 2], "asarray"),
    ],
)
def test_what_cannot_be_imported_is_refused(host, cause):
    with pytest.raises(sk.Error, match=cause):
        sk.from_dlpack(host)


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(BufferError, match="int4"):
        np.from_dlpack(sk.zeros(2, sk.int4))
    with pytest.raises(BufferError, match="host"):
        sk.zeros(2).__dlpack__(dl_device=(2, 0))
    with pytest.raises(sk.CompileError):
        sk.jit(np.from_dlpack)(X)


@pytest.mark.parametrize("name", ["float32", "int64", "bool", "complex64", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_pytorch_takes_and_gives_arrays(name):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, name))
    x = sk.from_dlpack(tensor.T)
    assert x.dtype == name and x.tolist() == tensor.T.tolist()
    back = torch.from_dlpack(x[::-1])
    assert back.dtype == tensor.dtype and back.tolist() == tensor.T.tolist()[::-1]
    torch.from_dlpack(x)[0, 0] = 1
    assert x[0, 0].item() == shares()


def test_a_copy_is_flagged_as_one():
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    x = sk.asarray(X)
    for array, copy, is_copied in (
        (x, True, True),
        (x, None, not shares()),
        (x[::-1], None, True),
        (x[0, 0], None, True),
    ):
        capsule = array.__dlpack__(max_version=(1, 0), copy=copy)
        assert ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24).value == 2 * is_copied

    class Copying:
        __dlpack_device__ = X.__dlpack_device__

        def __dlpack__(self, **keywords):
            return x.__dlpack__(**keywords | {"copy": True})

    with pytest.raises(BufferError, match="gave a copy"):
        sk.from_dlpack(Copying(), copy=False)
