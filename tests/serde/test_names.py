"""Names that something other than a node's inputs refers to."""

import numpy as np
import onnx
import pytest
from support import parse, run

from onnxwright import optimize, replay_log

HEADER = '<ir_version: 11, opset_import: ["" : 18, "my" : 1]>\n'


def optimized(source, tmp_path, **options):
    result = optimize(source, **options)
    model = result.to_onnx()
    onnx.checker.check_model(model)
    result.save_log(tmp_path / "log")
    assert replay_log(source, tmp_path / "log").to_onnx() == model
    assert optimize(model).rewrites == []
    return model


def interfaces(model):
    bodies = [attribute.g for node in model.graph.node for attribute in node.attribute if attribute.HasField("g")]
    return {body.name: (body.input[:], body.output[:]) for body in bodies}


def test_the_subgraphs_of_an_unknown_operator_keep_their_interfaces(tmp_path):
    source = parse(f"""{HEADER} g (float[b,s] ids) => (float[b,9] logits) {{
        hidden = Neg(ids)
        logits = my.Search<
            encoder = first (float[b,s] ids) => (float[b,9] logits, float[b,s] state) {{
                t = Sin(ids) logits = Identity(t) state = Cos(t) }},
            decoder = next (float[b,1] ids, float[b,s] state, float[b,4] hidden) => (float[b,9] logits) {{
                t = Add(ids, state) u = Mul(t, hidden) logits = Identity(u) }}
        >(ids, hidden) }}""")
    model = optimized(source, tmp_path)
    assert interfaces(model) == interfaces(source)
    decoder = model.graph.node[-1].attribute[1].g
    assert [(node.op_type, node.input[-1]) for node in decoder.node] == [("Add", "state"), ("Mul", "hidden")]


@pytest.mark.parametrize("outer", ["x", "t"])
def test_an_input_of_such_a_subgraph_hides_no_value_that_it_reads(tmp_path, outer):
    source = parse(f"""{HEADER} g (float[2] x) => (float[2] y) {{
        t = Sin(x) alias = Identity({outer})
        y = my.Apply<body = inner (float[2] {outer}) => (float[2] z) {{ z = Sub({outer}, alias) }}>(t) }}""")
    model = optimized(source, tmp_path)
    assert interfaces(model) == interfaces(source)
    own, captured = model.graph.node[-1].attribute[0].g.node[0].input
    assert own == outer != captured


def test_greedy_search_runs_as_before():
    """onnxruntime finds the inputs and outputs of the decoder by name."""
    cache = "float[2,b,1,%s,4]"
    source = parse(f"""<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>
        g (int32[b,s] input_ids, int32[1] max_length) => (int32[b,t] sequences) {{
            sequences = com.microsoft.GreedySearch<eos_token_id=3, pad_token_id=3, model_type=0,
                decoder = step (
                    int32[b,s] input_ids, int32[b,s] position_ids, int32[b,t] attention_mask, {cache % "p"} past_0
                ) => (float[b,s,4] logits, {cache % "t"} present_0)
                <float[4,4] table = {{0,9,0,0, 0,0,9,0, 9,0,0,0, 0,0,0,9}}, int64[2] axes = {{0,2}}> {{
                    rows = Gather(table, input_ids) logits = Identity(rows) item = Unsqueeze(rows, axes)
                    pair = Concat<axis=0>(item, item) present_0 = Concat<axis=3>(past_0, pair)
                }}>(input_ids, max_length) }}""")
    feeds = {"input_ids": np.int32([[0, 1]]), "max_length": np.int32([6])}
    assert run(optimize(source).to_onnx(), feeds)[0].tolist() == run(source, feeds)[0].tolist() == [[0, 1, 2, 0, 1, 2]]


def shard(node, *names):
    configuration = node.device_configurations.add(configuration_id="pair")
    for name in names:
        configuration.sharding_spec.add(tensor_name=name, device=[0, 1])


@pytest.mark.parametrize("in_function", [False, True])
def test_a_sharding_specification_follows_its_tensors(tmp_path, in_function):
    nodes = "{ t = Identity(x) p = MatMul(t, w) y = Identity(p) }"
    function = f'{{ y = my.F(x, w) }} <domain: "my", opset_import: ["" : 18]> F (x, w) => (y) {nodes}'
    source = parse(f"{HEADER} g (float[2,2] x, float[2,2] w) => (float[2,2] y) {function if in_function else nodes}")
    source.configuration.add(name="pair", num_devices=2)
    shard((source.functions[0] if in_function else source.graph).node[1], "t", "w", "p")
    (node,) = optimized(source, tmp_path).graph.node
    assert [spec.tensor_name for spec in node.device_configurations[0].sharding_spec] == ["x", "w", "y"]
