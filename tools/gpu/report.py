"""The one file that a run leaves for a bug report."""

import threading
from pathlib import Path

# Of one failure's output, the characters that are kept from each end.
KEPT = 10_000


class Report:
    """Each piece is written at once, so that a killed run leaves what it knew."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        path.write_text("")

    def say(self, text: str) -> None:
        """Adds to the file and prints."""
        self._add(text, text)

    def failure(self, title: str, output: str) -> None:
        """Adds both to the file, but prints only the title."""
        if len(output) > 2 * KEPT:
            output = f"{output[:KEPT]}\n[see log.txt]\n{output[-KEPT:]}"
        quoted = "".join(f"\n    {line}" for line in output.strip().splitlines())
        self._add(f"FAILED: {title}{quoted}", f"FAILED: {title}")

    def _add(self, written: str, printed: str) -> None:
        with self._lock:
            with self.path.open("a", encoding="utf-8") as file:
                print(written, file=file)
            print(printed, flush=True)
