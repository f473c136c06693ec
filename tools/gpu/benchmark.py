"""Times Sluice beside PyTorch and JAX, and prints one table.

The contestants run one after another, each in its own process with a share of
the time. The exit status is 1 if Sluice fails or disagrees with a peer. A missed
target is reported, and is no failure.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy
from contestants import Figures
from workloads import Workload, workloads

# The column of each, and its share of the time. What one leaves, the rest get.
CONTESTANTS = {
    "sluice": ("Sluice", 3),
    "eager": ("torch eager", 2),
    "jax": ("JAX", 3),
    "compile": ("torch.compile", 4),
}

# How many times faster Sluice is than each, where both have a time.
Speeds = dict[str, float]

# The wording, whom it needs, and whether it is met.
TARGETS: dict[str, tuple[str, tuple[str, ...], Callable[[Speeds], bool]]] = {
    "copy": ("0.85x copy", ("copy",), lambda x: x["copy"] >= 0.85),
    "matmul": ("0.95x eager", ("eager",), lambda x: x["eager"] >= 0.95),
    "loop": (
        "3x eager, 1x jax",
        ("eager", "jax"),
        lambda x: x["eager"] >= 3 and x["jax"] > 1,
    ),
    "model": (
        "1x compile, 1x jax",
        ("compile", "jax"),
        lambda x: min(x["compile"], x["jax"]) >= 1,
    ),
}


def run_contestants(options: argparse.Namespace, folder: Path) -> None:
    deadline = time.monotonic() + options.seconds
    shares = sum(share for _, share in CONTESTANTS.values())
    for name, (column, share) in CONTESTANTS.items():
        seconds = (deadline - time.monotonic()) * share / shares
        shares -= share
        print(f"timing {column}, for at most {seconds:.0f} s", file=sys.stderr)
        script = Path(__file__).with_name("contestants.py")
        arguments = [name, options.device, options.size, options.time_model, folder]
        # In a group of its own, so that its compilers stop with it.
        worker = subprocess.Popen(
            [sys.executable, "-B", script, *arguments],
            stdout=sys.stderr,
            start_new_session=True,
        )
        try:
            worker.wait(seconds)
            unfinished = {"failed": f"its process ended with {worker.returncode}"}
        except subprocess.TimeoutExpired:
            unfinished = {"skipped": f"it ran out of its {seconds:.0f} s"}
        finally:
            if worker.poll() is None:
                os.killpg(worker.pid, signal.SIGKILL)
                worker.wait()
        for key in workloads(options.size == "tiny"):
            if not (path := folder / f"{name}.{key}.json").exists():
                path.write_text(json.dumps(unfinished))


def difference(folder: Path, key: str, peer: str) -> float:
    """The largest between the ends of two outputs, relative to the peer's largest."""
    ours, theirs = (numpy.load(folder / f"{n}.{key}.npy") for n in ("sluice", peer))
    return float(numpy.abs(ours - theirs).max() / numpy.abs(theirs).max())


def verdict(workload: Workload, figures: dict[str, Figures]) -> str:
    times = {name: each["ms"] for name, each in figures.items() if "ms" in each}
    _, rivals, is_met = TARGETS[workload.target]
    if "sluice" in times:
        times["copy"] = figures["sluice"]["copy_ms"]
    if not times.keys() >= {"sluice", *rivals}:
        return "not judged"
    speeds = {name: times[name] / times["sluice"] for name in rivals}
    listed = ", ".join(f"{speed:.2f}x {name}" for name, speed in speeds.items())
    return f"{'met' if is_met(speeds) else 'MISSED'}: {listed}"


def report(size: str, folder: Path) -> bool:
    """Prints the table and its notes. Returns whether Sluice's results are sound."""
    columns = [column for column, _ in CONTESTANTS.values()]
    rows = [["work (median ms)", *columns, "differs by", "target", "result"]]
    notes: dict[str, list[str]] = {}
    versions = set()
    sound = True
    for key, workload in workloads(size == "tiny").items():
        figures = {
            name: json.loads((folder / f"{name}.{key}.json").read_text())
            for name in CONTESTANTS
        }
        row = [workload.title]
        for column, each in zip(columns, figures.values(), strict=True):
            word = next(word for word in ("ms", "skipped", "failed") if word in each)
            row.append(f"{each['ms']:.4g}" if word == "ms" else word)
            remarks = [f"warned: {line}" for line in each.get("warnings", [])]
            if word != "ms":
                remarks.append(f"{word}: {each[word]}")
            for remark in remarks:
                notes.setdefault(f"{column} {remark}", []).append(key)
            if "version" in each:
                versions.add(f"{column} {each['version']}")

        timed = [name for name, each in figures.items() if "ms" in each]
        sound = sound and "sluice" in timed
        if "sluice" in timed and len(timed) > 1:
            error = difference(folder, key, timed[1])
            # One unit in the last place of a bf16 is up to 2^-7.
            agrees = error <= (2**-7 if workload.target == "matmul" else 1e-4)
            row.append(f"{error:.1e}" + ("" if agrees else " WRONG"))
            sound = sound and agrees
        else:
            row.append("not compared")
        rows.append([*row, TARGETS[workload.target][0], verdict(workload, figures)])

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for note, keys in notes.items():
        print(f"{note} ({', '.join(keys)})")
    print("Peers:", ", ".join(sorted(versions)) or "none")
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("time_model", help="the binary that times Sluice")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--size", choices=("full", "tiny"), default="full")
    parser.add_argument("--seconds", type=float, default=300, help="for all of it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run_contestants(options, Path(folder))
        sound = report(options.size, Path(folder))
    if (options.device, options.size) != ("cuda", "full"):
        print(
            "This was a trial of the benchmark: the targets are for a GPU at full size."
        )
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
