"""A jitted function gives the plain function's answer and leaves its state, or raises CompileError."""

import contextlib
import functools
import gc
import io
import os
import pdb
import random
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.calls import source
from spvkit.api.state import frames
from spvkit.base.collector import full_collections_paused

pytestmark = pytest.mark.device

PRELUDE = """
import collections, contextlib, contextvars, copy, dataclasses, datetime, functools, itertools, logging, math, operator
import inspect, os, random, re, sys, threading, time, types, typing, uuid, weakref
import numpy as np, spvkit as sk

class Layer:
    training = False
    def __init__(self, n): self.w, self.rate = sk.full(2, float(n)), 0.5
    def __call__(self, x): return x * self.w + (self.rate if self.training else 0)
    def __getitem__(self, key): return self.rate * key
    @property
    def doubled(self): return self.w * 2
    @classmethod
    def mode(cls): return 3 if cls.training else 1
    @sk.jit
    def jitted(self, x): return x * self.w

class Child(Layer):
    def __call__(self, x): return super().__call__(x) + 1

class Slotted:
    __slots__ = ("w", "n")
    def __init__(self): self.w, self.n = sk.ones(2), 1

class Registry:
    def __init__(self): object.__setattr__(self, "items", {"w": sk.ones(2)})
    def __getattr__(self, name): return self.items[name]
    def __setattr__(self, name, value): self.items[name] = value

@dataclasses.dataclass
class Data:
    w: object
    n: int = 1

def counter():
    total, n = sk.zeros(2), 0
    def add(x):
        nonlocal total, n
        total, n = total + x, n + 1
        return total * n
    return add

def helper(x, scale=None): return x * config["lr"] * (scale or 1)
def with_default(x, by=2.0, *, shift=1.0): return x * by + shift
def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords): return function(*arguments, **keywords)
    return wrapper

Pair = collections.namedtuple("Pair", "w n")
net = types.SimpleNamespace(layer=Layer(1), layers=[Layer(2), Child(3)])
layer, slotted, registry, data, add = Layer(1), Slotted(), Registry(), Data(sk.ones(2)), counter()
config, weights, log, scale = {"lr": 2.0, "deep": {"rates": [1, 2]}, "log": []}, [sk.ones(2), sk.ones(2)], [], 2.0
host, hosts, table = np.ones(2, "f"), [np.ones(2, "f"), np.ones(2, "f")], np.ones((2, 2), "f")
module, pair = types.ModuleType("settings"), Pair(sk.ones(2), 1)
module.rate, plain = 1.0, types.SimpleNamespace(n=1)
def new(n): return sk.full(2, float(n))
"""


def world(code):
    namespace = {"__name__": "__main__"}
    exec(PRELUDE + code, namespace)
    return namespace


def described(value, seen=None):
    """All that can be observed of it, with which parts are one object."""
    seen = {} if seen is None else seen
    if isinstance(value, sk.Array | np.ndarray):
        return isinstance(value, np.ndarray), str(value.dtype), np.round(np.asarray(value, float), 4).tolist()
    if isinstance(value, tuple):
        return type(value).__name__, [described(item, seen) for item in value]
    if isinstance(value, int | float | str | np.generic | set | bytearray | None):
        return type(value).__name__, value
    if isinstance(value, type | types.FunctionType | types.ModuleType) or id(value) in seen:
        return seen.get(id(value))
    seen[id(value)] = len(seen)
    parts = value if isinstance(value, dict) else dict(enumerate(value)) if hasattr(type(value), "__len__") else {}
    slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
    parts = {**parts, **slots, **(vars(value) if type(value).__dictoffset__ else {})}
    return type(value).__name__, [(key, described(item, seen)) for key, item in parts.items()]


NAMES = [
    "net",
    "layer",
    "slotted",
    "registry",
    "data",
    "config",
    "weights",
    "log",
    "scale",
    "host",
    "hosts",
    "table",
    "pair",
    "extra",
]


def run_both_ways(code, between="", call="f(x)", turns=4):
    outcomes = []
    for is_jitted in False, True:
        names = world(code)
        names["f"] = sk.jit(names["f"]) if is_jitted else names["f"]
        outcomes.append(seen := [])
        for turn in range(turns):
            names.update(x=sk.asarray([1.0, 2.0]), t=turn + 2)
            seen.append(described([eval(call, names), *map(names.get, NAMES)]))
            exec(between, names)
    assert outcomes[1] == outcomes[0]


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("x * net.layer.w", "net.layer.w = new(t)"),
        ("x * net.layer.w", "net.layer = Layer(t)"),
        ("x * config['lr']", "config['lr'] = t / 2"),
        ("x * config.get('other', 1)", "config['other'] = t"),
        ("x * config['deep']['rates'][-1]", "config['deep']['rates'].append(t)"),
        ("x * sum(config['deep']['rates'])", "config['deep']['rates'][0] = t"),
        ("x * weights[0]", "weights[0] = new(t)"),
        ("x * weights[0] + weights[1]", "weights[:] = [new(t)] * 2 if t % 2 else [new(t), new(1)]"),
        ("x * sk.stack(weights)", "weights[1] = new(t)"),
        ("sum(x * w for w in weights)", "weights[1] = new(t)"),
        ("[each(x) for each in net.layers]", "net.layers[1].w = new(t)"),
        ("[each.w * n for n, each in enumerate(net.layers)]", "net.layers[0].w = new(t)"),
        ("x * next(iter(net.layers)).w", "net.layers[0].w = new(t)"),
        ("x * max(net.layers, key=lambda each: each.rate).w", "net.layers[1].rate = t"),
        ("layer(x)", "layer.training = t % 2 == 0"),
        ("layer(x) * layer.mode()", "Layer.training = t % 2 == 0"),
        ("net.layers[1](x)", "Child.training = True; net.layers[1].rate = t"),
        ("x * layer.doubled", "layer.w = new(t)"),
        ("x * layer[2]", "layer.rate = t"),
        ("layer.jitted(x)", "layer.w = new(t)"),
        ("x * getattr(layer, 'bias', 1)", "layer.bias = t"),
        ("x * getattr(layer, 'ra' + 'te'[:len(x)])", "layer.rate = t"),
        (
            "[x * getattr(layer, f'ra{end}') * config[f'{key}'] for end, key in [('te', 'lr')]]",
            "layer.rate = t; config[t] = t",
        ),
        ("x * vars(layer)['rate']", "layer.rate = t"),
        ("x * operator.attrgetter('layer.rate')(net)", "net.layer.rate = t"),
        ("x * copy.deepcopy(data).w", "data.w = new(t)"),
        ("x * dataclasses.replace(data, n=2).w", "data.w = new(t)"),
        ("x * slotted.w * slotted.n", "slotted.w, slotted.n = new(t), t"),
        ("x * registry.w", "registry.w = new(t)"),
        ("x * pair.w * pair.n", "pair = Pair(new(t), t)"),
        ("x * module.rate", "module.rate = t"),
        ("helper(x)", "config['lr'] = t"),
        ("logged(helper)(x, scale=scale)", "scale = t"),
        ("functools.partial(helper, scale=2)(x)", "config['lr'] = t"),
        ("with_default(x)", "with_default.__defaults__ = (t % 2,)"),
        ("with_default(x)", "with_default.__kwdefaults__['shift'] = t % 2"),
        ("x * (config or {})['lr']", "config['lr'] = t"),
        ("x * typing.cast(dict, config)['lr']", "config['lr'] = t"),
        ("x * (lambda **given: given['lr'])(**config)", "config['lr'] = t"),
        ("x * collections.ChainMap({}, config)['lr']", "config['lr'] = t"),
        ("x * math.cos(config['lr']) * float(scale)", "config['lr'], scale = t + 0.5, t % 2"),
        ("x * 2 if type(scale) is int else x", "scale = 1 if t % 2 else 0.5"),
        ("x * 2 if 'other' in config else x", "config['other'] = 1"),
        ("x * 2 if log else x", "log.append(t)"),
        ("x * 2 if net.layer is layer else x", "net.layer = layer if t % 2 else Layer(1)"),
        ("x[:scale] if type(scale) is int else x", "scale = t % 2 + 1"),
        ("x * config['lr']", "config['log'].append(t); config[t] = t"),
        ("x * len(type(layer).__name__) * vars(Layer)['training']", "Layer.training = t % 2"),
        ("'{0.rate}'.format(layer), f'{plain}', plain == types.SimpleNamespace(n=1)", "layer.rate = plain.n = t % 2"),
        ("x * 2 if weights[0] is layer.w else x", "weights[0] = layer.w if t % 2 else new(1)"),
        ("x * host", "host = host * t"),
        ("x * host", "host[:] = t"),
        ("x @ table.T + table[0] + table.reshape(-1)[1:3]", "table[:] = t"),
        ("[x * 2 * a + b for a, b in zip(hosts, hosts[::-1])]", "hosts[0][:] = t"),
        ("x * (host * 2) + host", "host[:] = t % 2"),
        ("x * host[0] + host.sum()", "host[:] = t % 2"),
        ("x * np.stack(hosts)", "hosts[1][:] = t % 2"),
        ("x * sum(list(hosts))", "hosts[1][:] = t % 2"),
        ("[x * a + b for a, b in hosts]", "hosts[1][:] = t % 2"),
        ("[x * a for a, _ in zip(*hosts)], [x * n for n in hosts[int('0')]]", "hosts[0][:] = t % 2"),
        ("[x * row for row in table]", "table[:] = t"),
        ("x[host > 0] * len(host)", "host[0] = t % 2"),
        ("x * len(dir(layer)) * dict(inspect.getmembers(plain))['n']", "layer.other = plain.n = t % 2"),
        ("x * len(re.sub('a', lambda _: str(scale), 'aa'))", "scale = 'b' * (t % 2)"),
        ("x * getattr(np, 'sqrt'[: len(x) + 2])(scale)", "scale = t % 2"),
    ],
)
def test_a_change_to_what_was_read_is_seen(expression, change, traces):
    run_both_ways(f"def f(x): return {expression}", change, turns=10)
    assert len(traces) <= 6


@pytest.mark.parametrize(
    ("setup", "change"),
    [
        ("f = layer", "layer.w = new(t)"),
        ("f = layer.__call__", "layer.w = new(t)"),
        ("f = functools.partial(Layer.__call__, layer)", "layer.w = new(t)"),
        ("bound = layer.jitted\ndef f(x): return bound(x)", "layer.w = new(t)"),
        ("get = config.get\ndef f(x): return x * get('lr')", "config['lr'] = t"),
        ("values = module.__dict__.items()\ndef f(x): return x * dict(values)['rate']", "module.rate = t"),
        ("shown = types.MappingProxyType(config)\ndef f(x): return x * shown['lr']", "config['lr'] = t"),
        ("ref = weakref.ref(layer)\ndef f(x): return x * ref().w", "layer.w = new(t)"),
        ("one = functools.cache(lambda: data)\ndef f(x): return x * one().w", "data.w = new(t)"),
        ("one = functools.cache(lambda key: data)\ndef f(x): return x * one(key=1).w", "data.w = new(t)"),
        ("parent = weakref.proxy(layer)\ndef f(x): return x * parent.w", "layer.w = new(t)"),
        ("p = np.poly1d([1, 2])\ndef f(x): return x * float(p(2))", "p[0] = t % 2"),
        ("rows = np.ones(2, [('k', 'f')])\ndef f(x): return x * rows['k']", "rows['k'] = t"),
        ("row = np.ones(2, [('k', 'f')])[0]\ndef f(x): return x * row['k']", "row['k'] = t % 2"),
        ("g = functools.partial(operator.mul, new(1))\ndef f(x): return g(x)", "g = functools.partial(g.func, new(t))"),
        ("made = functools.cache(new)\ndef f(x): return x * made(max(x.shape))", "made(2)[...] = t"),
        ("made = functools.cache(sk.ones)\ndef f(x): return x * made(2, sk.int32)", "made(2, sk.int32)[...] = t"),
        ("made = functools.lru_cache(lambda n: new(n))\ndef f(x): return x * made(*x.shape)", "made(2)[...] = t"),
        (
            "Layer.made = functools.cache(lambda _, n: new(n))\ndef f(x): return x * layer.made(2)",
            "layer.made(2)[:] = t",
        ),
        (
            "by = {id(w): n for n, w in enumerate(weights)}\ndef f(x): return x * by[id(weights[0])]",
            "weights.reverse()",
        ),
        ("boxed = np.array([data])\ndef f(x): return x * boxed[0].w", "data.w = new(t)"),
        ("made = functools.cache(new)\ndef f(x): return x * made(3)", "made(3)[...] = t"),
        ("v = contextvars.ContextVar('v', default=1)\ndef f(x): return x * v.get()", "v.set(t % 2)"),
        ("own = threading.local(); own.n = 1\ndef f(x): return x * own.n", "own.n = t"),
        ("on = {1}\ndef f(x): return x * (2 in on) + len(on & {1, 2})", "on ^= {2}"),
        (
            "def f(x): return x * int(os.getenv('SOME_RATE', 1))",
            "os.environ['SOME_RATE'] = str(t % 2 + 1) * (t < 7) or '1'",
        ),
        ("rng = sk.random.default_rng(0)\ndef f(x): return x * rng.random(2)", "rng = sk.random.default_rng(t)"),
        ("z = new(1) + 2j; bits = z.imag\ndef f(x): return x * bits + z.real", "z = z * 1j; bits = z.imag"),
        (
            "bits = layer.w.view('uint8')\ndef f(x): return bits[1:] + 0, bits[4:], layer.w[::-1], layer.w + x",
            "layer.w = new(t); bits = layer.w.view('uint8')",
        ),
        ("scale = sk.sqrt(2)\ndef f(x): return x.astype('float64') * scale * 1e9", "scale = sk.sqrt(t)"),
        ("def f(x):\n match data:\n  case Data(w, n): return x * w * n", "data.w, data.n = new(t), t"),
        (
            "sys.modules['some_settings'] = module\ndef f(x):\n from some_settings import rate\n return x * rate",
            "module.rate = t",
        ),
    ],
)
def test_state_is_found_through_whatever_holds_it(setup, change, traces):
    run_both_ways(setup, change, turns=10)
    assert len(traces) <= 6


@pytest.mark.parametrize(
    "body",
    [
        "layer.w = layer.w - 0.25",
        "layer.w -= 0.25",
        "layer.last = x * 2; layer.training = True",
        "Layer.w2 = getattr(Layer, 'w2', 0) + x",
        "slotted.w, slotted.n = slotted.w + x, slotted.n + 1",
        "registry.w = registry.w + x",
        "setattr(data, 'w', data.w * x)",
        "vars(data).update(w=data.w * x)",
        "next(iter(net.layers)).w = layer.w = layer.w + 1",
        "for each in net.layers: each.w = each.w * x",
        "weights[0], weights[-1] = weights[1] + x, weights[0]",
        "weights[:] = [w + x for w in weights]",
        "weights.append(weights.pop(0) * x)",
        "net.layer.w, net.old = net.layer.w * x, net.layer.w",
        "config['lr'] *= 0.5; x = x * config['lr']",
        "config['n'] = config.get('n', 0) + 1; x = x * (1 - 0.9 ** config['n']) / math.sqrt(config['n'])",
        "config.pop('lr', None); config['deep'] = {'x': [x + 1, (x, 2)]}",
        "config.setdefault('sums', [x])[0] += x",
        "log.append(x * 2); x = x + log[-1]",
        "config['log'] += [{'x': x.sum(), 'same': layer}]",
        "global scale; scale = scale + x",
        "global extra; extra = Data(x * 2, [1]); extra.again = extra",
        "global data; data = Data(data.w + x, data.n + 1)",
        "global pair; pair = Pair(pair.w + x, pair.n + 1)",
        "global extra; extra = np.arange(2)",
        "try: del layer.rate\n except AttributeError: x = x * 2",
        "for row in table: row += x",
        "module.rate += 1; x = x * module.rate",
        "x = add(x)",
        "net.cache = net.cache if hasattr(net, 'cache') else sk.zeros((8, 2)); net.cache[data.n] = x; data.n += 1",
        "data.n += 1\n if data.n % 2: layer.w = layer.w + 1",
        "host[0] = 5; x = x * host; host[0] = 7",
        "made = np.ones(2, 'f'); made += x; x = x + made * 2",
        "if not hasattr(net, 'noise'): net.noise = np.random.rand() * 0",
        "x = x * np.random.default_rng(0).random(2, 'f') * random.Random(1).random()",
        "logging.getLogger('a').warning('%s', config); print(end='')",
        "data.n += 1; print(data.n, f'{data.n:3}', '%d' % data.n); logging.debug('at {}'.format(data.n))",
        "x = x * float(np.random.RandomState(data.n).rand())",
        "try: x = x * config['other']\n except KeyError: config['other'] = 3",
        "with contextlib.ExitStack() as stack: stack.callback(setattr, layer, 'w', layer.w + x)",
        "return layer, weights, Data(x + 1)",
    ],
)
def test_changes_are_made_at_every_call(body, traces):
    run_both_ways(f"def f(x):\n {body}\n return x", turns=7)
    assert len(traces) <= 4


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("extra = collections.deque(maxlen=2)", "extra.append(x * len(extra))"),
        ("extra = collections.defaultdict(list)", "extra['loss'].append(x.sum())"),
        ("extra = collections.Counter()", "extra['calls'] += 1"),
        ("extra = collections.OrderedDict(a=1, b=2)", "extra.move_to_end(next(iter(extra)))"),
        ("extra = set()", "extra.add('seen')"),
        ("extra = bytearray(1)", "extra[0] = 3"),
    ],
)
def test_changes_to_other_containers(setup, body, traces):
    run_both_ways(f"{setup}\ndef f(x):\n {body}", turns=7)
    assert len(traces) <= 3


@pytest.mark.parametrize(
    ("code", "call"),
    [
        ("def f(p, g): p['w'] = p['w'] - g", "f(extra, x)"),
        ("def f(p, *, g): p['all'].append(g); p['n'] += 1; p['all'].pop(0); return p", "f(extra, g=x)"),
        ("def f(d, x): d.w = d.w * x; d.n += 1", "f(data, x)"),
        ("def f(d, x): return Data(d.w * x, d.n + 1)", "f(Data(new(t), t), x)"),
        ("def f(a, b): a.w = a.w + 1; return b.w", "f(layer, layer if t % 2 else net.layer)"),
        ("def f(a, b): return a * 2 if a is b else a + 0", "f(x, x if t % 2 else new(1))"),
        ("extra = collections.OrderedDict(extra)\ndef f(p): p.move_to_end('w', last=False)", "f(extra)"),
        ("def f(x, g): return g(x)\ndef bind(w, n): return lambda v: v * w + n", "f(x, bind(new(t), t))"),
        ("def f(x, g): return g(x) + g(x)", "f(x, counter())"),
        ("def f(x, g): return g(x)", "f(x, Layer(t).__call__)"),
        ("def f(x, part, day): return x[part] * day.day", "f(x, slice(1), datetime.date(2000, 1, 2))"),
        (
            "def f(a): return isinstance(a, np.ndarray), isinstance(a, sk.Array), type(a) is np.ndarray",
            "f([x, host][t % 2])",
        ),
        ("def f(a):\n match a:\n  case sk.Array(): return 1\n  case np.ndarray(): return 2", "f([x, host][t % 2])"),
        ("def f(a): b = sk.asarray(a); b += 1; return b, isinstance(b, sk.Array)", "f(host)"),
        ("def f(x): layer.w += x; return x + layer.w", "f(layer.w if t % 2 else x)"),
        ("def f(n): config['lr'] = n * 2; return type(n) is int, isinstance(n, float)", "f(t if t % 2 else 0.5)"),
    ],
)
def test_changes_to_arguments(code, call, traces):
    run_both_ways("extra = {'w': new(1), 'all': [new(0)], 'n': 0}\n" + code, call=call, turns=7)
    assert len(traces) <= 3


@pytest.mark.parametrize(
    "body",
    [
        "m[i][0] = 5",
        "m[i][j][...] += x",
        "m[:, i, 1].fill(i)",
        "m[i] += i",
        "m[i, j, 0, ...][...] = 7",
        "row = m[i]; m[...] += 1; return row * 1",
        "a, b = m[i], m[j]; a[0] += 1; b.T[1] *= 2; return a + b",
        "sk.add(m[j], 1, out=m[i])",
        "m[i], m[j] = m[j], m[i]",
        "net.row = m[i]; m[i, 0] += 1",
        "made = m * 2; made[i][j] = 0; return made",
        "return sk.cond(x[0] > 0, lambda row: row + 1, lambda row: row, m[i])",
    ],
)
def test_a_traced_integer_selects_a_view(body, traces):
    code = f"extra = sk.arange(12.0).reshape(3, 2, 2)\ndef f(m, i, j, x):\n {body}"
    run_both_ways(code, "extra[0] += 1", call="f(extra, t % 3 - 1, t % 2, x)")
    assert len(traces) <= 2


def test_numpy_rows_are_written_in_place(traces):
    table, state = np.zeros((2, 2), np.float32), types.SimpleNamespace(total=np.zeros(2, np.float32))
    total = state.total

    @sk.jit
    def step():
        row = table[1]
        row += sk.ones(2)
        state.total += row
        return row * 2

    assert [step().tolist() for _ in range(3)] == [[2, 2], [4, 4], [6, 6]]
    assert (table.tolist(), total.tolist(), len(traces)) == ([[0, 0], [3, 3]], [6, 6], 1)
    assert state.total is total


@sk.kernel
def increment(out):
    out[sl.global_id(0)] += 1


def test_a_number_that_a_kernel_reads_too():
    settings, out = types.SimpleNamespace(n=0), sk.zeros(1)

    @sk.kernel
    def fill(out):
        out[0] = settings.n

    both = sk.jit(lambda: (fill(out, threads=1), out + settings.n)[1])
    for settings.n in range(3):
        assert both().item() == 2 * settings.n
    with pytest.raises(sk.CompileError, match="a kernel reads"):
        sk.jit(lambda: (setattr(settings, "n", 7), fill(out, threads=1)))()


def test_a_numpy_array_that_the_function_makes_is_new_at_each_call():
    def count():
        increment(made := np.zeros(2, np.float32), threads=2)
        return {"made": made}

    for function in sk.jit(count), sk.jit(count).compile():
        assert [function()["made"].tolist() for _ in range(2)] == [[1, 1]] * 2


@pytest.mark.parametrize(
    ("setup", "body", "message"),
    [
        ("", "x * np.random.rand(2)", "random"),
        ("", "x * random.random()", "random"),
        ("", "x * random.gauss(0, 1)", "random"),
        ("from numpy.random import normal", "x * normal()", "random"),
        ("net.rng = np.random.default_rng(0)", "x * net.rng.normal()", "random"),
        ("rngs = [random.Random(0)]", "x * next(iter(rngs)).random()", "random"),
        ("draw = functools.partial(np.random.default_rng(0).normal, 0)", "x * draw()", "random"),
        ("", "x * np.random.default_rng().normal()", "random"),
        ("bits = np.random.PCG64(0)", "x * np.random.Generator(bits).normal()", "random"),
        ("", "x * random.Random().random()", "random"),
        ("", "x * (uuid.uuid4().int % 7)", "random"),
        ("rng = np.random.default_rng(0)", "x * np.random.Generator.normal(rng)", "random"),
        ("import secrets", "x * secrets.randbelow(9)", "random"),
        ("from scipy import stats", "x * stats.norm.rvs()", "random"),
        ("", "x * np.random.RandomState().rand()", "random"),
        ("", "x * getattr(np.random, 'rand'[: len(x) + 2])()", "random"),
        ("", "x * sum([random.random() if n == 999 else 0 for n in range(1000)])", "random"),
        ("", "x * os.path.exists(os.devnull)", "file"),
        ("import hashlib; digest = hashlib.sha256()", "digest.update(b'a')", "hash"),
        ("by = {}", "by.setdefault(id(x), 1)", "another `id`"),
        ("", "x * time.time()", "clock"),
        ("from time import perf_counter", "x * perf_counter()", "clock"),
        ("", "x * datetime.datetime.now().second", "clock"),
        ("", "x * np.datetime64('now').astype(float)", "clock"),
        ("", "x * np.array('today', 'M8[D]').astype(float)", "clock"),
        ("steps = itertools.count()", "x * next(steps)", "iterator"),
        ("config['it'] = (n for n in range(9))", "[x * n for n, _ in zip(config['it'], 'a')]", "iterator"),
        ("", "x * len(open(os.devnull).read())", "file"),
        ("import io; out = io.StringIO()", "print(1, file=out)", "file"),
        ("", "setattr(layer, 'later', lambda: x)", "cannot outlive"),
        ("", "sk.cond(x[0] > 0, lambda: log.append(1), lambda: None)", "cannot change a Python object"),
        ("", "sk.while_loop(lambda v: v[0] < 3, lambda v: v + add(1), x)", "cannot change a Python object"),
        (
            "",
            "[(r := np.random.default_rng(0)), sk.while_loop(lambda v: v < 3, lambda v: v + r.random(), 0.0)][1]",
            "random",
        ),
        ("", "[operator.iadd(host, 0), sk.add(x, 1, out=host), host.sum()]", "after the device has written"),
    ],
)
def test_what_a_later_call_could_not_repeat_is_refused(setup, body, message):
    names = world(f"{setup}\ndef f(x, n):\n layer.w = x\n return {body}")
    before = described([*map(names.get, NAMES)])
    with pytest.raises(sk.CompileError, match=message) as caught:
        sk.jit(names["f"])(sk.ones(2), 1)
    assert caught.value.location.file in ("<string>", __file__)
    assert described([*map(names.get, NAMES)]) == before


def test_what_was_done_before_an_exception_stays_done():
    code = "def f(x, n):\n layer.w = layer.w + x; data.n += 1; x += 1\n return x * (1 / n)\n"
    code += "def g(x, n):\n try: return f(x, n)\n except ZeroDivisionError: return x"
    run_both_ways(code, call="g(x, t % 3)", turns=6)


def test_one_dict_that_is_changed_under_two_names_is_refused():
    step, shared = sk.jit(lambda a, b: (a.update(w=a["w"] + 1), b["w"])[1]), {"w": sk.ones(1)}
    assert step(shared, {"w": sk.ones(1)}).item() == 1
    with pytest.raises(sk.CompileError, match="also has by another way"):
        step(shared, shared)


def test_a_program_takes_its_state_whole_and_changes_none():
    names = world("def f(x):\n if not hasattr(net, 'n'): net.n = 2\n return x * (host * net.n) + host")
    program = sk.jit(names["f"]).compile(x := sk.ones(2))
    names["host"][:] = 5
    assert program(x).tolist() == [3, 3]
    for body in "layer.w = x", "data.n += 1", "p['w'] = x + 1":
        with pytest.raises(sk.CompileError, match="a program cannot change Python objects"):
            sk.jit(world(f"def f(x, p): {body}")["f"]).compile(x, {"w": x})


def test_type_is_right_whenever_garbage_is_collected():
    thresholds, x = gc.get_threshold(), sk.ones(1)
    try:
        for threshold in range(5, 400, 15):
            gc.set_threshold(threshold, 1, 10**6)
            assert sk.jit(lambda x, n: type(n + 1) is int)(x, 1) and gc.isenabled()
            assert gc.get_threshold() == (threshold, 1, 10**6)
    finally:
        gc.set_threshold(*thresholds)


def test_full_collections_resume_whenever_another_threads_trace_ends(monkeypatch):
    thresholds, read, others = gc.get_threshold(), gc.get_threshold, contextlib.ExitStack()
    others.enter_context(full_collections_paused())
    monkeypatch.setattr(gc, "get_threshold", lambda: (read(), others.close())[0])
    sk.jit(lambda x: x + 1)(sk.ones(1))
    assert read() == thresholds


def test_replaced_arrays_are_freed():
    layer = types.SimpleNamespace(w=sk.ones(2))
    first, step = weakref.ref(layer.w), sk.jit(lambda: setattr(layer, "w", layer.w + 1))
    step()
    gc.collect()
    assert first() is None


def test_large_and_deep_state_costs_only_what_is_read(traces, monkeypatch):
    words, chain = {str(n): n for n in range(100_000)}, None
    numbers, rows = list(range(100_000)), [[n] for n in range(10_000)]
    for n in range(3000):
        chain = types.SimpleNamespace(n=n, rest=chain)

    def total(x):
        link, n = chain, words["7"] + len(rows) + sum(numbers)
        while link:
            link, n = link.rest, n + link.n
        return x * n

    jitted, x = sk.jit(total), sk.ones(1)
    assert jitted(x).item() == total(x).item()
    words["new"] = rows[5] = 0
    assert (jitted(x).item(), len(traces)) == (total(x).item(), 1)
    monkeypatch.setattr(source, "MAX_LINES", 2000)
    with pytest.raises(sk.CompileError, match="about 1,000 Python objects"):
        sk.jit(lambda x: x * len(np.array(rows[6:])))(x)
    (loop := []).append(loop)
    with pytest.raises(sk.Error, match="nested at most 100 deep"):
        jitted(loop)
    shared = functools.reduce(lambda inner, _: (inner, inner), range(60), 1)
    assert sk.jit(lambda x: (x * len(shared), shared))(x)[1] is shared


def test_each_thread_sees_its_own_identity():
    jitted = sk.jit(lambda: threading.get_ident())
    with ThreadPoolExecutor(1) as pool:
        assert [jitted(), pool.submit(jitted).result()] == [
            threading.get_ident(),
            pool.submit(threading.get_ident).result(),
        ]


def test_pytorchs_generator_is_host_randomness():
    torch = pytest.importorskip("torch")
    generator = torch.Generator()
    for draw in lambda: torch.rand(2), lambda: torch.ones(2).uniform_(), lambda: torch.rand(2, generator=generator):
        with pytest.raises(sk.CompileError, match="random"):
            sk.jit(lambda x, draw: x * draw().numpy())(sk.ones(2), draw)


def test_another_trace_function_sees_the_lines_and_stays_set():
    names, lines = world("def f(x):\n layer.w = helper(x)\n return sk.cond(x[0] > 0, lambda: x, lambda: -x)"), []

    def tool(frame, event, _):
        lines.extend([frame.f_code.co_name] * (event == "line" and frame.f_globals is names))
        return tool

    before = sys.gettrace()
    sys.settrace(tool)
    try:
        sk.jit(names["f"])(sk.ones(2))
        assert sys.gettrace() is tool
    finally:
        sys.settrace(before)
    assert lines == ["f", "helper", "f", "<lambda>", "<lambda>"] and names["layer"].w.tolist() == [2, 2]


def test_state_is_kept_past_a_debugger():
    names = world("def f(x):\n debugger.set_trace()\n layer.w = layer.w + x\n data.n += 1")
    names["debugger"] = pdb.Pdb(
        stdin=io.StringIO("next\ncontinue\n" * 3), stdout=io.StringIO(), nosigint=True, readrc=False
    )
    before, jitted = sys.gettrace(), sk.jit(names["f"])
    try:
        for _ in range(3):
            jitted(sk.ones(2))
    finally:
        sys.settrace(before)
    assert (names["layer"].w.tolist(), names["data"].n) == ([4, 4], 4)


TABLES = """
rates, long, late = [1.0, 2.0], np.ones(400), 1
def angle(row, column): return row / config['lr'] ** (column / plain.n)
def by_loops():
    made = np.zeros((400, 2), 'f')
    for row in range(400):
        for column, rate in enumerate(rates):
            made[row, column] = np.sin(angle(row, column)) + (rate * long[row] * late if row > 390 else 0)
    return made
def by_comprehensions():
    return np.array([[math.sin(angle(r, c)) + (late * rates[c] * long[r] if r > 390 else 0) for c in range(2)]
                     for r in range(400)], 'f')
"""


@pytest.mark.parametrize("table", ["by_loops", "by_comprehensions"])
def test_a_loop_of_plain_data_is_guarded_but_not_followed(table, monkeypatch):
    code = f"{TABLES}def f(x): return x * {table}()"
    run_both_ways(code, "late, rates[1], long[395] = 1 + (t > 2), 2.0 + (t > 3), t > 4")
    followed, follow = [], frames._Shadow._follow
    monkeypatch.setattr(frames._Shadow, "_follow", lambda *given: (followed.append(1), follow(*given)))
    sk.jit(world(code)["f"])(sk.ones(2))
    assert len(followed) < 1000


@pytest.mark.parametrize(
    "body",
    [
        "for each in [0] * 300 + [plain]: x = x + each.n if each else x",
        "items = [0] * 300 + [plain]; n = 0\n for each in items: n += each and each.n\n x = x * n",
        "for n in range(300):\n  if n == 299: log.append(n)",
        "for n in range(300):\n  if n == 299: data.n += 1",
        "for n in range(300): k = layer.mode() * layer[n] if n == 299 else 0\n x = x * k",
    ],
)
def test_state_in_the_last_turn_of_a_long_loop_is_seen(body, traces):
    run_both_ways(f"def f(x):\n {body}\n return x", "plain.n = layer.rate = t", turns=5)
    assert len(traces) <= 2


PLACES = ["layer.w", "net.layer.w", "net.layers[1].w", "weights[0]", "weights[-1]", "slotted.w", "registry.w", "data.w"]
PLACES += ["config['w']", "extra"]
NUMBERS = ["layer.rate", "config['lr']", "config['deep']['rates'][1]", "slotted.n", "data.n", "scale", "module.rate"]


def generated_statement(rng, is_inside):
    def array():
        return rng.choice(
            [*PLACES, "x", "x", "layer(x)", "layer.doubled", "helper(x)", "sk.asarray(host * 2)", "x * host"]
        )

    place, other, number = rng.choice(PLACES), rng.choice(PLACES), rng.choice(NUMBERS)
    return rng.choice(
        [
            f"{place} = ({array()} + {array()}) % 7",
            f"{place} = {array()} * {number} % 5",
            f"{place} = {other}",
            f"{place}, {other} = {other}, {place}",
            f"{place}[0] += 1",
            f"{number} = ({number} + {rng.choice(NUMBERS)} + 1) % 4",
            f"if {number} > 1: {place} = {array()} + 1",
            f"for each in net.layers: each.w = (each.w + {array()}) % 3",
            f"log.append({rng.choice([array(), number])})",
            f"{rng.choice(['layer', 'Layer', 'net.layer'])}.training = not layer.training",
            rng.choice(["net.layer = layer", "net.layer = Layer(2)", "weights.reverse()", "net.layers.reverse()"]),
            "host[1] = 3" if is_inside else "host[:] = t % 3",
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPVKIT_STATE_SEEDS", "12"))))
def test_generated_programs_agree_both_ways(seed):
    rng = random.Random(seed)
    inside = [generated_statement(rng, True) for _ in range(rng.randint(2, 6))]
    between = [f"if t % {rng.randint(1, 3)} == 0:\n {generated_statement(rng, False)}" for _ in range(3)]
    lines = ["global extra, scale", *inside, f"return {rng.choice(PLACES)} + x * {rng.choice(NUMBERS)}"]
    run_both_ways("extra = config['w'] = new(2)\ndef f(x):\n " + "\n ".join(lines), "\n".join(between), turns=6)
