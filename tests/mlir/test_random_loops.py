"""Random loop nests against the CPU. Any loop that is wrongly made parallel, or tensor wrongly reused, shows here."""

import itertools
import random

import pytest
from mlir_oracle import arguments_for, assert_same, on_cpu, on_device

pytestmark = pytest.mark.device
SIZE = 16
MEMREF, TENSOR = f"memref<{SIZE}x{SIZE}xi32>", f"tensor<{SIZE}x{SIZE}xi32>"
TILE = "tensor<2x2xi32>"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"%v{number}" for number in itertools.count())
        self.lines = [f"%c{number} = arith.constant {number} : index" for number in range(5)]

    def value(self, text):
        self.lines.append(f"{(name := next(self.names))} = {text}")
        return name

    def index(self, counters):
        """At most 14. It is most often a plain counter, so that many nests have a loop that may be parallel."""
        a, b = (self.random.choice(counters) for _ in range(2))
        form = self.random.choice(["a"] * 4 + ["a * 2", "a + 1", "a * 2 + b", "a * 3 + b", "3 - a", "a mod 2", "1"])
        return self.value(f"affine.apply affine_map<(a, b) -> ({form})>({a}, {b})")

    def loop(self, carried=""):
        counter = next(self.names)
        return counter, f"scf.for {counter} = %c0 to %c{self.random.randint(2, 4)} step %c1 {carried} {{"

    def on_memrefs(self, counters):
        for _ in range(self.random.choice([1, 1, 2])):
            if len(counters) < self.random.randint(1, 3):
                counter, head = self.loop()
                self.lines.append(head)
                self.on_memrefs([*counters, counter])
                self.lines.append("}")
                continue
            place, other = (f"[{self.index(counters)}, {self.index(counters)}]" for _ in range(2))
            old = self.value(f"memref.load %a{place} : {MEMREF}")
            term = self.value(f"memref.load %{self.random.choice('abbb')}{other} : {MEMREF}")
            self.lines.append(f"memref.store {self.value(f'arith.subi {term}, {old} : i32')}, %a{place} : {MEMREF}")

    def on_tensors(self, counters, tensors):
        """Gives two tensors. Any earlier one may be read or updated again."""
        tensors = list(tensors)

        def pick():
            return self.random.choice([*tensors, *tensors[-2:] * 2])

        for _ in range(self.random.randint(1, 3)):
            kind = self.random.choice(
                ["loop", "if", "tile", "tile"][2 * (len(counters) > 2) :] if counters else ["loop"]
            )
            if kind == "tile":
                places = [f"[{self.index(counters)}, {self.index(counters)}] [2, 2] [1, 1]" for _ in range(2)]
                target = pick()
                x, y = (
                    self.value(f"tensor.extract_slice {source}{place} : {TENSOR} to {TILE}")
                    for source, place in zip((target, pick()), places, strict=True)
                )
                new = self.value(f"linalg.matmul ins({y}, {y} : {TILE}, {TILE}) outs({x} : {TILE}) -> {TILE}")
                into = self.random.choice([target, target, pick()]) + self.random.choice([places[0], *places])
                tensors.append(self.value(f"tensor.insert_slice {new} into {into} : {TILE} into {TENSOR}"))
                continue
            result, x, y = itertools.islice(self.names, 3)
            if kind == "loop":
                counter, head = self.loop(f"iter_args({x} = {pick()}, {y} = {pick()}) -> ({TENSOR}, {TENSOR})")
                bodies = [(head, [*counters, counter], [*tensors, x, y])]
            else:
                head = f"scf.if {self.value(f'arith.cmpi ne, {counters[-1]}, %c1 : index')} -> ({TENSOR}, {TENSOR}) {{"
                bodies = [(head, [*counters, counters[-1]], tensors), ("else {", [*counters, counters[-1]], tensors)]
            for number, (head, *scope) in enumerate(bodies):
                self.lines.append(head if number else f"{result}:2 = {head}")
                self.lines.append(f"scf.yield {self.on_tensors(*scope)} : {TENSOR}, {TENSOR} }}")
            tensors += [f"{result}#0", f"{result}#1"]
        return ", ".join(self.random.sample(tensors[-2:], 2))

    def function(self, name, type):
        if type == MEMREF:
            self.on_memrefs([])
            return f"func.func @{name}(%a: {type}, %b: {type}) {{\n" + "\n".join(self.lines) + "\nreturn }\n"
        end = f"\nreturn {self.on_tensors([], ['%a', '%b'])} : {type}, {type} }}\n"
        return f"func.func @{name}(%a: {type}, %b: {type}) -> ({type}, {type}) {{\n" + "\n".join(self.lines) + end


@pytest.mark.parametrize(("type", "count"), [(MEMREF, 10), (TENSOR, 3)], ids=["memrefs", "tensors"])
def test_random_loops(load, type, count):
    every = ((f"f{seed}", Writer(seed).function(f"f{seed}", type)) for seed in itertools.count())
    texts = dict(itertools.islice((pair for pair in every if pair[1].count("matmul") <= 4), count))
    arguments = arguments_for([type, type])
    expected = on_cpu("".join(texts.values()), dict.fromkeys(texts, arguments))
    for name, text in texts.items():
        assert_same(on_device(load(text, is_valid=False), arguments), expected[name])
