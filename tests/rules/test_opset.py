"""Raising the opset: every operator version is accounted for, and results stay the same bit for bit."""

from collections import defaultdict
from itertools import pairwise

import onnx
import pytest
from notation import build
from support import op_types, parse, random_feeds, run

from onnxwright import GraphBuilder, optimize, replay
from onnxwright.errors import UsageError
from onnxwright.ops.schemas import NEWEST_OPSET, OLDEST_OPSET
from onnxwright.rules.opset.raising import can_raise, raise_opset
from onnxwright.rules.opset.upgrades import UPGRADES
from onnxwright.targets import find_target
from onnxwright.testing import check_same_outputs

# Versions that add a parameter whose default is the old behaviour, accept more, or only reword the description.
HARMLESS = """
Abs-13 Add-14 ArgMax-11 ArgMax-12 ArgMax-13 ArgMin-11 ArgMin-12 ArgMin-13 Attention-25 AveragePool-10 AveragePool-11
AveragePool-19 AveragePool-22 BatchNormalization-15 BitShift-28 Cast-13 Cast-19 Cast-9 CastLike-19
CausalConvWithState-29 Ceil-13 Clip-13 Concat-11 Constant-11 Constant-12 ConvTranspose-11 DepthToSpace-11
DepthToSpace-13 DequantizeLinear-13 DequantizeLinear-19 DequantizeLinear-21 DequantizeLinear-23 Div-14 Floor-13 GRU-14
Gather-11 Gather-13 GatherElements-13 GatherND-12 GatherND-13 GatherND-29 Gemm-11 Gemm-13 Gemm-29 Hardmax-11 LRN-13
LSTM-14 LinearAttention-29 LogSoftmax-11 Loop-11 Loop-13 Loop-16 LpPool-18 Max-8 MaxPool-10 MaxPool-12 MaxPool-22
MaxPool-8 Mean-8 MeanVarianceNormalization-13 MeanVarianceNormalization-29 Min-8 Mod-13 Mod-28 Mul-14
NegativeLogLikelihoodLoss-13 OneHot-11 OptionalGetElement-18 OptionalHasElement-18 Pad-13 Pad-18 Pad-19
QuantizeLinear-13 QuantizeLinear-19 QuantizeLinear-21 QuantizeLinear-23 QuantizeLinear-25 RNN-14 Range-27 ReduceL1-11
ReduceL1-13 ReduceL2-11 ReduceL2-13 ReduceLogSum-11 ReduceLogSum-13 ReduceLogSumExp-11 ReduceLogSumExp-13 ReduceMax-12
ReduceMax-13 ReduceMax-20 ReduceMean-11 ReduceMean-13 ReduceMin-12 ReduceMin-13 ReduceMin-20 ReduceProd-11 ReduceProd-13
ReduceSum-11 ReduceSumSquare-11 ReduceSumSquare-13 Reshape-14 Resize-18 Resize-19 ScatterElements-16 ScatterElements-18
ScatterElements-29 ScatterND-16 ScatterND-18 ScatterND-29 Shape-15 Slice-11 Slice-13 Softmax-11
SoftmaxCrossEntropyLoss-13 SpaceToDepth-28 Sub-14 Sum-8 TopK-11 Unsqueeze-11
"""


def _interface(schema):
    attributes = {name: (a.type, a.required, str(a.default_value)) for name, a in schema.attributes.items()}
    formals = [[formal.option for formal in side] for side in (schema.inputs, schema.outputs)]
    return attributes, formals, (schema.doc or "").split(), schema.deprecated


def _version_changes():
    by_name = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain:
            by_name[schema.name].append(schema)
    for schemas in by_name.values():
        yield from ((old, new) for old, new in pairwise(schemas) if OLDEST_OPSET < new.since_version <= NEWEST_OPSET)


def test_every_operator_version_is_classified():
    unclassified = []
    for old, new in _version_changes():
        if new.since_version in UPGRADES.get(new.name, [()])[0]:
            continue
        label = f"{new.name}-{new.since_version}"
        pairs = [*zip(old.inputs, new.inputs), *zip(old.outputs, new.outputs)]
        assert all(set(before.types) <= set(after.types) for before, after in pairs), f"{label} loses a type"
        before, after = _interface(old)[0], _interface(new)[0]
        assert all(name in after and after[name][2] == before[name][2] for name in before), f"{label} loses a default"
        if _interface(old) != _interface(new) and label not in HARMLESS.split():
            unclassified.append(label)
    assert not unclassified


def raised(source, opset):
    builder = GraphBuilder(source)
    raise_opset(builder, opset)
    result = builder.to_onnx()
    assert replay(source, builder.rewrites).SerializeToString() == result.graph.SerializeToString()
    assert [record.pattern_name for record in builder.rewrites].count("RaiseOpset") == 1
    assert builder.model.opset == opset
    return result


IMAGE = "x: float[1,2,5,6]\n"
CASES = {
    "moved": (
        7,
        "x: float[n,1,4]\ny = Unsqueeze(Squeeze(Slice(x, starts=[1], ends=[9], axes=[-1+3]), axes=[1]), axes=[0])",
    ),
    "top_k": (9, "x: float[2,5]\ny0, y1 = TopK(x, k=2)"),
    "reductions": (11, "x: float[2,3,4]\ny0 = ReduceSum(x, axes=[1])\ny1 = ReduceMax(x)\ny2 = ReduceL2(x, axes=[-1])"),
    "clip_pad": (7, "x: float[n,3]\ny = Pad(Clip(x, max=0.5), pads=[0, 1, 0, 2], value=1.5)"),
    "split_sizes": (11, "x: float[n,3]\ny0, y1 = Split(x, axis=1, split=[1, 2])"),
    "split_evenly": (11, "x: float[n,4]\ny0, y1 = Split(x, axis=1, outputs=2)\ny2, y3 = Split(x, outputs=2)"),
    "softmax": (11, "x: float[a,b,c]\ny0 = Softmax(x)\ny1 = LogSoftmax(x, axis=0)\ny2 = Softmax(x, axis=2)"),
    "softmax_of_ones": (9, "x: float[n,5,1,1]\ny = Softmax(x)"),
    "hardmax": (11, "x: float[2,3,4]\ny = Hardmax(x)"),
    "dropout": (7, "x: float[n,3]\ny = Dropout(x, ratio=0.25)"),
    "batch_norm": (7, IMAGE + "s: const+ float[2]\ny = BatchNormalization(x, s, s, s, s, spatial=1)"),
    "batch_norm_per_element": (
        7,
        "x: float[n,2,3]\ns: const+ float[2,3]\ny = BatchNormalization(x,s,s,s,s, spatial=0)",
    ),
    "upsample": (7, IMAGE + "y = Upsample(x, scales=[1., 1., 1.5, 3.])"),
    "upsample_linear": (9, IMAGE + "y = Upsample(x, float([1, 1, 2, 2.5]), mode='linear')"),
    "resize_down": (10, IMAGE + "y = Resize(x, float([1, 1, 0.6, 0.7]))"),
    "resize_both_ways": (10, IMAGE + "y = Resize(x, float([1, 1, 0.6, 1.7]))"),
    "resize_linear": (10, IMAGE + "y = Resize(x, float([1, 1, 0.6, 1.7]), mode='linear')"),
    "resize_tf": (
        11,
        IMAGE + "y = Resize(x, float([]), float([]), int64([1, 2, 10, 4]), nearest_mode='floor',"
        "coordinate_transformation_mode='tf_half_pixel_for_nn')",
    ),
    "scatter": (9, "x: float[2,3]\nu: float[2,1]\ny = Scatter(x, int64([[1], [0]]), u, axis=1)"),
    "one_hot": (9, "x: int64[n]\ny = OneHot(x, int64(4), float([0, 1]))"),
    "pools": (
        10,
        IMAGE + "k = {'kernel_shape': [3, 2], 'strides': [2, 3], 'pads': [1, 1, 0, 1], 'ceil_mode': 1}\n"
        "y0 = MaxPool(x, **k)\ny1 = AveragePool(x, count_include_pad=1, **k)\ny2 = AveragePool(x, **k)",
    ),
    "conv_transpose": (
        10,
        IMAGE + "w: const float[2,1,3,3]\ny = ConvTranspose(x, w, strides=[2,2], auto_pad='SAME_UPPER')",
    ),
    "roi_align": (10, IMAGE + "y = RoiAlign(x, float([[0, 1, 4, 3]]), int64([0]), output_height=2, output_width=2)"),
    "dft": (17, "x: float[1,4,8,1]\ny0 = DFT(x)\ny1 = DFT(x, axis=2)"),
    "grid_sample": (
        16,
        IMAGE + "g: const float[1,2,2,2]\ny0 = GridSample(x, g)\ny1 = GridSample(x, g, mode='bicubic')",
    ),
    "group_norm": (
        18,
        """main (float[2,6,3] x) => (float[2,6,3] y) <float[2] s = {0.5, 2}, float[2] b = {1, -3}> {
            y = GroupNormalization<num_groups=2>(x, s, b)
        }""",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_results_stay_in_every_opset(name):
    opset, text = CASES[name]
    source = build(text, opset)
    highest = highest_opset(source)
    assert highest == (21 if name == "roi_align" else 23)
    for later in {9, 10, 11, 12, 13, 14, 18, 21, highest}.intersection(range(opset + 1, highest + 1)):
        check_same_outputs(source, raised(source, later), (0, 1, 2), exact=name not in ("pools", "group_norm"))


def test_subgraphs_are_raised_and_dead_nodes_go():
    source = parse(
        """main (float[2,3,4] x, bool c) => (float[2,3,4] y) {
            dropped, mask = Dropout(x)
            unread = Identity(mask)
            outer = Clip<min=0.0>(x)
            y = If(c) <
                then_branch = a () => (float[2,3,4] p) { p = Softmax(outer) idle = Unsqueeze<axes=[0]>(x) },
                else_branch = b () => (float[2,3,4] q) { q = Clip<max=0.5>(outer) }>
        }""",
        opset=10,
        ir_version=5,
    )
    result = raised(source, 18)
    assert not {"Dropout", "Unsqueeze"} & set(op_types(result))
    check_same_outputs(source, result, exact=True)


def test_weights_of_ir_3_stay_constants():
    source = parse(
        "main (float[2] x, float[2] w = {1, 2}) => (float[2] y) { s = Add(x, w) y = Clip<min=0.0>(s) }", 7, 3
    )
    result = raised(source, 13)
    assert result.ir_version == 7
    assert [value.name for value in result.graph.input] == ["x"]
    check_same_outputs(source, result, exact=True)


@pytest.mark.parametrize(("body", "stays"), [("Relu(a)", True), ("ReduceMax<axes=[0]>(a)", False)])
def test_functions_are_inlined_only_if_they_must_change(body, stays):
    source = parse(f"""<ir_version: 8, opset_import: ["": 13, "local": 1]>
        main (float[1,3] x) => (float[1,3] y) {{ y = local.F(x) }}
        <domain: "local", opset_import: ["": 13]> F (a) => (b) {{ b = {body} }}""")
    result = raised(source, 21)
    assert bool(result.functions) == stays
    check_same_outputs(source, result, exact=True)


@pytest.mark.parametrize(
    ("opset", "nodes", "options", "message"),
    [
        (18, "y = Neg(x)", {"opset": 10}, "cannot be lowered"),
        (18, "y = Neg(x)", {"opset": 99}, "from 7 to"),
        (6, "y = Neg(x)", {"opset": 13}, "from 7 on"),
        (10, "d, m = Dropout(x) y = Where(m, d, x)", {"opset": 13}, "Dropout node 'd'.*mask"),
        (9, "y = ImageScaler(x)", {"opset": 13}, "ImageScaler node 'y'"),
        (9, "t = Clip<min=0.0>(x) y = Neg(t)", {"opset": 13, "keep": ["t"]}, "Clip node 't'.*kept"),
    ],
)
def test_what_is_in_the_way_is_named(opset, nodes, options, message):
    with pytest.raises(UsageError, match=message):
        optimize(parse(f"main (float[2] x) => (float[2] y) {{ {nodes} }}", opset), **options)


@pytest.mark.parametrize(
    "text", ["x: int64[2]\ny = Relu(x)", "x: double[2]\ny = Softplus(x)", "x: int32[2]\ny = PRelu(x, x)"]
)
def test_highest_opset_knows_what_only_runs_in_18(text):
    source = build(text, 18)
    check_same_outputs(source, source)
    assert highest_opset(source) == 18


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [("y = RandomNormalLike(x)", 21), ("y = Bernoulli(x)", 21), ("r = RandomNormalLike(x) y = Neg(x)", 23)],
)
def test_highest_opset_has_kernels(nodes, expected):
    source = parse(f"main (float[2] x) => (float[2] y) {{ {nodes} }}", 15)
    assert highest_opset(source) == expected
    assert run(raised(source, expected), random_feeds(source))[0].shape == (2,)


def highest_opset(source):
    """Up to 23, the last in which onnxruntime can run the model."""
    model, target = GraphBuilder(source).model, find_target("onnxruntime")
    return next((opset for opset in range(23, model.opset, -1) if can_raise(model, opset, target)), model.opset)
