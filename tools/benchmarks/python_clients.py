"""Times the jobs of python_jobs.py with Sluice and with its peer, in turns."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
from python_jobs import JOBS

MOST_DIFFERENCE = 1e-2


def measure(work: str, contestant: str, folder: str) -> tuple[float, float]:
    """The job's seconds, and the peak resident MiB of its process."""
    job = Path(__file__).with_name("python_jobs.py")
    process = subprocess.Popen([sys.executable, "-B", job, work, contestant, folder])
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{work} failed with {contestant}")
    seconds = numpy.load(Path(folder, contestant + ".npz"))["seconds"]
    return float(seconds), usage.ru_maxrss / 1024


def compare(work: str, rounds: int, folder: str) -> bool:
    contestants = ("sluice", "peer")
    turns = [[measure(work, c, folder) for c in contestants] for _ in range(rounds)]
    cells = [
        statistics.median(turn[side][column] for turn in turns)
        for column in (0, 1)
        for side in (0, 1)
    ]
    ours, theirs = (
        numpy.load(Path(folder, c + ".npz"))["results"] for c in contestants
    )
    difference = float(numpy.abs(ours - theirs).max())
    print(
        "| {} | {:.3g} | {:.3g} | {:.0f} | {:.0f} | {:.1e} |".format(
            work, *cells, difference
        ),
        flush=True,
    )
    return difference <= MOST_DIFFERENCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", choices=list(JOBS), help="by default, all")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    print("| Work | Sluice s | Peer s | Sluice MiB | Peer MiB | Largest difference |")
    with tempfile.TemporaryDirectory() as folder:
        agree = [compare(work, flags.rounds, folder) for work in flags.works or JOBS]
    return 0 if all(agree) else 1


if __name__ == "__main__":
    sys.exit(main())
