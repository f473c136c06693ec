"""Compares a training step with PyTorch's, and decoding with Transformers'.

Both sides get the same weights and data, and take turns, so that they meet the
same noise. Fails if a loss differs by more than 1e-3, or if any token does. A
missed speed target is reported, and is no failure.

On a GPU, decoding is judged against the rate at which the card can read the
weights, since each token needs all of them.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from building import built
from safetensors.torch import save_file
from training_twins import Transformer, load_weights, train_step

SIZE = {"layers": 4, "width": 256, "heads": 4, "sequence": 128, "vocabulary": 1024}
BATCH = 8
STEPS = 20
TOLERANCE = 1e-3

LENGTH = 64  # Of a prompt and the tokens that follow it.
PROMPTS = [
    [15496, 11, 616, 1438, 318],
    [464, 3139, 286, 4881, 318],
    [7454, 2402, 257, 640, 11, 612, 373, 257],
    [818, 262, 3726],
]

# "results" and "ms", each with an entry for every step or prompt.
Round = dict[str, list[Any]]


def timed(work: Callable[[Any], Any], items: Iterable[Any]) -> Round:
    """`work` returns Python values, so it waits for the device."""
    figures: Round = {"results": [], "ms": []}
    for item in items:
        start = time.perf_counter()
        figures["results"].append(work(item))
        figures["ms"].append(1000 * (time.perf_counter() - start))
    return figures


def read_bandwidth(device: str) -> float:
    """Bytes a second: the better of a sum, and a copy counted in both directions."""
    source = torch.rand(1 << 28, device=device)
    target = torch.empty_like(source)

    def rate(work: Callable[[], Any], size: int, repeats: int = 20) -> float:
        def burst(_: int) -> Any:
            for _ in range(repeats):
                work()
            return target[0].item()

        return float(1000 * repeats * size / min(timed(burst, range(5))["ms"]))

    return max(
        rate(source.sum, source.nbytes),
        rate(lambda: target.copy_(source), 2 * source.nbytes),
    )


def judged(target: float, speed: float | None) -> str:
    if speed is None:
        return f"{target}: not judged"
    return f"{target}: {'met' if speed >= target else 'MISSED'}"


class Training:
    title = "AdamW step of a transformer, ms"

    def __init__(
        self, options: argparse.Namespace, folder: Path, rows: int = BATCH
    ) -> None:
        self.device = options.device
        self.folder = folder
        self.flags = [f"--{k}={v}" for k, v in (SIZE | {"batch": rows}).items()]
        # Mostly counting, which the model starts to learn within the steps.
        torch.manual_seed(0)
        jumps = torch.randint(1, 3, (STEPS, rows, SIZE["sequence"] + 1))
        texts = jumps.cumsum(-1) % SIZE["vocabulary"]
        self.batches = [(t[:, :-1].contiguous(), t[:, 1:].contiguous()) for t in texts]
        named = {
            f"{name}.{i}": tensor
            for i, batch in enumerate(self.batches)
            for name, tensor in zip(("tokens", "labels"), batch, strict=True)
        }
        save_file(named, folder / "batches.safetensors")

    def peer(self) -> Round:
        model = Transformer(**SIZE)  # type: ignore[arg-type]
        load_weights(model, self.folder / "start.safetensors")
        # On a GPU, PyTorch's fastest AdamW is not its default.
        fused = True if self.device == "cuda" else None
        optimizer = model.to(self.device).optimizer(fused=fused)

        def step(batch: Any) -> Any:
            on_device = (tensor.to(self.device) for tensor in batch)
            return train_step(model, optimizer, *on_device).item()

        return timed(step, self.batches)

    def figure(self, figures: Round) -> float:
        return float(statistics.median(figures["ms"]))

    def speed(self, ours: float, theirs: float) -> float:
        return theirs / ours

    def verdict(self, ours: float, speed: float | None) -> str:
        return judged(1.0, speed)

    def compare(self, ours: list[Any], theirs: list[Any]) -> tuple[bool, str]:
        error = (torch.tensor(ours) - torch.tensor(theirs)).abs().max().item()
        fall = f"{ours[0]:.3f} to {ours[-1]:.3f}"
        return error <= TOLERANCE, f"{STEPS} losses, {fall}, within {error:.1e}"


class Decoding:
    title = "distilgpt2, new tokens/s"

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        import transformers
        from huggingface_hub import snapshot_download

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        path = options.model
        if path == "random":
            path = folder / "gpt2"
            torch.manual_seed(0)
            config = transformers.GPT2Config(n_layer=6)
            transformers.GPT2LMHeadModel(config).save_pretrained(path)
            self.title = "distilgpt2's shape, new tokens/s"
        elif path is None:
            files = ["config.json", "model.safetensors"]
            path = snapshot_download("distilbert/distilgpt2", allow_patterns=files)
        self.model = transformers.GPT2LMHeadModel.from_pretrained(path)
        self.model.to(options.device)
        self.bandwidth = read_bandwidth("cuda") if options.device == "cuda" else None
        self.flags = [f"--model={path}", f"--length={LENGTH}"]
        named = {f"prompt.{i}": torch.tensor(p) for i, p in enumerate(PROMPTS)}
        save_file(named, folder / "prompts.safetensors")

    def peer(self) -> Round:
        def generate(prompt: list[int]) -> Any:
            ids = torch.tensor([prompt], device=self.model.device)
            with torch.inference_mode():
                tokens = self.model.generate(ids, do_sample=False, max_length=LENGTH)
            return tokens[0, len(prompt) :].tolist()

        timed(generate, PROMPTS)  # To warm up, as Sluice does.
        return timed(generate, PROMPTS)

    def figure(self, figures: Round) -> float:
        """The time includes the prompt's."""
        pairs = zip(figures["results"], figures["ms"], strict=True)
        return float(statistics.median(1000 * len(new) / ms for new, ms in pairs))

    def speed(self, ours: float, theirs: float) -> float:
        return ours / theirs

    def verdict(self, ours: float, speed: float | None) -> str:
        if self.bandwidth is None:
            return judged(1.3, speed)
        # A token reads one row of the positions, and all of every other weight.
        size = sum(weight.nbytes for weight in self.model.parameters())
        size -= self.model.transformer.wpe.weight.nbytes
        limit = self.bandwidth / size
        return (
            f"{judged(0.5, ours / limit)} with {ours / limit:.3f} of the limit, "
            f"{limit:.0f} = {self.bandwidth / 1e9:.0f} GB/s / {size / 1e6:.1f} MB"
        )

    def compare(self, ours: list[Any], theirs: list[Any]) -> tuple[bool, str]:
        verb = "are equal" if ours == theirs else "differ"
        count = sum(map(len, theirs))
        return ours == theirs, f"{count} tokens after {len(PROMPTS)} prompts {verb}"


WORKLOADS: dict[str, type[Training] | type[Decoding]] = {
    "train": Training,
    "decode": Decoding,
}


def race(
    work: Training | Decoding, command: list[str], rounds: int
) -> tuple[bool, str]:
    """Whether the results agree, and the table's cells from the figures on."""
    pairs = []
    for _ in range(rounds):
        pairs.append((json.loads(subprocess.check_output(command)), work.peer()))
        # The peer's threads spin for a while after a run, which would slow Sluice.
        time.sleep(0.3)
    ours, theirs = (
        statistics.median(map(work.figure, side)) for side in zip(*pairs, strict=True)
    )
    speed = work.speed(ours, theirs)
    agree, results = min(work.compare(a["results"], b["results"]) for a, b in pairs)
    verdict = work.verdict(ours, speed)
    cells = f"{ours:.2f} | {theirs:.2f} | {speed:.2f} | {verdict} | {results}"
    return agree, cells + ("" if agree else " WRONG")


def run_alone(
    work: Training | Decoding, command: list[str], rounds: int
) -> tuple[bool, str]:
    """As `race`, with no peer."""
    outputs = [subprocess.check_output(command) for _ in range(rounds)]
    ours = statistics.median(work.figure(json.loads(output)) for output in outputs)
    return True, f"{ours:.2f} | | | {work.verdict(ours, None)} | not compared"


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmarks/training", description=__doc__)
    add = parser.add_argument
    add("work", nargs="*", help="train, decode or both, which is the default")
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--rounds", type=int, choices=range(1, 100), metavar="N", default=3)
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--model", help="a GPT-2's folder, or `random`; by default, distilgpt2")
    add("--timer", type=Path, help="a built //tools/benchmarks:time_training")
    add("--alone", action="store_true", help="time Sluice without its peer")
    options = parser.parse_args()
    if unknown := set(options.work) - set(WORKLOADS):
        parser.error(f"there is no such work: {', '.join(unknown)}")
    timer = (options.timer or built("tools/benchmarks/time_training")).resolve()

    peer = f"PyTorch {torch.__version__}"
    print(f"| Work | Threads | Sluice | {peer} | Speed | Target | Results |")
    print("| --- | --: | --: | --: | --: | --- | --- |")
    measure = run_alone if options.alone else race
    sound = True
    for name in options.work or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            work = WORKLOADS[name](options, Path(folder))
            for threads in options.threads:
                torch.set_num_threads(threads)
                command = [str(timer), name, f"--folder={folder}", *work.flags]
                command += [f"--device={options.device}", f"--threads={threads}"]
                agree, cells = measure(work, command, options.rounds)
                print(f"| {work.title} | {threads} | {cells} |", flush=True)
                sound = sound and agree
    return 0 if sound else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as failure:
        sys.exit(str(failure))
