"""Patterns, which rewrite around one node, and passes, which look at a whole graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol, TypeAlias, runtime_checkable

from onnxwright.build import GraphBuilder
from onnxwright.errors import PatternError
from onnxwright.ir import Value
from onnxwright.rewrite.checks import CONTEXT, Check, Slots
from onnxwright.rewrite.matcher import Outline, Program
from onnxwright.rewrite.signature import is_ours, parameters
from onnxwright.rewrite.syntax import parse_forms

Outcome: TypeAlias = Value | Sequence[Value | None] | Mapping[Value, Value] | None
"""What replaces the root's first output; or each output of the roots, in order; or any values at all. None declines."""


class Stage(IntEnum):
    """Rules join in by stage, once the earlier ones have nothing left to do. In each, passes come before patterns."""

    OPSET = -1
    """For a pass that changes the opset. It runs once, after a first `PREPARE` and before the rest are chosen."""
    PREPARE = 0
    """For clean-up that needs no shapes, since they are not inferred yet."""
    MAIN = 1
    """The default for patterns."""
    LAYOUT = 2
    """The default for passes. The order of axes is chosen here."""
    LATE = 3
    """For forms that are compact or quick, but hide from other patterns what they would match."""
    TARGET = 4
    """For the rewrites that suit one runtime."""
    SETTLED = 5
    """Runs only in a round in which nothing else has changed, so it sees the finished graph."""


@runtime_checkable
class Pass(Protocol):
    """It may also have a `stage`, which is `Stage.LAYOUT` otherwise, and `rounds` as a pattern has."""

    @property
    def name(self) -> str: ...

    def run(self, builder: GraphBuilder) -> bool:
        """Commit any patches, and say whether there were some."""


@dataclass(eq=False)
class Pattern:
    """Make one with the `pattern` decorator, which explains the fields."""

    function: Callable[..., Outcome]
    name: str
    programs: list[Program]
    opset: int
    rounds: bool
    flips_zero: bool
    grows: bool
    stage: Stage
    checks: list[Check] = field(init=False)
    roots: frozenset[str] | None = field(init=False)
    """The operators that it can start from; None for any."""
    is_standard: bool = field(init=False)

    def __post_init__(self) -> None:
        self.checks = [self.link(program) for program in self.programs]
        forms = [program.form for program in self.programs if isinstance(program.form, tuple)]
        self.roots = frozenset(op for form in forms for op in form[0].ops) if len(forms) == len(self.programs) else None
        self.is_standard = is_ours(self.function)

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    def link(self, program: Program, on_check: Callable[[int], None] | None = None) -> Check:
        """Chain a program's checks. `on_check` hears the number of each as it is reached."""

        def check(slots: Slots) -> Any:
            return slots[CONTEXT].fire(self, program, slots)

        chain: Check = check
        for number, (_, make_check) in reversed(list(enumerate(program.checks))):
            chain = make_check(_announced(chain, number + 1, on_check) if on_check else chain)
        return chain

    def __repr__(self) -> str:
        return f"Pattern({self.name})"


Rule: TypeAlias = Pattern | Pass


def is_standard(rule: Rule) -> bool:
    """Whether it comes with onnxwright."""
    return rule.is_standard if isinstance(rule, Pattern) else is_ours(type(rule))


def stage_of(rule: Rule) -> Stage:
    return getattr(rule, "stage", Stage.LAYOUT)


def _announced(step: Check, number: int, on_check: Callable[[int], None]) -> Check:
    def announced(slots: Slots) -> Any:
        on_check(number)
        return step(slots)

    return announced


def pattern(
    *matches: str | Callable[[Outline], bool],
    name: str | None = None,
    opset: int = 0,
    rounds: bool = False,
    flips_zero: bool = False,
    shared: bool | tuple[str, ...] = False,
    grows: bool = False,
    stage: Stage = Stage.MAIN,
) -> Callable[[Callable[..., Outcome]], Pattern]:
    """Turn a function into a pattern. It is called with a `Draft` and the variables that it names.

    Args:
        matches: what to look for, tried in order. A function in place of a text picks roots by their outline.
        name: by default the function's, in camel case.
        opset: the lowest in which it applies.
        rounds: whether results may differ in any bit. It is then left out by `exact=True`, and declined where the
            result is soon rounded, compared or quantized.
        flips_zero: whether a float result of -0 may become 0, or the reverse. It is then declined with `exact=True`,
            and where the result is soon divided by.
        shared: whether inner values (or those named) may have other consumers, for which their nodes then stay.
        grows: whether it may add more weights than it frees.
        stage: when it joins in.
    """
    if len(matches) == 1 and callable(matches[0]) and len(inspect.signature(matches[0]).parameters) > 1:
        raise PatternError('a pattern needs its match, as in @pattern("Relu(Relu(x))")')

    def decorate(function: Callable[..., Outcome]) -> Pattern:
        title = name or "".join(word[:1].upper() + word[1:] for word in function.__name__.split("_"))
        try:
            wanted = parameters(function)
            programs = [
                Program(form, wanted, shared)
                for match in matches
                for form in (parse_forms(match) if isinstance(match, str) else [match])
            ]
            if not programs:
                raise PatternError("it needs a match")
        except PatternError as error:
            raise PatternError(f"pattern {title}: {error}") from None
        return Pattern(function, title, programs, opset, rounds, flips_zero, grows, stage)

    return decorate
