"""Moves work on single pixels to before an upsampling, where there are fewer of them, and removes an idle one."""

from __future__ import annotations

from onnxwright.analysis.parameters import elements
from onnxwright.ops.recipes.magnitude import magnitude
from onnxwright.ops.traits import ACTIVATIONS, TRANSCENDENTAL, any_of
from onnxwright.rewrite import Const, Draft, Node, Stage, Value, pattern, require

_FUNCTIONS = any_of((ACTIVATIONS | TRANSCENDENTAL) - {"PRelu"})
"""The element-wise functions that treat all channels alike."""
_REPEATED = 'repeated := Resize(x, ..., mode="nearest")'


def _swapped(op: Draft, outer: Node, inner: Node, x: Value) -> Value:
    """Applies the two nodes in the opposite order. A vectorized kernel may then round an element differently."""
    return op.rebuild(inner, op.rebuild(outer, x, *outer.inputs[1:]), *inner.inputs[1:])


def _require_upsampling(op: Draft, resize: Node) -> None:
    """Declines unless the `Resize` only repeats pixels within each channel, by constant factors."""
    scales = resize.input(1 if op.opset == 10 else 2)
    factors = (scales and elements(scales)) or ()
    require("axes" not in resize.attrs and factors[:2] == (1, 1) and min(factors) >= 1, "it is no fixed upsampling")
    require(max(factors) > 1, "nothing is repeated")
    require(resize.attrs.get("coordinate_transformation_mode") != "tf_crop_and_resize", "it may add a fill value")


@pattern(f"{_FUNCTIONS}({_REPEATED}, ...)", opset=10, rounds=True, stage=Stage.LATE)
def activate_before_upsampling(op: Draft, root: Node, repeated: Node, x: Value) -> Value:
    """f(Resize(x)) = Resize(f(x)) for an activation f, where the Resize only repeats pixels

    Where each side is doubled, f then runs on a quarter of the pixels.
    """
    _require_upsampling(op, repeated)
    return _swapped(op, root, repeated, x)


@pattern(f"Conv({_REPEATED}, w, ...)", opset=10, rounds=True, stage=Stage.LATE)
def convolve_before_upsampling(op: Draft, root: Node, repeated: Node, x: Value, w: Const) -> Value:
    """Conv(Resize(x), w) = Resize(Conv(x, w)) for a 1x1 convolution, where the Resize only repeats pixels

    Where each side is doubled, the convolution then runs on a quarter of the pixels.
    """
    require({*w.shape[2:], *root.attrs.get("strides", ())} == {1}, "the convolution is not pointwise")
    require(not any(root.attrs.get("pads", ())), "the convolution pads")
    require(op.proves_ge(2 * x.shape[1], w.shape[0]), "there would be many more channels to repeat")
    _require_upsampling(op, repeated)
    return _swapped(op, root, repeated, x)


@pattern("Resize(table, ...)", opset=11, flips_zero=True)
def remove_idle_resize(op: Draft, root: Node, table: Const) -> Value | None:
    """Resize(table) = table at the table's own sizes, as for position embeddings once the image size is fixed"""
    if root.input(3) is None or root.output.shape != table.shape:
        return None
    is_in_place = not op.get(root, "coordinate_transformation_mode").startswith("tf_")
    require(is_in_place and root.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch", "it shifts or scales")
    require(magnitude(table.tensor).is_finite, "an infinity would spread to its neighbours")
    return table
