"""Text to expressions, by recursive descent. Nothing is evaluated as code."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NoReturn

from onnxwright.dim.choice import broadcast, maximum, minimum
from onnxwright.dim.division import ceil_div, float32_div, floor_div, trunc_div
from onnxwright.dim.expr import MAX_BITS, Dim, Expr, anonymous, from_terms, symbol, terms
from onnxwright.errors import ExpressionError, LimitError, ShapeError

MAX_TEXT = 100_000
MAX_PARENTHESES = 100
_TOKEN = r"""[0-9]+|\??(?:"(?:[^"]|"")*"|'(?:[^']|'')*'|[^\W\d][\w.]*)|//|\S"""
_DIVISIONS: dict[str, Callable[..., Dim]] = {
    "CeilToInt": ceil_div,
    "TruncToInt": trunc_div,
    "Float32ToInt": float32_div,
}
_CHOICES: dict[str, Callable[..., Dim]] = {"min": minimum, "max": maximum, "broadcast": broadcast}
_FUNCTIONS = _DIVISIONS | _CHOICES


def parse(text: str, known_names: Iterable[str | Expr] = ()) -> Dim:
    """Read a formula. A name that is no identifier goes in quotes, unless it is known and is the whole text.

    `known_names` may hold symbols too, which is how a name comes to mean a symbol with bounds of its own.
    """
    if len(text) > MAX_TEXT:
        raise LimitError(f"a dimension expression is longer than {MAX_TEXT} characters")
    known = [name if isinstance(name, Expr) else symbol(name) for name in known_names]
    by_name = {(item.op == "anonymous", item.name): item for item in known}
    for name in (text, text.strip()):
        if (False, name) in by_name:
            return by_name[False, name]
    return _Parser(text, by_name).whole()


class _Parser:
    def __init__(self, text: str, known: dict[tuple[bool, str], Expr]) -> None:
        self.text, self.known = text, known
        self.tokens: list[str] = ["", *reversed(re.findall(_TOKEN, text))]
        """A stack: the next token is last, and "" is the end of the text."""
        self.depth = 0

    def whole(self) -> Dim:
        try:
            result = self._sum()
            self._expect("", "an operator")
        except (ExpressionError, ShapeError) as error:
            excerpt = self.text if len(self.text) <= 80 else self.text[:77] + "..."
            raise ExpressionError(f"cannot read {excerpt!r}: {error}") from None
        return result

    def _fail(self, wanted: str) -> NoReturn:
        token = self.tokens[-1]
        hint = "; write // or CeilToInt(a,b) to divide" if token == "/" else ""
        if token[:1].isalpha():
            hint = "; put a name that has spaces in quotes"
        raise ExpressionError(f"expected {wanted}, found {repr(token[:40]) if token else 'the end'}{hint}")

    def _accept(self, *choices: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in choices else None

    def _expect(self, token: str, wanted: str) -> None:
        if self._accept(token) is None:
            self._fail(wanted)

    def _sum(self) -> Dim:
        self.depth += 1
        if self.depth > MAX_PARENTHESES:
            raise LimitError(f"a dimension expression has more than {MAX_PARENTHESES} levels of parentheses")
        addends = list(terms(self._product()))
        while sign := self._accept("+", "-"):
            addends += [(factors, scale if sign == "+" else -scale) for factors, scale in terms(self._product())]
        self.depth -= 1
        return from_terms(addends)

    def _product(self) -> Dim:
        result = self._signed()
        while operator := self._accept("*", "//", "%"):
            right = self._signed()
            if operator == "*":
                result = result * right
            else:
                quotient = floor_div(result, right)
                result = quotient if operator == "//" else result - quotient * right
            if isinstance(result, int) and result.bit_length() > MAX_BITS:
                raise LimitError(f"a dimension expression has values of more than {MAX_BITS} bits")
        return result

    def _signed(self) -> Dim:
        is_negated = False
        while sign := self._accept("+", "-"):
            is_negated ^= sign == "-"
        result = self._primary()
        return -result if is_negated else result

    def _primary(self) -> Dim:
        if self._accept("("):
            result = self._sum()
            self._expect(")", "')'")
            return result
        token = self.tokens[-1]
        if token.isascii() and token.isdigit():
            if len(token) > MAX_BITS // 3:
                raise LimitError(f"a dimension expression has values of more than {MAX_BITS} bits")
            return int(self.tokens.pop())
        is_anonymous, name = token.startswith("?"), token.removeprefix("?")
        if len(name) > 1 and name[0] in "\"'":
            name = name[1:-1].replace(name[0] * 2, name[0])
        elif not name[:1].isidentifier():
            self._fail("a name, a number or '('")
        self.tokens.pop()
        if self._accept("("):
            return self._call(token)
        return self.known.get((is_anonymous, name)) or (anonymous if is_anonymous else symbol)(name)

    def _call(self, name: str) -> Dim:
        if name not in _FUNCTIONS:
            raise ExpressionError(f"{name[:40]!r} is none of the functions {', '.join(_FUNCTIONS)}")
        arguments = [self._sum()]
        while self._accept(","):
            arguments.append(self._sum())
        self._expect(")", "',' or ')'")
        if name in _DIVISIONS and len(arguments) != 2:
            raise ExpressionError(f"{name} takes 2 arguments, not {len(arguments)}")
        return _FUNCTIONS[name](*arguments)
