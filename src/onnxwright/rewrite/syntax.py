"""Reads the text of a match into terms. The text is parsed as a Python expression, and never evaluated."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, TypeAlias

from onnx import defs

from onnxwright.build.nodes import suggest
from onnxwright.errors import PatternError

WILDCARD = "_"

_LAST_ELLIPSIS = re.compile(r",\s*\.\.\.(?=\s*,?\s*\))")
_AS_KEYWORD = ", **..."
"""Python takes no plain argument after a keyword, so a closing `...` is read as this."""


@dataclass(frozen=True, slots=True)
class Variable:
    """`x`: any value, the same wherever the name stands."""

    name: str


@dataclass(frozen=True, slots=True)
class Literal:
    """`0.5`: a constant with one element, of exactly that value in its own type. Or an attribute's value."""

    value: Any


@dataclass(frozen=True, slots=True)
class NodeTerm:
    """`name := Op(inputs, *rest, ..., keyword=term)`: the first output of such a node."""

    ops: tuple[str, ...]
    inputs: tuple[Term, ...]
    keywords: dict[str, Variable | Literal] = field(default_factory=dict)
    rest: str | None = None
    is_open: bool = False
    """With `...`, other inputs and attributes may be anything. Without, they must be absent or at their defaults."""
    name: str | None = None


Term: TypeAlias = Variable | Literal | NodeTerm
Form: TypeAlias = tuple[NodeTerm, ...]
"""One way to match: a term for each root."""

_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow", ast.MatMult: "MatMul"}


def parse_forms(text: str) -> list[Form]:
    """Each choice among the alternatives (`a | b`) is a form of its own."""
    try:
        tree = ast.parse(f"({_LAST_ELLIPSIS.sub(_AS_KEYWORD, text)})", mode="eval").body
    except SyntaxError as error:
        raise PatternError(f"cannot read {text!r}: {error.msg}") from None
    forms = []
    for roots in product(*map(_terms, tree.elts if isinstance(tree, ast.Tuple) else [tree])):
        form = tuple(root for root in roots if isinstance(root, NodeTerm))
        if not form or len(form) < len(roots):
            raise PatternError(f"{text!r} must have an operator at each root")
        forms.append(form)
    return forms


def _terms(tree: ast.expr) -> list[Term]:
    match tree:
        case ast.Name(name):
            return [Variable(name)]
        case ast.Constant(int() | float()) | ast.UnaryOp(ast.USub(), ast.Constant()):
            return [Literal(ast.literal_eval(tree))]
        case ast.UnaryOp(ast.USub(), operand):
            return [NodeTerm(("Neg",), (term,)) for term in _terms(operand)]
        case ast.BinOp(left, ast.BitOr(), right):
            return _terms(left) + _terms(right)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return [NodeTerm((_OPERATORS[type(operator)],), pair) for pair in product(_terms(left), _terms(right))]
        case ast.NamedExpr(ast.Name(name), value):
            terms = _terms(value)
            if all(isinstance(term, NodeTerm) for term in terms):
                return [replace(term, name=name) for term in terms if isinstance(term, NodeTerm)]
        case ast.Call():
            return _calls(tree)
    raise _unreadable(tree)


def _calls(tree: ast.Call) -> list[Term]:
    inputs, rest, is_open = [], None, False
    for argument in tree.args:
        match argument:
            case ast.Constant(value) if value is ...:
                is_open = True
            case ast.Starred(ast.Name(name)) if rest is None:
                rest = name
            case _ if rest is None and not is_open:
                inputs.append(_terms(argument))
            case _:
                raise _unreadable(argument)
    named = [keyword for keyword in tree.keywords if ast.unparse(keyword) != "**..."]
    keywords = {keyword.arg or "": _keyword(keyword.value) for keyword in named}
    is_open |= len(named) < len(tree.keywords)
    return [NodeTerm(_ops(tree.func), choice, keywords, rest, is_open) for choice in product(*inputs)]


def _ops(tree: ast.expr) -> tuple[str, ...]:
    match tree:
        case ast.Name(op) if defs.has(op):
            return (op,)
        case ast.Name(op):
            known = (schema.name for schema in defs.get_all_schemas())
            raise PatternError(f"there is no operator {op!r}{suggest(op, known)}")
        case ast.Attribute(domain, op):
            return (f"{ast.unparse(domain)}::{op}",)
        case ast.BinOp(left, ast.BitOr(), right):
            return _ops(left) + _ops(right)
    raise _unreadable(tree)


def _keyword(tree: ast.expr) -> Variable | Literal:
    if isinstance(tree, ast.Name):
        return Variable(tree.id)
    try:
        value = ast.literal_eval(tree)
    except ValueError:
        raise _unreadable(tree) from None
    return Literal(tuple(value) if isinstance(value, list) else value)


def _unreadable(tree: ast.expr) -> PatternError:
    return PatternError(f"{ast.unparse(tree)!r} cannot stand there in a match")
