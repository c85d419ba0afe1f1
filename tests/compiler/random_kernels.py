"""Runs a random kernel as plain Python, in the checker, in the interpreter after each pass, and on drivers."""

import inspect
import linecache
import random
from types import SimpleNamespace

import numpy as np
from compiler.kernel_generator import CASTS, EDGES, INT, KINDS, PARAMETERS, PRELUDE, SLOTS, WORKGROUP_SIZE, generate

import spvkit as sk
from spvkit import lang as sl
from spvkit.compiler import grid
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import stages
from spvkit.interpreter.checker import Checker
from spvkit.interpreter.machine import Machine
from spvkit.ir.verifier import verify

GROUPS = 2
INVOCATIONS = WORKGROUP_SIZE * GROUPS
_NUMPY_FUNCTIONS = ("minimum", "maximum", "floor", "ceil", "trunc", "round", "sign", "isnan", "isinf")


class Mismatch(AssertionError):
    pass


class _GuardedArray:
    """An array with the kernel language's rule for bad indices. It notes each one in `faults`."""

    def __init__(self, array, faults):
        self.array, self.faults = array, faults

    def _takes(self, index):
        pairs = zip(index if isinstance(index, tuple) else (index,), self.array.shape, strict=True)
        bad = [(int(position), extent) for position, extent in pairs if not 0 <= position < extent]
        self.faults += bad[:1]
        return not bad

    def __getitem__(self, index):
        return self.array[index] if self._takes(index) else self.array.dtype.type(0)

    def __setitem__(self, index, value):
        if self._takes(index):
            self.array[index] = value

    def add(self, index, value):
        if self._takes(index):
            self.array[index] += value


class Case:
    def __init__(self, seed, barriers=False):
        self.seed = seed
        self.source = PRELUDE + "\n" + generate(seed, barriers)
        self._file = file = f"<random kernel {seed}{' with barriers' * barriers}>"
        # As a notebook does: an entry with no time of change stays, and needs no file.
        linecache.cache[file] = len(self.source), None, self.source.splitlines(keepends=True), file
        function = self._define(self.source, sl, sk)
        self._parameters = inspect.signature(function).parameters
        self.kernel = sk.kernel(workgroup_size=WORKGROUP_SIZE)(function)
        self._masking = sk.kernel(workgroup_size=WORKGROUP_SIZE, bounds="zero")(function)
        self.expected, self.first_bad_index = self._in_python()

    def _define(self, source, language, types):
        names = {name: getattr(types, name) for name in ("int32", "uint32", "float32")}
        names |= {"sl": language, "inf": np.inf, "nan": np.nan}
        exec(compile(source, self._file, "exec", dont_inherit=True), names)
        return names["kernel"]

    def arguments(self):
        chance = random.Random(self.seed)
        inputs = [np.array(chance.choices(EDGES[kind], k=INVOCATIONS), CASTS[kind]) for kind in KINDS]
        outputs = [np.ones((INVOCATIONS, SLOTS), CASTS[kind]) for kind in KINDS]
        values = np.int32(chance.choice(EDGES[INT])), *inputs, *outputs, np.zeros(5, np.int32)
        return {name: value for name, value in zip(PARAMETERS, values, strict=True) if name in self._parameters}

    def lowered(self):
        return self.kernel.lower_launch(list(self.arguments().values()))

    def _in_python(self):
        arguments, faults, first = self.arguments(), [], {}
        arrays = {name: value for name, value in arguments.items() if value.ndim}
        arguments |= {name: _GuardedArray(array, faults) for name, array in arrays.items()}
        language = SimpleNamespace(
            func=lambda function: function,
            global_id=lambda axis: np.int32(invocation),
            local_id=lambda axis: np.int32(invocation % WORKGROUP_SIZE),
            group_id=lambda axis: np.int32(invocation // WORKGROUP_SIZE),
            local=lambda length, dtype: _GuardedArray(np.zeros(length, dtype), faults),
            shared=lambda length, dtype: tiles.setdefault(invocation // WORKGROUP_SIZE, np.zeros(length, dtype)),
            bitcast=lambda value, dtype: value.view(dtype),
            atomic_add=_GuardedArray.add,
            **{name: getattr(np, name) for name in _NUMPY_FUNCTIONS},
        )
        # Each invocation is a generator that stops at every barrier, and they take turns.
        function = self._define(self.source.replace("sl.barrier()", "yield True") + "    yield False", language, np)
        tiles, running = {}, [(number, function(**arguments)) for number in range(INVOCATIONS)]
        for invocation, steps in running:
            with np.errstate(all="ignore"):
                if next(steps, False):
                    running.append((invocation, steps))
            if faults:
                first.setdefault(invocation, (*faults[0], invocation))
                faults.clear()
        return arrays, first[min(first)] if first else None

    def compare_interpreter(self):
        host, groups = self.lowered(), (GROUPS, 1, 1)
        self._compare_fault("the checker", lambda: Checker(host.function, groups).run(host.flat))
        previous = None
        for stage, function in stages(host.function, Options(split_grid=self.seed % 8 == 0)):
            if function is not previous:
                verify(function)
                placement = (0, 0, 0, *groups) if function.body.arguments[-1].name in grid.MEMBERS else ()
                self._compare(
                    f"the {stage} stage", host.arrays(Machine(function, groups).run([*host.flat, *placement]))
                )
            previous = function

    def _compare_fault(self, who, run):
        try:
            run()
            found = None
        except sk.KernelError as error:
            numbers = [word for word in error.message.replace(",", "").split() if word.lstrip("-").isdigit()]
            found = (*map(int, numbers[:1] + numbers[-2:]),) if error.message.startswith("bad index") else error.message
        if found != self.first_bad_index:
            raise self._mismatch(who, f"(index, bound, invocation) is {found}, not {self.first_bad_index}")

    def compare_driver(self, device):
        arguments = self.arguments()
        self._compare_fault(device.name, lambda: self.kernel(**arguments, groups=GROUPS, device=device))
        if self.first_bad_index:
            self._masking(**arguments, groups=GROUPS, device=device)
        self._compare(device.name, arguments)

    def _compare(self, who, arrays):
        for name, expected in self.expected.items():
            found = arrays[name]
            wrong = np.argwhere((found != expected) & ((found == found) | (expected == expected)))
            if len(wrong):
                place = tuple(wrong[0].tolist())
                raise self._mismatch(who, f"{name}{list(place)} is {found[place]}, not {expected[place]}")

    def _mismatch(self, who, problem):
        return Mismatch(f"seed {self.seed}: {who} differs from Python: {problem}\n{self.source.removeprefix(PRELUDE)}")
