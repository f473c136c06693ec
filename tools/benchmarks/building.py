"""Builds the program that a benchmark times."""

import subprocess
from pathlib import Path


def built(target: str) -> Path:
    """`target` is a binary's path in the checkout, such as tools/sluice."""
    root = Path(__file__).resolve().parents[2]
    subprocess.run(["tools/bazel", "build", target], cwd=root, check=True)
    return root / "bazel-bin" / target
