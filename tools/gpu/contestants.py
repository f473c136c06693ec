"""Times one contestant on some workloads, in a process of its own.

Usage: contestants.py NAME DEVICE SIZE TIME_MODEL FOLDER WORKLOAD...

As each workload ends, it leaves FOLDER/NAME.WORKLOAD.json, with the milliseconds
or the reason why there are none, and the output's last elements in a .npy file
beside it. Everybody computes in full f32, on tensors that are already on the
device, and waits for the device after each run.
"""

import json
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
from workloads import TAIL_ELEMENTS, Tensor, Workload, workloads

# So that one hang leaves time for the other workloads.
SLUICE_SECONDS = 30

Figures = dict[str, Any]


def median_milliseconds(run: Callable[[], object]) -> float:
    for _ in range(3):
        run()
    times: list[float] = []
    total = 0.0
    while len(times) < 5 or (total < 500 and len(times) < 10000):
        start = time.perf_counter()
        run()
        times.append((time.perf_counter() - start) * 1000)
        total += times[-1]
    return sorted(times)[len(times) // 2]


class TorchOps:
    def __init__(self) -> None:
        import torch
        from torch.nn import functional

        self.functional = functional
        self.relu = torch.relu
        self.tanh = torch.tanh
        self.total = torch.sum
        self.transpose = torch.permute
        self.gelu = functional.gelu
        self.linear = functional.linear
        self.conv = functional.conv2d

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return self.functional.layer_norm(x, scale.shape, scale, bias)

    def spatial_mean(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))

    def take(self, table: Tensor, rows: Tensor) -> Tensor:
        return self.functional.embedding(rows, table)

    def attention(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        return self.functional.scaled_dot_product_attention(q, k, v, scale=scale)

    def max_pool(self, x: Tensor) -> Tensor:
        return self.functional.max_pool2d(x, 3, 2, 1)

    def branch(self, condition: Tensor, then: Any, otherwise: Any, x: Tensor) -> Tensor:
        return then(x) if condition else otherwise(x)

    def loop(self, goes_on: Any, body: Any, x: Tensor, count: Tensor) -> Tensor:
        while goes_on(count):
            x, count = body(x, count)
        return x


def time_torch(workload: Workload, device: str, tail: Path, compiled: bool) -> Figures:
    import torch

    if compiled and workload.target == "loop":
        return {"skipped": "its CUDA graphs cannot hold a loop that depends on data"}
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    weights = {k: torch.from_numpy(w).to(device) for k, w in workload.weights().items()}
    inputs = [
        torch.from_numpy(x.values()).to(device, getattr(torch, x.dtype))
        for x in workload.inputs
    ]
    ops = TorchOps()

    def time_in(layout: Any) -> float:
        def laid_out(x: Tensor) -> Tensor:
            return x.to(memory_format=layout) if x.dim() == 4 else x

        w = {name: laid_out(weight) for name, weight in weights.items()}
        operands = list(map(laid_out, inputs))

        def eager(*operands: Tensor) -> Tensor:
            return workload.forward(ops, w, *operands)

        forward = eager
        if compiled:
            torch.compiler.reset()
            # Otherwise each run would copy them into the graph's own memory.
            for tensor in (*w.values(), *operands):
                torch._dynamo.mark_static_address(tensor)
            options = {
                "triton.cudagraphs": True,  # All that mode="reduce-overhead" sets.
                "layout_optimization": layout == torch.channels_last,
            }
            forward = torch.compile(eager, options=options, fullgraph=True)

        def run() -> Tensor:
            output = forward(*operands)
            if device != "cpu":
                torch.cuda.synchronize()
            return output

        with torch.no_grad() if compiled else torch.inference_mode():
            milliseconds = median_milliseconds(run)
            numpy.save(tail, run().flatten()[-TAIL_ELEMENTS:].float().cpu().numpy())
        print(f"{workload.title}, {layout}: {milliseconds:.4g} ms", flush=True)
        return milliseconds

    # Which layout of images is the faster depends on the card and on the batch.
    layouts = [torch.contiguous_format]
    if inputs[0].dim() == 4:
        layouts.append(torch.channels_last)
    return {"ms": min(map(time_in, layouts))}


class JaxOps:
    def __init__(self) -> None:
        import jax

        self.jax = jax
        self.relu = jax.nn.relu
        self.softmax = jax.nn.softmax
        self.tanh = jax.numpy.tanh
        self.total = jax.numpy.sum
        self.transpose = jax.numpy.transpose
        self.branch = jax.lax.cond

    def gelu(self, x: Tensor) -> Tensor:
        return self.jax.nn.gelu(x, approximate=False)

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return self.jax.nn.standardize(x, epsilon=1e-5) * scale + bias

    def spatial_mean(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))

    def take(self, table: Tensor, rows: Tensor) -> Tensor:
        return table[rows]

    def linear(self, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        return x @ weights.T + bias

    def attention(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        return self.softmax(q @ k.swapaxes(2, 3) * scale) @ v

    def conv(self, x: Tensor, w: Tensor, bias: Tensor, stride: int, pad: int) -> Tensor:
        y = self.jax.lax.conv_general_dilated(x, w, [stride] * 2, [(pad, pad)] * 2)
        return y + bias[:, None, None]

    def max_pool(self, x: Tensor) -> Tensor:
        lax = self.jax.lax
        padding = [(0, 0), (0, 0), (1, 1), (1, 1)]
        window, strides = (1, 1, 3, 3), (1, 1, 2, 2)
        return lax.reduce_window(x, -numpy.inf, lax.max, window, strides, padding)

    def loop(self, goes_on: Any, body: Any, x: Tensor, count: Tensor) -> Tensor:
        return self.jax.lax.while_loop(
            lambda state: goes_on(state[1]), lambda state: body(*state), (x, count)
        )[0]


def time_jax(workload: Workload, device: str, tail: Path) -> Figures:
    # Named, so that JAX fails instead of falling back to the CPU.
    os.environ["JAX_PLATFORMS"] = device
    import jax

    weights = jax.device_put(workload.weights())
    inputs = [
        jax.numpy.asarray(x.values(), x.dtype.replace("int64", "int32"))
        for x in workload.inputs
    ]
    forward = jax.jit(lambda *operands: workload.forward(JaxOps(), *operands))

    def run() -> Tensor:
        return forward(weights, *inputs).block_until_ready()

    in_halves = workload.inputs[0].dtype == "bfloat16"
    with jax.default_matmul_precision("default" if in_halves else "highest"):
        milliseconds = median_milliseconds(run)
        numpy.save(tail, numpy.asarray(run().ravel()[-TAIL_ELEMENTS:], "float32"))
    return {"ms": milliseconds}


def time_sluice(workload: Workload, device: str, tail: Path, binary: str) -> Figures:
    from onnx_ops import write_files

    model, *tiles = write_files(workload, tail.parent)
    command = [binary, device, str(model), str(tail), *map(str, tiles)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=SLUICE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return {"timed out": f"it had {SLUICE_SECONDS} s"}
    said = done.stderr.strip()
    if done.returncode != 0:
        return {"failed": f"exit status {done.returncode}\n{said}".strip()}
    # A warning means that a slower way was taken.
    return dict(json.loads(done.stdout), warned=said.rpartition("\n")[2])


def main(
    name: str, device: str, size: str, time_model: str, folder: str, *keys: str
) -> None:
    timers: dict[str, Callable[[Workload, Path], Figures]] = {
        "sluice": lambda work, tail: time_sluice(work, device, tail, time_model),
        "eager": lambda work, tail: time_torch(work, device, tail, compiled=False),
        "compile": lambda work, tail: time_torch(work, device, tail, compiled=True),
        "jax": lambda work, tail: time_jax(work, device, tail),
    }
    for key in keys:
        start = time.monotonic()
        tail = Path(folder, f"{name}.{key}.npy")
        try:
            figures = timers[name](workloads(size == "tiny")[key], tail)
        except ModuleNotFoundError as error:
            figures = {"skipped": f"Python has no {error.name}"}
        except Exception as error:  # One failure is not to cost the other figures.
            traceback.print_exc()
            reason = str(error).strip().partition("\n")[0]
            figures = {"failed": f"{type(error).__name__}: {reason}"}
        tail.with_suffix(".json").write_text(json.dumps(figures))
        print(f"{key}, in {time.monotonic() - start:.0f} s: {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
