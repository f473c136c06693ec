"""The benchmark's models: where each comes from, and what it is fed.

`python model_zoo.py NAME EXPORTER PATH` writes a model. That runs in a process of
its own, and only there is PyTorch imported, so its threads disturb no timing.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

Inputs = dict[str, Any]
MakeInputs = Callable[[int, int], Inputs]  # For a batch size and a length.
Write = Callable[[Path, Inputs, str], None]  # With one of the exporters.

EXPORTERS = ("dynamo", "torchscript")


@dataclass(frozen=True)
class Model:
    write: Write
    inputs: MakeInputs
    published: bool = False


def axis_names(value: Any) -> list[str]:
    """The symbolic axes of an input. Images have a fixed size."""
    return ["batch"] if value.ndim == 4 else ["batch", "length"]


def dimensions(inputs: Inputs) -> dict[str, int]:
    """The sizes of those axes, also under the names that Optimum gives them."""
    value = next(iter(inputs.values()))
    sizes = dict(zip(axis_names(value), value.shape, strict=False))
    aliases = {"batch": "batch_size", "length": "sequence_length"}
    return sizes | {aliases[name]: size for name, size in sizes.items()}


def tokens(*names: str) -> MakeInputs:
    def make(batch: int, length: int) -> Inputs:
        shape = (batch, length)
        mask = numpy.ones(shape, numpy.int64)
        for row in range(batch):
            mask[row, max(1, length - (row + 1) * length // 16) :] = 0
        inputs = {
            "input_ids": numpy.random.default_rng(0).integers(1000, 30000, shape),
            "attention_mask": mask,
            "token_type_ids": numpy.zeros(shape, numpy.int64),
        }
        return {name: inputs[name] for name in ("input_ids", *names)}

    return make


def noise(*shape: int) -> Any:
    return numpy.random.default_rng(0).standard_normal(shape, "float32")


def images(name: str, side: int) -> MakeInputs:
    return lambda batch, _: {name: noise(batch, 3, side, side)}


def published(repository: str, file: str, inputs: MakeInputs) -> Model:
    def write(path: Path, _inputs: Inputs, _exporter: str) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), path)

    return Model(write, inputs, published=True)


def exported(make: Callable[[], Any], forward: Callable[..., Any]) -> Write:
    """Exports `forward(make(), **inputs)` with symbolic axes."""

    def write(path: Path, inputs: Inputs, exporter: str) -> None:
        import torch

        torch.manual_seed(0)
        wrapper = torch.nn.Module()
        wrapper.model = make()
        wrapper.forward = lambda values: forward(
            wrapper.model, **dict(zip(inputs, values, strict=True))
        )
        axes = {name: dict(enumerate(axis_names(x))) for name, x in inputs.items()}
        options: dict[str, Any] = (
            {"dynamic_shapes": (list(axes.values()),), "external_data": False}
            if exporter == "dynamo"
            else {"dynamic_axes": axes, "dynamo": False}
        )
        torch.onnx.export(
            wrapper.eval(),
            ([torch.from_numpy(value) for value in inputs.values()],),
            path,
            input_names=list(inputs),
            output_names=["output"],
            verbose=False,
            **options,
        )

    return write


def first_output(model: Any, **inputs: Any) -> Any:
    return model(**inputs)[0]


def pretrained(kind: str, repository: str) -> Write:
    def make() -> Any:
        import transformers

        model = getattr(transformers, kind).from_pretrained(repository)
        model.config.use_cache = False
        return model

    return exported(make, first_output)


def make_mobilenet() -> Any:
    import torch
    import transformers

    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config)
    # Without statistics in its batch norms, the activations would fade to zero.
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return model


def make_llama() -> Any:
    import transformers

    config = transformers.LlamaConfig(
        num_hidden_layers=6,
        hidden_size=384,
        num_attention_heads=12,
        num_key_value_heads=4,
        intermediate_size=1536,
        vocab_size=30000,
        max_position_embeddings=8192,
        use_cache=False,
    )
    return transformers.LlamaModel(config)


def make_unet() -> Any:
    from torch import nn

    def block(channels_in: int, channels: int) -> Any:
        layers = []
        for width in (channels_in, channels):
            convolution = nn.Conv2d(width, channels, 3, padding=1)
            layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU()]
        return nn.Sequential(*layers)

    widths = (128, 64, 32, 16)
    return nn.ModuleDict(
        {
            "first": block(3, 16),
            "down": nn.ModuleList(block(w, 2 * w) for w in reversed(widths)),
            "grow": nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths),
            "up": nn.ModuleList(block(2 * w, w) for w in widths),
            "last": nn.Conv2d(16, 2, 1),
        }
    )


def run_unet(model: Any, image: Any) -> Any:
    import torch

    levels = [model["first"](image)]
    for down in model["down"]:
        levels.append(down(torch.max_pool2d(levels[-1], 2)))
    x = levels.pop()
    for grow, up in zip(model["grow"], model["up"], strict=True):
        x = up(torch.cat([levels.pop(), grow(x)], 1))
    return model["last"](x)


def make_lstm() -> Any:
    from torch import nn

    return nn.LSTM(128, 256, num_layers=2, batch_first=True)


IMAGE = images("pixel_values", 224)
CLASSIFIER = "AutoModelForImageClassification"

MODELS = {
    "minilm": published(
        "Xenova/all-MiniLM-L6-v2",
        "onnx/model.onnx",
        tokens("attention_mask", "token_type_ids"),
    ),
    "resnet50": Model(pretrained(CLASSIFIER, "microsoft/resnet-50"), IMAGE),
    "bert": Model(
        pretrained("AutoModel", "google-bert/bert-base-uncased"),
        tokens("attention_mask", "token_type_ids"),
    ),
    "distilgpt2": Model(
        pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"),
        tokens("attention_mask"),
    ),
    "vit": Model(pretrained(CLASSIFIER, "google/vit-base-patch16-224"), IMAGE),
    # These have random weights.
    "mobilenetv2": Model(exported(make_mobilenet, first_output), IMAGE),
    "unet": Model(exported(make_unet, run_unet), images("image", 256)),
    "lstm": Model(
        exported(make_lstm, lambda model, sequence: model(sequence)[0]),
        lambda batch, length: {"sequence": noise(batch, length, 128)},
    ),
}

# For the memory benchmark alone. They too have random weights.
LARGE_MODELS = {
    "llama": Model(exported(make_llama, first_output), tokens("attention_mask")),
    "mobilenetv2-large": Model(
        exported(make_mobilenet, first_output), images("pixel_values", 2048)
    ),
}
ZOO = MODELS | LARGE_MODELS


def main(name: str, exporter: str, path: str) -> None:
    # Renamed last, so that an interrupted export is started afresh.
    partial = Path(path).with_suffix(".partial.onnx")
    # The exporter would take a batch of one for a fixed size.
    ZOO[name].write(partial, ZOO[name].inputs(2, 16), exporter)
    partial.rename(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
