"""Converts models to f16, and measures how far their results are from those in f32.

The error is in relative L2. The command fails if Sluice's, with its default options,
is more than twice ONNX Runtime's.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnxruntime
import transformers
from building import built
from model_zoo import exported, first_output, tokens
from onnxruntime.transformers.float16 import convert_float_to_float16

MODELS = {
    "t5-small's encoder": ("T5EncoderModel", "google-t5/t5-small"),
    "distilgpt2": ("GPT2LMHeadModel", "distilbert/distilgpt2"),
}
# In longer rows, f16 moves T5's buckets of positions, which hides all other error.
INPUTS = tokens()(4, 16)


def export(kind: str, repository: str, path: Path) -> None:
    model = getattr(transformers, kind).from_pretrained(
        repository, attn_implementation="eager", use_cache=False
    )
    exported(lambda: model, first_output)(path, INPUTS, "dynamo")


def run_peer(model: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options).run(None, INPUTS)[0]


def run_sluice(tool: Path, model: Path, *flags: str) -> Any:
    ids = model.with_name("ids.npy")
    numpy.save(ids, INPUTS["input_ids"])
    flags += (f"--input=input_ids={ids}", f"--output-dir={model.parent}", "--json")
    report = json.loads(subprocess.check_output([tool, "run", model, *flags]))
    return numpy.load(report["outputs"][0]["path"])


def errors(tool: Path, model: Path, keeps_output: bool) -> list[float]:
    """The peer's, Sluice's, and Sluice's with f16 products."""
    half = model.with_name("f16.onnx")
    converted = convert_float_to_float16(onnx.load(model), keep_io_types=keeps_output)
    onnx.save(converted, half)
    exact = run_peer(model).astype(numpy.float64)
    results = (
        run_peer(half),
        run_sluice(tool, half),
        run_sluice(tool, half, "--f16-products"),
    )
    norm = numpy.linalg.norm
    return [float(norm(result - exact) / norm(exact)) for result in results]


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmarks/f16", description=__doc__)
    parser.add_argument(
        "--sluice", type=Path, help="a built tool, in place of //tools:sluice"
    )
    tool = (parser.parse_args().sluice or built("tools/sluice")).resolve()

    print("| Model | Output | ONNX Runtime | Sluice | With `--f16-products` |")
    print("| --- | --- | --: | --: | --: |")
    sound = True
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "f32.onnx"
        for name, (kind, repository) in MODELS.items():
            export(kind, repository, model)
            for output in ("f16", "f32"):
                row = errors(tool, model, keeps_output=output == "f32")
                print(f"| {name} | {output} |", *(f"{e:.1e} |" for e in row))
                sound = sound and row[1] <= 2 * row[0]
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
