"""What every stage of a run is given, and what it gives back."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from report import Report

SCRIPTS = Path(__file__).parent
BINARIES = SCRIPTS.parent / "bin"


@dataclass(frozen=True)
class Job:
    report: Report
    deadline: float
    gpu_bytes: int
    alone: bool  # Whether to leave the peers out.
    trial: bool  # Whether tiny work on the CPU stands in for the real work.

    @property
    def device(self) -> str:
        return "cpu" if self.trial else "cuda"

    @property
    def size(self) -> str:
        return "tiny" if self.trial else "full"


@dataclass(frozen=True)
class Result:
    passed: bool
    summary: str = ""


class Skip(Exception):
    """The machine lacks something that a stage needs."""


def need_packages(*names: str) -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise Skip(f"Python has no {' or '.join(missing)}")
