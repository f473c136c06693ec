"""Times training.py's transformer on several processes, each with one thread.

All contestants get the same weights and batches, and take turns. Fails if a loss
differs by more than 1e-3. All traffic stays on this machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from building import built
from training import BATCH, SIZE, TOLERANCE, Training, judged

HERE = Path(__file__).resolve().parent
LOCAL = {"UCX_TLS": "self,sm", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def launch(count: int, *command: object) -> Any:
    mpirun = [HERE.parent / "mpirun", "-iface", "lo", "-hosts", "127.0.0.1", "-n"]
    words = list(map(str, [*mpirun, count, *command]))
    return json.loads(subprocess.check_output(words, env=os.environ | LOCAL))


class Contest:
    def __init__(self, folder: Path, timer: Path, batch: int) -> None:
        self.folder, self.timer = folder, timer
        self.flags = Training(argparse.Namespace(device="cpu"), folder, batch).flags

    def sluice(self, count: int, shard: str = "none") -> Any:
        flags = [f"--folder={self.folder}", "--device=cpu", "--threads=1", *self.flags]
        return launch(count, self.timer, "train", f"--shard={shard}", *flags)

    def peer(self, count: int, kind: str) -> Any:
        script = HERE / "replicas_peer.py"
        return launch(
            count, sys.executable, "-B", "-Wignore", script, kind, self.folder
        )


def error_of(runs: list[Any]) -> float:
    losses = zip(*(run["results"] for run in runs), strict=True)
    return float(max(max(step) - min(step) for step in losses))


def compare_rates(contest: Contest, single: Contest, rounds: int) -> float:
    """`single` is the work of one process. Returns the losses' largest difference."""
    runs = [
        (single.sluice(1), contest.sluice(2), contest.peer(2, "ddp"))
        for _ in range(rounds)
    ]
    rates = [
        [run["tokens"] / statistics.median(run["ms"]) for run in side]
        for side in zip(*runs, strict=True)
    ]
    # Replicas go at the slower core's pace, so a shared machine's noise costs them
    # more than it costs one process. The best round has the least of it.
    for title, (one, two, ddp) in {
        "median": [statistics.median(side) for side in rates],
        "best": [max(side) for side in rates],
    }.items():
        print(
            f"| {runs[0][1]['tokens'] // 2 // SIZE['sequence']} | {title} "
            f"| {one:.2f} | {two:.2f} | {ddp:.2f} "
            f"| {two / one:.2f} ({judged(1.8, two / one)}) "
            f"| {two / ddp:.2f} ({judged(1.15, two / ddp)}) |",
            flush=True,
        )
    return error_of([contest.sluice(1), *runs[0][1:]])


def compare_shares(contest: Contest) -> float:
    runs = {
        "one process": contest.sluice(1),
        "4, the state sharded": contest.sluice(4, "state"),
        "4, the weights too": contest.sluice(4, "weights"),
        "4, PyTorch's FSDP": contest.peer(4, "fsdp"),
    }
    whole = runs["one process"]["held"]
    for title, run in runs.items():
        print(
            f"| {title} | {run['held'] / 2**20:.1f} | {run['held'] / whole:.1%} "
            f"| {statistics.median(run['ms']):.0f} |"
        )
    return error_of(list(runs.values()))


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmarks/replicas", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    timer = built("tools/benchmarks/time_training").resolve()
    with (
        tempfile.TemporaryDirectory() as first,
        tempfile.TemporaryDirectory() as second,
    ):
        single = Contest(Path(first), timer, BATCH)
        double = Contest(Path(second), timer, 2 * BATCH)
        print("| Rows | Round | One, tokens/ms | Two | DDP | Two / one | Two / DDP |")
        print("| --: | --- | --: | --: | --: | --- | --- |")
        errors = [compare_rates(each, single, rounds) for each in (double, single)]
        print("\n| Replicas | Weights and state of each, MiB | Share | Step, ms |")
        print("| --- | --: | --: | --: |")
        errors.append(compare_shares(single))
    print(f"\nThe losses agree within {max(errors):.1e}.")
    return 0 if max(errors) <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
