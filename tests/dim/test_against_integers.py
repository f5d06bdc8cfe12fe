"""Random formulas, computed once with expressions and once with plain integers."""

import itertools
import operator
import random
from fractions import Fraction
from math import ceil, trunc

import pytest

from onnxwright import dim
from onnxwright.errors import ExpressionError, LimitError

SEEDS = range(8)
SYMBOLS = {"a": dim.symbol("a"), "b c": dim.symbol("b c"), "n": dim.symbol("n", 1, 12), "v": dim.symbol("v", None)}
CHOICES = {"a": [0, 1, 2, 3, 7, 30, 1001], "b c": [0, 1, 2, 5, 16], "n": [1, 2, 5, 12], "v": [-9, -2, -1, 0, 1, 6]}
POINTS = [dict(zip(CHOICES, values)) for values in itertools.product(*CHOICES.values())]


def plain_broadcast(a, b):
    if min(a, b) < 0 or (a != b and 1 not in (a, b)):
        raise ArithmeticError
    return b if a == 1 else a


OPERATIONS = [
    *[(function, function) for function in (operator.add, operator.sub, operator.floordiv) * 2],
    (operator.mul, operator.mul),
    (operator.mod, operator.mod),
    (dim.ceil_div, lambda a, b: ceil(Fraction(a, b))),
    (dim.trunc_div, lambda a, b: trunc(Fraction(a, b))),
    (dim.minimum, min),
    (dim.maximum, max),
    (dim.broadcast, plain_broadcast),
]


def formulas(rng, points, count=14):
    """Pairs of an expression and its value at each point (None where it has none), built on each other."""
    pool = [(SYMBOLS[name], [point[name] for point in points]) for name in rng.sample(list(SYMBOLS), rng.randint(1, 3))]
    for _ in range(count):
        constant = rng.choice([-3, -1, 0, 1, 1, 2, 2, 2, 3, 4, 6, 7])
        operands = [rng.choice(pool), rng.choice(pool) if rng.random() < 0.5 else (constant, [constant] * len(points))]
        (a, left), (b, right) = operands if rng.random() < 0.85 else reversed(operands)
        symbolic, plain = rng.choice(OPERATIONS)
        values = [attempt(plain, x, y) for x, y in zip(left, right)]
        if any(value is not None for value in values) and all(abs(value or 0) < 2**60 for value in values):
            try:
                pool.append((symbolic(a, b), values))
            except LimitError:
                break
    return pool


def attempt(function, a, b):
    try:
        return None if a is None or b is None else function(a, b)
    except ArithmeticError:
        return None


def pools(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        points = rng.sample(POINTS, 16)
        yield rng, points, formulas(rng, points)


@pytest.mark.parametrize("seed", SEEDS)
def test_values_bounds_and_text(seed):
    for _, points, pool in pools(seed, 60):
        for expr, values in pool:
            low, high = dim.bounds(expr)
            for point, value in zip(points, values):
                if value is not None:
                    assert dim.evaluate(expr, point) == value, (expr, point)
                    assert low <= value <= high, (expr, point)
            assert dim.parse(str(expr), SYMBOLS.values()) == expr


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_proven_holds(seed):
    provers = {
        dim.prove_ge: operator.ge,
        dim.prove_gt: operator.gt,
        dim.prove_eq: operator.eq,
        dim.prove_ne: operator.ne,
    }
    proofs = 0
    for rng, _, pool in pools(seed, 40):
        for _ in range(15):
            (a, left), (b, right) = rng.choices(pool, k=2)
            for prove, holds in provers.items():
                if prove(a, b):
                    proofs += 1
                    assert all(attempt(holds, x, y) is not False for x, y in zip(left, right)), (prove, a, b)
    assert proofs > 200


@pytest.mark.parametrize("seed", SEEDS)
def test_substituting_in_steps_is_evaluating(seed):
    for rng, points, pool in pools(seed, 40):
        for expr, values in pool:
            point, value = rng.choice(list(zip(points, values)))
            if value is not None:
                result = expr
                for name in rng.sample(list(point), len(point)):
                    result = dim.substitute(result, {SYMBOLS[name]: point[name]})
                assert type(result) is int and result == value, (expr, point)


@pytest.mark.parametrize("seed", SEEDS)
def test_solutions_and_exact_quotients(seed):
    for rng, points, pool in pools(seed, 40):
        (a, left), (b, right) = rng.choices(pool, k=2)
        if b != 0:
            assert dim.exact_div(a * b, b) == a
            assert (quotient := dim.exact_div(a, b)) is None or quotient * b == a
        if solution := dim.solve(a, b):
            atom, value = solution
            assert not dim.contains(value, atom)
            for point, x, y in zip(points, left, right):
                if x is not None and y is not None:
                    assert (dim.evaluate(atom, point) == dim.evaluate(value, point)) == (x == y), (a, b)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_text_is_read_or_refused(seed):
    rng = random.Random(seed)
    pieces = [*"ab012+-*%(),?'\" ./²٣é\n\0", "//", "min(", "broadcast(", "CeilToInt(", "(a+1)", "*b", "+2", "//a"]
    read = 0
    for _ in range(2000):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 7)))
        try:
            expr = dim.parse(text)
        except ExpressionError as error:
            assert "\n" not in str(error)
        else:
            read += 1
            assert dim.parse(str(expr), dim.symbols(expr)) == expr
    assert read > 50
