"""Compares what Sluice computes for whole models on a GPU and on the CPU."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy
from job import BINARIES, Job, Result
from onnx_ops import write_files
from processes import execute
from workloads import TAIL_ELEMENTS, difference, workloads

TOLERANCE = 1e-4


def _compare_one(job: Job, key: str) -> tuple[bool, str]:
    workload = workloads(job.trial)[key]
    outputs = []
    with tempfile.TemporaryDirectory() as folder:
        model, *inputs = write_files(workload, Path(folder))
        tail = Path(folder, "tail.npy")
        for device in (job.device, "cpu"):
            command = [BINARIES / "time_model", device, model, tail, *inputs]
            if (ending := execute(command, job.deadline)).problem:
                title = f"{workload.title} on {device} {ending.problem}"
                job.report.failure(title, ending.output)
                return False, f"{key} did not run"
            outputs.append(numpy.load(tail))
    count = outputs[0].size
    assert count < TAIL_ELEMENTS, "the tail must hold the whole output"
    error = difference(*outputs)
    job.report.say(f"{workload.title}: {count} elements differ by {error:.1e}")
    agrees = error <= TOLERANCE
    return agrees, f"{key} {'within' if agrees else 'WRONG by'} {error:.1e}"


def compare(job: Job, keys: Sequence[str]) -> Result:
    with ThreadPoolExecutor() as pool:
        agree, remarks = zip(*pool.map(partial(_compare_one, job), keys), strict=True)
    return Result(all(agree), ", ".join(remarks))
