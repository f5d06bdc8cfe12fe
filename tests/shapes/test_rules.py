"""The operators' rules against onnxruntime, at sizes that include 0 and 1."""

import itertools
import random

import pytest


def graph(inputs, body, **constants):
    def declare(name, value):
        items = value if isinstance(value, list) else [value]
        kind = "float" if items and isinstance(items[0], float) else "int64"
        return f"{kind}{f'[{len(items)}]' * isinstance(value, list)} {name} = {{{','.join(map(str, items))}}}"

    listed = ", ".join(declare(*item) for item in constants.items())
    return f"g ({inputs}) => (float[] y) {f'<{listed}>' * bool(listed)} {{ {body} }}"


PAIR = "float[a,b] x, float[c,d] z"
CASES = [
    (PAIR, "y = Add(x, z)", {}),
    (PAIR, "y = Concat<axis=1>(x, z)", {}),
    (PAIR, "y = Concat<axis=0>(x, z, x)", {}),
    ("float[a,b] x, float[2,3] z", "y = Concat<axis=1>(x, z)", {}),
    ("float[a,b,c] x, float[a,d,2] z", "y = Concat<axis=1>(x, z)", {}),
    (PAIR, "y = MatMul(x, z)", {}),
    ("float[a,b,2] x, float[c,1,2,d] z", "y = MatMul(x, z)", {}),
    ("float[a] x, float[b,a,c] z", "y = MatMul(x, z) w = MatMul(x, x)", {}),
    (PAIR, "y = Gemm<transA=1, transB=1>(x, z)", {}),
    ("float[a,b,2] x, float[a,2,c] z", 'y = Einsum<equation="...ij,...jk">(x, z)', {}),
    (PAIR, "s = Shape(z) y = Reshape(x, s)", {}),
    (PAIR, "s = Shape(z) y = Reshape<allowzero=1>(x, s)", {}),
    (PAIR, "s = Shape<end=1>(z) t = Concat<axis=0>(m, s) y = Reshape(x, t)", {"m": [-1]}),
    (PAIR, "s = Shape(z) y = Expand(x, s)", {}),
    (PAIR, "s = Shape(z) y = Tile(x, s) w = ConstantOfShape(s)", {}),
    (PAIR, "s = Shape(z) t = Sub(s, two) p = Concat<axis=0>(t, s) y = Pad(x, p)", {"two": 2}),
    ("float[a,b,4] x", "y = Reshape(x, t) w = Flatten<axis=-1>(x) v = Transpose(x)", {"t": [0, -1, 2]}),
    ("float[a,b] x", "y, w, v = Split<axis=1, num_outputs=3>(x)", {}),
    ("float[a,b] x", "w = Unsqueeze(x, i) y = Squeeze(w, j)", {"i": [-1, 0], "j": [1]}),
    ("float[a,b] x", "y = Gather<axis=1>(x, i) w = ArgMax<keepdims=0>(x)", {"i": [-2, 0]}),
    ("float[a,b] x", "y = ReduceSum<keepdims=0>(x, i) w = ReduceMax(x)", {"i": [-1]}),
    ("float[a,b] x", "y, i = TopK(x, k)", {"k": [2]}),
    ("float[a,b] x", "n = Size(x) y = Range(n, one, back) w = Range(one, n, two)", {"one": 1, "two": 2, "back": -3}),
    ("float[1,1,a,b] x", "y = Resize(x, , s)", {"s": [1.0, 1.0, 0.7, 2.0]}),
    ("float[1,4,a,b] x", "w = DepthToSpace<blocksize=2>(x) y = SpaceToDepth<blocksize=2>(w)", {}),
    (
        "float[a,2,3] x, float[2,8,3] w, float[2,8,2] r",
        'y, h, c = LSTM<hidden_size=2, direction="bidirectional">(x, w, r)',
        {},
    ),
    (
        "float[a,6] x",
        "q = SplitToSequence<axis=1>(x, n) y = SequenceAt(q, i) w = ConcatFromSequence<axis=1>(q)",
        {"n": 4, "i": -1},
    ),
    ("float[a,b] x", "q = SplitToSequence<keepdims=0>(x) y = SequenceAt(q, i)", {"i": 0}),
]


@pytest.mark.parametrize(("inputs", "body", "constants"), CASES, ids=[case[1] for case in CASES])
def test_solved_and_right(compare, inputs, body, constants):
    compare(graph(inputs, body, **constants), sizes=(0, 1, 2, 6))


@pytest.mark.parametrize(
    ("opset", "body", "constants"),
    [
        (7, "y = Slice<starts=[1], ends=[-1], axes=[1]>(x) w = Pad<pads=[1,0,2,3]>(x) v, i = TopK<k=1>(x)", {}),
        (7, "y = Upsample<scales=[2.0,3.0]>(x) w, v = Split<axis=1>(x)", {}),
        (9, "y = Upsample(x, s)", {"s": [1.0, 1.5]}),
        (10, "y = Resize(x, s) w, mask = Dropout(x)", {"s": [2.0, 0.5]}),
        (11, "w = Unsqueeze<axes=[-1]>(x) y = Squeeze<axes=[2]>(w) v, u = Split<split=[1,2]>(x)", {}),
        (13, "y = ReduceMean<axes=[0]>(x) w = ReduceSum<noop_with_empty_axes=1>(x)", {}),
    ],
)
def test_older_spellings(compare, opset, body, constants):
    compare(graph("float[a,b] x", body, **constants), opset)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices(compare, step):
    marks = [-(2**63), -5, -1, 0, 2, 2**31 - 1, 2**63 - 1]
    constants = {f"k{i}": [mark] for i, mark in enumerate(marks)}
    names = [*constants, "n", "minus", "near"]
    ends = [name for name in names if step > 0 or name not in ("k5", "k6")]
    body = "n = Shape(z) minus = Neg(n) near = Sub(n, k4) y = Identity(x) "
    body += " ".join(f"{a}_{b} = Slice(x, {a}, {b}, k3, step)" for a, b in itertools.product(names, ends))
    compare(graph("float[a] x, float[b] z", body, step=[step], **constants), sizes=(0, 1, 2, 3, 7))


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
def test_windows(compare, op):
    rng = random.Random(op)
    for _ in range(40):
        kernel, mode = rng.randint(1, 4), rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
        attrs = f'kernel_shape=[{kernel}], strides=[{rng.randint(1, 3)}], auto_pad="{mode}"'
        if mode == "NOTSET":
            attrs += f", pads=[{rng.randrange(kernel)},{rng.randrange(kernel)}], dilations=[{rng.randint(1, 2)}]"
        if "Pool" in op:
            text = graph("float[1,1,a] x", f"y = {op}<{attrs}, ceil_mode={rng.randint(0, 1)}>(x)")
        else:
            text = graph(f"float[1,1,a] x, float[1,1,{kernel}] w", f"y = {op}<{attrs}>(x, w)")
        compare(text, 19, sizes=range(12), solved=mode == "NOTSET")


@pytest.mark.parametrize("seed", range(30))
def test_random_integer_arithmetic(compare, seed):
    rng, names, lines = random.Random(seed), ["s", "r", "k", "m"], ["s = Shape(x) r = Gather(s, swap) y = Identity(x)"]
    for i in range(12):
        a, b = rng.choice(names), rng.choice(names)
        test = rng.choice(["Equal", "Less", "GreaterOrEqual"])
        steps = [
            f"v{i} = {rng.choice(['Add', 'Sub', 'Mul', 'Min', 'Max'])}({a}, {b})",
            f"v{i} = {rng.choice(['Div', 'Mod', 'Mod<fmod=1>'])}({a}, {rng.choice('km')})",
            f"v{i} = {rng.choice(['Neg', 'Abs', 'Sign'])}({a})",
            f"c{i} = {test}({a}, {b}) v{i} = Where(c{i}, {a}, k)",
            f"c{i} = Cast<to={rng.choice([2, 3, 6, 9, 12])}>({a}) v{i} = Cast<to=7>(c{i})",
            f"c{i} = Cast<to=1>({a}) d{i} = {rng.choice(['Mul', 'Div', 'Add'])}(c{i}, f)"
            f" e{i} = {rng.choice(['Floor', 'Ceil', 'Identity'])}(d{i}) v{i} = Cast<to=7>(e{i})",
        ]
        lines.append(rng.choice(steps))
        names.append(f"v{i}")
    constants = {"k": [3, -2], "m": [-7, 200], "swap": [1, 0], "f": [0.7, 3.0]}
    compare(graph("float[a,b] x", " ".join(lines), **constants), sizes=(0, 1, 3, 10, 130))


def test_a_trip_through_float32_rounds_large_sizes(compare):
    body = "s = Shape(x) f = Cast<to=1>(s) h = Mul(f, half) c = Ceil(h) y = Cast<to=7>(c) back = Cast<to=7>(f)"
    inference = compare(graph("float[0,a] x", body, half=0.5), sizes=(0, 5, 2**24 + 1, 2**25 + 3))
    assert None not in inference.type_of("y").values + inference.type_of("back").values


def test_int32_products_that_overflow_are_not_followed(compare):
    body = "s = Shape(x) n = Cast<to=6>(s) y = Mul(n, n) k = Cast<to=6>(big) w = Mul(n, k) v = Mul(k, k)"
    inference = compare(graph("float[0,a] x", body, big=1_000_000), sizes=(1, 70_000))
    assert str(inference.type_of("n").values) == "(0, a)"


def test_onnxruntime_operators(compare):
    text = graph(
        "float[a,b,8] x, float[8] g, float[8,24] w, float[24] bias",
        """
        n, , , total = com.microsoft.SkipLayerNormalization(x, x, g)
        h = com.microsoft.BiasGelu(n, g)
        t = com.microsoft.Attention<num_heads=2>(h, w, bias)
        m, keys, values = com.microsoft.MultiHeadAttention<num_heads=2>(t, t, t)
        y = com.microsoft.FusedMatMul<transB=1>(m, m)
        """,
    )
    compare('<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>' + text, sizes=(1, 3))
