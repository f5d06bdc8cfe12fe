import onnx
import pytest
from support import parse

from onnxwright import optimize

TREE = (
    'nodes_treeids=[0], nodes_nodeids=[0], nodes_featureids=[0], nodes_modes=["LEAF"], nodes_values=[0.0], '
    "nodes_truenodeids=[0], nodes_falsenodeids=[0]"
)
VOTE = "class_treeids=[0], class_nodeids=[0], class_ids=[1], class_weights=[1.0]"
TARGET = "target_treeids=[0], target_nodeids=[0], target_ids=[1], target_weights=[1.0]"
SUPPORT = "coefficients=[1.0,2.0], rho=[0.0], vectors_per_class=[1,1], support_vectors=[1.0,2.0,3.0,4.0]"
KERNEL = 'kernel_type="LINEAR", kernel_params=[1.0,0.0,1.0]'


@pytest.mark.parametrize(
    "node",
    [
        "a = ml.Scaler<offset=[1.0], scale=[2.0]>(k)",
        "a = ml.Normalizer(x)",
        "a = ml.Binarizer(x)",
        "a = ml.Imputer<imputed_value_floats=[0.0]>(x)",
        "a = ml.LabelEncoder<keys_int64s=[1], values_floats=[2.0]>(k)",
        "a = ml.OneHotEncoder<cats_int64s=[0,1,2,3]>(k)",
        "at = Constant<value=int64[3] {1,0,1}>() a = ml.ArrayFeatureExtractor(x, at)",
        "a = ml.LinearRegressor<coefficients=[1.0,2.0,3.0,4.0], intercepts=[0.0,1.0], targets=2>(x)",
        "a = ml.SVMRegressor<coefficients=[1.0,2.0], rho=[0.0], " + KERNEL + ">(x)",
        f"a = ml.TreeEnsembleRegressor<n_targets=3, {TREE}, {TARGET}>(x)",
        "a, b = ml.LinearClassifier<coefficients=[1.0,2.0], intercepts=[0.0], classlabels_ints=[0,1]>(x)",
        f"a, b = ml.SVMClassifier<classlabels_ints=[0,1], {SUPPORT}, {KERNEL}>(x)",
        f"a, b = ml.TreeEnsembleClassifier<classlabels_int64s=[0,1,2], {TREE}, {VOTE}>(x)",
    ],
    ids=lambda node: node.split("ml.")[1].split("<")[0].split("(")[0],
)
def test_rule_agrees_with_onnxruntime_and_with_onnx(compare, node):
    header = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3]>'
    body = node.replace("ml.", "ai.onnx.ml.")
    text = f"{header} g (float[n,2] x, int64[n,2] k) => (int64 y) {{ {body} y = Size(a) }}"
    compare(text)
    onnx.checker.check_model(optimize(parse(text), keep=["a"]).to_onnx(), full_check=True)
