"""Runs a command within a time limit, and leaves none of its processes behind."""

import contextlib
import logging
import math
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# Once this is set, every deadline has passed.
interrupted = threading.Event()


@dataclass(frozen=True)
class Ending:
    output: str
    problem: str = ""  # Such as "was killed by SIGSEGV". Empty after a success.

    @property
    def timed_out(self) -> bool:
        return self.problem.startswith("timed out")


def is_past(deadline: float) -> bool:
    """A deadline is a value of time.monotonic()."""
    return interrupted.is_set() or time.monotonic() >= deadline


def _watch(
    process: subprocess.Popen[bytes], output: int, deadline: float, patience: float
) -> str:
    """Waits for the process to end, or for its time to. Returns the problem."""
    size, last_heard = 0, time.monotonic()
    while (status := process.poll()) is None:
        if (new_size := os.fstat(output).st_size) > size:
            size, last_heard = new_size, time.monotonic()
        if interrupted.wait(0.02):
            return "timed out, for the run was interrupted"
        if is_past(deadline):
            return "timed out at the end of the stage's time"
        if is_past(last_heard + patience):
            return f"timed out after {patience:g} s"
    if status < 0:
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}" if status else ""


def execute(
    command: Sequence[object],
    deadline: float,
    patience: float = math.inf,
    variables: Mapping[str, str] | None = None,
) -> Ending:
    """`patience` is how many seconds the command may print nothing."""
    words = list(map(str, command))
    # Unlike a pipe, a file never makes either side wait.
    with tempfile.TemporaryFile() as file:
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env={**os.environ, **(variables or {})},
            start_new_session=True,
        )
        try:
            problem = _watch(process, file.fileno(), deadline, patience)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            # A process that is stuck in the driver outlives even that.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
        file.seek(0)
        output = file.read().decode(errors="replace")
    logging.info("$ %.300s\n%s%s", shlex.join(words), output, problem)
    return Ending(output, problem)
