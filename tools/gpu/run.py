"""Checks Sluice on this machine's first GPU, and times it beside PyTorch and JAX.

It ends within 9 minutes, and leaves report.txt, to attach to a bug, and log.txt.
Exit status: 0 if all that could run passed, 1 after a failure or a timeout, and
77 with no usable GPU. A missed speed target is reported, and is no failure.
"""

import argparse
import json
import logging
import os
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import replace
from pathlib import Path

import machine
from job import BINARIES, SCRIPTS, Job, Skip
from processes import execute, interrupted, is_past
from report import Report
from stages import STAGES, Stage

NO_GPU = 77


def parse_options() -> argparse.Namespace:
    stages = "".join(f"\n  {name:<11}{stage.title}" for name, stage in STAGES.items())
    parser = argparse.ArgumentParser(
        "run",
        description=__doc__,
        epilog=f"stages, in order:{stages}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="LOG_FOLDER", help="by default, new")
    add("--only", metavar="STAGE,...", default=",".join(STAGES))
    add("--alone", action="store_true", help="time Sluice without the peers")
    add("--seconds", type=float, default=525, help="the limit of the whole run")
    add("--trial", action="store_true", help="try the benchmarks on the CPU")
    options = parser.parse_args()
    options.only = options.only.split(",")
    if unknown := [name for name in options.only if name not in STAGES]:
        parser.error(f"there is no such stage: {', '.join(unknown)}")
    return options


def describe(report: Report, deadline: float) -> None:
    report.say(f"{'command':<13}{' '.join(['run', *sys.argv[1:]])}")
    report.say(f"{'date':<13}{time.strftime('%F %T %z')}")
    report.say(f"{'commit':<13}{(SCRIPTS.parent / 'commit').read_text().strip()}")
    # In a process of its own, for it loads CUDA's libraries.
    ending = execute([sys.executable, "-B", SCRIPTS / "machine.py"], deadline, 15)
    report.say((ending.output + ending.problem).rstrip())


def probe_gpu(report: Report, deadline: float) -> int | None:
    """The bytes of the first GPU, 0 if it is not usable, or None after a failure."""
    ending = execute([BINARIES / "sluice", "devices", "--json"], deadline, 30)
    if ending.problem:
        report.failure(f"sluice devices {ending.problem}", ending.output)
        return None
    # Warnings may stand around it.
    lines = ending.output.splitlines()
    found = json.loads(next(line for line in lines if line.startswith("{")))
    for device in found["devices"]:
        if device["device"] == found["default"] != "cpu":
            return int(device["memory_bytes"])
    report.say(f"There is no usable GPU: {found.get('cuda_error', found['devices'])}")
    return 0


def run_stage(stage: Stage, job: Job) -> tuple[str, str]:
    """The verdict, in capitals if it fails the run, and a summary."""
    places = {"cpu", "either"} if job.trial else {"cpu"}
    if not job.gpu_bytes and stage.place not in places:
        return "skipped", "there is no usable GPU"
    if is_past(job.deadline):
        return "NOT RUN", "the run was interrupted or out of time"
    job.report.say(f"\n== {stage.title}")
    deadline = min(job.deadline, time.monotonic() + stage.seconds)
    try:
        result = stage.run(replace(job, deadline=deadline))
    except Skip as reason:
        return "skipped", str(reason)
    except Exception as error:  # One stage is not to cost the others.
        job.report.failure("the stage's own script", traceback.format_exc())
        return "FAILED", repr(error)
    return "passed" if result.passed else "FAILED", result.summary


def run(options: argparse.Namespace, report: Report) -> int:
    start = time.monotonic()
    deadline = start + options.seconds
    describe(report, deadline)
    gpu_bytes = probe_gpu(report, deadline)
    job = Job(report, deadline, gpu_bytes or 0, options.alone, options.trial)
    failed = gpu_bytes is None
    summary = []
    for name, stage in STAGES.items():
        if name not in options.only:
            continue
        began = time.monotonic()
        verdict, remark = run_stage(stage, job)
        failed |= verdict.isupper()
        seconds = time.monotonic() - began
        summary.append(f"{name:<11}{verdict:<8}{seconds:4.0f} s  {remark}".rstrip())
        report.say(summary[-1])

    if failed:
        status, outcome = 1, "FAILED"
    elif gpu_bytes or options.trial:
        status, outcome = 0, "Passed as a trial" if options.trial else "Passed"
    else:
        status, outcome = NO_GPU, "Ended without a GPU"
    seconds = time.monotonic() - start
    report.say("\n".join(["", "== Summary", *summary]))
    report.say(f"{outcome} in {seconds:.0f} s. The report is {report.path}.")
    return status


def main() -> int:
    options = parse_options()
    folder = options.folder or Path(tempfile.mkdtemp(prefix="sluice-gpu-"))
    folder.mkdir(parents=True, exist_ok=True)
    log = logging.FileHandler(folder / "log.txt", "w", "utf-8")
    logging.basicConfig(handlers=[log], level=logging.INFO, format="%(message)s")
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interrupted.set())
    os.environ["LD_LIBRARY_PATH"] = machine.library_path()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SLUICE_CACHE_DIR"] = cache
        return run(options, Report(folder / "report.txt"))


if __name__ == "__main__":
    sys.exit(main())
