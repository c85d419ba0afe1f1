"""The C host in examples/ runs saved programs with nothing of spvkit's."""

import subprocess

import c_hosts
import numpy as np
import pytest
from api import saved_example as example
from api import test_saved_flows as flows
from api.test_saved import counts_down

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.jit.jit import Jit
from spvkit.base.target import named_target
from spvkit.compiler.options import Options
from spvkit.vulkan import validation

pytestmark = pytest.mark.device


@pytest.fixture(scope="module")
def executable(unavailable, tmp_path_factory):
    return c_hosts.build("run_program", tmp_path_factory.mktemp("host"), unavailable)


@pytest.fixture
def host(executable, tmp_path):
    environment = c_hosts.environment(validation.requested())

    def run(folder, *arguments):
        for at, argument in enumerate(arguments):
            np.asarray(argument).tofile(tmp_path / f"{at}.bin")
        texts = [f"{at}.bin" if isinstance(value, np.ndarray) else str(value) for at, value in enumerate(arguments)]
        command = [executable, folder, *texts]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)

    return run


@pytest.mark.parametrize("for_this_device", [False, True])
def test_constants_views_and_written_arguments(host, tmp_path, for_this_device):
    if for_this_device:
        example.compiled(None).save(tmp_path / "program")
    x, state, scale, power = example.arguments()
    done = host("program" if for_this_device else example.FIXTURE, x, state["total"], state["floor"], scale)
    assert (done.returncode, done.stdout, done.stderr) == (0, "result0.bin\nresult1.bin\nargument1.bin\n", "")
    expected = example.model(x, state, scale, power)
    np.testing.assert_allclose(np.fromfile(tmp_path / "result0.bin", np.float32), expected["y"].ravel(), rtol=1e-5)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "result1.bin", bool), expected["large"].ravel())
    np.testing.assert_allclose(np.fromfile(tmp_path / "argument1.bin", np.float32), state["total"], rtol=1e-5)


def test_one_program_serves_all_lengths(host, tmp_path):
    def attend(x, cache, position):
        cache[position : position + x.shape[1]] = x[0]
        return sk.nn.softmax(x @ cache[: position + x.shape[1]].T).swapaxes(0, 1), x.shape[0] * x.shape[1]

    specs = sk.ArraySpec(("batch", "tokens", 4), sk.float32), sk.ArraySpec((40, 4), sk.float32)
    sk.jit(attend).compile(*specs, 0, target="vulkan1.1").save(tmp_path / "program")
    rng = np.random.default_rng(0)
    for batch, tokens, position in (2, 0, 0), (2, 0, 5), (1, 1, 0), (3, 7, 30):
        x, cache = rng.standard_normal((batch, tokens, 4), np.float32), rng.standard_normal((40, 4), np.float32)
        done = host("program", x, cache, position, f"batch={batch}")
        assert (done.stdout, done.stderr) == (f"result0.bin\nresult1 = {batch * tokens}\nargument1.bin\n", "")
        cache[position : position + tokens] = x[0]
        powers = np.exp(x @ cache[: position + tokens].T).swapaxes(0, 1)
        expected = powers / powers.sum(-1, keepdims=True)
        np.testing.assert_allclose(np.fromfile(tmp_path / "result0.bin", np.float32), expected.ravel(), atol=1e-5)
        np.testing.assert_array_equal(np.fromfile(tmp_path / "argument1.bin", np.float32), cache.ravel())
    assert "do not tell the length batch" in host("program", x, cache, 0).stderr
    assert "this program needs" in host("program", x, cache, 39, "tokens=7").stderr
    assert "bytes" in host("program", x, cache, 0, "tokens=7", "batch=2").stderr
    assert "cannot be negative" in host("program", x, cache, 0, "batch=-1").stderr
    for numbers in (1.5, "batch=3"), (1, "batch=3.5"):
        assert ".5 is not an integer" in host("program", x, cache, *numbers).stderr


def test_a_bound_may_be_an_array(host, tmp_path):
    x = np.arange(6, dtype=np.int32)
    sk.jit(lambda x, at: x[at + 3 :] * 2).compile(x, np.array(0, np.int32), target="vulkan1.1").save(
        tmp_path / "program"
    )
    for at in -2, 3:
        assert not host("program", x, np.array(at, np.int32)).stderr
        np.testing.assert_array_equal(np.fromfile(tmp_path / "result0.bin", np.int32), x[at + 3 :] * 2)
    assert "1.bin has 8 bytes, not 4" in host("program", x, np.array(1, np.int64)).stderr


def test_spilled_scalars_and_a_split_grid(host, tmp_path):
    target = named_target("vulkan1.1")._replace(max_push_constant_bytes=4, max_groups=(2, 2, 2))
    x = np.arange(5000, dtype=np.int32)
    sk.jit(lambda x, a, b: x * a + b).compile(x, 1, 1, target=target).save(tmp_path / "program")
    assert host("program", x, -3, 7).stdout == "result0.bin\n"
    np.testing.assert_array_equal(np.fromfile(tmp_path / "result0.bin", np.int32), x * -3 + 7)


def test_wrong_input_is_an_error(host, tmp_path):
    x, state, *_ = example.arguments()
    (tmp_path / "manifest.json").write_bytes((example.FIXTURE / "manifest.json").read_bytes()[:900])
    for arguments, message in [
        ((example.FIXTURE, x), "state_total is missing"),
        ((example.FIXTURE, x, x, 1, 1), "1.bin has 32 bytes, not 12"),
        ((example.FIXTURE, x, state["total"], 1, "one"), "one is not a number"),
        ((".",), "the manifest is cut short"),
    ]:
        done = host(*arguments)
        assert (done.returncode, done.stderr) == (1, f"error: {message}\n")


def test_a_module_that_guards_its_loops(host, tmp_path):
    x, target = np.arange(5, dtype=np.float32), named_target("vulkan1.1")._replace(max_loop_iterations=1)
    Jit(lambda x: x % 3.0, (), Options(guards_loops=True)).compile(x, target=target).save(tmp_path / "program")
    assert '"loop_guard": true' in (tmp_path / "program" / "manifest.json").read_text()
    assert host("program", x).stdout == "result0.bin\n"
    assert sk.load(tmp_path / "program")(x).tolist() == np.fromfile(tmp_path / "result0.bin", np.float32).tolist()
    np.testing.assert_array_equal(np.fromfile(tmp_path / "result0.bin", np.float32), x % 3)


@pytest.mark.parametrize("is_old", [False, True])
def test_branches_loops_and_assertions(host, tmp_path, is_old):
    flows.compiled().save(tmp_path / "program")
    folder = flows.FIXTURE if is_old else "program"
    for x in np.float32([[1, 2, 9, 50], [1, 4, 9, 400]]):
        assert host(folder, x, 1e-6).stdout == "result0.bin\n"
        np.testing.assert_allclose(np.fromfile(tmp_path / "result0.bin", np.float32), np.sqrt(x), rtol=1e-6)
    done = host(folder, np.float32([1, 0, 1, 1]), 1.0)
    told = "an assertion failed" if is_old else "test_saved_flows.py:18: assertion failed"
    assert done.returncode == 1 and told in done.stderr


def test_a_bad_index_is_told_with_all_four_storage_buffers_taken(host, tmp_path):
    @sk.kernel
    def add(a, b, order, out):
        out[sl.global_id(0)] = a[order[sl.global_id(0)]] + b[sl.global_id(0)]

    def both(x, order, last):
        add(x, x[last], order, out := sk.empty(3), threads=3)
        return out

    x, order, last = np.float32([1, 2, 3]), np.int32([2, 0, 1]), np.int64([-1, 0, 0])
    sk.jit(both).compile(x, order, last, target="vulkan1.1").save(tmp_path / "program")
    assert "texel_buffer" in (tmp_path / "program" / "manifest.json").read_text()
    assert host("program", x, order, last).returncode == 0
    assert np.fromfile(tmp_path / "result0.bin", np.float32).tolist() == [6, 2, 3]
    place = f"error: test_saved_c_host.py:{both.__code__.co_firstlineno + 1}"
    done = host("program", x, order, last * 2**40)
    assert done.stderr == f"{place}: index {-(2**40)} is out of bounds for axis 0, whose length is 3\n"
    done = host("program", x, order * 2, last)
    assert done.returncode == 1 and done.stderr.endswith("bad index 4 in a read of a, whose length is 3\n")


def test_a_driver_that_would_cut_a_loop_is_refused(host, tmp_path):
    launch = sk.jit(lambda out, stop: counts_down(out, 10, stop, threads=1))
    launch.compile(sk.ArraySpec(1, "int32"), 0, target="vulkan1.1").save(tmp_path / "program")
    done = host("program", np.int32([0]), 13)
    assert ("cut the program's loops short" in done.stderr) == bool(sk.default_device().target.max_loop_iterations)


def test_pages_and_part_of_a_captured_array(host, tmp_path):
    x, table = np.arange(600, dtype=np.float32), np.arange(1800, dtype=np.float32).reshape(600, 3)
    column, target = sk.asarray(table)[:, 1], named_target("vulkan1.1")._replace(max_binding_bytes=4096)
    program = sk.jit(lambda x: x + column[::-1]).compile(x, target=target._replace(max_storage_buffers=8))
    program.save(tmp_path / "program")
    assert '"pages"' in (tmp_path / "program" / "manifest.json").read_text()
    assert host("program", x).stdout == "result0.bin\n"
    np.testing.assert_array_equal(np.fromfile(tmp_path / "result0.bin", np.float32), x + table[::-1, 1])


def arithmetic(x, k, a, b, n):
    floats = b - a, a // 7 % 3, n**-0.5, 2**-n, -a / n, sk.sqrt(n), np.float32(0.1) * n, np.sqrt(2) * n, abs(a - b)
    return sk.stack([x * f for f in floats]), sk.stack([k + i for i in (n**20, -n // 2, n << 40, n & 5, n > 2)]), n * 3


def test_numbers_are_computed_with_all_their_digits(host, tmp_path):
    arguments = np.ones(1), np.ones(1, np.int64), 1700000000.0, 1700000010.0, 7
    sk.jit(arithmetic).compile(*arguments[:2], 0.0, 0.0, 1).save(tmp_path / "program")
    assert host("program", *arguments).stdout == "result0.bin\nresult1.bin\nresult2 = 21\n"
    floats, integers, _ = arithmetic(sk.asarray(arguments[0]), *arguments[1:])
    np.testing.assert_allclose(np.fromfile(tmp_path / "result0.bin"), np.ravel(floats), rtol=1e-15)
    assert np.fromfile(tmp_path / "result1.bin", np.int64).tolist() == integers.ravel().tolist()
    assert "does not fit" in host("program", *arguments[:-1], 70).stderr
    assert "no finite value" in host("program", *arguments[:-1], 0).stderr
