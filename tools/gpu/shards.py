"""Runs a GoogleTest binary in several processes, so that no test spoils another.

After a fault on the device, every CUDA call of that process fails. So a process
ends at its first failure, and a fresh one takes the rest of its tests.
"""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from processes import Ending, execute, is_past

# The outcome of each test, by name: "passed", "skipped", "failed" or "not run".
Outcomes = dict[str, str]

# What a test prints need not end its line, so these may stand anywhere in one.
START = re.compile(r"\[ RUN      \] (\S+)\n")
END = re.compile(r"\[ +(OK|SKIPPED|FAILED) +\] .* \(\d+ ms\)\n")
GOOGLETESTS_LINE = re.compile(r"^(\[[-= A-Z]{10}\].*| \d+ FAILED TESTS?)\n+", re.M)


def _names(listing: str) -> Iterator[str]:
    """From the output of --gtest_list_tests."""
    for suite, tests in re.findall(r"^(\S+\.)(?:  #.*)?\n((?:  .*\n)+)", listing, re.M):
        yield from (suite + line.split()[0] for line in tests.splitlines())


@dataclass(frozen=True)
class Shards:
    count: int
    deadline: float
    patience: float  # The seconds that one test may take.
    # Called at once, from any thread, with what happened and the test's output.
    on_failure: Callable[[str, str], None]
    wrapper: Sequence[str] = ()

    def run(self, binary: Path, pattern: str) -> Outcomes:
        """Runs the tests that a GoogleTest filter chooses."""
        command = [binary, "--gtest_list_tests", f"--gtest_filter={pattern}"]
        listing = execute(command, self.deadline, self.patience)
        names = list(_names(listing.output))
        if listing.problem or not names:
            problem = listing.problem or f"has no test that matches {pattern}"
            return self._fail(binary.name, problem, listing.output)
        outcomes = dict.fromkeys(names, "not run")
        shards = [names[i :: self.count] for i in range(self.count)]
        with ThreadPoolExecutor(self.count) as pool:
            for some in pool.map(self._run_shard, [binary] * self.count, shards):
                outcomes |= some
        return outcomes

    def _run_shard(self, binary: Path, names: list[str]) -> Outcomes:
        outcomes: Outcomes = {}
        while names and not is_past(self.deadline):
            flags = ["--gtest_fail_fast", "--gtest_color=no", "--gtest_print_time"]
            flags.append(f"--gtest_filter={':'.join(names)}")
            with tempfile.TemporaryDirectory() as folder:
                ending = execute(
                    [*self.wrapper, binary, *flags],
                    self.deadline,
                    self.patience,
                    {"TEST_TMPDIR": folder},
                )
            outcomes |= self._read(ending, names[0])
            if names[0] not in outcomes:
                break  # It could not start, and would not the next time.
            names = [name for name in names if name not in outcomes]
        return outcomes

    def _read(self, ending: Ending, first: str) -> Outcomes:
        """The outcomes of one process, up to its first failure."""
        outcomes: Outcomes = {}
        _, *pieces = START.split(ending.output)
        for i, name in enumerate(pieces[::2]):
            end = END.search(pieces[2 * i + 1])
            if end is None or end[1] == "FAILED":
                problem = "failed" if end else ending.problem or "ended its process"
                # A wrapper may report a fault only as the process ends.
                return outcomes | self._fail(
                    name, problem, "".join(pieces[2 * i + 1 :: 2])
                )
            outcomes[name] = "passed" if end[1] == "OK" else "skipped"
        if ending.problem:
            culprit = f"the process that began with {first}"
            outcomes |= self._fail(culprit, ending.problem, ending.output, whole=True)
        return outcomes

    def _fail(
        self, name: str, problem: str, output: str, whole: bool = False
    ) -> Outcomes:
        shown = output if whole else GOOGLETESTS_LINE.sub("", output)
        self.on_failure(f"{name} {problem}", shown)
        return {name: "failed"}
