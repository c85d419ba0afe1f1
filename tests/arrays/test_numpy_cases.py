"""NumPy's less usual functions and arguments. `tools/numpy_coverage --check` also runs each outside jit."""

import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from derivative_checks import check_derivatives
from numpy_cases import CASES, check

import spvkit as sk

ROOT = Path(__file__).parents[2]


# Factorizations take seconds to compile, so only the tool and a script run these.
QUICK = [case for group in CASES.values() for case in group if not re.search("polyfit|roots|cond", case)]


@pytest.mark.device
@pytest.mark.parametrize("case", QUICK, ids=lambda case: re.search(r"\.(\w+)", case)[1])
def test_it_gives_what_numpy_gives(case):
    check(case, jit=not case.startswith("!"))


@pytest.mark.parametrize(
    "function",
    [
        lambda v: (sk.sqrt(v, where=v > 0), sk.nanstd(sk.where(v > 0, v, sk.nan)), v.max(where=v < 0, initial=-9)),
        lambda v: (sk.frexp(v)[0], sk.ldexp(v, 3), sk.modf(v)[0], sk.logaddexp2(v, 1), sk.unwrap(9 * v)),
        lambda v: (sk.block([v, sk.r_[v, 0:2]]), sk.correlate(v, v[:3], "same"), sk.pad(v, 2, "linear_ramp")),
        lambda v: (
            sk.hypot.reduce(v),
            sk.divide.reduce(v),
            sk.logaddexp.accumulate(v),
            sk.subtract.outer(v, v),
            sk.polymul(v, v),
        ),
        lambda v: (sk.gradient(v, sk.cumsum(v * v), edge_order=2), sk.vander(v, 3), sk.geomspace(v[0], v * v, 3)),
    ],
)
def test_they_differentiate_and_batch(function):
    check_derivatives(function, np.array([0.7, -1.3, 2.1, 0.4, -0.6]))


def test_the_manuals_coverage_is_current():
    tool = runpy.run_path(str(ROOT / "tools/numpy_coverage"))
    names = [name for _, names in tool["namespaces"]() for name in names.items()]
    assert sum(has for _, has in names) >= 0.95 * len(names)
    page = tool["PAGE"].read_text(encoding="utf-8")
    if f"NumPy {tool['VERSION']}" in page:
        assert tool["TABLE"].search(page)[0] == tool["table"]()


def test_the_manual_lists_every_function():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/functions.md").read_text(encoding="utf-8")))
    own = [name for name in sk.__all__ if hasattr(np, name) and inspect.isfunction(getattr(sk, name))]
    assert [name for name in own if name not in listed] == []


@pytest.mark.parametrize("module", [sk, sk.linalg, sk.fft, sk.random])
def test_a_missing_name_says_what_to_do(module):
    with pytest.raises(
        AttributeError, match=r"test_numpy_cases.py:\d+: spvkit.* has no 'busday_count'.*numpy\.asarray"
    ):
        _ = module.busday_count
    assert not hasattr(module, "__wrapped__")


@pytest.mark.device
@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda x: sk.add(x, 1, where=x)),
        (TypeError, lambda x: sk.add(x, 0.5, dtype=int)),
        (TypeError, lambda x: sk.add(x, 1, wher=True)),
        (TypeError, lambda x: sk.gcd(x, 2)),
        (ValueError, lambda x: sk.max(x, where=x > 0)),
        (ValueError, lambda x: sk.fmax.reduce(x[:0])),
        (ValueError, lambda x: sk.sin.reduce(x)),
        (ValueError, lambda x: sk.add.reduceat(x, [0, 4])),
        (ValueError, lambda x: sk.choose([0, 2], [1, 2])),
        (ValueError, lambda x: sk.block([[x], x])),
        (ValueError, lambda x: sk.zeros(3, order="Z")),
        (ValueError, lambda x: sk.lib.stride_tricks.as_strided(x, (3, 3), (4, 4))),
        (IndexError, lambda x: sk.insert(x, 5, 0)),
        (IndexError, lambda x: sk.put(x, 4, 0)),
        (IndexError, lambda x: sk.delete(x, [4])),
        (AttributeError, lambda x: x.resize(2)),
    ],
)
def test_a_mistake_is_refused_with_its_line(error, call):
    with pytest.raises(error, match=r"test_numpy_cases.py:\d+: "):
        call(sk.ones(4))


@pytest.mark.device
def test_arrays_pass_through_numpys_files(tmp_path):
    x = sk.arange(6.0).reshape(2, 3)
    sk.savez(tmp_path / "a.npz", x, named=x.T)
    with sk.load(tmp_path / "a.npz") as archive:
        assert archive.files == ["named", "arr_0"] and sk.array_equal(archive["named"], x.T)
    sk.savetxt(tmp_path / "a.txt", x)
    assert [column.tolist() for column in sk.loadtxt(tmp_path / "a.txt", unpack=True)] == x.T.tolist()
    assert sk.frombuffer(x.tobytes(), sk.float32).tolist() == sk.fromiter(range(6), float).tolist()


@pytest.mark.device
def test_load_knows_numpys_files_by_their_contents_and_unpickles_nothing(tmp_path):
    with (tmp_path / "table.dat").open("wb") as file:
        np.save(file, np.arange(3))
    assert sk.load(file=tmp_path / "table.dat", mmap_mode="r").tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="would lose writes"):
        sk.load(tmp_path / "table.dat", "r+")
    np.savez(tmp_path / "a.npz", x=[1], names=["one"])
    assert [type(x) for x in sk.load(tmp_path / "a.npz").values()] == [sk.Array, np.ndarray]
    np.savez(tmp_path / "a.npz", x=np.array([{}]))
    with pytest.raises(ValueError, match="unpickles nothing"):
        sk.load(tmp_path / "a.npz", allow_pickle=True)


@pytest.mark.device
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.sum(a=x, axis=0),
        lambda xp, x: xp.array(object=[1, 2], ndmin=2),
        lambda xp, x: xp.outer(b=x[0], a=x[1]),
        lambda xp, x: xp.array_equal(x, a2=x),
        lambda xp, x: xp.eye(2, order="C"),
        lambda xp, x: xp.fft.fftshift(x=x),
        lambda xp, x: xp.linalg.matrix_power(a=x, n=1),
        lambda xp, x: xp.choose([0, 1], [x[0].astype("uint8"), 7]) - 4,
    ],
)
def test_arguments_have_numpys_names_and_meanings(call):
    x = np.float32([[1, 2], [3, 4]])
    np.testing.assert_array_equal(call(sk, sk.asarray(x)), call(np, x))


def test_a_keyword_that_would_change_the_result_is_refused():
    with pytest.raises(TypeError, match="partition has no order="):
        sk.partition([1], 0, order="a")
    with pytest.raises(TypeError, match="outer"):
        sk.outer(b=[1])
