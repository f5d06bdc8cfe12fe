"""Other image sizes: the result is the network that the same code would have exported for them."""

import numpy as np
import pytest
from support import random_feeds, run

from onnxwright import GraphBuilder, optimize
from onnxwright.errors import UsageError


def weights(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def skip_connection(g, x, h, w):
    small = g.Conv(x, weights(4, 4, 3, 3), strides=[2, 2], pads=[1] * 4)
    return g.Concat(x, g.Resize(small, None, None, [1, 4, h, w], mode="linear"), axis=1)


def pixel_shuffle(g, x, h, w):
    return g.Reshape(g.Transpose(g.Reshape(x, [1, 1, 2, 2, h, w]), perm=[0, 1, 4, 2, 5, 3]), [1, 1, 2 * h, 2 * w])


def attention(g, x, h, w):
    tokens = g.Reshape(x, [1, 4, h * w])
    scores = g.Softmax(g.MatMul(g.Transpose(tokens, perm=[0, 2, 1]), tokens))
    return g.Reshape(g.MatMul(tokens, scores), [1, 4, h, w])


def group_normalization(g, x, h, w):
    return g.Reshape(g.InstanceNormalization(g.Reshape(x, [1, 2, -1]), weights(2), weights(2)), [1, 4, h, w])


def image_pooling(g, x, h, w):
    return g.Concat(x, g.Resize(g.GlobalAveragePool(x), None, None, [1, 4, h, w]), axis=1)


def uniform_mask(g, x, h, w):
    return g.Mul(x, np.broadcast_to(weights(4, 1, 1), (4, h, w)))


def expanded(g, x, h, w):
    return g.Expand(g.ReduceMean(x, axes=[1]), [1, 2, h, w])


def every_other(g, x, h, w):
    return g.Slice(x, [1, 0], [2**63 - 1] * 2, [2, 3], [2, 2])


def classifier(g, x, h, w):
    return g.Gemm(g.Reshape(g.GlobalAveragePool(x), [1, 4]), weights(4, 3))


def export(network, h, w):
    builder = GraphBuilder()
    builder.out(network(builder.op, builder.inp("x", np.float32, [1, 4, h, w]), h, w))
    return builder.to_onnx()


@pytest.mark.parametrize("shape", [(2, 4, 10, 6), ("batch", -1, "height", "width")])
@pytest.mark.parametrize(
    "network",
    [
        *(skip_connection, pixel_shuffle, attention, group_normalization, image_pooling),
        *(uniform_mask, expanded, every_other, classifier),
    ],
)
def test_it_is_the_same_network(network, shape):
    result = optimize(export(network, 8, 8), shapes={"x": shape})
    feeds = random_feeds(result.to_onnx(), {"batch": 2, "height": 10, "width": 6})
    want = [run(export(network, 10, 6), {"x": item[None]})[0] for item in feeds["x"]]
    np.testing.assert_allclose(run(result.to_onnx(), feeds)[0], np.concatenate(want), 1e-4, 1e-4)
    assert "agrees there" in str(verdict := result.check()) and verdict


@pytest.mark.parametrize(
    ("network", "culprit"),
    [
        (lambda g, x, h, w: g.Add(x, weights(h, w)), "Add"),
        (lambda g, x, h, w: g.Add(g.Reshape(x, [1, 4, h * w]), weights(h * w)), "Add"),
        (lambda g, x, h, w: g.Gemm(g.Flatten(x), weights(4 * h * w, 2)), "Gemm"),
        (lambda g, x, h, w: g.Div(g.ReduceSum(x, axes=[2, 3]), h * w), "ReduceSum"),
        (lambda g, x, h, w: g.MatMul(x, weights(w, 2)), "MatMul"),
        (lambda g, x, h, w: g.LayerNormalization(x, weights(w)), "LayerNormalization"),
        (lambda g, x, h, w: g.AveragePool(x, kernel_shape=[h, w]), "AveragePool"),
        (lambda g, x, h, w: g.Reshape(x, [1, 4, 2, h // 2, w]), "Reshape"),
        (lambda g, x, h, w: g.Resize(x, None, None, [1, 4, 5, 5]), "Resize"),
        (lambda g, x, h, w: g.Slice(x, [0], [h // 2], [2]), "Slice"),
        (lambda g, x, h, w: g.Slice(x, [h // 2], [2**63 - 1], [2]), "Slice"),
        (lambda g, x, h, w: g.Gather(x, h - 1, axis=2), "Gather"),
        (lambda g, x, h, w: g.Split(x, [h // 2] * 2, axis=2)[0], "Split"),
        (lambda g, x, h, w: g.ConvTranspose(x, weights(4, 1, 2, 2), strides=[2, 2], output_shape=[16, 16]), "ConvT"),
        # The two merges give one size, and only their order tells how to split it again.
        (
            lambda g, x, h, w: g.Reshape(
                g.Add(g.Flatten(x, axis=2), g.Flatten(g.Transpose(x, perm=[0, 1, 3, 2]), axis=2)), [4, h, w]
            ),
            "Reshape",
        ),
    ],
)
def test_what_is_tied_to_the_old_size_is_named(network, culprit):
    for shape in ((1, 4, 16, 16), (1, 4, "height", "width")):
        with pytest.raises(UsageError, match=f"cannot change these sizes, because of the {culprit}"):
            optimize(export(network, 8, 8), shapes={"x": shape})
