"""A case is a model with the options to optimize it with."""

from functools import cache
from random import Random
from typing import NamedTuple

import onnx
from notation import build

from fuzzing.habits import with_habits
from fuzzing.models import EXAMPLES, grown_model, varied_model
from fuzzing.options import choose_options, options_with_rules
from fuzzing.protos import opset_of
from fuzzing.selections import selecting_model
from onnxwright import optimize
from onnxwright.errors import TargetError, UsageError

_RULES = sorted({example.pattern for example in EXAMPLES})


class Case(NamedTuple):
    model: onnx.ModelProto
    options: dict
    seed: int = 0
    """For its inputs."""
    sizes: tuple = (3, 1, 2, 5)
    """Those that its open dimensions take. onnxruntime crashes on many empty inputs, so not every case gets them."""

    def __str__(self):
        return f"options = {self.options}\n{onnx.printer.to_text(self.model)}"


def random_case(seed):
    """Half are variations of examples, so a new pattern is tried as soon as it has one. None if no model came of it."""
    if seed % 2 == 0:
        return grown_case(seed) if seed % 8 else selecting_case(seed)
    rng = Random(seed)
    rule = rng.choice(_RULES)
    case = varied_case(rng.choice([example for example in EXAMPLES if example.pattern == rule]), seed)
    if case and rng.random() < 0.6:
        options = case.options | _options_that_fire(rule)
        if "opset" in options:
            options["opset"] = max(options["opset"], opset_of(case.model))
        case = case._replace(options=options)
    return case


@cache
def _options_that_fire(rule):
    return next((case.options for case in cases_that_fire(rule)), {})


def grown_case(seed):
    rng = Random(seed)
    return _case(rng, grown_model(rng))


def selecting_case(seed):
    rng = Random(seed)
    return _case(rng, selecting_model(rng))


def varied_case(example, seed):
    """It depends on no other example, so adding one leaves the other cases as they were."""
    rng = Random(f"{seed} {example.before}")
    return _case(rng, varied_model(rng, example))


def _case(rng, model):
    if model is None:
        return None
    model = with_habits(rng, model)
    case = Case(model, choose_options(rng, model), rng.getrandbits(32))
    return case._replace(sizes=(*case.sizes, 0)) if rng.random() < 0.8 else case


def cases_that_fire(rule):
    """The rule's examples as they are written, with options under which it fires."""
    for example in EXAMPLES:
        if example.pattern == rule and example.after != "unchanged":
            model = build(
                example.before, int(example.listed("opsets", [18])[-1]), example.listed("types", ["float"])[0]
            )
            for options in options_with_rules(model):
                # If another rule gets there first, it is left out.
                skipped, fired = [], fired_rules(model, options)
                while fired and rule not in fired and len(skipped) < 3:
                    skipped.append(next(name for name in fired if name not in skipped))
                    fired = fired_rules(model, options | {"skip": skipped})
                if rule in fired:
                    yield Case(model, options | ({"skip": skipped} if skipped else {}))


def fired_rules(model, options):
    """In the order of their first rewrites. Records that are no rule's, such as that of `dims`, are left out."""
    try:
        result = optimize(model, **options)
    except (TargetError, UsageError):
        return []
    return list(
        dict.fromkeys(record.pattern_name for record in result.rewrites if record.pattern_name in result.report)
    )
