"""Compares Sluice with ONNX Runtime and OpenVINO on real models, in Markdown.

They take short turns, so that all meet the same noise, and a ratio is the median of
the rounds' ratios. Fails if a result differs from ONNX Runtime's by more than 1e-4
(relative L2).
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy
from building import built
from model_zoo import EXPORTERS, MODELS, ZOO, Inputs

HERE = Path(__file__).resolve().parent
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
TOLERANCE = 1e-4
MS_A_TURN = 200
ROUNDS_A_PROCESS = 4
MIB = 2**20
CHECKED_SIZES = ((1, 128), (2, 7), (3, 45))  # Batch and length.


def fetch(name: str, exporter: str, folder: Path) -> Path:
    source = "published" if ZOO[name].published else exporter
    path = folder / f"{name}.{source}.onnx"
    if not path.exists():
        print(f"Writing {path}. This happens once.", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-B", str(HERE / "model_zoo.py"), name, exporter]
        subprocess.run([*command, path], stdout=sys.stderr, check=True)
    return path


def relative_l2(actual: Any, expected: Any) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return float("inf")
    exact = expected.astype(numpy.float64)
    return float(numpy.linalg.norm(actual - exact) / numpy.linalg.norm(exact))


class Trial(ExitStack):
    """One model on one set of inputs."""

    def __init__(self, tool: Path, model: Path, inputs: Inputs, threads: int) -> None:
        super().__init__()
        self.tool, self.model, self.threads = tool, model, threads
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        numpy.savez(self.folder / "inputs.npz", **inputs)
        self.flags = [str(model), "--device=cpu", f"--threads={threads}", "--json"]
        for name, value in inputs.items():
            numpy.save(self.folder / f"{name}.npy", value)
            self.flags += ["--input", f"{name}={self.folder / name}.npy"]

    def sluice(self, *command: str) -> Any:
        return json.loads(subprocess.check_output([self.tool, *command, *self.flags]))

    def error(self) -> float:
        """Of Sluice's worst output, once ONNX Runtime has run."""
        report = self.sluice("run", f"--output-dir={self.folder / 'outputs'}")
        ours = [numpy.load(output["path"]) for output in report["outputs"]]
        theirs = numpy.load(self.folder / "onnxruntime.npz").values()
        # Unlike the built-in max, this keeps a NaN.
        return float(
            numpy.max([relative_l2(*p) for p in zip(ours, theirs, strict=True)])
        )


class Peer(subprocess.Popen[str]):
    """Is stopped between its turns, as its threads would spin."""

    def __init__(self, name: str, trial: Trial) -> None:
        arguments = (HERE / "peer.py", name, trial.model, trial.threads, trial.folder)
        command = [sys.executable, "-B", *map(str, arguments)]
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True)
        self.start = self.answer()

    def answer(self) -> Any:
        assert self.stdout is not None
        line = self.stdout.readline()
        if not line:
            raise subprocess.CalledProcessError(self.wait(), self.args)
        self.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def milliseconds(self, warmup: int, runs: int) -> float:
        self.send_signal(signal.SIGCONT)
        print(warmup, runs, file=self.stdin, flush=True)
        return float(self.answer()["median_ms"])

    def __exit__(self, *details: Any) -> None:
        self.kill()
        super().__exit__(*details)


Samples = dict[str, list[float]]  # By runtime.


@dataclass
class Figures:
    model: str
    threads: int
    error: float = 0
    bound_bytes: int = 0
    latency: Samples = field(default_factory=lambda: defaultdict(list))
    first_result: Samples = field(default_factory=lambda: defaultdict(list))
    peak_bytes: Samples = field(default_factory=lambda: defaultdict(list))

    def ratio(self, peer: str) -> float:
        pairs = zip(self.latency["sluice"], self.latency[peer], strict=True)
        return median(ours / theirs for ours, theirs in pairs)


def add_rounds(trial: Trial, rounds: int, figures: Figures) -> None:
    """Starts the peers afresh. Sluice starts afresh in every round."""
    with ExitStack() as stack:
        peers = {name: stack.enter_context(Peer(name, trial)) for name in PEERS}
        for name, peer in peers.items():
            figures.first_result[name].append(peer.start["first_result_ms"])
            figures.peak_bytes[name].append(peer.start["peak_resident_bytes"])
        runs = max(2, round(MS_A_TURN / peers["onnxruntime"].milliseconds(0, 1)))
        warmup = runs // 3
        for turn in range(rounds):
            # Sluice's turn is next to both others, and they swap sides.
            before, after = list(PEERS)[:: 1 if turn % 2 == 0 else -1]
            figures.latency[before].append(peers[before].milliseconds(warmup, runs))
            ours = trial.sluice(
                "bench", f"--warmup={warmup}", f"--runs={runs}", "--steps=0"
            )
            figures.latency[after].append(peers[after].milliseconds(warmup, runs))
            figures.latency["sluice"].append(ours["median_ms"])
            figures.peak_bytes["sluice"].append(ours["peak_resident_bytes"])
            figures.bound_bytes = (
                trial.model.stat().st_size + ours["arena_bytes"] + 64 * MIB
            )
            if turn == 0:  # As many samples as the peers have.
                parts = ("load_ms", "compile_ms", "first_run_ms")
                figures.first_result["sluice"].append(sum(ours[p] for p in parts))


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(("Model", *titles))
    print_row(("---", *("--:" for _ in titles)))


def benchmark(tool: Path, paths: dict[str, Path], options: Any) -> list[float]:
    runtimes = {"sluice": "Sluice", **PEERS}
    versions = (f"{title} {version(name)}" for name, title in PEERS.items())
    print(", ".join(versions), end="\n\n")
    print_header(
        "Threads",
        "Relative L2",
        *(f"{title} ms" for title in runtimes.values()),
        *(f"÷ {title}" for title in PEERS.values()),
    )
    rows = []
    for name, path in paths.items():
        inputs = MODELS[name].inputs(options.batch, options.length)
        for threads in options.threads:
            row = Figures(name, threads)
            with Trial(tool, path, inputs, threads) as trial:
                for done in range(0, options.rounds, ROUNDS_A_PROCESS):
                    add_rounds(trial, min(ROUNDS_A_PROCESS, options.rounds - done), row)
                row.error = trial.error()
            times = (f"{median(row.latency[runtime]):.2f}" for runtime in runtimes)
            ratios = (f"{row.ratio(peer):.2f}" for peer in PEERS)
            print_row((name, threads, f"{row.error:.1e}", *times, *ratios))
            rows.append(row)
    for threads in options.threads:
        alike = [row for row in rows if row.threads == threads]
        means = (geometric_mean(row.ratio(peer) for row in alike) for peer in PEERS)
        print_row(("geometric mean", threads, *[""] * 4, *(f"{m:.2f}" for m in means)))

    print("\nThe time to the first result, and the peak resident memory:\n")
    print_header(
        "Threads",
        *(f"{title} ms" for title in runtimes.values()),
        "Bound MiB",
        *(f"{title} MiB" for title in runtimes.values()),
    )
    for row in rows:
        first = [min(row.first_result[runtime]) for runtime in runtimes]
        peaks = [row.bound_bytes, *(max(row.peak_bytes[name]) for name in runtimes)]
        cells = map(round, (*first, *(peak / MIB for peak in peaks)))
        print_row((row.model, row.threads, *cells))
    return [row.error for row in rows]


def check(tool: Path, paths: dict[str, Path], options: Any) -> list[float]:
    print_header(*(f"Batch {b}, length {n}" for b, n in CHECKED_SIZES))
    errors = []
    for name, path in paths.items():
        for sizes in CHECKED_SIZES:
            inputs = MODELS[name].inputs(*sizes)
            with Trial(tool, path, inputs, max(options.threads)) as trial:
                trial.enter_context(Peer("onnxruntime", trial))
                errors.append(trial.error())
        print_row((name, *(f"{e:.1e}" for e in errors[-len(CHECKED_SIZES) :])))
    return errors


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmarks/models", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", choices=list(MODELS), help="default: all")
    add("--check", action="store_true", help="only compare results, at several sizes")
    add("--exporter", choices=EXPORTERS, default=EXPORTERS[0])
    add("--threads", type=positive, nargs="+", default=[1, 2])
    add("--batch", type=positive, default=1)
    add("--length", type=positive, default=128, help="of sequences")
    add("--rounds", type=positive, default=8)
    add("--sluice", type=Path, help="a built tool, in place of //tools:sluice")
    cache = Path(sys.prefix).parent / "models"
    add("--model-dir", type=Path, default=cache, help="default: %(default)s")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    paths = {
        name: fetch(name, options.exporter, options.model_dir)
        for name in options.models or MODELS
    }
    tool = (options.sluice or built("tools/sluice")).resolve()
    errors = (check if options.check else benchmark)(tool, paths, options)
    if all(error <= TOLERANCE for error in errors):
        return 0
    print(f"Results differ by more than {TOLERANCE}.", file=sys.stderr)
    return 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as failure:
        sys.exit(str(failure))
