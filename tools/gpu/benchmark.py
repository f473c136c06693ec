"""Times Sluice beside PyTorch and JAX, and makes one table.

The contestants run one after another, each in a process of its own. A peer that
cannot run, such as torch.compile without a C compiler, leaves its targets not
judged. Only by running out of time does it fail the stage.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy
from contestants import Figures
from job import BINARIES, SCRIPTS, Job
from processes import execute, is_past
from workloads import Workload, difference, workloads

# The column of each, in the order in which they run.
COLUMNS = {
    "sluice": "Sluice",
    "eager": "torch eager",
    "compile": "torch.compile",
    "jax": "JAX",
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


def _time(job: Job, name: str, keys: Sequence[str], folder: Path) -> dict[str, Figures]:
    """Each key's figures hold "ms", or else "skipped", "failed" or "timed out"."""
    missing = {"timed out": "the stage's time was over"}
    if not is_past(job.deadline):
        command = [sys.executable, "-B", SCRIPTS / "contestants.py", name, job.device]
        command += [job.size, BINARIES / "time_model", folder, *keys]
        ending = execute(command, job.deadline)
        word = "timed out" if ending.timed_out else "failed"
        missing = {word: f"its process {ending.problem}"}
        if ending.timed_out or (ending.problem and name == "sluice"):
            job.report.failure(f"{COLUMNS[name]} {ending.problem}", ending.output)
    paths = {key: folder / f"{name}.{key}.json" for key in keys}
    return {
        key: json.loads(path.read_text()) if path.exists() else missing
        for key, path in paths.items()
    }


def _verdict(workload: Workload, figures: dict[str, Figures]) -> list[str]:
    """The target, and how Sluice fares."""
    times = {name: each["ms"] for name, each in figures.items() if "ms" in each}
    if "sluice" not in times:
        return ["", "not judged"]
    times["copy"] = figures["sluice"]["copy_ms"]
    speeds = {name: ms / times["sluice"] for name, ms in times.items()}

    def listed(names: Sequence[str]) -> str:
        return ", ".join(f"{speeds[n]:.2f}x {n}" for n in names if n in speeds)

    if workload.target is None:
        return ["none", listed(list(COLUMNS)[1:])]
    wording, rivals, is_met = TARGETS[workload.target]
    if not speeds.keys() >= set(rivals):
        return [wording, "not judged"]
    return [wording, f"{'met' if is_met(speeds) else 'MISSED'}: {listed(rivals)}"]


def _agreement(workload: Workload, tails: list[Path]) -> tuple[bool, str]:
    """Whether the first of the outputs is like the second, and the cell for it."""
    if len(tails) < 2:
        return True, "not compared"
    error = difference(numpy.load(tails[0]), numpy.load(tails[1]))
    # One unit in the last place of a bf16 is up to 2^-7.
    agrees = error <= (2**-7 if workload.target == "matmul" else 1e-4)
    return agrees, f"{error:.1e}" + ("" if agrees else " WRONG")


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _table(
    work: dict[str, Workload], results: dict[str, dict[str, Figures]], folder: Path
) -> tuple[bool, str]:
    columns = [COLUMNS[name] for name in results]
    rows = [["work (median ms)", *columns, "differs by", "target", "result"]]
    notes = []
    sound = True
    for key, workload in work.items():
        figures = {name: by_key[key] for name, by_key in results.items()}
        row = [workload.title]
        for name, each in figures.items():
            row.append(f"{each['ms']:.4g}" if "ms" in each else next(iter(each)))
            for word in ("skipped", "failed", "timed out", "warned"):
                if each.get(word):
                    notes.append(f"{COLUMNS[name]} {word} on {key}: {each[word]}")
        timed = [name for name, each in figures.items() if "ms" in each]
        tails = [folder / f"{name}.{key}.npy" for name in timed]
        agrees, cell = _agreement(workload, tails if "sluice" in timed else [])
        in_time = not any("timed out" in each for each in figures.values())
        sound = sound and "sluice" in timed and agrees and in_time
        rows.append([*row, cell, *_verdict(workload, figures)])
    return sound, "\n".join(_aligned(rows) + notes)


def race(job: Job, keys: Sequence[str]) -> tuple[bool, str]:
    """Whether Sluice ran and agrees with a peer, all in time; and the table."""
    work = {key: workloads(job.trial)[key] for key in keys}
    names = list(COLUMNS)
    if job.alone:
        names = ["sluice"]
    elif not any(workload.target for workload in work.values()):
        # Compiling takes most of a run's time, so it is kept for the targets.
        names = ["sluice", "eager"]
    with tempfile.TemporaryDirectory() as folder:
        results = {name: _time(job, name, keys, Path(folder)) for name in names}
        return _table(work, results, Path(folder))
