"""Runs quantised models beside ONNX Runtime and llama.cpp.

Each contestant is a process of its own, and they take turns. Fails if a result is
further from the f32 model's than 1.1 times ONNX Runtime's (2 times for a voice),
and than 1e-4. A missed target is reported, and is no failure.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import onnx
import size_inputs
from building import built
from memory import Contestant
from model_zoo import ZOO, Inputs
from size_models import SMOLLM
from sizes import (
    HERE,
    PAUSE_SECONDS,
    TOLERANCE,
    Bench,
    distance,
    ratio_row,
    row,
    run_works,
    verdict,
)

FORMATS = {"q4": "Q4_0", "q8": "Q8_0", "f16": "F16"}
WINDOW = 512


def model_named(bench: Bench, name: str) -> Path:
    return bench.model(name, HERE / "narrow_models.py")


def sizes_of(model: Path, arrays: Inputs) -> str:
    """The model's named sizes, each before its value in `arrays`."""
    return " ".join(
        f"{dim.dim_param} {extent}"
        for port in onnx.load(model).graph.input
        for dim, extent in zip(
            port.type.tensor_type.shape.dim, arrays[port.name].shape, strict=True
        )
        if dim.dim_param
    )


def warm_time(contestant: Contestant, inputs: Path) -> float:
    time.sleep(PAUSE_SECONDS)
    return min(float(contestant.ask(f"run {inputs}")) for _ in range(3))


def compare(name: str, like: str, has_targets: bool) -> Callable[[Bench], None]:
    """`like` is the model of the zoo whose inputs it takes."""

    def measure(bench: Bench) -> None:
        model = model_named(bench, name)
        arrays = ZOO[like].inputs(1, 128)
        inputs = bench.saved(arrays)
        own, peer = bench.sluice(model), bench.peer(model)
        wide = model.with_name("wide.onnx")
        # Without an f32 model, the peer's own spread is the measure.
        judge = bench.peer(wide if wide.exists() else model, "--unoptimised")
        exact = bench.run(judge, inputs)
        errors = [distance(bench.run(each, inputs), exact) for each in (own, peer)]
        is_near = errors[0] <= max(1.1 * errors[1], TOLERANCE)
        bench.agrees &= is_near
        note = verdict("at most 1.1", is_near) if has_targets else ""
        row(name, "error", errors[0], errors[1] or None, note)
        rounds = [
            [1000 * warm_time(each, inputs) for each in (own, peer)]
            for _ in range(bench.options.rounds if has_targets else 1)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        note = verdict("at most 1", ours <= theirs) if has_targets else ""
        row("", "ms", ours, theirs, note)
        if has_targets:
            held = own.ask(f"weights {sizes_of(model, arrays)}") / 2**20
            file = model.stat().st_size / 2**20
            note = verdict("at most 1.15", held <= 1.15 * file)
            row("", "MiB held, beside the file", held, file, note)

    return measure


def mean_spectrum(results: Inputs) -> Any:
    """In decibels, so that a few loud frames do not decide it."""
    (waveform,) = (value.ravel() for value in results.values())
    frames = waveform[: len(waveform) // WINDOW * WINDOW].reshape(-1, WINDOW)
    spectra = numpy.abs(numpy.fft.rfft(frames * numpy.hanning(WINDOW)))
    return 20 * numpy.log10(spectra + 1e-5).mean(0)


def compare_voices(bench: Bench) -> None:
    """A last bit can flip a code, and with it how long a sound lasts. So the
    waveforms cannot be compared sample by sample."""
    model = model_named(bench, "kokoro-int8")
    inputs = bench.saved(size_inputs.kokoro_requests(model.parent)[0])
    exact = mean_spectrum(bench.run(bench.peer(bench.model("kokoro")), inputs))
    own, peer = bench.sluice(model), bench.peer(model)
    ours, theirs = (
        float(numpy.abs(mean_spectrum(bench.run(each, inputs)) - exact).mean())
        for each in (own, peer)
    )
    bench.agrees &= ours <= 2 * theirs
    row("kokoro-int8", "error of the mean spectrum, dB", ours, theirs, "")
    row("", "ms", 1000 * warm_time(own, inputs), 1000 * warm_time(peer, inputs), "")


def llama_cpp(bench: Bench, model: Path, form: str) -> Contestant:
    command = [HERE.parent / "environment", HERE / "llama.yml"]
    python = subprocess.check_output(command, text=True).strip() + "/bin/python"
    script = [HERE / "llama_peer.py", model.parent, form, bench.options.threads]
    return Contestant([python, "-B", *script], bench.stack)


def read_rate(threads: int) -> float:
    """The bytes that so many threads can read from memory in a second."""
    import torch

    torch.set_num_threads(threads)
    floats = torch.ones(2**27)
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        floats.sum()
        seconds.append(time.perf_counter() - start)
    return float(floats.nbytes / min(seconds))


def time_language_model(bench: Bench) -> None:
    model = model_named(bench, "smollm-last")
    line = f"generate {bench.saved(size_inputs.prompt(256))} 65 -1"
    bandwidth = read_rate(bench.options.threads)
    for name, form in FORMATS.items():
        own = bench.sluice(model, "--keep-caches", "--weights", name)
        peer = llama_cpp(bench, model, form)
        rounds = []
        for _ in range(bench.options.rounds + 1):
            time.sleep(PAUSE_SECONDS)
            rounds.append([each.ask(line)["seconds"] for each in (own, peer)])
        prefill, decoding = [], []
        for runs in zip(*rounds[1:], strict=True):
            prefill.append(256 / statistics.median(run[0] for run in runs))
            decoding.append(64 / statistics.median(sum(run[1:]) for run in runs))
        note = verdict("at least 1", prefill[0] >= prefill[1])
        row(f"SmolLM2 at {name}, prefill", "tokens/s", prefill[0], prefill[1], note)
        share = decoding[0] * peer.figures["file_bytes"] / bandwidth
        note = verdict("at least 1", decoding[0] >= decoding[1])
        note += f"; {share:.0%} of {bandwidth / 1e9:.1f} GB/s"
        row("decoding", "tokens/s", decoding[0], decoding[1], note)


def perplexity(bench: Bench, contestant: Contestant, ids: Any) -> float:
    losses = []
    for window in ids:
        inputs = size_inputs.prompt(0) | {
            "input_ids": window[None],
            "attention_mask": numpy.ones((1, WINDOW), numpy.int64),
            "position_ids": numpy.arange(WINDOW)[None],
        }
        logits = bench.run(contestant, bench.saved(inputs))["logits"][0, :-1]
        logits -= logits.max(1, keepdims=True)
        chosen = logits[numpy.arange(WINDOW - 1), window[1:]]
        losses.append(numpy.log(numpy.exp(logits).sum(1)) - chosen)
    return float(numpy.exp(numpy.mean(losses)))


def measure_perplexity(bench: Bench) -> None:
    from transformers import AutoTokenizer

    model = model_named(bench, "smollm-last").with_name("wide.onnx")
    text = " ".join(gzip.decompress(bench.options.text.read_bytes()).decode().split())
    tokens = AutoTokenizer.from_pretrained(SMOLLM)(text)["input_ids"]
    ids = numpy.array(tokens[: 8 * WINDOW]).reshape(-1, WINDOW)
    wide = perplexity(bench, bench.sluice(model), ids)
    row("SmolLM2 at f32", "perplexity", wide, None, "")
    for name in ("q8", "q4"):
        own = perplexity(bench, bench.sluice(model, "--weights", name), ids)
        peer = perplexity(bench, llama_cpp(bench, model, FORMATS[name]), ids)
        note = (
            verdict("within 1% of f32", own <= 1.01 * wide)
            if name == "q8"
            else verdict("at most 1.02", own <= 1.02 * peer)
        )
        row(f"at {name}", "perplexity", own, peer, note)


def time_bf16(bench: Bench) -> None:
    flags = [f"--threads={bench.options.threads}", f"--rounds={bench.options.rounds}"]
    lines = subprocess.check_output([built("tools/benchmarks/time_bf16"), *flags])
    for work, line in zip(("inference", "training"), lines.splitlines(), strict=True):
        figures = json.loads(line)
        own, wide = (count / 2**20 for count in figures["bytes"])
        ratio_row(f"bf16 beside f32, {work}", "MiB of arena", own, wide, 0.6)
        own, wide = (1000 * statistics.median(figures["seconds"][i::2]) for i in (0, 1))
        ratio_row("", "ms", own, wide, 1.1)


WORKS = {
    name: compare(name, like, has_targets)
    for name, like, has_targets in (
        ("minilm-int8", "minilm", True),
        ("resnet50-qdq", "resnet50", True),
        ("llama-q4", "llama", True),
        ("minilm-extended", "minilm", False),
        ("minilm-transformer", "minilm", False),
        ("resnet18-extended", "resnet50", False),
    )
} | {
    "kokoro-int8": compare_voices,
    "smollm": time_language_model,
    "perplexity": measure_perplexity,
    "bf16": time_bf16,
}


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmarks/narrow", description=__doc__)
    add = parser.add_argument
    add("works", nargs="*", metavar="WORK", choices=list(WORKS), help=", ".join(WORKS))
    add("--threads", type=int, default=1)
    add("--rounds", type=int, default=5)
    add(
        "--text",
        type=Path,
        default="/usr/share/state/us-constitution.gz",
        help="gzipped; by default from Debian's miscfiles",
    )
    add("--models", type=Path, default=Path(sys.prefix).parent / "models")
    add("--timer", type=Path, help="a built time_sizes")
    return run_works(WORKS, parser.parse_args(), "Peer")


if __name__ == "__main__":
    sys.exit(main())
