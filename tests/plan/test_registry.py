import numpy as np
import pytest
from notation import build
from plan.plan_support import check, operators

from onnxwright import Draft, Node, pattern
from onnxwright.errors import UsageError
from onnxwright.plan import (
    EmptyFusionNameError,
    FusionError,
    FusionExistsError,
    FusionNotCallableError,
    FusionNotFoundError,
    apply_all_fusions,
    build_plan,
    fuse,
    register_fusion,
    registered_fusions,
    registry,
    unregister_fusion,
)

STANDARD = ["convleakyrelu", "convprelu", "muladd", "pixelshuffle", "conv1x1pair", "concatwrite"]
GATED = "x: float[n,3]\ny = Mul(x, Sigmoid(x))"


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_fusions", dict(registry._fusions))


@pattern("x * (gate := Sigmoid(x))", shared=True)
def silu(op: Draft, root: Node, gate: Node):
    return fuse(op, "Silu", gate, root)


def test_fusions_run_in_order_of_registration():
    calls = []

    @register_fusion("z")
    def first(plan):
        calls.append("z")
        return np.int64(2)

    register_fusion("a", lambda plan: calls.append("a") or 0)
    registered_fusions().clear()
    assert registered_fusions() == [*STANDARD, "z", "a"]
    counts = apply_all_fusions(build_plan(build(GATED)))
    assert list(counts.items()) == [*dict.fromkeys(STANDARD, 0).items(), ("z", 2), ("a", 0)]
    assert calls == ["z", "a"]
    assert unregister_fusion("z") is first
    assert registered_fusions() == [*STANDARD, "a"]
    assert apply_all_fusions(None) == {}


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: register_fusion("", len), EmptyFusionNameError),
        (lambda: register_fusion(""), EmptyFusionNameError),
        (lambda: register_fusion(len), EmptyFusionNameError),
        (lambda: unregister_fusion(""), EmptyFusionNameError),
        (lambda: register_fusion("mine", None), FusionNotCallableError),
        (lambda: register_fusion("mine")(3), FusionNotCallableError),
        (lambda: register_fusion("muladd", len), FusionExistsError),
        (lambda: unregister_fusion("mine"), FusionNotFoundError),
        (lambda: apply_all_fusions("model.onnx"), FusionError),
        (lambda: build_plan(build(GATED)).rewrite(len), UsageError),
    ],
)
def test_misuse_changes_nothing(call, error):
    with pytest.raises(error) as caught:
        call()
    assert caught.type is error
    assert registered_fusions() == STANDARD


def test_a_fusion_must_count():
    register_fusion("mine", lambda plan: None)
    with pytest.raises(FusionError, match="'mine' must return"):
        apply_all_fusions(build_plan(build(GATED)))


@pytest.mark.parametrize("fusion", [silu, lambda plan: plan.rewrite(silu)])
def test_a_users_fusion_runs_and_exports(fusion):
    register_fusion("silu", fusion)
    plan, counts = check(build(GATED))
    assert (counts, operators(plan)) == ({"silu": 1}, ["Silu"])
    assert plan.execution_order[0].parts == ("Sigmoid", "Mul")
    plan, counts = check(build("x: float[n,3]\nygate = Sigmoid(x)\ny = Mul(x, ygate)"))
    assert (counts, plan.rewrites) == ({}, [])


def test_a_fused_node_can_be_matched_and_fused_again():
    @pattern("Neg(inner := onnxwright.MulAdd(_, ...))")
    def negated(op: Draft, root: Node, inner: Node):
        return fuse(op, "Negated", inner, root)

    register_fusion("negated", negated)
    plan, _ = check(build("x: float[n]\ny = Neg(Add(Mul(x, 2), x))"))
    assert [node.parts for node in plan.execution_order] == [("Mul", "Add", "Neg")]
