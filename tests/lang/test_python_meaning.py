"""Each `case_` helper must give on the device what it gives as plain Python."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from lang.support import assert_like_python, helpers_in

from spvkit import lang as sl

pytestmark = pytest.mark.device

PRIMES = (2, 3, 5, 7)
STENCIL = np.array([[0.25, 0.5], [1.5, 2]])
WEIGHTS = {"low": 1, "high": 10}


class Span(NamedTuple):
    start: int
    stop: int = 9


@sl.func
def first_factor(n):
    for candidate in range(2, n):
        if n % candidate == 0:
            return candidate
    return n


@sl.func
def both_ways(n, step=2, *more, scale=1):
    if n < 0:
        return -n, sum(more)
    return n * scale, step


scaled = partial(both_ways, scale=3)


@sl.func
def power(base, exponent):
    return 1 if exponent == 0 else base * power(base, exponent - 1)


@sl.func
def case_elif_chain(n):
    if n < 0:
        kind = 1
    elif n == 0:
        return 77
    elif n % 2:
        kind = 2
    else:
        kind = 3
    return kind * 10


@sl.func
def case_break_and_continue(n):
    total = 0
    for i in range(20):
        if i % 3 == 0:
            continue
        if i > n:
            break
        total += i
    return total * 100 + i


@sl.func
def case_for_else(n):
    for i in range(2, n):
        if n % i == 0:
            found = i
            break
    else:
        found = -1
    return found


@sl.func
def case_else_reads_what_each_turn_assigns(n):
    for i in range(4):
        square = i * i
        if square > n:
            break
    else:
        square += 100
    for prime in PRIMES:
        rest = n % prime
        if rest == 0:
            break
    else:
        rest = -rest
    return square + rest


@sl.func
def case_while_else(n):
    steps = 0
    while n > 0:
        n -= 3
        steps += 1
        if n == 4:
            break
    else:
        steps += 100
    return steps


@sl.func
def case_else_leaves_the_outer_loop(n):
    total = 0
    for i in range(6):
        for j in range(i):
            if i * j == n:
                break
            total += 1
        else:
            if i == 4:
                break
            continue
        total += 50
    return total


@sl.func
def case_return_from_nested_loops(n):
    for i in range(5):
        j = 0
        while j < 5:
            if i * j == n:
                return 10 * i + j
            j += 1
            if j == 2:
                continue
            n -= i == 4
    return -n


@sl.func
def case_endless_loop(n):
    steps = 0
    while True:
        if n <= 1:
            return steps
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1


@sl.func
def case_assigned_before_each_break(n):
    while True:
        n += 3
        if n % 7 == 0:
            result = (n, 1)
            break
        if n > 15:
            result = (-n, 2)
            break
    return result[0] * result[1]


@sl.func
def case_do_while(n):
    while True:
        half = n // 2
        n -= 5
        if n < 0:
            break
    return half


@sl.func
def case_helper_returns_inside_a_loop(n):
    total = 0
    for k in range(n):
        total += first_factor(k)
        if total > 40:
            break
    return total


@sl.func
def case_unrolled_loop_with_exits(n):
    total = 0
    for position, prime in enumerate(PRIMES):
        if n % prime == 0:
            continue
        if n < prime:
            break
        if n == 11 and position == 2:
            return -5
        total += prime
    else:
        total += 1000
    return total


@sl.func
def case_device_loop_in_unrolled_loop(n):
    total = 0
    for prime in PRIMES:
        for k in range(n):
            if k == prime:
                break
            if total > 14:
                return total + 500
            total += k
    return total


@sl.func
def case_ranges(n):
    total = 0
    for i in range(n, -4, -3):
        total = total * 3 + i
    for i in range(-2, n, 4):
        total += i
    for i in range(3, 9, n if n else 1):
        total += 7 * i
    for i in range(n, -n, -n if n else 5):
        total += i + 1
    for _ in range(5, 5):
        total += 1
    return total


@sl.func
def case_ranges_at_the_limits(n):
    turns = 0
    for _ in range(2**31 - 30 + n, 2**31 - 1, 7):
        turns += 1
    for _ in range(-(2**31) + 30 + n, 2**31 - 1, 2**30):
        turns += 10
    for _ in range(2**31 - 1, -(2**31) + 30 + n, -(2**30)):
        turns += 100
    return turns


@sl.func
def case_bounds_are_evaluated_once(n):
    turns = 0
    for i in range(n):
        n -= 1
        i += 10
        turns += i
    return turns


@sl.func
def case_loop_variable_survives(n):
    i = -7
    for i in range(n):  # noqa: B007
        pass
    return i


@sl.func
def case_reversed_enumerate_zip(n):
    total = 0
    for position, i in enumerate(reversed(range(1, n, 2)), 3):
        total += position * i
    for a, b in zip(range(n), range(20, 0, -3)):  # noqa: B905
        total += a * b
    for k in reversed(range(4)):
        total = 2 * total + PRIMES[k]
    return total


@sl.func
def case_short_circuit_values(n):
    return (n and 5) + 10 * (n % 3 or 7) + 100 * (n > 3 and n % 2 or 4) + (not n)  # noqa: RUF021


@sl.func
def case_chained_comparisons(n):
    return (
        (0 <= n < 5) + 2 * (n != 3 != n - 1) + 4 * (-3 < n <= 2 * n < 30) + 8 * (n in PRIMES) + 16 * (n not in [0, 1])
    )


@sl.func
def case_tuple_comparisons(n):
    return ((n % 2, n % 3) == (0, 1)) + 2 * ((n, 1) != (4, 1)) + 4 * ((n // 4, n % 4) in ((0, 1), (2, 2)))


@sl.func
def case_tuples(n):
    a, b = 0, 1
    pair = (0, (1, 2))
    for _ in range(n):
        a, b = b, a + b
        pair = (pair[1][0], (pair[1][1], pair[0] + 1))
    first, (second, third) = pair
    head, *middle, tail = a, first, second, third
    return head + 3 * sum(middle) + tail + len(middle)


@sl.func
def case_named_tuples(n):
    span = Span(n)
    for _ in range(3):
        if span.start < span.stop:
            span = Span(start=span.start + 2, stop=span.stop - 1)
    return 100 * span.start + span[1]


@sl.func
def case_lists(n):
    sums = [0] * 3
    alias = sums
    for i in range(n):
        for k in (0, 1, 2):
            if i % 3 == k:
                sums[k] += i
    grid = [[n * r + c for c in range(2) if c != r] for r in range(3)]
    grid[2][-1] += alias[0]
    grid.append([7])
    alias += [n]
    return sums[1] + 10 * sums[2] + sum(sum(row) for row in grid) + max(sums) - min(*sums)


@sl.func
def case_list_changed_by_a_closure(n):
    state = [0, 1]

    def advance(step):
        state[0] += step * state[1]
        state[1] = -state[1]

    for i in range(n):
        if i != 2:
            advance(i)
    return state[0]


@sl.func
def case_closures_see_later_values(n):
    scale = 2
    times = lambda x, more=1: x * scale + more  # noqa: E731
    before = times(n)
    for _ in range(n % 4):
        scale += times(1, more=0)
    return before + times(3)


@sl.func
def case_helper_arguments(n):
    a, b = both_ways(n, 5, 1, 2, scale=3)
    c, d = both_ways(n=n - 3)
    return a + b * 10 + c * 100 + d + power(n, 3) + WEIGHTS["high"]


@sl.func
def case_a_name_is_used_again(n):
    t = (n, n)
    total = t[0]
    for i in range(3):
        t = i * n
        total += t
    return total


@sl.func
def case_integer_arithmetic(n):
    q, r = divmod(n, -4)
    return q * 7 + r + n // 3 + n % 5 + -n % 7 + abs(n) ** 2 + (n << 3) + (n >> 1) + (~n & 12 | n ^ 5) + (+n)


@sl.func
def case_conversions(n):
    return int(n / 4) + round(n / 2) * 10 + bool(n) + int(float(n) * 1.5) + any([n > 9, n < -3]) + all((n, n - 1))


@sl.func
def case_int_becomes_float(n):
    total = 0
    for i in range(n):
        total += i / 2
    return int(total * 2)


@sl.func
def case_conditional_expressions(n):
    a, b = (n, 1) if n > 4 else (2, n) if n > 0 else (0, 0)
    return a * 10 + b


@sl.func
def case_tables(n):
    total, rows = 0, [(1, n), (3, 4)]
    for k in range(4):
        total += PRIMES[k] * rows[k % 2][k // 2] + int(STENCIL[k // 2, n % 2] * 4)
    a, b = rows[n % 2]
    return total + a * b


@sl.func
def case_library_functions(n):
    return operator.mul(scaled(n)[0], 2) + np.where(n > 2, np.square(n), np.clip(n, -1, 1))


@sl.func
def case_flags(n):
    seen = False
    count = 0
    for i in range(n):
        if seen and i % 2:
            count += 1
        seen = seen or i == 3
    return count + seen


CASES = helpers_in(globals(), "case_")


@pytest.mark.parametrize("name", CASES)
def test_like_python(name):
    assert_like_python(CASES[name])
