"""Attention in all its combinations, and a whole decoder as it is used: padded, with a cache, token by token."""

import random
from collections import Counter
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from notation import build
from support import op_types, random_feeds, run, session

from onnxwright import optimize
from onnxwright.testing import check_same_outputs

DECODER = Path(__file__).parent.parent / "models" / "llama.ts.onnx"


def random_attention(rng):
    """One formula, spelled by chance."""
    key_heads, has_cache, has_rotary = rng.choice([1, 2, 4]), rng.random() < 0.5, rng.random() < 0.5
    lines = ["x: float[b,s,6]", "angles: float[s,2]", "t = Concat(angles, angles, axis=1)"]
    for name, heads in (("q", 4), ("k", key_heads), ("v", key_heads)):
        lines += [f"w{name}: const float[6,{4 * heads}]", f"{name} = MatMul(x, w{name})"]
        lines.append(f"{name} = Transpose(Reshape({name}, [0, 0, {heads}, 4]), perm=[0, 2, 1, 3])")
        if has_rotary and name != "v":
            lines.append(f"low, high = Split({name}, split=[2, 2], axis=3)")
            lines.append(f"{name} = Add(Mul({name}, Cos(t)), Mul(Concat(Neg(high), low, axis=3), Sin(t)))")
        if has_cache and name != "q":
            lines += [f"p{name}: float[b,{heads},past,4]", f"{name} = y{name} = Concat(p{name}, {name}, axis=2)"]
        times = 4 // heads
        repeats = [
            f"Gather({name}, {[head // times for head in range(4)]}, axis=1)",
            f"Reshape(Expand(Unsqueeze({name}, axes=[2]), [{times}, 1, 1]), [0, 4, -1, 4])",
            f"Reshape(Tile(Unsqueeze({name}, axes=[2]), [1, 1, {times}, 1, 1]), [0, 4, -1, 4])",
        ]
        if times > 1:
            lines.append(f"{name} = {rng.choice(repeats)}")
    lines.append("k = Transpose(k, perm=[0, 1, 3, 2])")
    lines.append("p = " + rng.choice(["Div(MatMul(q, k), 4)", "MatMul(Mul(q, 0.5), Mul(k, 0.5))"]))
    if rng.random() < 0.8:
        lines += ["seen: bool[b,1,s,1]" if has_cache else f"seen: bool[{rng.choice(['b,1,1,s', 's,s', 'b,4,s,s'])}]"]
        fill = rng.choice(["-3.4028235e38", "-1e30"])
        lines.append(f"p = Add(p, Where(seen, float(0), float({fill})))")
    lines.append("w = Softmax(p)")
    if rng.random() < 0.3:
        lines.append("w = Where(IsNaN(w), 0, w)")
    return "\n".join([*lines, "y = Reshape(Transpose(MatMul(w, v), perm=[0, 2, 1, 3]), [0, 0, 16])"])


@pytest.mark.parametrize("seed", range(30))
def test_any_spelling_is_one_node(seed):
    source = build(random_attention(random.Random(seed)))
    square = ["s == x[1]"]  # A mask may repeat the name, which is then no promise.
    plain = optimize(source, assume=square).to_onnx()
    check_same_outputs(source, plain, (0, 1, 3))
    for start in (source, plain):
        fused = optimize(start, opset=23, assume=square).to_onnx()
        check_same_outputs(source, fused, (1, 3))
        counts = Counter(op_types(fused))
        assert (counts["Attention"], counts["Softmax"], counts["Neg"]) == (1, 0, 0)
        assert start is plain or not counts["Transpose"]
        assert [record.pattern_name for record in optimize(fused, opset=23, assume=square).rewrites] == ["fix_inputs"]


def test_keras_attention_is_one_node():
    source = build(
        "q: float[b,s,2,4]\nk: float[b,t,2,4]\nv: float[b,t,2,3]\nmask: float[b,1,1,t]\n"
        "w = Softmax(Add(Einsum(k, Mul(q, 0.5), equation='aecd,abcd->acbe'), mask))\n"
        "y = Einsum(w, v, equation='acbe,aecd->abcd')"
    )
    fused = optimize(source, opset=23).to_onnx()
    assert "Attention" in op_types(fused)
    assert not {"Einsum", "Transpose", "Softmax"} & set(op_types(fused))
    check_same_outputs(source, fused, (1, 3))


@pytest.mark.parametrize("type_name", ["float", "float16"])
def test_a_row_of_the_lowest_number_is_not_zeroed(type_name):
    source = build(
        "q: T[1,2,2,4]\nv: T[1,2,2,4]\nmask: T[2,2]\n"
        "y = MatMul(Softmax(Add(MatMul(q, Transpose(q, perm=[0, 1, 3, 2])), mask)), v)",
        23,
        type_name,
    )
    fused, feeds = optimize(source, opset=23).to_onnx(), random_feeds(source)
    feeds["mask"][0] = np.finfo(feeds["mask"].dtype).min
    assert "Attention" in op_types(fused)
    np.testing.assert_allclose(run(fused, feeds)[0], run(source, feeds)[0], atol=2e-2)


HIDING = """
raw: float[2,3,4]
past: float[2,2,1,2]
added: float[3,3]
seen: bool[3,3]
gain: const float[4]
wq: const float[4,4]
wk: const float[4,4]
wv: const float[4,4]
x = LayerNormalization(raw, gain)
q = Transpose(Reshape(MatMul(x, wq), [2, 3, 2, 2]), perm=[0, 2, 1, 3])
k = Transpose(Reshape(MatMul(x, wk), [2, 3, 2, 2]), perm=[0, 2, 1, 3])
v = Transpose(Reshape(MatMul(x, wv), [2, 3, 2, 2]), perm=[0, 2, 1, 3])
p = MatMul(q, Transpose(k, perm=[0, 1, 3, 2]))
w = Softmax(Where(seen, p, float(-inf)))
y = MatMul(Where(IsNaN(w), 0, w), v)
"""
ONLY_GUARD = ("Where(seen, p, float(-inf))", "p")
CACHED_KEY = ("p = ", "k = Concat(past, Slice(k, starts=[1], ends=[3], axes=[2]), axis=2)\np = ")
UNNORMALIZED = ("LayerNormalization(raw, gain)", "raw")
MIXED_BATCH = ("p = ", "k = Transpose(k, perm=[1, 0, 2, 3])\np = ")


@pytest.mark.parametrize(
    ("changes", "left"),
    [
        ([], set()),
        ([ONLY_GUARD], set()),
        ([("Where(seen, p, float(-inf))", "Add(p, added)")], {"IsNaN"}),
        *[([ONLY_GUARD, change], {"IsNaN"}) for change in (CACHED_KEY, UNNORMALIZED, MIXED_BATCH)],
        *[([change], {"Softmax", "IsNaN"}) for change in (CACHED_KEY, UNNORMALIZED, MIXED_BATCH)],
    ],
)
def test_what_hides_nan_goes_only_where_it_is_idle(changes, left):
    text = HIDING
    for change in changes:
        text = text.replace(*change)
    source = build(text, 23)
    fused = optimize(source, opset=23).to_onnx()
    assert {"Softmax", "IsNaN"} & set(op_types(fused)) == left
    before, after = session(source), session(fused)
    for name, number in product(("raw", "past", "added"), (np.nan, np.inf, -np.inf, 1e18, 1e25)):
        feeds = random_feeds(source)
        feeds[name].flat[1] = number
        np.testing.assert_allclose(after.run(None, feeds)[0], before.run(None, feeds)[0], 1e-4, 1e-4)


def generate(model, steps):
    """Logits and tokens of greedy generation, for two prompts of which one is padded on the left."""
    runner = session(model)
    tokens, mask = np.array([[0, 0, 5, 9], [3, 1, 4, 1]]), np.array([[0, 0, 1, 1], [1, 1, 1, 1]])
    past = {v.name: np.zeros((2, v.shape[1], 0, v.shape[3]), np.float32) for v in runner.get_inputs()[2:]}
    for _ in range(steps):
        logits, *present = runner.run(None, {"input_ids": tokens, "attention_mask": mask, **past})
        tokens, mask = logits[:, -1:].argmax(-1), np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        past = dict(zip(past, present))
        yield logits, tokens


@cache
def expected_generation():
    return list(generate(DECODER, 50))


@pytest.mark.parametrize("opsets", [[None], [23], [None, 23]])
def test_a_decoder_generates_the_same_tokens(opsets):
    model = DECODER
    for opset in opsets:
        result = optimize(model, opset=opset)
        model = result.to_onnx()
    counts = Counter(op_types(model))
    if opset is None:
        assert [record.pattern_name for record in result.rewrites].count("GroupQueries") == counts["Softmax"] > 0
    else:
        assert counts["RotaryEmbedding"] >= counts["Attention"] == counts["RMSNormalization"] // 2 > 0
        assert not counts["Softmax"] + counts["Tile"] + counts["Neg"]
    for (logits, tokens), (wanted_logits, wanted) in zip(generate(model, 50), expected_generation(), strict=True):
        np.testing.assert_allclose(logits, wanted_logits, atol=1e-4)
        np.testing.assert_array_equal(tokens, wanted)
