"""The page of `sluice view`, for a notebook."""

import html
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from ._core import Program
from ._tool import TOOL


@dataclass(frozen=True)
class Page:
    """A whole HTML document, which a notebook shows inline."""

    html: str = field(repr=False)
    height: int = 720

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self.html)}" '
            f'style="width: 100%; height: {self.height:d}px; border: 0"></iframe>'
        )


def view(
    program: Program,
    *,
    device: str = "cpu",
    memory_budget: int | str | None = None,
    total_memory: int | str | None = None,
    height: int = 720,
) -> Page:
    """Draws the graph, live memory and arena of a session with these options."""
    given = {
        "device": device,
        "memory-budget": memory_budget,
        "total-memory": total_memory,
    }
    flags = [f"--{flag}={value}" for flag, value in given.items() if value is not None]
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "program.sluice"))
        command = [str(TOOL), "view", "program.sluice", "--output=page.html", *flags]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode != 0:
            raise ValueError(result.stderr.strip())
        return Page(Path(folder, "page.html").read_text("utf-8"), height)
