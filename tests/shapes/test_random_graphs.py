"""Facts and proofs by contradiction work across nodes, so whole graphs are held against onnxruntime too."""

import random

import pytest

from onnxwright.errors import ShapeError

HEAD = """g (float[a,b,2] x, float[b,c,2] z, float[c,a,b] w) => (float[] y) <
    int64[1] k0 = {0}, int64[1] k1 = {1}, int64[1] k2 = {2}, int64[1] rest = {-1}, int64[1] end = {99},
    int64[6] pads = {0,1,0,0,-1,1}, int64[3] flip = {2,0,1}> """


def random_graph(rng):
    tensors, sizes, lines = ["x", "z", "w"], ["k0", "k1", "k2"], []
    for i in range(rng.randint(3, 8)):
        p, q, axis = rng.choice(tensors[-2:]), rng.choice(tensors), rng.randrange(3)
        lines.append(f"s{i} = Shape<start={axis}, end={axis + 1}>({q})")
        lines.append(f"n{i} = {rng.choice(['Add', 'Mul', 'Sub', 'Max', 'Max'])}(s{i}, {rng.choice(sizes)})")
        sizes += [f"s{i}", f"n{i}"]
        target = rng.choices(sizes, k=3)
        steps = [
            f"t{i} = Add({p}, {q})",
            f"t{i} = MatMul({p}, {q})",
            f"t{i} = Concat<axis={rng.randrange(3)}>({p}, {q})",
            f"t{i} = Transpose<perm={rng.sample(range(3), 3)}>({p})",
            f"t{i} = Slice({p}, {rng.choice([*sizes, 'rest'])}, {rng.choice([*sizes, 'end'])}, k{axis})",
            f"t{i} = Pad({p}, pads)",
            f"t{i} = Gather<axis={axis}>({p}, k1)",
            f"u{i} = Concat<axis=0>({', '.join(target)}) t{i} = {rng.choice(['Expand', 'Reshape'])}({p}, u{i})",
            f"u{i} = Concat<axis=0>({', '.join(rng.sample([*target[:2], 'rest'], 3))}) t{i} = Reshape({p}, u{i})",
            f"v{i} = Shape({p}) u{i} = Gather(v{i}, flip) t{i} = Reshape({p}, u{i})",
        ]
        lines.append(rng.choice(steps))
        tensors.append(f"t{i}")
    return HEAD + "{" + " ".join(lines) + f" y = Identity({tensors[-1]}) }}"


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(compare, seed):
    rng, checked = random.Random(seed), []
    for _ in range(10):
        try:
            checked.append(compare(random_graph(rng), sizes=(0, 1, 2, 4), solved=False, may_fail=True))
        except ShapeError as error:
            # onnxruntime lets sizes differ where an input is empty, which the specification does not.
            assert str(error).startswith("Concat")
    assert any(checked)
