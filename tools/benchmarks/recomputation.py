"""Compares training steps under a memory budget with PyTorch's checkpointing.

Sluice's memory is its arena. PyTorch's is the most that its allocator holds during
a step, beyond the weights, the optimiser's state and the batch. Fails if a budget
changes any bit of a weight. A missed time target is reported, and is no failure.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from building import built
from training_twins import ResNet, Transformer, peak_bytes, train_step

TARGET_SHARE = 0.35
TARGET_TIME = 1.35
SIZES = {
    "transformer": {"layers": 12, "width": 256, "sequence": 256, "batch": 8},
    "resnet": {"blocks": 5, "channels": 32, "batch": 64},
}

# "bytes", and the "seconds" of each step.
Figures = dict[str, Any]


class Peer:
    def __init__(self, name: str, checkpointed: bool, layout: Any) -> None:
        size: dict[str, Any] = dict(SIZES[name])
        batch = size.pop("batch")
        self.model: Any
        if name == "transformer":
            self.model = Transformer(**size, checkpointed=checkpointed)
            self.batch = tuple(torch.randint(10, (2, batch, size["sequence"])))
        else:
            self.model = ResNet(**size, checkpointed=checkpointed)
            self.model.to(memory_format=layout)
            images = torch.randn(batch, 3, 32, 32).to(memory_format=layout)
            self.batch = (images, torch.randint(10, (batch,)))
        self.optimizer = self.model.optimizer()

    def seconds(self) -> float:
        start = time.perf_counter()
        train_step(self.model, self.optimizer, *self.batch)
        return time.perf_counter() - start


def peer_figures(name: str, steps: int, layout: Any) -> list[Figures]:
    """Without and with checkpointing, taking turns."""
    peers = [Peer(name, checkpointed, layout) for checkpointed in (False, True)]
    rounds = [[peer.seconds() for peer in peers] for _ in range(steps)]
    return [
        {"bytes": peak_bytes(peer.seconds), "seconds": seconds}
        for peer, seconds in zip(peers, zip(*rounds, strict=True), strict=True)
    ]


def slowdown(figures: Figures, plain: Figures) -> float:
    """The median over pairs of neighbouring steps, after the first."""
    pairs = zip(figures["seconds"][1:], plain["seconds"][1:], strict=True)
    return float(statistics.median(a / b for a, b in pairs))


def print_row(name: str, how: str, figures: Figures, plain: Figures, note: str) -> None:
    cells = [
        f"{figures['bytes'] / 2**20:.0f}",
        f"{figures['bytes'] / plain['bytes']:.2f}",
        f"{1000 * statistics.median(figures['seconds'][1:]):.0f}",
        f"{slowdown(figures, plain):.2f}",
    ]
    print("|", " | ".join([name, how, *cells, note]), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        "tools/benchmarks/recomputation", description=__doc__
    )
    add = parser.add_argument
    add("models", nargs="*", help="transformer, resnet or both, which is the default")
    add("--shares", type=float, nargs="+", default=[TARGET_SHARE])
    add("--threads", type=int, default=2)
    add("--steps", type=int, choices=range(1, 100), metavar="N", default=5)
    add("--timer", type=Path, help="a built //tools/benchmarks:time_recomputation")
    options = parser.parse_args()
    if unknown := set(options.models) - set(SIZES):
        parser.error(f"there is no such model: {', '.join(unknown)}")
    timer = (options.timer or built("tools/benchmarks/time_recomputation")).resolve()
    torch.set_num_threads(options.threads)
    steps = 1 + options.steps

    print("| Model | Run by | MiB | ÷ plain | ms | ÷ plain | Notes |")
    print("| --- | --- | --: | --: | --: | --: | --- |")
    sound = True
    for name in options.models or SIZES:
        flags: dict[str, Any] = SIZES[name] | {"steps": steps}
        flags["threads"] = options.threads
        flags["shares"] = ",".join(map(str, options.shares))
        command = [str(timer), name, *(f"--{k}={v}" for k, v in flags.items())]
        plain, *rest = map(json.loads, subprocess.check_output(command).splitlines())
        print_row(name, "Sluice", plain, plain, "")
        for share, ours in zip(options.shares, rest, strict=True):
            note = (
                f"estimated {ours['estimate']:.2f}, "
                f"planned in {ours['plan_seconds']:.1f} s, "
                + ("same bits" if ours["identical"] else "WRONG")
            )
            if share == TARGET_SHARE:
                met = "met" if slowdown(ours, plain) <= TARGET_TIME else "MISSED"
                note += f"; {TARGET_TIME}: {met}"
            print_row(name, f"Sluice within {share:.0%}", ours, plain, note)
            sound = sound and ours["identical"]
        layouts = {f"PyTorch {torch.__version__}": torch.contiguous_format}
        if name == "resnet":
            layouts["PyTorch, channels last"] = torch.channels_last
        for peer, layout in layouts.items():
            plain, checkpointed = peer_figures(name, steps, layout)
            print_row(name, peer, plain, plain, "")
            print_row(name, f"{peer}, checkpointed", checkpointed, plain, "")
        # The peer's threads spin for a while after a run, which would slow Sluice.
        time.sleep(0.3)
    return 0 if sound else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as failure:
        sys.exit(str(failure))
