"""The evidence for each pattern, from the files in examples/.

    == MergeTransposes opsets=11,18 types=float,int64 with=OtherPattern sizes=0,1,4
    the graph before, in the notation of tests/notation.py; lines that start with # are comments
    --
    the graph after, or `unchanged` for a near miss

The options may be left out; `with=all` runs the whole standard library, and `target=default` applies the limits of
all runtimes in place of onnxruntime's. Each example runs in onnxruntime, for each opset and type, after its pattern
alone, after the standard library, and bit for bit after `exact=True`.
"""

from itertools import product

import pytest
from notation import build, read_examples, render

from onnxwright import GraphBuilder, GraphOptimizer, optimize, replay
from onnxwright.api.rules import every_rule, standard_rules
from onnxwright.rewrite import Pattern
from onnxwright.targets import find_target
from onnxwright.testing import SIZES, check_same_outputs

EXAMPLES = list(read_examples())
RULES = {rule.name: rule for rule in every_rule()}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: f"{example.place}-{example.pattern}")
def test_example(example):
    others = example.listed("with", [])
    rules = [*(standard_rules() if others == ["all"] else map(RULES.get, others)), RULES[example.pattern]]
    target = find_target(example.options.get("target", "onnxruntime"))
    sizes = [int(size) for size in example.listed("sizes", SIZES)]
    for opset, type_name in product(example.listed("opsets", [18]), example.listed("types", ["float"])):
        source = build(example.before, int(opset), type_name)
        builder = GraphBuilder(source)
        records = GraphOptimizer(builder, rules, target=target).optimize()
        alone = builder.to_onnx()
        fired = any(record.pattern_name == example.pattern for record in records)
        assert (render(alone) if fired else "unchanged") == example.after, f"opset {opset}, {type_name}"
        assert replay(source, records).SerializeToString() == alone.graph.SerializeToString()

        full, exact = optimize(source).to_onnx(), optimize(source, exact=True).to_onnx()
        assert optimize(full).rewrites == []
        check_same_outputs(source, exact, sizes, exact=True)
        for result in {model.SerializeToString(): model for model in (alone, full) if model != exact}.values():
            check_same_outputs(source, result, sizes)


@pytest.mark.parametrize("name", [name for name, rule in RULES.items() if isinstance(rule, Pattern)])
def test_pattern_has_an_example_and_an_identity(name):
    assert any(example.pattern == name and example.after != "unchanged" for example in EXAMPLES)
    assert RULES[name].doc
