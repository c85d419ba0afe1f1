"""Runs a random kernel as plain Python, in the checker, in the interpreter after each pass, and on drivers."""

import inspect
import linecache
import random
from types import SimpleNamespace

import numpy as np
from compiler.kernel_generator import CASTS, EDGES, INF, INT, KINDS, NAN, PARAMETERS, PRELUDE, SLOTS, generate

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.checking import HostArguments
from spvkit.compiler import grid
from spvkit.compiler.options import Options
from spvkit.compiler.pipeline import stages
from spvkit.interp.checker import Checker
from spvkit.interp.machine import Machine
from spvkit.ir.verifier import verify

WORKGROUP_SIZE, GROUPS = 6, 2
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
    def __init__(self, seed):
        self.seed = seed
        self.source = PRELUDE + "\n" + generate(seed)
        file = f"<random kernel {seed}>"
        # As a notebook does: an entry with no time of change stays, and needs no file.
        linecache.cache[file] = len(self.source), None, self.source.splitlines(keepends=True), file
        self._code = compile(self.source, file, "exec", dont_inherit=True)
        function = self._define(sl, sk)
        self._parameters = inspect.signature(function).parameters
        self.kernel = sk.kernel(workgroup_size=WORKGROUP_SIZE)(function)
        self.expected, self.first_bad_index = self._in_python()

    def _define(self, language, types):
        names = {name: getattr(types, name) for name in ("int32", "uint32", "float32")}
        names |= {"sl": language, "inf": INF, "nan": NAN}
        exec(self._code, names)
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
        arguments, faults, first = self.arguments(), [], None
        arrays = {name: value for name, value in arguments.items() if value.ndim}
        arguments |= {name: _GuardedArray(array, faults) for name, array in arrays.items()}
        language = SimpleNamespace(
            func=lambda function: function,
            global_id=lambda axis: np.int32(invocation),
            local_id=lambda axis: np.int32(invocation % WORKGROUP_SIZE),
            group_id=lambda axis: np.int32(invocation // WORKGROUP_SIZE),
            local=lambda length, dtype: _GuardedArray(np.zeros(length, dtype), faults),
            bitcast=lambda value, dtype: value.view(dtype),
            atomic_add=_GuardedArray.add,
            **{name: getattr(np, name) for name in _NUMPY_FUNCTIONS},
        )
        function = self._define(language, np)
        for invocation in range(INVOCATIONS):
            with np.errstate(all="ignore"):
                function(**arguments)
            if faults and not first:
                first = (*faults[0], invocation)
        return arrays, first

    def compare_interpreter(self):
        lowered = self.lowered()
        host, groups = HostArguments(lowered), (GROUPS, 1, 1)
        self._compare_checker(Checker(lowered.function, groups), host.flat)
        previous = None
        for stage, function in stages(lowered.function, Options(split_grid=self.seed % 8 == 0)):
            if function is not previous:
                verify(function)
                placement = (0, 0, 0, *groups) if function.body.arguments[-1].name in grid.MEMBERS else ()
                self._compare(
                    f"the {stage} stage", host.arrays(Machine(function, groups).run([*host.flat, *placement]))
                )
            previous = function

    def _compare_checker(self, checker, arguments):
        try:
            checker.run(arguments)
            found = None
        except sk.KernelError as error:
            numbers = [word for word in error.message.replace(",", "").split() if word.lstrip("-").isdigit()]
            found = (*map(int, numbers[:1] + numbers[-2:]),) if error.message.startswith("bad index") else error.message
        if found != self.first_bad_index:
            raise self._mismatch("the checker", f"(index, bound, invocation) is {found}, not {self.first_bad_index}")

    def compare_driver(self, device):
        arguments = self.arguments()
        self.kernel(**arguments, groups=GROUPS, device=device)
        self._compare(device.name, arguments)

    def _compare(self, who, arrays):
        for name, expected in self.expected.items():
            found = arrays[name]
            wrong = np.argwhere((found != expected) & ((found == found) | (expected == expected)))
            if len(wrong):
                place = tuple(wrong[0].tolist())
                raise self._mismatch(who, f"{name}{list(place)} is {found[place]}, not {expected[place]}")

    def _mismatch(self, who, problem):
        return Mismatch(f"seed {self.seed}: {who} differs from Python: {problem}\n{generate(self.seed)}")
