"""Compares Sluice with ONNX Runtime on real models: accuracy, then latency.

The two take turns, so that both meet the same noise. Each latency is the median
of the rounds' medians. Fails if any result differs by more than 1e-4 (relative L2).
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from model_zoo import MODELS, Inputs

HERE = Path(__file__).resolve().parent
TOLERANCE = 1e-4
PEER_SECONDS_A_ROUND = 1.0


def build_sluice() -> Path:
    root = HERE.parents[1]
    subprocess.run(["tools/bazel", "build", "//tools:sluice"], cwd=root, check=True)
    return root / "bazel-bin/tools/sluice"


def fetch(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        print(f"Writing {path}. This happens once.", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-B", str(HERE / "model_zoo.py"), name, str(folder)]
        subprocess.run(command, stdout=sys.stderr, check=True)
    return path


class Sluice:
    def __init__(
        self, tool: Path, model: Path, inputs: Inputs, threads: int, scratch: Path
    ) -> None:
        self.tool = tool
        self.scratch = scratch
        self.flags = [str(model), "--device=cpu", f"--threads={threads}", "--json"]
        for name, value in inputs.items():
            numpy.save(scratch / f"{name}.npy", value)
            self.flags += ["--input", f"{name}={scratch / name}.npy"]

    def call(self, *command: str) -> Any:
        return json.loads(subprocess.check_output([self.tool, *command, *self.flags]))

    def outputs(self) -> list[Any]:
        report = self.call("run", f"--output-dir={self.scratch / 'outputs'}")
        return [numpy.load(output["path"]) for output in report["outputs"]]

    def milliseconds(self) -> float:
        return float(self.call("bench")["median_ms"])


class OnnxRuntime:
    def __init__(self, model: Path, inputs: Inputs, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = (
            onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        )
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "1")
        self.session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"]
        )
        # Bound buffers spare each run its copies and its allocation of outputs.
        self.binding = self.session.io_binding()
        for name, value in inputs.items():
            self.binding.bind_cpu_input(name, value)
        for output in self.session.get_outputs():
            self.binding.bind_output(output.name)

    def outputs(self) -> list[Any]:
        self.session.run_with_iobinding(self.binding)
        return list(self.binding.copy_outputs_to_cpu())

    def milliseconds(self) -> float:
        warm_up = 2
        seconds: list[float] = []
        while len(seconds) < warm_up + 5 or sum(seconds) < PEER_SECONDS_A_ROUND:
            start = time.perf_counter()
            self.session.run_with_iobinding(self.binding)
            seconds.append(time.perf_counter() - start)
        # Its threads spin for a while after a run, which would slow Sluice.
        time.sleep(0.3)
        return 1000 * statistics.median(seconds[warm_up:])


def relative_l2(actual: Any, expected: Any) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return float("inf")
    exact = expected.astype(numpy.float64)
    return float(numpy.linalg.norm(actual - exact) / numpy.linalg.norm(exact))


def compare(sluice: Sluice, peer: OnnxRuntime, rounds: int) -> tuple[float, str]:
    """The worst output's error, and the table's cells for latency."""
    pairs = zip(sluice.outputs(), peer.outputs(), strict=True)
    # Unlike the built-in max, this keeps a NaN.
    error = float(numpy.max([relative_l2(*pair) for pair in pairs]))
    if rounds == 0:
        return error, " | | "
    times = [(peer.milliseconds(), sluice.milliseconds()) for _ in range(rounds)]
    theirs, ours = (statistics.median(column) for column in zip(*times, strict=True))
    return error, f"{ours:.2f} | {theirs:.2f} | {ours / theirs:.2f}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmarks/models", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", choices=list(MODELS), help="default: minilm resnet50")
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--batch", type=int, default=1)
    add("--rounds", type=int, default=5, help="0 checks only the results")
    add("--sluice", type=Path, help="a built tool, in place of //tools:sluice")
    cache = Path(sys.prefix).parent / "models"
    add("--model-dir", type=Path, default=cache, help="default: %(default)s")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    names = arguments.models or ["minilm", "resnet50"]
    paths = [fetch(name, arguments.model_dir) for name in names]
    tool = (arguments.sluice or build_sluice()).resolve()

    peer_name = f"ONNX Runtime {onnxruntime.__version__}"
    print(f"| Model | Threads | Relative L2 | Sluice ms | {peer_name} ms | Ratio |")
    print("| --- | --: | --: | --: | --: | --: |")
    agree = True
    for name, path in zip(names, paths, strict=True):
        inputs = MODELS[name].inputs(arguments.batch)
        for threads in arguments.threads:
            with tempfile.TemporaryDirectory() as scratch:
                sluice = Sluice(tool, path, inputs, threads, Path(scratch))
                peer = OnnxRuntime(path, inputs, threads)
                error, latency = compare(sluice, peer, arguments.rounds)
            print(f"| {name} | {threads} | {error:.1e} | {latency} |", flush=True)
            agree = agree and error <= TOLERANCE
    if not agree:
        print(f"Results differ by more than {TOLERANCE}.", file=sys.stderr)
    return 0 if agree else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as failure:
        sys.exit(str(failure))
