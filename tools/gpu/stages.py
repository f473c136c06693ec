"""The stages of a run, the most telling first."""

import collections
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import machine
from job import BINARIES, SCRIPTS, Job, Result, Skip, need_packages
from processes import execute
from shards import Outcomes, Shards

# A test that prints nothing for this long has hung.
TEST_SECONDS = 60

# In the tests named Host a kernel waits for the host, which under the sanitizer
# waits for the kernel. Of the random programs, the time allows the first ten.
SANITIZED_TESTS = "-*Host*:*RandomProgram*/??"

# Those of backends_test that depend on the instruction set.
CPU_TESTS = "*OpTable*:*Products*:*Loops*:*Fused*:Dispatch.*"


def check_devices(job: Job) -> Result:
    ending = execute([BINARIES / "sluice", "devices", "--check"], job.deadline)
    job.report.say(ending.output.rstrip())
    return Result(not ending.problem, ending.problem)


def compare_models(job: Job) -> Result:
    need_packages("numpy", "onnx")
    import agreement

    return agreement.compare(job, ("minilm", "resnet"))


def time_workloads(keys: Sequence[str], job: Job) -> Result:
    need_packages("numpy", "onnx")
    import benchmark

    passed, table = benchmark.race(job, keys)
    job.report.say(table)
    return Result(passed, _count_targets(table))


def time_training(work: str, job: Job) -> Result:
    need_packages("torch", "safetensors", "transformers")
    command = [sys.executable, "-B", SCRIPTS / "training.py", work]
    command += [f"--device={job.device}", f"--timer={BINARIES / 'time_training'}"]
    command += ["--model=random", "--threads=1", "--rounds=1"]
    ending = execute(command + ["--alone"] * job.alone, job.deadline)
    job.report.say(ending.output.rstrip())
    return Result(not ending.problem, ending.problem or _count_targets(ending.output))


def _count_targets(table: str) -> str:
    counts = collections.Counter(re.findall(r"\b(met|MISSED|not judged)\b", table))
    listed = ", ".join(f"{count} {word}" for word, count in counts.items())
    return f"targets: {listed or 'none'}"


def _shards(job: Job, gibibytes: int, wrapper: Sequence[str] = ()) -> Shards:
    """One for each core, as long as each has that much of the GPU's memory."""
    count = max(1, min(machine.cores(), 16, (job.gpu_bytes >> 30) // gibibytes))
    return Shards(count, job.deadline, TEST_SECONDS, job.report.failure, wrapper)


def _count_tests(outcomes: Outcomes, remark: str = "") -> Result:
    counts = collections.Counter(outcomes.values())
    words = ("passed", "failed", "not run", "skipped")
    summary = ", ".join(f"{counts[word]} {word}" for word in words if counts[word])
    passed = counts["passed"] > 0 and counts["failed"] + counts["not run"] == 0
    return Result(passed, summary + remark)


def test_backend(job: Job) -> Result:
    return _count_tests(_shards(job, 2).run(BINARIES / "gpu_test", "*"))


def test_kernels(job: Job) -> Result:
    # Several of these have tensors of 2 GiB, on the host as well.
    return _count_tests(_shards(job, 16).run(BINARIES / "kernel_test", "*/Gpu"))


def test_replicas(job: Job) -> Result:
    if not (mpirun := shutil.which("mpirun")):
        raise Skip("mpirun is not installed")
    listed = execute([BINARIES / "sluice", "devices"], job.deadline).output
    if "cuda:1" not in listed:
        raise Skip("NCCL needs a GPU for each of two replicas")
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    test = [BINARIES / "gpu_replica", "--gtest_filter=*/LaunchedTest.*/Gpu"]
    first, second = (["-n", 1, "env", f"CUDA_VISIBLE_DEVICES={x}"] for x in gpus[:2])
    with tempfile.TemporaryDirectory() as folder:
        command = [mpirun, *first, *test, ":", *second, *test]
        ending = execute(command, job.deadline, TEST_SECONDS, {"TEST_TMPDIR": folder})
    if ending.problem or "SKIPPED" in ending.output:
        job.report.say(ending.output.rstrip())
        return Result(False, ending.problem or "a replica skipped its tests")
    return Result(True, f"{ending.output.count('[       OK ]') // 2} passed")


def test_cpu(job: Job) -> Result:
    count = min(machine.cores(), 16)
    shards = Shards(count, job.deadline, TEST_SECONDS, job.report.failure)
    outcomes = shards.run(BINARIES / "backends_test", CPU_TESTS)
    outcomes |= shards.run(BINARIES / "conformance_test", "*")
    # AVX3 is Highway's name for AVX-512.
    wide = [outcome for name, outcome in outcomes.items() if "AVX3" in name]
    ran = wide.count("passed") + wide.count("failed")
    remark = f"; {ran} of {len(wide)} AVX-512 cases ran on {machine.cpu_name()}"
    return _count_tests(outcomes, remark)


def sanitize(job: Job) -> Result:
    path = f"{os.environ['PATH']}:/usr/local/cuda/bin"
    if not (sanitizer := shutil.which("compute-sanitizer", path=path)):
        raise Skip("compute-sanitizer is not installed")
    # Some tests make calls that are meant to fail.
    wrapper = [sanitizer, "--error-exitcode", "1", "--report-api-errors", "no"]
    probe = [*wrapper, BINARIES / "gpu_test", "--gtest_filter=*.RunsInTheCallersArena"]
    if "Device not supported" in execute(probe, job.deadline, 20).output:
        raise Skip("compute-sanitizer does not support this device")
    shards = _shards(job, 4, wrapper)
    return _count_tests(shards.run(BINARIES / "gpu_test", SANITIZED_TESTS))


@dataclass(frozen=True)
class Stage:
    title: str
    seconds: float  # Its limit, unless the whole run's comes first.
    run: Callable[[Job], Result]
    # "gpu" needs a GPU, "either" a GPU or a trial, and "cpu" neither.
    place: str = "either"


STAGES = {
    "devices": Stage("sluice devices --check", 40, check_devices, "gpu"),
    "agreement": Stage("whole models against the CPU", 60, compare_models),
    "models": Stage(
        "MiniLM and ResNet-50, timed",
        200,
        partial(time_workloads, ("minilm", "resnet")),
    ),
    "tests": Stage("the CUDA backend's tests", 120, test_backend, "gpu"),
    "kernels": Stage("the tests of users' kernels", 60, test_kernels, "gpu"),
    "replicas": Stage("two replicas on NCCL", 120, test_replicas, "gpu"),
    "cpu": Stage("the CPU's op tests", 120, test_cpu, "cpu"),
    "ops": Stage(
        "single ops and a loop, timed",
        120,
        partial(time_workloads, ("chain", "softmax", "layer_norm", "matmul", "loop")),
    ),
    "batches": Stage(
        "the models at batch 32, timed",
        60,
        partial(time_workloads, ("minilm32", "resnet32")),
    ),
    "train": Stage("a training step, timed", 60, partial(time_training, "train")),
    "decode": Stage("decoding, timed", 75, partial(time_training, "decode")),
    "sanitizer": Stage("the tests under compute-sanitizer", 120, sanitize, "gpu"),
}
