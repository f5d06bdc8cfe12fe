"""Export SmolLM2-135M with its real weights and a key/value cache, as a user would.

usage: export_llm.py OUT_DIR [--large]      (needs torch and transformers, in an environment of their own)
--large writes the same architecture four times as wide, with random weights: over 2 GB, as external data.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from samples import paragraphs, save_items

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


class WithCache(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
        return result.logits, *(t for layer in result.past_key_values.layers for t in (layer.keys, layer.values))


def inputs(config, batch, new, past):
    feeds = {
        "input_ids": torch.randint(10, 5000, (batch, new)),
        "attention_mask": torch.ones(batch, new + past, dtype=torch.long),
    }
    for layer in range(config.num_hidden_layers):
        for part in ("key", "value"):
            feeds[f"past_{part}_{layer}"] = torch.randn(batch, config.num_key_value_heads, past, config.head_dim)
    return feeds


out, large = Path(sys.argv[1]), "--large" in sys.argv
out.mkdir(parents=True, exist_ok=True)
name = "llm_large" if large else "smollm2"
torch.manual_seed(0)
options = {"dtype": torch.float32, "attn_implementation": "eager"}
if large:
    wide = transformers.AutoConfig.from_pretrained(REPO, hidden_size=2304, intermediate_size=3072)
    model = transformers.AutoModelForCausalLM.from_config(wide, **options)
else:
    model = transformers.AutoModelForCausalLM.from_pretrained(REPO, **options)
example = inputs(model.config, 2, 5, 7)
axes = {key: {0: "batch", 2: "past"} for key in example}
axes |= {"input_ids": {0: "batch", 1: "seq"}, "attention_mask": {0: "batch", 1: "total"}}
with tempfile.TemporaryDirectory() as folder:
    raw = f"{folder}/model.onnx"
    torch.onnx.export(
        WithCache(model).eval(),
        tuple(example.values()),
        raw,
        input_names=list(example),
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    onnx.save(onnx.load(raw), out / f"{name}.onnx", save_as_external_data=large, location=f"{name}.data")
for index, size in enumerate([(1, 1, 256), (2, 9, 3)]):
    np.savez(out / f"{name}.feeds{index}.npz", **{k: v.numpy() for k, v in inputs(model.config, *size).items()})
if not large:  # Prompts of two paragraphs each, with no past: 32 to calibrate on, and 16 others to evaluate on.
    tokenizer, prose, prompts = transformers.AutoTokenizer.from_pretrained(REPO), paragraphs(), []
    for pair in zip(prose[:96:2], prose[1::2]):
        ids = np.array([tokenizer("\n\n".join(pair)).input_ids[:128]])
        prompts.append(inputs(model.config, 1, ids.size, 0) | {"input_ids": ids})
    save_items(out / f"{name}.calibration", prompts[:32])
    save_items(out / f"{name}.evaluation", prompts[32:])
