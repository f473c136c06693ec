#!/usr/bin/env python3
"""The GPU archive's runner, with stand-ins for the GPU and for its tests."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from xml.etree import ElementTree

sys.dont_write_bytecode = True
sys.path.insert(0, "tools/gpu")
from shards import Outcomes, Shards  # noqa: E402

MISBEHAVING = Path("tests/tools/gpu/misbehaving").absolute()
TIME_MODEL = Path("tools/gpu/time_model").absolute()


class ShardsTest(unittest.TestCase):
    def run_tests(
        self,
        pattern: str,
        count: int = 1,
        seconds: float = 30,
        patience: float = 30,
        wrapper: tuple[str, ...] = (),
    ) -> Outcomes:
        self.failures: dict[str, str] = {}
        deadline = time.monotonic() + seconds
        shards = Shards(count, deadline, patience, self.failures.__setitem__, wrapper)
        return shards.run(MISBEHAVING, pattern)

    def expect_only_failure(self, name: str, problem: str, **options: float) -> str:
        """Returns the test's output."""
        self.assertEqual(
            self.run_tests(f"Early.*:{name}:Late.*", **options),
            {
                "Early.Passes": "passed",
                name: "failed",
                "Late.Skips": "skipped",
                "Late.Passes": "passed",
            },
        )
        self.assertEqual(list(self.failures), [f"{name} {problem}"])
        return self.failures[f"{name} {problem}"]

    def test_a_failure_does_not_reach_later_tests(self) -> None:
        output = self.expect_only_failure("Bad.Fails", "failed")
        self.assertIn("an illegal address", output)
        self.assertNotIn("Late", output)

    def test_a_crash_is_laid_to_its_test(self) -> None:
        output = self.expect_only_failure("Bad.Crashes", "was killed by SIGABRT")
        self.assertEqual(output, "last words")

    def test_a_hang_is_laid_to_its_test(self) -> None:
        self.expect_only_failure("Bad.Hangs", "timed out after 2 s", patience=2)

    def test_quitting_is_not_passing(self) -> None:
        self.expect_only_failure("Bad.Quits", "ended its process")

    def test_what_the_deadline_cuts_off_has_not_passed(self) -> None:
        self.assertEqual(
            self.run_tests("Bad.Hangs:Late.Passes", seconds=2),
            {"Bad.Hangs": "failed", "Late.Passes": "not run"},
        )

    def test_the_exit_status_counts_though_every_test_passed(self) -> None:
        self.assertIn("failed", self.run_tests("Sly.*").values())
        self.assertIn("an invalid write", *self.failures.values())

    def test_a_process_that_cannot_start_is_tried_once(self) -> None:
        outcomes = self.run_tests("Late.*", wrapper=("false",))
        self.assertEqual(list(outcomes.values()), ["not run", "not run", "failed"])

    def test_a_filter_must_match(self) -> None:
        self.assertEqual(self.run_tests("Misspelt.*"), {"misbehaving": "failed"})

    def test_any_number_of_shards_gives_the_same_outcomes(self) -> None:
        pattern = "-*.Hangs:Sly.*"
        outcomes = self.run_tests(pattern)
        self.assertEqual(len(outcomes), 8)
        for count in (3, 16):
            self.assertEqual(self.run_tests(pattern, count), outcomes)


class RunTest(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree("tools/gpu", self.root / "scripts", ignore=self.not_scripts)
        shutil.copy("tools/gpu/run", self.root)
        (self.root / "commit").write_text("abc1234\n")
        (self.root / "bin").mkdir()
        self.report = self.root / "logs/report.txt"
        self.set_default_device("cuda:0")

    @staticmethod
    def not_scripts(_folder: str, names: list[str]) -> list[str]:
        return [name for name in names if not name.endswith(".py")]

    def install(self, name: str, script: str) -> None:
        path = self.root / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def install_tests(self, name: str, pattern: str) -> None:
        """A binary that lists these tests, whichever it is asked for."""
        listed = f'[ "$1" = --gtest_list_tests ] && set -- $1 --gtest_filter={pattern}'
        self.install(name, f'{listed}\nexec {MISBEHAVING} "$@"')

    def set_default_device(self, name: str) -> None:
        devices = [{"device": name, "memory_bytes": 1 << 31}]
        self.install(
            "sluice", f"echo '{json.dumps({'default': name, 'devices': devices})}'"
        )

    def start(self, *flags: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.root / "run", self.report.parent, *flags],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PATH": f"{self.root}/bin:{os.environ['PATH']}"},
        )

    def summary(self, process: subprocess.Popen[str], status: int) -> str:
        printed, _ = process.communicate()
        self.assertEqual(process.returncode, status, printed)
        summary = printed.partition("== Summary\n")[2]
        self.assertTrue(self.report.read_text().endswith(summary))
        return summary

    def test_only_the_chosen_stages_run_in_their_own_order(self) -> None:
        self.install_tests("gpu_test", "Late.*")
        self.assertRegex(
            self.summary(self.start("--only=tests,devices"), 0),
            r"^devices +passed.*\ntests +passed.* 1 passed, 1 skipped\nPassed",
        )

    def test_the_report_has_the_commit_and_each_failure(self) -> None:
        self.install_tests("gpu_test", "*.Fails:*.Crashes:Late.Passes")
        self.assertIn("1 passed, 2 failed", self.summary(self.start("--only=tests"), 1))
        for text in ("abc1234", "an illegal address", "last words"):
            self.assertIn(text, self.report.read_text())

    def test_skipping_every_test_is_not_passing(self) -> None:
        self.install_tests("gpu_test", "Late.Skips")
        self.summary(self.start("--only=tests"), 1)

    def test_without_a_gpu_the_cpu_is_still_tested(self) -> None:
        self.set_default_device("cpu")
        self.install_tests("backends_test", "Target/*")
        self.install_tests("conformance_test", "Early.*")
        summary = self.summary(self.start(), 77)
        self.assertRegex(summary, r"tests +skipped")
        self.assertRegex(summary, r"cpu +passed.* 3 passed; 1 of 1 AVX-512 cases ran")

    def test_a_stopped_run_has_reported_as_it_went(self) -> None:
        self.install_tests("gpu_test", "*.Fails:*.Hangs")
        process = self.start("--only=tests,kernels")
        next(line for line in process.stdout if line.startswith("FAILED"))
        self.assertIn("an illegal address", self.report.read_text())
        process.send_signal(signal.SIGTERM)
        self.assertRegex(self.summary(process, 1), r"tests +FAILED.*\nkernels +NOT RUN")

    def test_the_sanitizer_fails_the_run_unless_it_refuses_the_device(self) -> None:
        self.install_tests("gpu_test", "Early.*")
        for script, status, verdict in (
            ('shift 4; "$@"', 0, "passed"),
            ('shift 4; "$@"; exit 1', 1, "FAILED"),
            ("echo Device not supported; exit 1", 0, "skipped"),
        ):
            self.install("compute-sanitizer", script)
            summary = self.summary(self.start("--only=sanitizer"), status)
            self.assertRegex(summary, f"sanitizer +{verdict}")

    def test_a_trial_compares_and_times_the_models(self) -> None:
        self.install("time_model", f'exec {TIME_MODEL} "$@"')
        process = self.start("--trial", "--alone", "--only=agreement,batches")
        self.assertIn("minilm within 0.0e+00", self.summary(process, 0))
        self.assertRegex(self.report.read_text(), r"ResNet-50.*batch 32 +\d")

    def test_a_model_that_differs_from_the_cpu_fails(self) -> None:
        save = (
            "import numpy, sys; numpy.save(sys.argv[3], [1 + len(sys.argv[1]) / 5e3])"
        )
        self.install("time_model", f'python3 -c "{save}" "$@"')
        summary = self.summary(self.start("--only=agreement"), 1)
        self.assertIn("minilm WRONG by 2.0e-04", summary)

    def test_a_benchmark_that_hangs_fails_in_time(self) -> None:
        self.install("time_model", "sleep 600")
        self.summary(self.start("--only=ops", "--seconds=4"), 1)
        self.assertIn("Sluice timed out on chain", self.report.read_text())


def main() -> int:
    """Leaves each case in Bazel's XML report, where .ci/count.py counts it."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    suites = unittest.defaultTestLoader.loadTestsFromModule(sys.modules[__name__])
    names = [test.id() for suite in suites for test in suite]
    result = unittest.TextTestRunner(verbosity=2).run(suites)
    failed = {test.id() for test, _ in result.failures + result.errors}
    report = ElementTree.Element("testsuite", name="runner_test")
    for name in names:
        case = ElementTree.SubElement(report, "testcase", name=name)
        if name in failed:
            ElementTree.SubElement(case, "failure")
    ElementTree.ElementTree(report).write(os.environ["XML_OUTPUT_FILE"])
    return 0 if result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
