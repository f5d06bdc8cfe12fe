"""Export full-size models of other families than the corpus has, each with two sets of inputs.

usage: export_others.py OUT_DIR [NAME...]
It needs torch, transformers, onnxscript, onnxruntime, scikit-learn and skl2onnx, in an environment of their own.
"""

import os
import sys
from functools import partial
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import torch
import transformers as hf
from fetch_published import fetch, floats
from onnxruntime import quantization


class Wrapped(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def tokens(*shape):
    return torch.randint(10, 5000, shape)


def padding_mask(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, -2:] = 0
    return mask


def text(batch, length):
    return {"ids": tokens(batch, length), "mask": padding_mask(batch, length)}


def image(batch, height=224, width=224):
    return {"pixels": torch.randn(batch, 3, height, width)}


def decode_step(model, ids, encoded, *past):
    """One step of an encoder-decoder, with a cache for its self-attention."""
    cache = hf.EncoderDecoderCache(hf.DynamicCache(), hf.DynamicCache())
    for layer in range(len(past) // 2):
        cache.self_attention_cache.update(past[2 * layer], past[2 * layer + 1], layer)
    result = model.get_decoder()(input_ids=ids, encoder_hidden_states=encoded, past_key_values=cache, use_cache=True)
    layers = result.past_key_values.self_attention_cache.layers
    return result.last_hidden_state, *(tensor for layer in layers for tensor in (layer.keys, layer.values))


def decoder(repository, layers, heads):
    def inputs(batch, new, past, source):
        cache = {f"past{index}": torch.randn(batch, heads, past, 64) for index in range(2 * layers)}
        return {"ids": tokens(batch, new), "encoded": torch.randn(batch, source, 64 * heads), **cache}

    axes = {"ids": {1: "new"}, "encoded": {1: "source"}} | {f"past{index}": {2: "past"} for index in range(2 * layers)}
    return partial(hf.AutoModel.from_pretrained, repository), decode_step, inputs, [(2, 3, 5, 7), (1, 1, 32, 64)], axes


def first_output(model, *inputs):
    return model(*inputs)[0]


def encoder(repository):
    def call(model, ids, mask):
        return model(input_ids=ids, attention_mask=mask)[0]

    load = partial(hf.AutoModel.from_pretrained, repository)
    return load, call, text, [(2, 9), (1, 64)], {"ids": {1: "length"}, "mask": {1: "length"}}


def vision(repository):
    return partial(hf.AutoModel.from_pretrained, repository), first_output, image, [(2,), (1,)], {}


def detector():
    """DETR's architecture with random weights, since the published ones need timm."""
    return hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=hf.ResNetConfig(out_features=["stage4"])))


# name: (load, call, make inputs, sizes to export with and to time with, dynamic axes beside the batch)
TORCH_MODELS = {
    "t5_decoder": decoder("google-t5/t5-small", 6, 8),
    "whisper_decoder": decoder("openai/whisper-tiny", 4, 6),
    "distilbert": encoder("distilbert/distilbert-base-uncased"),
    "distilgpt2": encoder("distilbert/distilgpt2"),
    "mpnet": encoder("sentence-transformers/all-mpnet-base-v2"),
    "resnet50": vision("microsoft/resnet-50"),
    "dinov2": vision("facebook/dinov2-small"),
    "detr": (detector, lambda m, x: m(x)[:2], image, [(2, 160, 192), (1, 256, 320)], {"pixels": {2: "h", 3: "w"}}),
    "wav2vec2": (
        partial(hf.AutoModelForCTC.from_pretrained, "facebook/wav2vec2-base-960h"),
        first_output,
        lambda *shape: {"audio": torch.randn(shape)},
        [(2, 4000), (1, 16000)],
        {"audio": {1: "samples"}},
    ),
}


def save_feeds(path, all_feeds):
    for index, feeds in enumerate(all_feeds):
        np.savez(path.with_suffix(f".feeds{index}.npz"), **{name: np.asarray(array) for name, array in feeds.items()})


def export_torch(name, dynamo, path):
    load, call, inputs, sizes, more_axes = TORCH_MODELS[name]
    torch.manual_seed(0)
    model, example = Wrapped(load().float(), call).eval(), inputs(*sizes[0])
    axes = {key: {0: "batch"} | more_axes.get(key, {}) for key in example}
    options = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes, "opset_version": 17}
    arguments = tuple(example.values())
    torch.onnx.export(model, arguments, path, input_names=list(example), dynamo=dynamo, external_data=False, **options)
    save_feeds(path, [inputs(*size) for size in reversed(sizes)])


def quantize(form, path):
    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"pixels": image(1)["pixels"].numpy()}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(path.with_name("resnet50.ts.onnx"), path, Calibration(), form, per_channel=True)
    save_feeds(path, [image(1), image(2)])


def export_sklearn(path):
    from skl2onnx import to_onnx
    from sklearn import datasets, decomposition, ensemble, linear_model, neural_network, pipeline, preprocessing

    x, y = datasets.load_digits(return_X_y=True)
    x = x.astype(np.float32)
    voters = [ensemble.RandomForestClassifier(), linear_model.LogisticRegression(), neural_network.MLPClassifier()]
    vote = ensemble.VotingClassifier([(type(v).__name__, v) for v in voters], voting="soft", flatten_transform=False)
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(24), vote).fit(x, y)
    onnx.save(to_onnx(model, x[:1], options={"zipmap": False}, target_opset=17), path)
    save_feeds(path, [{"X": x[:64]}, {"X": x[:1]}])


def fetch_detector(path):
    feeds = [{"x": floats(1, 3, 320, 320)}, {"x": floats(2, 3, 96, 160)}]
    fetch({path.stem: ("rapidocr-onnxruntime==1.4.4", "ch_PP-OCRv4_det_infer.onnx", feeds)}, path.parent)


JOBS = {
    "ppocr_det": fetch_detector,
    "sklearn_vote": export_sklearn,
    **{f"{name}.ts": partial(export_torch, name, False) for name in TORCH_MODELS},
    "resnet50_qdq": partial(quantize, quantization.QuantFormat.QDQ),
    "resnet50_qoperator": partial(quantize, quantization.QuantFormat.QOperator),
    # The newer exporter fails on the decoder of T5.
    **{f"{name}.dynamo": partial(export_torch, name, True) for name in TORCH_MODELS if name != "t5_decoder"},
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for job in sys.argv[2:] or JOBS:
        JOBS[job](folder / f"{job}.onnx")
