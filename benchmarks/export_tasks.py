"""Export pretrained classifiers and encoders, with real inputs to calibrate on and others to evaluate on.

usage: export_tasks.py OUT_DIR [NAME...]
It needs torch, transformers and scikit-image, in an environment of their own.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from fetch_published import MODELS, fetch
from PIL import Image, ImageDraw, ImageFont
from samples import paragraphs, save_items, squares

CALIBRATED, EVALUATED = 32, 64
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Head(torch.nn.Module):
    """Gives a classifier's logits, or else the normalized mean of the tokens that are no padding."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model.float(), names

    def forward(self, *inputs):
        result = self.model(**dict(zip(self.names, inputs)))
        if "logits" in result:
            return result.logits
        mask = inputs[1].unsqueeze(-1).float()
        return torch.nn.functional.normalize((result[0] * mask).sum(1) / mask.sum(1).clamp(min=1e-9))


def save_inputs(path, timed, batch, items):
    for index, feeds in enumerate((timed, batch)):
        np.savez(path.with_suffix(f".feeds{index}.npz"), **{name: np.asarray(array) for name, array in feeds.items()})
    save_items(path.with_suffix(".calibration"), items[:CALIBRATED])
    save_items(path.with_suffix(".evaluation"), items[CALIBRATED:][:EVALUATED])


def export(model, batch, open_axes, path):
    names = list(batch)
    axes = dict.fromkeys(names, open_axes) | {"result": {0: "batch"}}
    naming = {"input_names": names, "output_names": ["result"], "dynamic_axes": axes}
    torch.onnx.export(Head(model, names).eval(), tuple(batch.values()), path, opset_version=17, dynamo=False, **naming)


def text_model(loader, repository, path, has_query=False):
    """A reranker's query is the first eight words of its passage."""
    tokenizer, prose = hf.AutoTokenizer.from_pretrained(repository), paragraphs()

    def tokens(texts, limit=256):
        segments = ([" ".join(text.split()[:8]) for text in texts], texts) if has_query else (texts,)
        settings = {"padding": True, "truncation": True, "max_length": limit, "return_token_type_ids": has_query}
        return dict(tokenizer(*segments, return_tensors="pt", **settings))

    export(loader.from_pretrained(repository), tokens(prose[:3]), {0: "batch", 1: "length"}, path)
    save_inputs(path, tokens([" ".join(prose[:9])], 128), tokens(prose[:3]), [tokens([text]) for text in prose[9:]])


def image_model(repository, statistics, path):
    mean, deviation = (torch.tensor(values).view(-1, 1, 1) for values in statistics)
    images = []
    for square in squares([0, 1, 2, *range(CALIBRATED + EVALUATED)]):
        planes = torch.tensor(square.transpose(2, 0, 1)[None].astype(np.float32))
        images.append(
            (torch.nn.functional.interpolate(planes, 224, mode="bilinear", antialias=True) - mean) / deviation
        )
    batch = {"pixel_values": torch.cat(images[1:3])}
    export(hf.AutoModelForImageClassification.from_pretrained(repository), batch, {0: "batch"}, path)
    save_inputs(path, {"pixel_values": images[0]}, batch, [{"pixel_values": image} for image in images[3:]])


def text_reader(path):
    """PP-OCR's recognizer as it is published, with the starts of the paragraphs drawn in dark on light colours."""
    fetch({path.stem: MODELS["ppocr_rec"]}, path.parent)
    random, lines = np.random.default_rng(0), []
    for text in paragraphs()[: CALIBRATED + EVALUATED]:
        image = Image.new("RGB", (320, 48), tuple(random.integers(170, 256, 3)))
        font, ink = ImageFont.load_default(int(random.integers(26, 38))), tuple(random.integers(0, 90, 3))
        ImageDraw.Draw(image).text((4, 24), text, ink, font, anchor="lm")
        lines.append(np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1)
    save_inputs(path, {"x": lines[0]}, {"x": np.concatenate(lines[:2])}, [{"x": line} for line in lines])


_CLASSIFIER = hf.AutoModelForSequenceClassification
JOBS = {
    "embedder": partial(text_model, hf.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
    "reranker": partial(text_model, _CLASSIFIER, "cross-encoder/ms-marco-MiniLM-L6-v2", has_query=True),
    "sentiment": partial(text_model, _CLASSIFIER, "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    "vit": partial(image_model, "google/vit-base-patch16-224", ([0.5], [0.5])),
    "resnet50": partial(image_model, "microsoft/resnet-50", IMAGENET),
    "ppocr_rec": text_reader,
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for job in sys.argv[2:] or JOBS:
        JOBS[job](folder / f"{job}.onnx")
