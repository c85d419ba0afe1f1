"""Writes random kernels that are also plain Python on NumPy scalars, with one exact answer for every legal driver.

A driver may fuse and reorder float arithmetic, so there are two kinds of float. A "grid" float is a small multiple of
a quarter, or is not finite, and arithmetic on it never rounds. A "wild" float is any, and meets no chain of arithmetic.
"""

import random
import re

INT, UINT, GRID, WILD, BOOL = KINDS = "int", "uint", "grid", "wild", "bool"
INF, NAN = float("inf"), float("nan")
EDGES = {
    INT: (0, 1, -1, 2, 3, -3, 4, 7, -7, 8, 31, 32, 33, 255, 65536, -65537, 2**30, 2**31 - 2, 2**31 - 1, -(2**31)),
    UINT: (0, 1, 2, 3, 4, 7, 8, 31, 32, 33, 255, 65536, 2**31 - 1, 2**31, 2**31 + 1, 2**32 - 2, 2**32 - 1),
    GRID: (0.0, -0.0, 1.0, -1.0, 0.25, 0.5, -0.5, 1.5, 2.0, 2.5, -2.5, 3.0, -7.75, 100.0, -256.0, INF, -INF, NAN),
    WILD: (0.0, -0.0, 0.1, -0.5, 0.49999997, 1e-10, 1.5, 2.5, 8388607.5, 16777216.0, -2e9, 3e38, -3e38, INF, -INF, NAN),
    BOOL: (False, True),
}
CASTS = {INT: "int32", UINT: "uint32", GRID: "float32", WILD: "float32", BOOL: "bool"}
WORKGROUP_SIZE = 6
SLOTS = 4
"""The columns of each output. An invocation writes only its own row."""

# {i}, {u}, {g}, {w} and {b} stand for an expression of each kind, {s} for one of the kind wanted, {n} for a Python
# number of that kind, {k} for a small positive one, {x} for an index and {c} for a comparison.
_INTEGER_FORMS = [
    *(f"({{s}} {op} {{{right}}})" for op in ("+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>") for right in "sn"),
    *("({n} - {s})", "({n} // {s})", "({n} % {s})", "({s} >> {k})", "({s} ** 3)", "(-{s})", "(~{s})", "abs({s})"),
    *("min({s}, {s})", "max({s}, {s})", "({s} or {s})", "({s} and {s})", "divmod({s}, {s})[1]", "sl.sign({s})"),
]
_FLOAT_FORMS = ["(-{s})", "abs({s})", "sl.minimum({s}, {s})", "sl.maximum({s}, {s})"]
_FLOAT_FORMS += [f"sl.{name}({{s}})" for name in ("floor", "ceil", "trunc", "round", "sign")]
_FORMS = {
    INT: [*_INTEGER_FORMS, *["{x}"] * 8, "int32({u})", "int32({b})", "whole({g})", "whole({w})", "({s} ** ({s} & 7))"],
    UINT: [*_INTEGER_FORMS, "uint32({i})", "uint32({x})", "uint32({b})", "sl.bitcast({i}, uint32)"],
    GRID: [
        *_FLOAT_FORMS,
        *(f"snap({{s}} {op} {{{right}}})" for op in "+-*" for right in "ssn"),
        *("snap({s} * {s} + {s})", "snap({s} / 4)", "snap({s} ** 2)", "snap({w})", "float32({i} % 64)", "float32({b})"),
    ],
    WILD: [*_FLOAT_FORMS, "float32({i})", "float32({u})", "{g}"],
    BOOL: [
        *(f"({{{kind}}} {{c}} {{{kind}}})" for kind in "iiuugwxxx"),
        *("({x} {c} {k})", "({x} {c} {k})", "(0 <= {x} < {k})", "({i} {c} {i} {c} {i})", "sl.isnan({w})"),
        *("({b} and {b})", "({b} or {b})", "(not {b})", "({b} != {b})", "({b} & {b})", "bool({u})", "sl.isinf({g})"),
    ],
}
_INDEX_FORMS = [
    *["({x} + {x})", "({x} * {k} + {x})", "({x} // {k})", "({x} % {k})"] * 3,
    *("({x} - {x})", "({x} + {k})", "({x} - {k})", "({k} - {x})", "({x} * {k})", "({x} >> 1)", "({x} << 2)"),
    *("({x} & 3)", "({x} * {n})", "({x} + {n})", "({x} // {n})", "({x} % {n})", "min({x}, {x})", "max({x}, {x})"),
]
_LETTERS = {kind[0]: kind for kind in KINDS}

PRELUDE = """
@sl.func
def snap(x):
    return sl.floor(sl.minimum(sl.maximum(x, -256.0), 256.0) * 4) * 0.25

@sl.func
def whole(x):
    return int32(x) if abs(x) <= 2e9 else int32(0)
"""
PARAMETERS = ["n", *(f"{kind}s" for kind in KINDS), *(f"{kind}_out" for kind in KINDS), "totals"]


def generate(seed, barriers=False):
    """The source of some helpers and of `kernel`, which takes some of PARAMETERS."""
    chance = random.Random(seed)
    kinds = [INT, *chance.sample(KINDS, 2)]
    helpers, lines = [], []
    for number in range(chance.choice((0, 0, 0, 0, 0, 0, 0, 1, 1, 2))):
        takes, gives = (
            [INT, *chance.sample(kinds[1:], chance.randint(1, 2))],
            chance.choices(kinds, k=chance.randint(1, 2)),
        )
        lines += _Function(chance, kinds, helpers, gives).helper(f"helper{number}", takes)
        helpers.append((f"helper{number}", takes, gives))
    return "\n".join(lines + _Function(chance, kinds, helpers, None).kernel(barriers)) + "\n"


def _indented(lines):
    return ["    " + line for line in lines]


class _Function:
    def __init__(self, chance, kinds, helpers, gives):
        self.chance, self.kinds, self.helpers, self.gives = chance, kinds, helpers, gives
        self.in_kernel = gives is None
        self.may_return = True
        self.variables = {}
        self.counters = []
        self.statements_left = chance.choice((1, 2, 2, 3, 3, 4, 6)) if self.in_kernel else chance.randint(1, 3)

    def helper(self, name, takes):
        self.variables = {f"p{position}": kind for position, kind in enumerate(takes)}
        body = [*self.block(2), self.leave()]
        return ["@sl.func", f"def {name}({', '.join(self.variables)}):", *_indented(body), ""]

    def kernel(self, barriers):
        self.counters = ["i", "lane", "group"]
        body = ["i, lane, group = sl.global_id(0), sl.local_id(0), sl.group_id(0)"]
        for number, kind in enumerate(self.kinds):
            body.append(f"v{number} = {self.chance.choice((f'{kind}s[i]', f'{kind}s[i]', self.constant(kind)))}")
            self.variables[f"v{number}"] = kind
        if barriers:
            self.may_return = False
            body += [f"tile = sl.shared({WORKGROUP_SIZE}, int32)", *self.in_step(2)]
            self.may_return = True
        while self.statements_left > 0:
            body += self.block(3)
        body += [f"{kind}_out[i, {slot}] = {name}" for slot, (name, kind) in enumerate(self.variables.items())]
        if any("scratch" in line for line in body):
            body[1:1] = ["scratch = sl.local(2, int32)", "scratch[0], scratch[1] = i, n"]
        words = set(re.findall(r"\w+", "\n".join(body)))
        return [f"def kernel({', '.join(name for name in PARAMETERS if name in words)}):", *_indented(body)]

    def in_step(self, depth):
        """Exchanges through shared memory, under control flow that the whole workgroup takes together."""
        if not depth or self.chance.random() < 0.2:
            write = f"tile[{WORKGROUP_SIZE - 1} - lane] = {self.expression(INT, 1)}"
            read = f"v0 += tile[{self.index(1)} % {WORKGROUP_SIZE}]"
            return [*self.block(1), write, "sl.barrier()", read, *self.block(1), "sl.barrier()"]
        name, uniform = f"r{depth}", self.chance.choice(("(group + 1)", "(n & 3)", "2", "(ints[group] & 3)"))
        inner = self.in_step(depth - 1)
        lines = self.chance.choice(
            (
                [f"if {uniform} > 1:", *inner],
                [f"for {name} in range({uniform}):", *inner],
                [f"for {name} in range(4):", f"if {name} == {uniform}: continue", *inner],
                [f"for {name} in range(4):", *inner, f"if {name} == {uniform}: break"],
            )
        )
        return [lines[0], *_indented(lines[1:])]

    def block(self, depth, in_loop=False):
        return [line for _ in range(self.chance.choice((1, 1, 1, 2))) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        self.statements_left -= 1
        choices = [self.assignment] * 3 + [self.store] * 2 * self.in_kernel + [self.call] * 2 * bool(self.helpers)
        if depth and self.statements_left > 0:
            choices += [lambda: self.branch(depth, in_loop)] * 3 + [lambda: self.loop(depth)] * 3
        if in_loop:
            choices += [lambda: [f"if {self.expression(BOOL, 2)}:", f"    {self.jump(in_loop)}"]] * 3
        return self.chance.choice(choices)()

    def jump(self, in_loop):
        if in_loop and self.chance.random() < 0.8:
            return self.chance.choice(("break", "continue"))
        return self.leave() if self.may_return else "pass"

    def leave(self):
        return "return " + ", ".join(self.expression(kind, 2) for kind in self.gives or ())

    def assignment(self):
        names = self.chance.sample(sorted(self.variables), min(self.chance.choice((1, 1, 2)), len(self.variables)))
        kinds = [self.variables[name] for name in names]
        operator = self.chance.choice(("", "+", "+", "-", "^", "*")) if kinds in ([INT], [UINT]) else ""
        return [f"{', '.join(names)} {operator}= {', '.join(self.expression(kind, 2) for kind in kinds)}"]

    def call(self):
        name, takes, gives = self.chance.choice(self.helpers)
        targets = [self.chance.choice(self.named(kind) or ["_"]) for kind in gives]
        return [f"{', '.join(targets)} = {name}({', '.join(self.expression(kind, 1) for kind in takes)})"]

    def store(self):
        kind, roll = self.chance.choice(self.kinds), self.chance.random()
        if roll < 0.15:
            return [f"sl.atomic_add(totals, {self.index(1)}, {self.expression(INT, 1)})"]
        if roll < 0.3:
            return [f"scratch[{self.index(1)} % 3] {self.chance.choice(('=', '+='))} {self.expression(INT, 1)}"]
        return [f"{kind}_out[i, {self.column()}] = {self.expression(kind, 3)}"]

    def column(self):
        return self.chance.choice((str(SLOTS - 1), f"{self.index(2)} % {SLOTS}", self.index(1)))

    def branch(self, depth, in_loop):
        lines = []
        for word in self.chance.choice((["if"], ["if"], ["if", "else"], ["if", "elif", "else"])):
            lines.append("else:" if word == "else" else f"{word} {self.expression(BOOL, 2)}:")
            body = self.block(depth - 1, in_loop)
            lines += _indented(body + [self.jump(in_loop)] * (self.chance.random() < 0.25))
        return lines

    def loop(self, depth):
        name, start, turns = f"k{depth}", self.leaf(INT), f"({self.expression(INT, 1)} & 3)"
        step = self.chance.choice((1, 2, 3))
        bounds = (
            *(str(self.chance.randint(0, 5)), turns, turns, f"-2, {turns}, {step}", f"{turns}, -3, -{step}"),
            *(f"{start}, {start} + {turns}, {step}", f"{start}, {start} - {turns}, -1", f"0, 3, ({turns} - 2) | 1"),
        )
        count = f"    {name} += 1"
        head = self.chance.choice(
            (
                *[[f"for {name} in range({self.chance.choice(bounds)}):"]] * 4,
                [f"{name} = int32(0)", f"while {name} < 4 and {self.expression(BOOL, 1)}:", count],
                [f"{name} = int32(0)", "while True:", count, f"    if {name} > {turns}:", "        break"],
            )
        )
        self.counters.append(f"int32({name})")
        body = self.block(depth - 1, in_loop=True)
        self.counters.pop()
        return head + _indented(body)

    def expression(self, kind, depth):
        roll = self.chance.random()
        if not depth or (roll < 0.15 and kind != BOOL):
            return self.leaf(kind)
        if roll > 0.9 and self.in_kernel:
            reads = [f"{kind}s[{self.index(depth)}]", f"{kind}_out[i, {self.column()}]"]
            return self.chance.choice(reads + [f"scratch[{self.index(1)} & 1]"] * (kind == INT))
        form = "({s} if {b} else {s})" if roll > 0.82 else self.chance.choice(_FORMS[kind])
        return self.filled(form, kind, depth - 1)

    def index(self, depth):
        if not depth or self.chance.random() < 0.1:
            return (
                self.chance.choice(self.counters) if self.counters and self.chance.random() < 0.85 else self.leaf(INT)
            )
        return self.filled(self.chance.choice(_INDEX_FORMS), INT, depth - 1)

    def filled(self, form, kind, depth):
        def part(letter):
            if letter == "x":
                return self.index(depth + (self.chance.random() < 0.2))
            if letter == "n":
                return self.number(kind)
            if letter == "k":
                return str(self.chance.choice((1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16)))
            if letter == "c":
                return self.chance.choice(("<", "<=", ">", ">=", "==", "!="))
            return self.expression(_LETTERS.get(letter, kind), depth)

        first, *rest = form.split("{")
        return first + "".join(part(piece[0]) + piece[2:] for piece in rest)

    def leaf(self, kind):
        names = self.named(kind) * 2
        if kind == INT:
            names += self.counters + ["n"] * self.in_kernel
        if self.in_kernel:
            names.append(f"{kind}s[i]")
        elif not names:
            names.append("(p0 > 1)" if kind == BOOL else f"{CASTS[kind]}(p0 & 7)")
        return self.chance.choice(names) if names and self.chance.random() < 0.85 else self.constant(kind)

    def named(self, kind):
        return [name for name, held in self.variables.items() if held == kind]

    def number(self, kind):
        text = repr(self.chance.choice(EDGES[kind]))
        return f"({text})" if text[0] == "-" else text

    def constant(self, kind):
        return f"{CASTS[kind]}({self.number(kind)})"
