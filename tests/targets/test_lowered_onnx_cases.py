"""ONNX's operator tests pass when they are lowered, or are refused with the operator's name."""

from collections import Counter

import numpy as np
import pytest
from onnx_cases import all_cases, as_array, is_valid, runner_that_passes, with_constant_inputs
from support import op_types

from onnxwright import TargetError, optimize

TABLES = {
    # The table for a case's operator, and how many cases must at least come out lowered.
    "operator": ('without = ["{op}"]', 250),
    "opset": ("opset = 11", 350),
    "types": ('types = ["float32", "int32"]', 100),
    "rank": ("max_rank = 2", 100),
}
MOST_PER_OPERATOR = 8
NEED_DOUBLES = ("test_log1p_near_negative_one_float64",)


def single_node_cases():
    """With their sizes, axes and other integer parameters as constants, as exporters write them."""
    counts = Counter()
    for case in all_cases():
        graph, inputs = case.model.graph, case.data_sets[0][0]
        if len(graph.node) == 1 and not graph.node[0].domain and "expanded" not in case.name:
            counts[graph.node[0].op_type] += 1
            if counts[graph.node[0].op_type] > MOST_PER_OPERATOR:
                continue
            parameters = [x if is_parameter(x, value.name) else None for x, value in zip(inputs, graph.input)]
            yield case, with_constant_inputs(case.model, [None, *parameters[1:]])


def is_parameter(data, name):
    array = as_array(data)
    return array is not None and (array.dtype == np.int64 or name in ("scales", "value", "min", "max"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", TABLES)
def test_cases_pass_or_are_refused_by_name(kind, tmp_path):
    table, least = TABLES[kind]
    path, faults, lowered = tmp_path / "target.toml", [], 0
    for case, source in single_node_cases():
        op = source.graph.node[0].op_type
        path.write_text(table.format(op=op))
        try:
            result = optimize(source, target=path)
            if not any(record.pattern_name in ("LowerUnsupported", "LowerOpset") for record in result.rewrites):
                continue
            model = result.to_onnx()
            assert is_valid(model) or not is_valid(source), "invalid"
            assert kind != "operator" or op not in op_types(model)
            if runner_that_passes(source, case) and not (kind == "types" and case.name in NEED_DOUBLES):
                assert runner_that_passes(model, case), "wrong"
                lowered += 1
        except TargetError as error:
            if not any(name in str(error) for name in op_types(source)):
                faults.append(f"{case.name}: {error}")
        except Exception as error:
            faults.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    assert not faults, "\n".join(faults)
    assert lowered >= least
