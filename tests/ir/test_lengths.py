"""Whatever is computed from lengths that vary is right for all the values that meet their scope's conditions."""

import itertools
import operator
import random

from spvkit.ir.affine import Index, Variable, variable
from spvkit.ir.lengths import Length, Scope, maximum, minimum, nonempty, surely, typical, value_of

ARITHMETIC = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, maximum, min
RELATIONS = {"ge": operator.ge, "eq": operator.eq, "ne": operator.ne}


def at(x, values):
    return x.at(values.__getitem__) if type(x) is Length else x


def admits(scope, values):
    atoms = ((at(scope.length({(atom,): 1}), values), ends) for atom, ends in scope.ranges.items())
    holds = (RELATIONS[relation](at(length, values), 0) for (relation, _), length in scope.conditions.items())
    return all(low <= value <= high for value, (low, high) in atoms) and all(holds)


def computed(seed, a, b):
    """Numbers and truth values."""
    rng, numbers, truths = random.Random(seed), [a, b, 1, 2, 4, 12], []
    for _ in range(6):
        x, y, function = rng.choice(numbers[:2] + numbers[6:]), rng.choice(numbers), rng.choice(ARITHMETIC)
        numbers.append(function(x, y) if function not in (operator.floordiv, operator.mod) or y > 0 else x)
    for _ in range(2):
        truths.append(rng.choice((operator.lt, operator.ge, operator.eq))(rng.choice(numbers), rng.choice(numbers)))
    return numbers, truths


def test_arithmetic_and_comparisons_hold_wherever_the_conditions_do():
    served = 0
    for seed in range(60):
        scope, rng = Scope(), random.Random(seed)
        a, b = (scope.symbol(name, None, rng.randint(0, 9)) for name in "ab")
        assert a >= 0
        numbers, truths = computed(seed, a, b)
        proved = [(x, y) for x, y in itertools.permutations(numbers[5:], 2) if surely(x, y)]
        assert admits(scope, [value_of(a), value_of(b)])
        for values in itertools.product(range(-1, 10), repeat=2):
            if admits(scope, values):
                served += 1
                assert ([at(x, values) for x in numbers], truths) == computed(seed, *values), (seed, values)
                assert all(at(x, values) <= at(y, values) for x, y in proved), (seed, values)
    assert served > 1000


def test_what_is_proved_of_nonempty_arrays_holds_for_them_and_does_not_leak():
    def made(rng, numbers):
        for _ in range(5):
            function = rng.choice((operator.add, operator.sub, operator.mul, maximum, minimum))
            numbers.append(function(rng.choice(numbers[:2] + numbers[4:]), rng.choice(numbers)))
        return numbers

    def proved(numbers):
        return [(x, y) for x, y in itertools.permutations(numbers, 2) if surely(x, y)]

    gained = 0
    for seed in range(40):
        scope = Scope(is_universal=True)
        a, b = scope.symbol("a", None, 5), scope.symbol("b", None, 7)
        assert a >= 0 and b >= 0
        numbers = made(random.Random(seed), [a, b, 1, 2])
        with nonempty([extent := maximum(numbers[-1], 0)]):
            inside = proved(numbers)
        outside = proved(numbers)
        gained += len(inside) > len(outside)
        for values in itertools.product(range(5), repeat=2):
            assert admits(scope, values)
            assert [at(x, values) for x in numbers] == made(random.Random(seed), [*values, 1, 2])
            assert all(at(x, values) <= at(y, values) for x, y in outside + inside * bool(at(extent, values))), seed
    assert gained > 5


def test_taking_the_value_fixes_it_and_a_typical_one_only_its_class():
    for use in range, float, hash, str, lambda n: [0] * n, lambda n: n in {3, 20}, lambda n: f"{n}":
        scope = Scope()
        use(scope.symbol("n", None, 20))
        assert [n for n in range(100) if admits(scope, [n])] == [20]
    scope = Scope()
    assert type(typical(scope.symbol("n", None, 20) * 3)) is int
    assert [n for n in range(100) if admits(scope, [n])] == list(range(9, 65))


def test_an_index_splits_by_a_length_with_no_division_and_no_condition():
    scope = Scope()
    n = scope.symbol("n", None, 3)
    assert n >= 2
    row, column = variable(0, 0, 8), variable(1, 0, n * 64 - 1)
    assert row.times(n * 64).plus(column).divmod(n * 64) == (row, column)
    assert all(admits(scope, [value]) for value in range(2, 600))
    assert Index(((Variable(1, 0, n * 64 - 1), 1),)) == column
