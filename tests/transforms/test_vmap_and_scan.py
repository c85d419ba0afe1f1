"""vmap beside a Python loop, and scan beside its definition."""

import dataclasses

import numpy as np
import pytest
from tensor_checks import assert_matches, sample

import spvkit as sk

pytestmark = pytest.mark.device


def steps(function, *arguments):
    return len(sk.jit(function).compile(*arguments)._compiled.plan.steps)


def test_axes_nest_as_the_values_do():
    a, b, c = sample((3, 4)), sample((2, 3), seed=1), sample(3, seed=2)

    def f(pair, shared, *, k):
        return {"outer": pair["a"][:, None] * pair["b"] + k, "shared": shared * 2, "one": 1.0, "none": None}

    out_axes = {"outer": -1, "shared": None, "one": 0, "none": 0}
    found = sk.vmap(f, ({"a": 0, "b": -1}, None), out_axes)({"b": b, "a": a}, c, k=c)
    assert_matches(found["outer"], np.einsum("ni,jn->ijn", a, b) + c)
    assert_matches(found["shared"], 2 * c)
    assert_matches(found["one"], np.ones(3))
    assert found["none"] is None


@pytest.mark.parametrize("size", [0, 1, 3])
def test_nested_maps_of_products(size):
    a, w = sample((size, 2, 4)), sample((2, 5, 4), seed=1)
    found = sk.vmap(sk.vmap(lambda v, w: sk.nn.softmax(w @ v) + w[0] @ v), (0, None))(a, w)
    products = np.einsum("jok,ijk->ijo", w, a)
    assert_matches(found, np.exp(products) / np.exp(products).sum(-1, keepdims=True) + products[..., :1])


def test_writes_to_a_slice_reach_the_argument():
    def mark(row, at):
        row[at] = -1

    x = sk.zeros((4, 3))
    sk.vmap(mark, (1, 0))(x, np.array([3, 0, -2]))
    assert_matches(x, -np.eye(4)[:, [3, 0, 2]])
    sk.scan(lambda at, row: (at + 1, mark(row, at)), 0, y := sk.zeros((3, 3)))
    assert_matches(y, -np.eye(3))


def test_examples_branch_and_loop_by_themselves():
    table = sk.asarray([10, 20, 30])

    def collatz(n):
        def step(state):
            n, count = state
            return sk.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

        # An example that does not take a branch neither fails nor hangs in it.
        count = sk.cond(n > 0, lambda: sk.while_loop(lambda state: state[0] != 1, step, (n, 0))[1], lambda: n)
        return count + sk.cond(abs(n) < 3, lambda: table[n], lambda: 0 * n)

    assert_matches(sk.vmap(collatz)(np.array([1, 6, 0, 27, -5])), np.array([20, 8, 10, 111, -5]))
    with pytest.raises(IndexError, match="index 3"):
        np.asarray(sk.vmap(lambda i: table[i])(np.array([0, 3])))


def test_seeds_give_each_example_its_own_numbers():
    found = sk.vmap(lambda seed: sk.random.default_rng(seed).random(3))(np.arange(2))
    assert_matches(found, np.stack([np.asarray(sk.random.default_rng(seed).random(3)) for seed in range(2)]))


def test_the_dispatches_do_not_grow_with_the_examples_or_the_steps():
    def f(x):
        def loss(row):
            return sk.scan(lambda c, v: (sk.sin(c) * v, None), 1.0, sk.sort(row))[0]

        return sk.vmap(sk.grad(loss))(x), sk.vmap(lambda seed: sk.random.default_rng(seed).random())(sk.argmax(x, 1))

    counts = [steps(f, sk.ArraySpec(shape, sk.float32)) for shape in ((3, 4), (300, 7))]
    assert counts[1] <= counts[0] + 2


@dataclasses.dataclass
class State:
    total: object
    count: object


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_carries_and_stacks(reverse):
    xs = sample((300, 2))

    def step(state, row):
        total = state.total + row["x"]
        return State(total, state.count + 1), (total, None, state.count)

    last, (totals, nothing, counts) = sk.scan(step, State(sk.zeros(2), 0), {"x": xs}, reverse=reverse)
    order = slice(None, None, -1 if reverse else 1)
    assert_matches(totals, xs[order].cumsum(0)[order])
    assert_matches(counts, np.arange(300)[order])
    assert (int(last.count), nothing) == (300, None)


def test_jit_sees_new_fields_of_a_dataclass_that_spvkit_takes_apart():
    held = State(sk.ones(2), 1.0)

    @sk.jit
    def f(given):
        chosen = sk.cond(given.count > 0, lambda: held, lambda: State(sk.zeros(2), 0.0))
        return sk.tree.map(sk.add, given, chosen)

    for n in range(1, 5):
        held.total, held.count = sk.full(2, 10.0 * n), 0.5 * n
        found = f(State(sk.full(2, 1.0 * n), sk.asarray(2.0)))
        assert (found.total.tolist(), float(found.count)) == ([11 * n] * 2, 2 + 0.5 * n)


def test_a_python_number_takes_the_type_of_the_steps():
    total, _ = sk.scan(lambda c, x: (c + x, None), 0, np.array([0.1, 0.2]))
    assert total.dtype is sk.float64 and float(total) == 0.1 + 0.2
    assert sk.scan(lambda c, _: (2 * c, c), 1, None, length=4)[1].tolist() == [1, 2, 4, 8]
    assert sk.scan(lambda c, x: (c, x), 1, sk.zeros((0, 3)))[1].shape == (0, 3)


@pytest.mark.filterwarnings("error")
def test_a_saved_program_runs_the_gradient_of_a_scan(tmp_path):
    x = np.array([2, 3, 4], np.float32)
    sk.jit(sk.grad(lambda x: sk.scan(lambda c, v: (c * sk.checkpoint(sk.abs)(v), None), 1.0, x)[0])).compile(x).save(
        tmp_path / "program"
    )
    assert_matches(sk.load(tmp_path / "program")(x), 24 / x)


LOG = []


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: sk.vmap(sk.add)(x, x.T), ValueError, r"one length, not axis 0 of \(2, 3\), axis 0 of \(3, 2\)"),
        (lambda x: sk.vmap(sk.add)(x, 1.0), ValueError, "give it None"),
        (lambda x: sk.vmap(sk.add, (0,))(x, x), TypeError, "does not fit the nesting"),
        (lambda x: sk.vmap(sk.sin, None)(x), ValueError, "an axis to map over"),
        (lambda x: sk.vmap(sk.sin, 0, None)(x), ValueError, "out_axes is None"),
        (lambda x: sk.vmap(lambda v: v if v[0] > 0 else -v)(x), sk.CompileError, "from example to example"),
        (lambda x: sk.vmap(lambda v: v + sk.random.rand(3))(x), sk.CompileError, "random generator"),
        (lambda x: sk.scan(lambda c, v: c, 0.0, x), TypeError, "must return a pair"),
        (lambda x: sk.scan(lambda c, v: (v, c), 0.0, x), ValueError, r"shape \(\) before a step"),
        (lambda x: sk.scan(lambda c, v: ([c], c), 0.0, x), TypeError, "same nesting"),
        (lambda x: sk.scan(lambda c, v: (c, c), 0.0, x, length=3), ValueError, "one length"),
        (lambda x: sk.scan(lambda c, v: (c, c), 0.0), ValueError, "one length"),
        (lambda x: sk.scan(lambda c, v: (c, LOG.append(1)), 0.0, x), sk.CompileError, "cannot change a Python object"),
    ],
)
def test_bad_calls_are_refused(call, error, text):
    with pytest.raises(error, match=text) as caught:
        call(sk.ones((2, 3)))
    assert caught.value.location.file == __file__


def test_trees():
    tree = {"b": State([1, None], 2), "a": (3,)}
    assert sk.tree.leaves(tree) == [3, 1, 2]
    other = {"a": ([4],), "b": State([5, None], 6)}
    assert sk.tree.map(lambda *own: own, tree, other) == {"a": ((3, [4]),), "b": State([(1, 5), None], (2, 6))}
    assert sk.tree.leaves(tree, lambda x: isinstance(x, tuple) or x is None) == [(3,), 1, None, 2]
    assert sk.tree.map(len, [(1, 2), {"a": ()}], is_leaf=lambda x: isinstance(x, tuple)) == [2, {"a": 0}]
    with pytest.raises(ValueError, match="same nesting"):
        sk.tree.map(max, tree, {"a": (3,)})
