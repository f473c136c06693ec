"""Runs models whose sizes vary, beside ONNX Runtime.

Each contestant is a process of its own, and they take turns, request by request.
Sluice's times include its planning. Fails if a token differs, or a result by more
than 1e-4 and by more than three times what ONNX Runtime's optimisations change.
A missed target is reported, and is no failure.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy
import size_inputs
from building import built
from memory import Contestant
from model_zoo import Inputs
from models import relative_l2
from safetensors.numpy import load_file, save_file

HERE = Path(__file__).resolve().parent
TOLERANCE = 1e-4
# ONNX Runtime's threads spin for a while after a run.
PAUSE_SECONDS = 0.05


class Bench:
    def __init__(self, options: Any, stack: ExitStack) -> None:
        self.options = options
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.agrees = True

    def model(self, name: str, script: Path = HERE / "size_models.py") -> Path:
        folder: Path = self.options.models / name
        if not folder.exists():
            python = sys.executable
            if name == "ssdlite":
                command = [HERE.parent / "environment", HERE / "detector.yml"]
                prefix = subprocess.check_output(command, text=True).strip()
                python = f"{prefix}/bin/python"
            subprocess.run([python, "-B", script, name, folder], check=True)
        return folder / "model.onnx"

    def sluice(self, model: Path, *flags: object) -> Contestant:
        threads = ["--threads", self.options.threads]
        return Contestant([self.options.timer, model, *threads, *flags], self.stack)

    def peer(self, model: Path, *flags: object) -> Contestant:
        command = [sys.executable, "-B", HERE / "sizes_peer.py", model]
        return Contestant(
            [*command, "--threads", self.options.threads, *flags], self.stack
        )

    def saved(self, inputs: Inputs) -> Path:
        save_file(inputs, self.folder / "inputs.safetensors")
        return self.folder / "inputs.safetensors"

    def run(self, contestant: Contestant, inputs: Path) -> Inputs:
        time.sleep(PAUSE_SECONDS)
        results = self.folder / "results.safetensors"
        contestant.seconds.append(contestant.ask(f"run {inputs} {results}"))
        return dict(load_file(results))

    def generate(self, contestants: list[Contestant], line: str) -> list[list[Any]]:
        """By contestant, its answer in each round. All must give the same tokens."""
        rounds = []
        for _ in range(self.options.rounds):
            answers = []
            for contestant in contestants:
                time.sleep(PAUSE_SECONDS)
                answers.append(contestant.ask(f"generate {line}"))
            self.agrees &= all(a["tokens"] == answers[0]["tokens"] for a in answers)
            rounds.append(answers)
        return [list(answers) for answers in zip(*rounds, strict=True)]


def in_fixed_order(results: Inputs) -> Inputs:
    """Detections whose scores tie may come in either order."""
    if "boxes" not in results:
        return results
    order = numpy.lexsort((results["boxes"].sum(1), results["labels"]))
    return {name: value[order] for name, value in results.items()}


def distance(results: Inputs, expected: Inputs) -> float:
    results, expected = in_fixed_order(results), in_fixed_order(expected)
    if any(results[name].shape != value.shape for name, value in expected.items()):
        return float("inf")
    return max(relative_l2(results[name], value) for name, value in expected.items())


def row(work: str, unit: str, own: float, peer: float | None, note: str) -> None:
    beside = " | " if peer is None else f"{peer:.4g} | {own / peer:.2f}"
    print(f"| {work} | {unit} | {own:.4g} | {beside} | {note} |", flush=True)


def verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"


def ratio_row(work: str, unit: str, own: float, peer: float, most: float) -> None:
    row(work, unit, own, peer, verdict(f"at most {most}", own <= most * peer))


def added_mib(contestant: Contestant) -> float:
    interpreter: int = contestant.figures.get("interpreter_bytes", 0)
    return contestant.resident_mib() - interpreter / 2**20


def time_minilm(bench: Bench) -> None:
    model = bench.model("minilm")
    own, peer = bench.sluice(model), bench.peer(model)
    error = 0.0
    for request in size_inputs.sentences_of_tokens(bench.options.requests):
        inputs = bench.saved(request)
        error = max(error, distance(bench.run(own, inputs), bench.run(peer, inputs)))
    bench.agrees &= error <= TOLERANCE
    work = f"MiniLM, {bench.options.requests} requests, within {error:.0e}"
    ratio_row(work, "s", sum(own.seconds), sum(peer.seconds), 1)
    ratio_row("the same", "resident MiB", added_mib(own), added_mib(peer), 1)
    # No request had these lengths.
    lines = (
        f"prepare batch_size {n % 32 + 1} sequence_length {n}" for n in range(257, 357)
    )
    median = 1000 * statistics.median(own.ask(line) for line in lines)
    row("planning a new size of it", "ms", median, None, verdict("5", median <= 5))


def time_small(bench: Bench) -> None:
    model = bench.folder / "small.onnx"
    size_inputs.write_small_model(model)
    seconds, growth = [], []
    for contestant in (bench.sluice(model), bench.peer(model)):
        first = contestant.ask("repeat 10000 64")
        early = contestant.resident_mib()
        seconds.append(first + contestant.ask("repeat 90000 64"))
        growth.append(contestant.resident_mib() - early)
    row(
        "a small model, 100,000 requests of 4,096 sizes",
        "s",
        seconds[0],
        seconds[1],
        "",
    )
    note = verdict("flat", growth[0] < 1) + f"; the peer's is {growth[1]:.2f}"
    row("the same, after the first 10,000", "MiB of growth", growth[0], None, note)


def median_of(answers: list[Any], figure: Callable[[list[float]], float]) -> float:
    return statistics.median(figure(answer["seconds"]) for answer in answers)


def time_smollm(bench: Bench) -> None:
    model = bench.model("smollm")
    everyone = [
        bench.peer(model),
        bench.sluice(model, "--keep-caches"),
        bench.sluice(model),
    ]
    peer, kept, passed = bench.generate(
        everyone, f"{bench.saved(size_inputs.prompt(256))} 256 -1"
    )
    for way, answers, least in (
        ("kept", kept, 1.3),
        ("passed in and out", passed, 0.9),
    ):
        own, other = (256 / median_of(each, sum) for each in (answers, peer))
        note = verdict(f"at least {least}", own >= least * other)
        row(
            f"SmolLM2, 256 + 256 tokens, caches {way}", "new tokens/s", own, other, note
        )
        first = [256 / sum(each[0]["seconds"]) for each in (answers, peer)]
        row("the same, the first time", "new tokens/s", first[0], first[1], "")


def time_capacity(bench: Bench) -> None:
    model = bench.model("smollm")
    flags = ["--keep-caches", "--bound", "sequence_length", 16]
    sessions = [
        bench.sluice(model, *flags, "--bound", "past_sequence_length", capacity - 16)
        for capacity in (4096, 128)
    ]
    line = f"{bench.saved(size_inputs.prompt(12))} 10 -1"
    rounds = [bench.generate(sessions, line) for _ in range(5)]
    large, small = (
        1000
        * statistics.median(
            s for each in rounds for a in each[i] for s in a["seconds"][2:]
        )
        for i in (0, 1)
    )
    work = "a token near position 16, in a cache of 4,096 beside one of 128"
    ratio_row(work, "ms", large, small, 1.1)


def time_whisper(bench: Bench) -> None:
    model = bench.model("whisper")
    encoder = ["--encoder", model.with_name("encoder.onnx")]
    inputs, tokenizer = size_inputs.speech(bench.folder)
    everyone = [
        bench.sluice(model, *encoder, "--keep-caches"),
        bench.peer(model, *encoder),
    ]
    own, peer = bench.generate(
        everyone, f"{bench.saved(inputs)} 64 {tokenizer.eos_token_id}"
    )
    text = tokenizer.decode(own[0]["tokens"], skip_special_tokens=True).strip()
    times = [1000 * median_of(each, sum) for each in (own, peer)]
    ratio_row(f'whisper-tiny: "{text}"', "ms", times[0], times[1], 1)
    first = [1000 * sum(each[0]["seconds"]) for each in (own, peer)]
    row("the same, the first time", "ms", first[0], first[1], "")


def staged(name: str, make: Callable[[Path], list[Inputs]]) -> Callable[[Bench], None]:
    def measure(bench: Bench) -> None:
        model = bench.model(name)
        own, peer = bench.sluice(model), bench.peer(model)
        plain = bench.peer(model, "--unoptimised")
        requests = make(model.parent)
        error = spread = 0.0
        for request in requests:
            inputs = bench.saved(request)
            results, expected = bench.run(own, inputs), bench.run(peer, inputs)
            error = max(error, distance(results, expected))
            spread = max(spread, distance(bench.run(plain, inputs), expected))
            for contestant in (own, peer):
                bench.run(contestant, inputs)
        bench.agrees &= error <= max(TOLERANCE, 3 * spread)
        # The first request also loads the weights.
        new, again = (
            [1000 * statistics.mean(c.seconds[start::2]) for c in (own, peer)]
            for start in (2, 1)
        )
        errors = f"within {error:.0e}, and the peer of itself {spread:.0e}"
        work = f"{name}, a new request; {errors}"
        ratio_row(work, "ms", new[0], new[1], 1.1)
        ratio_row("the same request again", "ms", again[0], again[1], 1.1)

    return measure


WORKS = {
    "minilm": time_minilm,
    "small": time_small,
    "smollm": time_smollm,
    "capacity": time_capacity,
    "whisper": time_whisper,
    "ssdlite": staged("ssdlite", size_inputs.pictures),
    "piper": staged("piper", size_inputs.piper_requests),
    "kokoro": staged("kokoro", size_inputs.kokoro_requests),
}


def run_works(
    works: dict[str, Callable[[Bench], None]], options: Any, peer: str
) -> int:
    options.timer = (options.timer or built("tools/benchmarks/time_sizes")).resolve()
    print(f"| Work | Unit | Sluice | {peer} | Ratio | Target |")
    print("| --- | --- | --: | --: | --: | --- |")
    differing = []
    for name in options.works or works:
        with ExitStack() as stack:
            bench = Bench(options, stack)
            works[name](bench)
            differing += [] if bench.agrees else [name]
    if differing:
        print("The results differ:", *differing)
    return 1 if differing else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/benchmarks/sizes", description=__doc__)
    add = parser.add_argument
    add("works", nargs="*", metavar="WORK", choices=list(WORKS), help=", ".join(WORKS))
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=3, help="of generating tokens")
    add("--requests", type=int, default=200, help="of MiniLM")
    add("--models", type=Path, default=Path(sys.prefix).parent / "models")
    add("--timer", type=Path, help="a built time_sizes")
    return run_works(WORKS, parser.parse_args(), "ONNX Runtime")


if __name__ == "__main__":
    sys.exit(main())
