"""A user's table, and what is said of a model that does not fit it."""

import re

import onnx
import pytest
from notation import build
from support import op_types

from onnxwright import TargetError, optimize, replay_log
from onnxwright.errors import UsageError
from onnxwright.targets import NAMES, find_target
from onnxwright.testing import check_same_outputs

DETECTOR = """
x: T[n,3,4,4]
w: const T[2,3,1,1]
scores = Relu(Conv(x, w), outputs="scores")
y = NonZero(Greater(scores, 0.5), name="pick")
y2 = NonZero(scores, name="pick_all")
""".strip()


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "npu.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "npu.toml"

    return write


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('opset = 13\nwithout = ["Erf"\nmax_rank = 4', "line 3"),
        (b'without = ["\xff"]', "not valid TOML"),
        ("maxrank = 4", "no key 'maxrank'; did you mean 'max_rank'"),
        ('without = "Erf"', "without must be a list of names"),
        ('operators = ["Conv", "Reul"]', "operators has the unknown name 'Reul'; did you mean 'Relu'"),
        ('without = ["ai.onnx::Erf"]', "without has the unknown name 'ai.onnx::Erf'"),
        ('types = ["fp32"]', "'fp32'; there are float, uint8"),
        ('types = ["float33"]', "types has the unknown name 'float33'"),
        ("opset = 9", "opset must be a whole number from 11 on"),
        ("max_rank = true", "max_rank must be a whole number"),
        ("plain_names = 1", "plain_names must be true or false"),
        ('includes = ["os.system"]', "includes has the unknown name"),
        ('skip = ["MergeView"]', "did you mean 'MergeViews'"),
        ("[lacks]\nmax_rank = 2", "each under [[lacks]]"),
        ('[[lowers]]\n[[lowers]]\noperator = ["Erf"]', "[[lowers]] 2: there is no key 'operator'"),
        ('[[lacks]]\noperators = ["Pad"]\nwhere = { mod = "edge" }', "where: there is no key 'mod'"),
        ('[[lacks]]\noperators = ["Pad"]\nwhere = { data = 3 }', "data must be one of omitted, constant, computed"),
        ("[costs]\nfew_rows = []", "[costs]: few_rows must be a whole number"),
    ],
)
def test_a_mistake_names_its_line_or_key(table, text, cause):
    with pytest.raises(UsageError, match=r"npu\.toml") as error:
        find_target(table(text))
    assert cause in str(error.value)


def test_a_missing_table_and_an_unknown_name():
    with pytest.raises(UsageError, match=r"cannot read the target nowhere\.toml"):
        find_target("nowhere.toml")
    with pytest.raises(UsageError, match="did you mean 'openvino'"):
        find_target("OpenVino2")


@pytest.mark.parametrize("text", ["", b'\xef\xbb\xbfopset = 18\r\nwithout = ["my.domain::Thing"]\r\n'])
def test_a_table_that_limits_nothing_here(table, text):
    assert op_types(optimize(build("x: T[2]\ny = Erf(x)"), target=table(text)).to_onnx()) == ["Erf"]


def test_a_list_of_operators_is_all_that_the_result_has(table):
    source = build("x: T[2,4]\ns: const T[4]\ny = HardSwish(Gelu(LayerNormalization(x, s, s)))", 20)
    listed = ["Add", "Div", "Max", "Mul", "ReduceSum", "Sqrt", "Tanh"]
    result = optimize(source, target=table(f"operators = {listed}")).to_onnx()
    assert set(op_types(result)) <= set(listed)
    check_same_outputs(source, result)


def test_every_node_in_the_way_is_listed_with_the_cut_that_helps(table):
    path = table('without = ["NonZero"]')
    with pytest.raises(TargetError, match=r"post-processing: --output scores --output \w+$") as error:
        optimize(build(DETECTOR), target=path)
    assert error.value.obstacles == {"NonZero: no replacement is known": ["pick", "pick_all"]}
    assert "--shape" not in str(error.value)
    optimize(build(DETECTOR), target=path, outputs=["scores"])


def test_a_cut_names_only_tensors_of_the_source(table):
    source = build(
        "x: T[n,3,4,4]\nw: const T[2,3,1,1]\nscores = Conv(x, w, outputs='scores')\n"
        "y = Softplus(scores)\ny2 = NonZero(Cast(Neg(Neg(Cast(scores, to=INT64))), to=BOOL))"
    )
    path = table('without = ["NonZero"]\ntypes = ["float32", "int32"]')
    with pytest.raises(TargetError, match="--output") as error:
        optimize(source, target=path)
    optimize(source, target=path, outputs=re.findall(r"--output (\S+)", str(error.value)))


def test_a_log_does_not_hold_the_folder_of_the_table(table, tmp_path):
    optimize(build("x: T[2]\ny = Erf(x)"), target=table("opset = 13")).save_log(tmp_path / "log")
    assert '"target":"npu.toml"' in (tmp_path / "log").read_text()


def test_open_sizes_in_the_way_ask_for_a_shape(table):
    source, path = build("x: T[n,m]\ny = Trilu(x)"), table('without = ["Trilu", "Range"]')
    with pytest.raises(TargetError, match=r"would need Range(.|\n)*--shape x=\.\.\."):
        optimize(source, target=path)
    assert op_types(optimize(source, target=path, shapes={"x": (3, 3)}).to_onnx()) == ["Where"]


def test_the_command_writes_nothing_and_exits_with_1(command, table, tmp_path):
    onnx.save(build(DETECTOR), tmp_path / "in.onnx")
    path = table('without = ["NonZero"]')
    status, _, error = command("optimize", tmp_path / "in.onnx", tmp_path / "out.onnx", "--target", path)
    assert status == 1
    assert "NonZero: no replacement is known\n  pick, pick_all\n" in error
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in.onnx", "npu.toml"]


def test_an_opset_above_the_target_is_refused(table):
    with pytest.raises(UsageError, match="takes opsets up to 13, not 17"):
        optimize(build("x: T[2]\ny = Erf(x)", 11), target=table("opset = 13"), opset=17)


@pytest.mark.parametrize("dtype", ["float16", "int8", "int4"])
def test_a_type_that_the_target_lacks_is_refused(table, dtype):
    with pytest.raises(UsageError, match=f"has no {dtype}"):
        optimize(build("x: T[2]\ny = Erf(x)"), target=table('types = ["float32"]'), dtype=dtype)


def test_quantizing_is_refused_for_a_target_that_cannot_dequantize(table):
    with pytest.raises(UsageError, match="has no DequantizeLinear"):
        optimize(build("x: T[2]\ny = Erf(x)"), target=table('without = ["DequantizeLinear"]'), dtype="int8")


def test_plain_names_replay(table, tmp_path):
    long = "a" * 80
    source = build(f"x: T[2]\nt = Erf(Exp(x, outputs='/m/0:1', name='n'), outputs='m_0_1', name='n')\n"
                   f"y = Cos(Sin(t, outputs='{long}é', name='7'))")  # fmt: skip
    result = optimize(source, target=table("plain_names = true"))
    model = result.to_onnx()
    for names in ([node.name for node in model.graph.node], [node.output[0] for node in model.graph.node]):
        assert len(set(names)) == 4
        assert all(name.isascii() and name.isidentifier() and len(name) < 64 for name in names)
    check_same_outputs(source, model, exact=True)
    result.save_log(tmp_path / "log")
    assert replay_log(source, tmp_path / "log").to_onnx() == model
    assert optimize(model, target=table("plain_names = true")).rewrites == []


def test_an_input_keeps_its_name_until_it_is_renamed(table):
    source = optimize(build("x: T[2]\ny = Erf(x)"), rename={"x": "input:0"}).to_onnx()
    with pytest.raises(TargetError, match="--rename input:0=input_0"):
        optimize(source, target=table("plain_names = true"))
    optimize(source, target=table("plain_names = true"), rename={"input:0": "input_0"})


@pytest.mark.parametrize("name", NAMES)
def test_each_target_gives_the_same_results_and_replays(name, tmp_path):
    source = build("x: T[n,m,4]\ns: const T[4]\ny = Mish(LayerNormalization(Sum(Tile(x, [1, 2, 1]), Erf(s)), s))")
    result = optimize(source, target=name)
    check_same_outputs(source, result.to_onnx(), sizes=(1, 3))
    result.save_log(tmp_path / "log")
    assert replay_log(source, tmp_path / "log").to_onnx() == result.to_onnx()
