"""The models of the size benchmark.

`python size_models.py NAME FOLDER` writes one, in a process of its own. The
language and speech models have the inputs and outputs that Optimum gives them.
"""

import shutil
import sys
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PARTS = ("key", "value")

Axes = dict[str, dict[int, str]]


def export(
    module: Any,
    forward: Callable[..., Any],
    inputs: dict[str, Any],
    outputs: list[str],
    axes: Axes,
    path: Path,
) -> None:
    """Traces `forward(*inputs.values())`, which uses the weights of `module`."""
    import torch

    wrapper = torch.nn.Module()
    wrapper.model = module
    wrapper.forward = forward
    with torch.no_grad():
        torch.onnx.export(
            wrapper.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def cache_names(prefix: str, layers: int, kind: str = "") -> list[str]:
    return [f"{prefix}.{i}.{kind}{part}" for i in range(layers) for part in PARTS]


def filled_cache(tensors: Any) -> Any:
    from transformers import DynamicCache

    cache = DynamicCache()
    for layer in range(len(tensors) // 2):
        cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
        # The first update joins them to empty tensors, which is no part of a model.
        cache.layers[layer].keys, cache.layers[layer].values = tensors[2 * layer :][:2]
    return cache


def contents(cache: Any) -> list[Any]:
    return [x for layer in cache.layers for x in (layer.keys, layer.values)]


def cache_axes(pasts: list[str], presents: list[str]) -> Axes:
    return {name: {0: "batch_size", 2: "past_sequence_length"} for name in pasts} | {
        name: {0: "batch_size", 2: "total_sequence_length"} for name in presents
    }


def write_smollm(folder: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    config = model.config
    pasts = cache_names("past_key_values", config.num_hidden_layers)
    presents = cache_names("present", config.num_hidden_layers)

    def forward(ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        result = model(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=filled_cache(past),
        )
        return result.logits, *contents(result.past_key_values)

    past_shape = (2, config.num_key_value_heads, 5, config.head_dim)
    inputs = {
        "input_ids": torch.ones(2, 4, dtype=torch.int64),
        "attention_mask": torch.ones(2, 9, dtype=torch.int64),
        "position_ids": torch.arange(5, 9).repeat(2, 1),
    } | {name: torch.zeros(past_shape) for name in pasts}
    new = {0: "batch_size", 1: "sequence_length"}
    axes = cache_axes(pasts, presents) | {
        "input_ids": new,
        "position_ids": new,
        "logits": new,
        "attention_mask": {0: "batch_size", 1: "total_sequence_length"},
    }
    export(model, forward, inputs, ["logits", *presents], axes, folder / "model.onnx")


def write_whisper(folder: Path) -> None:
    import torch
    from transformers import EncoderDecoderCache, WhisperForConditionalGeneration

    whisper = WhisperForConditionalGeneration.from_pretrained(WHISPER)
    config, decoder = whisper.config, whisper.model.decoder
    heads = config.decoder_attention_heads
    width = config.d_model // heads
    crossed = cache_names("past_key_values", config.decoder_layers, "encoder.")
    pasts = cache_names("past_key_values", config.decoder_layers, "decoder.")
    presents = cache_names("present", config.decoder_layers, "decoder.")

    def encode(features: Any) -> Any:
        states = whisper.model.encoder(features).last_hidden_state
        return tuple(
            project(states).unflatten(-1, (heads, width)).transpose(1, 2)
            for layer in decoder.layers
            for project in (layer.encoder_attn.k_proj, layer.encoder_attn.v_proj)
        )

    def decode(ids: Any, *tensors: Any) -> Any:
        own, cross = tensors[: len(pasts)], tensors[len(pasts) :]
        cache = EncoderDecoderCache(filled_cache(own), filled_cache(cross))
        # The cache has all that the decoder needs of the encoder's states.
        unused = torch.zeros(1, config.max_source_positions, config.d_model)
        states = decoder(ids, encoder_hidden_states=unused, past_key_values=cache)[0]
        return whisper.proj_out(states), *contents(cache.self_attention_cache)

    frames = 2 * config.max_source_positions
    features = {"input_features": torch.zeros(1, config.num_mel_bins, frames)}
    export(whisper, encode, features, crossed, {}, folder / "encoder.onnx")
    inputs = (
        {"input_ids": torch.ones(1, 4, dtype=torch.int64)}
        | {name: torch.zeros(1, heads, 5, width) for name in pasts}
        | {name: torch.zeros(1, heads, frames // 2, width) for name in crossed}
    )
    axes = {name: {2: both[2]} for name, both in cache_axes(pasts, presents).items()}
    axes |= {name: {1: "sequence_length"} for name in ("input_ids", "logits")}
    export(whisper, decode, inputs, ["logits", *presents], axes, folder / "model.onnx")


def write_ssdlite(folder: Path) -> None:
    import torch
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.manual_seed(0)
    model = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)
    with torch.no_grad():
        # Without statistics in its batch norms, the activations would fade to zero.
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
        features = model.backbone.train()(torch.rand(8, 3, 320, 320) * 2 - 1)
        model.head.train()(list(features.values()))
        # As in a trained detector, the background wins at most anchors.
        for block in model.head.classification_head.module_list:
            block[-1].bias.view(-1, 91)[:, 0] += 8
    image = {"image": torch.rand(1, 3, 320, 320)}
    names = ["boxes", "scores", "labels"]
    export(
        model,
        lambda images: itemgetter(*names)(model(images)[0]),
        image,
        names,
        {name: {0: "detections"} for name in names},
        folder / "model.onnx",
    )


def published(repository: str, **files: str) -> Callable[[Path], None]:
    def write(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        for extension, file in files.items():
            path = hf_hub_download(repository, file)
            shutil.copyfile(path, folder / f"model.{extension}")

    return write


WRITERS = {
    "minilm": published("Xenova/all-MiniLM-L6-v2", onnx="onnx/model.onnx"),
    "smollm": write_smollm,
    "whisper": write_whisper,
    "ssdlite": write_ssdlite,
    "piper": published(
        "rhasspy/piper-voices", onnx=PIPER_VOICE, json=PIPER_VOICE + ".json"
    ),
    "kokoro": published(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        onnx="onnx/model.onnx",
        json="tokenizer.json",
    ),
}


def write_whole(write: Callable[[Path], None], folder: Path) -> None:
    # Renamed last, so that an interrupted export is started afresh.
    partial = folder.with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)
    write(partial)
    partial.rename(folder)


if __name__ == "__main__":
    write_whole(WRITERS[sys.argv[1]], Path(sys.argv[2]))
