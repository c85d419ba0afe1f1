"""Index forms against Python's integers."""

import itertools
import random

import pytest

from spvkit.ir.affine import Division, Index, variable

NUMBERS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24)


def value_of(index, point):
    total = index.offset
    for atom, factor in index.terms:
        if isinstance(atom, Division):
            dividend = value_of(atom.dividend, point)
            assert dividend >= 0, "a device divides without sign"
            value = divmod(dividend, atom.divisor)[atom.is_remainder]
        else:
            value = point[atom.rank]
        assert atom.low <= value <= atom.high
        total += factor * value
    assert index.low <= total <= index.high
    return total


def random_index(chance, ranges, depth):
    """A form, and the same expression as a function of the variables' values."""
    if not depth:
        rank = chance.randrange(len(ranges))
        return variable(rank, ranges[rank][0], ranges[rank][-1]), lambda point: point[rank]
    index, f = random_index(chance, ranges, depth - 1)
    number, signed = chance.choice(NUMBERS), chance.choice(NUMBERS) * chance.choice((1, 1, -1, 0))
    quotient, remainder = index.divmod(number)
    match chance.randrange(7):
        case 0:
            return index.shifted(signed), lambda point: f(point) + signed
        case 1:
            return quotient, lambda point: f(point) // number
        case 2:
            return remainder, lambda point: f(point) % number
        case 3:
            return remainder.plus(quotient.times(number)), f
    other, g = random_index(chance, ranges, chance.randrange(depth))
    return index.times(signed).plus(other), lambda point: f(point) * signed + g(point)


def random_ranges(chance):
    lows = chance.choices((0, 0, 0, -5, 3), k=3)
    return [range(low, low + length) for low, length in zip(lows, chance.sample((1, 2, 4, 6, 50), 3), strict=True)]


def points(chance, ranges):
    corners = itertools.product(*((values[0], values[-1]) for values in ranges))
    return [*corners, *([chance.choice(values) for values in ranges] for _ in range(20))]


@pytest.mark.parametrize("seed", range(10))
def test_a_form_has_the_value_of_its_expression_and_stays_in_its_range(seed):
    chance = random.Random(seed)
    for _ in range(300):
        ranges = random_ranges(chance)
        index, function = random_index(chance, ranges, chance.randint(1, 6))
        for point in points(chance, ranges):
            assert value_of(index, point) == function(point)


def test_equal_expressions_have_one_form():
    row, column, flat = variable(0, 0, 99), variable(1, 0, 7), variable(2, 0, 999)
    address = row.times(8).plus(column)
    assert address == column.plus(row.times(8))
    assert address.plus(address.times(-1)) == Index()
    assert address.divmod(8) == (row, column)
    assert address.divmod(32)[0] == row.divmod(4)[0]
    assert flat.divmod(3)[0].divmod(5)[0] == flat.divmod(15)[0]
    assert flat.divmod(12)[1].divmod(4)[1] == flat.divmod(4)[1]
    assert flat.divmod(7)[0].times(7).plus(flat.divmod(7)[1]) == flat
