import copy
import gc
import os
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest

from onnxwright import dim
from onnxwright.dim import MAX_SIZE, anonymous, broadcast, ceil_div, maximum, minimum, parse, symbol, trunc_div
from onnxwright.dim.expr import MEMO_SIZE
from onnxwright.errors import ExpressionError, LimitError, ShapeError

a, b, c = map(symbol, "abc")
v = symbol("v", None)


@pytest.mark.parametrize(
    ("text", "simplified"),
    [
        ("c+b", "b+c"),
        ("(b+c+1)//2", "CeilToInt(b+c,2)"),
        ("b+c-CeilToInt(c+b,2)", "b+c-CeilToInt(b+c,2)"),
        ("(a+b)*(a-b)+b*b", "a*a"),
        ("CeilToInt((a-1)//2+1,2)//3", "(a+3)//12"),
        ("(a*b)//b", "a"),
        ("(a*b+b)//(a+1)", "b"),
        ("(6*a*b)//(4*b)", "(3*a)//2"),
        ("(2*a+1)//2", "a"),
        ("(a+b-1)//b", "CeilToInt(a,b)"),
        ("a%5+5*(a//5)", "a"),
        ("a%8%4", "a%4"),
        ("a%b%b", "a%b"),
        ("(a%4)//4", "0"),
        ("(7*((a+6)//7))//7", "CeilToInt(a,7)"),
        ("a+(7-a%7)%7", "7*CeilToInt(a,7)"),
        ("min(a+(7-a%7)%7,a)", "a"),
        ("min(min(a,9),4,a+1)", "min(a,4)"),
        ("max(a//2,a)", "a"),
        ("max(a-min(a,1),0)", "max(a-1,0)"),
        ("min(a,9)//2", "min(a//2,4)"),
        ("min(a,2147483647)", "min(a,2147483647)"),
        ("TruncToInt(a,2)", "a//2"),
        ("TruncToInt(a-1,2)", "max(CeilToInt(a,2)-1,0)"),
        ("TruncToInt(2*a-2*b,4)", "TruncToInt(a-b,2)"),
        ("broadcast(a,broadcast(b,a),1)", "broadcast(a,b)"),
        ("broadcast(0,1)", "0"),
        ("broadcast(a,3)", "3"),
        ("broadcast(a,2*b)", "2*b"),
        ("broadcast(a+b,min(a+b,512))", "a+b"),
        ("broadcast(a,CeilToInt(a,2))", "a"),
        ("broadcast(a,min(a,b))", "broadcast(a,min(a,b))"),  # 0 where a is 1 and b is 0
        ("broadcast(a,a//2)", "broadcast(a,a//2)"),
        ("-(a//2)", "-(a//2)"),
        ("""2*'batch size' + p2o.Dim.0 + ?x""", """2*"batch size"+"p2o.Dim.0"+?x"""),
    ],
)
def test_simplifies(text, simplified):
    assert str(parse(text)) == simplified


@pytest.mark.parametrize(
    ("large", "small"),
    [
        ("a", "min(a,4)"),
        ("a", "a//2"),
        ("a", "a//b"),
        ("b+c", "CeilToInt(b+c,2)"),
        ("CeilToInt(a,2)", "a//2"),
        ("b*CeilToInt(a,b)", "a"),
        ("b-1", "a%b"),
        ("min(a,b)", "min(a,b,c)"),
        ("a+b", "broadcast(a,b)"),
        ("a*(b+1)", "a//2"),
    ],
)
def test_proves_order_in_one_direction(large, small):
    assert dim.prove_ge(parse(large), parse(small))
    assert not dim.prove_ge(parse(small), parse(large))


def test_proves_equality_and_difference():
    assert dim.prove_eq(a // 2 + ceil_div(a, 2), a)
    assert dim.prove_eq(minimum(a, b) + maximum(a, b), a + b)
    assert dim.prove_ne(2 * a, 2 * b + 1)
    assert not dim.prove_ne(a, b) and not dim.prove_eq(a, b) and not dim.prove_gt(a, 0)
    assert not dim.prove_ge(broadcast(a, b), a)  # 1 with 0 gives 0
    assert dim.bounds(a % 7) == (0, 6)


def test_the_ends_of_int64_are_no_limit():
    for size in (a, a + b, a * b, a + 1):
        assert minimum(size, MAX_SIZE) is minimum(size, MAX_SIZE - 1) is size
        assert maximum(size - MAX_SIZE, -1) == -1
    assert minimum(v, MAX_SIZE) is maximum(v, -MAX_SIZE - 1) is v
    assert dim.evaluate(minimum(v, MAX_SIZE - 1), {"v": MAX_SIZE}) == MAX_SIZE - 1
    assert not dim.prove_ge(MAX_SIZE - 1, MAX_SIZE * minimum(a, 1))


@pytest.mark.parametrize(
    ("layer", "text"),
    [
        (lambda x: (x - 1) // 2 + 1, "CeilToInt(a,1048576)"),
        (lambda x: trunc_div(x - 1, 2) + 1, "max(CeilToInt(a,1048576)-1,0)+1"),
        (lambda x: maximum((x - 3) // 2 + 1, 0), "max((a+1)//1048576-1,0)"),
        (lambda x: maximum(x - minimum(x, 1), 0), "max(a-20,0)"),
        (lambda x: x + (7 - x % 7) % 7, "7*CeilToInt(a,7)"),
    ],
)
def test_deep_models_stay_readable(layer, text):
    size = a
    for _ in range(20):
        size = layer(size)
    assert str(size) == text
    for value in (0, 1, 5, 2**20, 2**23 + 5):
        expected = value
        for _ in range(20):
            expected = layer(expected)
        assert dim.evaluate(size, {"a": value}) == expected


@pytest.mark.parametrize("layer", [lambda x: x * x + 1, lambda x: b // (x + 1), lambda x: x * 2**500])
def test_growth_has_a_limit(layer):
    size = a
    with pytest.raises(LimitError):
        for _ in range(100):
            size = layer(size)


@pytest.mark.parametrize("text", ["(" * 5000 + "a", "9" * 5000, "a+" * 60000, "9999*" * 9999 + "1"], ids=len)
def test_text_has_a_limit(text):
    with pytest.raises(LimitError):
        parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found the end"),
        ("a/2", "write //"),
        ("batch size", "in quotes"),
        ("a%0", "divided by 0"),
        ("exec('1')", "none of the functions"),
        ("CeilToInt(a)", "takes 2 arguments"),
    ],
)
def test_bad_text_names_the_cause(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        parse(text)


def test_names_are_opaque():
    odd = symbol("past + 1")
    assert str(odd) == dim.symbol_name(odd) == "past + 1"
    assert parse("past + 1", ["past + 1"]) is odd
    assert str(odd - 1) == '"past + 1"-1'
    assert parse(str(symbol('it\'s "x"') + 1)) is symbol('it\'s "x"') + 1


def test_no_name_reaches_an_anonymous_symbol():
    unknown = anonymous("x")
    assert unknown is anonymous("x") and unknown not in (symbol("x"), symbol("?x"))
    assert dim.is_anonymous(a + unknown // 2) and not dim.is_anonymous(symbol("?x"))
    assert dim.symbol_name(unknown) is None
    assert dim.evaluate(unknown + a, {unknown: 2, "a": 1}) == 3
    with pytest.raises(ExpressionError, match=r"'\?x'"):
        dim.evaluate(unknown, {"x": 1, "?x": 1})


@pytest.mark.parametrize(
    ("values", "cause"),
    [({"a": 1}, "dimension 'b'"), ({"a": 1, "b": 0}, "b is 0"), ({"a": -1}, "not -1"), ({"a": 1.5}, "an integer")],
)
def test_evaluation_names_the_cause(values, cause):
    with pytest.raises(ExpressionError, match=cause):
        dim.evaluate(a // b, values)


def test_constants_that_do_not_broadcast():
    with pytest.raises(ShapeError, match="2 and 3"):
        broadcast(2, a, 3)


def test_solve_keeps_what_is_known():
    assert dim.solve(a + b, c) == (c, a + b)
    assert dim.solve(b, a) == (b, a)
    assert dim.solve(a, anonymous("x")) == (anonymous("x"), a)
    assert dim.solve(a, broadcast(a, b)) == (broadcast(a, b), a)
    assert dim.solve(4 * a, 12) == (a, 3)
    assert dim.solve(a * b, a * c) is dim.solve(2 * a, 3) is dim.solve(a, a) is None


def test_substitute():
    assert dim.substitute(a - b, {a: b, b: a}) is b - a
    assert dim.substitute(broadcast(a, b, c) + 1, {broadcast(a, b): a}) is broadcast(a, c) + 1


def test_numpy_integers_become_plain():
    assert np.int64(2) * a is a * np.int32(2) is a + a
    assert type(dim.product([np.int64(2), 3])) is type(minimum(np.int64(2), 3)) is int
    with pytest.raises(TypeError):
        a * 0.5
    with pytest.raises(TypeError):
        _ = a < b


def test_copies_are_the_expression_itself():
    expr = minimum(a // 2 + v, anonymous("x"))
    assert copy.copy(expr) is copy.deepcopy(expr) is pickle.loads(pickle.dumps(expr)) is expr
    with pytest.raises(AttributeError):
        expr.low = 1


def test_unused_expressions_are_freed():
    reference = weakref.ref(symbol("passing") + 1)
    for offset in range(MEMO_SIZE):
        _ = symbol("other") + offset
    gc.collect()
    assert reference() is None


def test_text_does_not_depend_on_the_process():
    text = "broadcast(z,y,x)*min(q,p,r+s)+max(z//3,y)"
    for seed, earlier in enumerate(("x+y+z+p+q", "q+p+z+y+x")):
        script = f"from onnxwright.dim import parse; kept = parse({earlier!r}); print(parse({text!r}))"
        environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
        assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == f"{parse(text)}\n"
