"""The benchmark's models: where each comes from, and what it is fed.

`python model_zoo.py NAME FOLDER` writes FOLDER/NAME.onnx. That runs in a process
of its own, and only there is PyTorch imported, so its threads disturb no timing.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

Inputs = dict[str, Any]


@dataclass(frozen=True)
class Model:
    write: Callable[[Path, Inputs], None]
    inputs: Callable[[int], Inputs]  # For a batch size.


def tokens(*names: str) -> Callable[[int], Inputs]:
    def make(batch: int) -> Inputs:
        shape = (batch, 128)
        mask = numpy.ones(shape, numpy.int64)
        mask[:, -8:] = 0
        inputs = {
            "input_ids": numpy.random.default_rng(0).integers(1000, 30000, shape),
            "attention_mask": mask,
            "token_type_ids": numpy.zeros(shape, numpy.int64),
        }
        return {name: inputs[name] for name in ("input_ids", *names)}

    return make


def noise(name: str, *shape: int) -> Callable[[int], Inputs]:
    def make(batch: int) -> Inputs:
        generator = numpy.random.default_rng(0)
        return {name: generator.standard_normal((batch, *shape), "float32")}

    return make


def published(repository: str, file: str) -> Callable[[Path, Inputs], None]:
    def write(path: Path, _: Inputs) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), path)

    return write


def exported(
    make: Callable[[], Any], forward: Callable[..., Any]
) -> Callable[[Path, Inputs], None]:
    """Exports `forward(make(), **inputs)` with a symbolic batch size."""

    def write(path: Path, inputs: Inputs) -> None:
        import torch

        torch.manual_seed(0)
        wrapper = torch.nn.Module()
        wrapper.model = make()
        wrapper.forward = lambda values: forward(
            wrapper.model, **dict(zip(inputs, values, strict=True))
        )
        batch = torch.export.Dim("batch")
        torch.onnx.export(
            wrapper.eval(),
            ([torch.from_numpy(value) for value in inputs.values()],),
            path,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_shapes=([{0: batch} for _ in inputs],),
            external_data=False,
            verbose=False,
        )

    return write


def first_output(model: Any, **inputs: Any) -> Any:
    return model(**inputs)[0]


def pretrained(kind: str, repository: str) -> Callable[[Path, Inputs], None]:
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


IMAGE = noise("pixel_values", 3, 224, 224)
CLASSIFIER = "AutoModelForImageClassification"

MODELS = {
    "minilm": Model(
        published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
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
    "unet": Model(exported(make_unet, run_unet), noise("image", 3, 256, 256)),
    "lstm": Model(
        exported(make_lstm, lambda model, sequence: model(sequence)[0]),
        noise("sequence", 100, 128),
    ),
}


def main(name: str, folder: str) -> None:
    # Renamed last, so that an interrupted export is started afresh.
    partial = Path(folder, f"{name}.partial.onnx")
    # The exporter would take a batch of one for a fixed size.
    MODELS[name].write(partial, MODELS[name].inputs(2))
    partial.rename(Path(folder, f"{name}.onnx"))


if __name__ == "__main__":
    main(*sys.argv[1:])
