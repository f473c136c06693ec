"""The `sluice` command, which the wheel carries."""

import os
import signal
import sys
from pathlib import Path

TOOL = Path(__file__).with_name("_bin") / "sluice"


def main() -> None:
    # Python ignores this signal, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(TOOL, ["sluice", *sys.argv[1:]])
