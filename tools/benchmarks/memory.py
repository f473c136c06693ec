"""Runs large programs within small budgets, beside PyTorch.

Each contestant is a process of its own, and they take turns, so that they meet the
same noise. "Working" memory is Sluice's arena, or the most that PyTorch's
allocator holds beyond the weights, the optimiser's state and the inputs.
"Resident" is the peak of the whole process, as the kernel reports it.

Fails if a result differs by more than 1e-4 from the peer's: PyTorch's where it
runs, and else ONNX Runtime's. A missed target is reported, and is no failure.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
from building import built
from model_zoo import ZOO, Inputs
from models import fetch, relative_l2
from safetensors.numpy import save_file

MIB = 2**20
TOLERANCE = 1e-4
LONGEST_PLANNING = 10
PLAIN = "Sluice"
# PyTorch is quickest if its allocator takes huge pages, as Sluice's does.
PEER_SETTINGS = {"THP_MEM_ALLOC_ENABLE": "1"}


@dataclass(frozen=True)
class Entry:
    """A way to run Sluice, and its targets."""

    flag: str | None = None
    most_mib: int = 0
    # The time may be so many times that of another contestant.
    against: tuple[str, float] | None = None
    most_resident_mib: float | None = None

    @property
    def name(self) -> str:
        return f"Sluice, {self.flag} {self.most_mib} MiB" if self.flag else PLAIN


@dataclass(frozen=True)
class Work:
    inputs: Inputs
    entries: list[Entry]
    peers: list[str] = field(default_factory=list)  # As memory_peer.py names them.
    training: dict[str, int] | None = None  # Else it is a model of the zoo.


def texts(batch: int, length: int, vocabulary: int) -> Inputs:
    tokens = numpy.random.default_rng(0).integers(vocabulary, size=(batch, length + 1))
    return {"tokens": tokens[:, :-1].copy(), "labels": tokens[:, 1:].copy()}


def within(mib: int, slowdown: float, other: str = PLAIN) -> Entry:
    return Entry("memory-budget", mib, (other, slowdown))


# With no padding, PyTorch takes its quickest way, and builds no mask.
UNPADDED = {"attention_mask": numpy.ones((1, 8192), numpy.int64)}
TRAINERS = ["PyTorch", "PyTorch, checkpointed", "torch.compile"]
WORKS = {
    "llama": Work(
        ZOO["llama"].inputs(1, 8192) | UNPADDED,
        [Entry(most_mib=160, against=("PyTorch", 1)), within(48, 1.25)],
        ["PyTorch"],
    ),
    "resnet50": Work(ZOO["resnet50"].inputs(32, 0), [Entry(), within(12, 1.1)]),
    "mobilenetv2-large": Work(
        ZOO["mobilenetv2-large"].inputs(1, 0), [Entry(), within(32, 1.25)]
    ),
    "transformer": Work(
        texts(8, 256, 1024),
        [Entry(most_mib=413), within(48, 1.35)],
        TRAINERS,
        {"layers": 12, "width": 256, "sequence": 256, "batch": 8},
    ),
    "distilgpt2": Work(
        texts(2, 1024, 50257),
        [Entry(), within(320, 1, "PyTorch, checkpointed")],
        TRAINERS,
        {"sequence": 1024, "batch": 2},
    ),
    "bert": Work(
        ZOO["bert"].inputs(1, 128),
        [Entry(), Entry("total-memory", 64, (PLAIN, 1.5), most_resident_mib=96)],
    ),
}


class Contestant:
    """A process that prints its figures, and then runs once for each line."""

    def __init__(self, command: list[Any], stack: ExitStack) -> None:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [*map(str, command)], stdin=pipe, stdout=pipe, text=True
        )
        self.process: Any = stack.enter_context(process)
        self.figures = self.answer()
        self.seconds: list[float] = []
        self.results: list[Any] = []

    def answer(self) -> Any:
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise subprocess.CalledProcessError(self.process.wait(), self.process.args)

    def ask(self, line: object) -> Any:
        print(line, file=self.process.stdin, flush=True)
        return self.answer()

    def run(self, result: Path) -> None:
        self.seconds.append(self.ask(result))
        self.results.append(numpy.load(result))
        time.sleep(0.3)  # PyTorch's threads spin for a while after a run.

    def resident_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024

    def slowdown(self, other: "Contestant") -> float:
        """The median over the rounds, after the first."""
        pairs = zip(self.seconds[1:], other.seconds[1:], strict=True)
        return statistics.median(a / b for a, b in pairs)


def program_of(name: str, work: Work, folder: Path, options: Any) -> Path:
    if work.training is None:
        return fetch(name, "dynamo", options.model_dir)
    path = folder / "step.sluice"
    flags = [f"--{key}={value}" for key, value in work.training.items()]
    if name == "distilgpt2":
        from huggingface_hub import snapshot_download

        files = ["config.json", "model.safetensors"]
        model = snapshot_download("distilbert/distilgpt2", allow_patterns=files)
        flags.append(f"--gpt2={model}")
    subprocess.run([options.timer, "write", f"--program={path}", *flags], check=True)
    return path


def verdicts(entry: Entry, racers: dict[str, Contestant]) -> str:
    own = racers[entry.name]
    held = own.figures["session" if entry.flag == "total-memory" else "arena"] / MIB
    checks: list[tuple[str, float, float]] = [
        ("s to plan", own.figures["plan_seconds"], LONGEST_PLANNING)
    ]
    if entry.most_mib:
        checks.append(("MiB", held, entry.most_mib))
    if entry.most_resident_mib:
        checks.append(("MiB resident", own.resident_mib(), entry.most_resident_mib))
    if entry.against and entry.against[0] in racers:
        other, most = entry.against
        checks.append((f"of {other}'s time", own.slowdown(racers[other]), most))
    return "; ".join(
        f"{value:.3g} {unit} {'≤' if value <= most else 'MISSES'} {most}"
        for unit, value, most in checks
    )


def onnx_runtime_result(program: Path, inputs: Inputs) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(program).run(None, inputs)[0]


def race(name: str, work: Work, folder: Path, options: Any) -> bool:
    """Prints a row for each contestant, and returns whether the results agree."""
    program = program_of(name, work, folder, options)
    inputs = folder / "inputs.safetensors"
    save_file(work.inputs, inputs)
    shared = [f"--program={program}", f"--inputs={inputs}"]
    shared.append(f"--threads={options.threads}")
    peers = [peer for peer in work.peers if options.compile or peer != "torch.compile"]
    with ExitStack() as stack:
        racers: dict[str, Contestant] = {}
        for entry in work.entries:
            budget = [f"--{entry.flag}={entry.most_mib * MIB}"] if entry.flag else []
            command = [options.timer, "serve", *shared, *budget]
            racers[entry.name] = Contestant(command, stack)
        for peer in peers:
            script = Path(__file__).with_name("memory_peer.py")
            command = [sys.executable, "-B", script, name, peer, *shared]
            command.append(f"--share={options.share}")
            racers[peer] = Contestant(command, stack)
        for _ in range(1 + options.rounds):
            for contestant in racers.values():
                contestant.run(folder / "result.npy")

        expected = (
            racers[peers[0]].results
            if peers
            else [onnx_runtime_result(program, work.inputs)] * (1 + options.rounds)
        )
        notes = {entry.name: verdicts(entry, racers) for entry in work.entries}
        sound = True
        for who, own in racers.items():
            resident = own.resident_mib()
            working = own.figures["arena"] if who in notes else own.ask("peak")
            error = numpy.max(list(map(relative_l2, own.results, expected)))
            sound = sound and error <= TOLERANCE
            cells = [
                f"{working / MIB:.1f}",
                f"{resident:.0f}",
                f"{1000 * statistics.median(own.seconds[1:]):.0f}",
                f"{own.slowdown(racers[PLAIN]):.2f}",
                f"{own.figures['estimate']:.2f}" if who in notes else "",
                f"{error:.0e}" + ("" if error <= TOLERANCE else " WRONG"),
            ]
            row = [name, who, *cells, notes.get(who, "")]
            print("|", " | ".join(row), "|", flush=True)
    return sound


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmarks/memory", description=__doc__)
    add = parser.add_argument
    add("works", nargs="*", choices=list(WORKS), help="default: all")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, choices=range(1, 100), metavar="N", default=5)
    add("--share", type=float, default=0.1, help="activation_memory_budget")
    add("--no-compile", dest="compile", action="store_false", help="it takes minutes")
    add("--timer", type=Path, help="a built //tools/benchmarks:time_memory")
    add("--model-dir", type=Path, default=Path(sys.prefix).parent / "models")
    options = parser.parse_args()
    os.environ.update(PEER_SETTINGS)
    options.timer = (options.timer or built("tools/benchmarks/time_memory")).resolve()

    print(
        "| Work | Run by | Working MiB | Resident MiB | ms | ÷ plain | Estimated "
        "| Error | Targets |"
    )
    print("| --- | --- | --: | --: | --: | --: | --: | --: | --- |")
    sound = True
    for name in options.works or WORKS:
        with tempfile.TemporaryDirectory() as folder:
            sound &= race(name, WORKS[name], Path(folder), options)
    return 0 if sound else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as failure:
        sys.exit(str(failure))
