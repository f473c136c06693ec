"""What the GPU benchmark runs, written once for all contestants.

A workload is a function of `ops` (one of the classes in contestants.py and
onnx_ops.py), its weights and its inputs. All data is seeded, so each process
makes the same.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy

Tensor = Any
Weights = dict[str, Tensor]

# A prime, so that no two rows of a large input are alike.
TILE_ELEMENTS = 1_000_003

# How much of an output's end is kept to compare, as in time_model.cc.
TAIL_ELEMENTS = 1 << 16


def difference(ours: Tensor, theirs: Tensor) -> float:
    """The largest between two outputs, relative to the second's largest element."""
    return float(numpy.abs(ours - theirs).max() / numpy.abs(theirs).max())


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str = "float32"
    seed: int = 0

    def tile(self) -> Tensor:
        """The elements that, repeated, fill the input."""
        count = min(math.prod(self.shape), TILE_ELEMENTS)
        generator = numpy.random.default_rng(self.seed)
        if self.dtype == "int64":
            return generator.integers(0, 100, count)
        return generator.standard_normal(count, "float32")

    def values(self) -> Tensor:
        return numpy.resize(self.tile(), self.shape)


@dataclass(frozen=True)
class Workload:
    title: str
    target: str | None  # A key of benchmark.TARGETS.
    forward: Callable[..., Tensor]
    inputs: tuple[Input, ...]
    # The shape of each weight.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def weights(self) -> Weights:
        """Scaled so that activations neither fade nor blow up."""
        generator = numpy.random.default_rng(1)
        return {
            name: generator.standard_normal(shape, "float32")
            / numpy.float32(math.sqrt(math.prod(shape[1:])))
            for name, shape in self.shapes.items()
        }


def streaming(rows: int) -> dict[str, Workload]:
    x = (Input((rows, 4096)),)
    size = f"{rows * 4096 * 4 / 2**30:.3g} GiB"

    def chain(ops: Any, _: Weights, x: Tensor) -> Tensor:
        return ops.relu(ops.tanh(x * 0.5 + 0.25) * x + 0.125)

    def softmax(ops: Any, _: Weights, x: Tensor) -> Tensor:
        return ops.softmax(x)

    def layer_norm(ops: Any, w: Weights, x: Tensor) -> Tensor:
        return ops.layer_norm(x, w["scale"], w["bias"])

    affine: dict[str, tuple[int, ...]] = {"scale": (4096,), "bias": (4096,)}
    return {
        "chain": Workload(f"elementwise chain, {size}", "copy", chain, x),
        "softmax": Workload(f"softmax, {size}", "copy", softmax, x),
        "layer_norm": Workload(f"layer norm, {size}", "copy", layer_norm, x, affine),
    }


def matmul(side: int) -> Workload:
    def forward(_ops: Any, _: Weights, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    inputs = tuple(Input((side, side), "bfloat16", seed) for seed in (0, 1))
    return Workload(f"{side}^3 bf16 matmul", "matmul", forward, inputs)


def loop(passes: int) -> Workload:
    """The branches take turns, and the count comes from the input, so that no
    compiler can know either."""

    def forward(ops: Any, _: Weights, x: Tensor) -> Tensor:
        def body(x: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
            x = ops.branch(
                ops.total(x) > 0.0, lambda x: x * 0.5 + -2.0, lambda x: x * 0.5 + 2.0, x
            )
            return x, count + 1.0

        start = ops.total(x) * 0.0
        return ops.loop(lambda count: count < float(passes), body, x, start)

    return Workload(f"{passes} passes of While+If", "loop", forward, (Input((256,)),))


def minilm(batch: int, layers: int, tokens: int, width: int, words: int) -> Workload:
    """The shape of all-MiniLM-L6-v2: a BERT encoder with 12 heads."""
    shapes: dict[str, tuple[int, ...]] = {
        "words": (words, width),
        "positions": (tokens, width),
    }
    norms = ["start"]
    for layer in range(layers):
        norms += [f"{layer}.mixed", f"{layer}.end"]
        sizes = dict.fromkeys("qkvo", (width, width))
        sizes |= {"up": (4 * width, width), "down": (width, 4 * width)}
        for name, size in sizes.items():
            shapes |= {f"{layer}.{name}": size, f"{layer}.{name}.bias": size[:1]}
    for name in norms:
        shapes |= {name: (width,), f"{name}.bias": (width,)}

    def forward(ops: Any, w: Weights, ids: Tensor) -> Tensor:
        def linear(x: Tensor, name: str) -> Tensor:
            return ops.linear(x, w[name], w[f"{name}.bias"])

        def norm(x: Tensor, name: str) -> Tensor:
            return ops.layer_norm(x, w[name], w[f"{name}.bias"])

        def heads(x: Tensor) -> Tensor:
            return ops.transpose(x.reshape(batch, tokens, 12, -1), (0, 2, 1, 3))

        x = norm(ops.take(w["words"], ids) + w["positions"], "start")
        for layer in range(layers):
            q, k, v = (heads(linear(x, f"{layer}.{name}")) for name in "qkv")
            mixed = ops.attention(q, k, v, (width // 12) ** -0.5)
            mixed = ops.transpose(mixed, (0, 2, 1, 3)).reshape(batch, tokens, width)
            x = norm(linear(mixed, f"{layer}.o") + x, f"{layer}.mixed")
            hidden = ops.gelu(linear(x, f"{layer}.up"))
            x = norm(linear(hidden, f"{layer}.down") + x, f"{layer}.end")
        return x

    title = f"MiniLM, {tokens} tokens, batch {batch}"
    inputs = (Input((batch, tokens), "int64"),)
    return Workload(title, "model" if batch == 1 else None, forward, inputs, shapes)


def resnet(batch: int, depths: tuple[int, ...], width: int, side: int) -> Workload:
    """The shape of ResNet-50, with its batch norms folded into the weights."""
    shapes: dict[str, tuple[int, ...]] = {"stem": (width, 3, 7, 7)}
    strides = {}
    channels = width
    for stage, depth in enumerate(depths):
        inner = width << stage
        for index in range(depth):
            block = f"{stage}.{index}"
            strides[block] = 2 if stage > 0 and index == 0 else 1
            if index == 0:
                shapes[f"{block}.skip"] = (4 * inner, channels, 1, 1)
            shapes[f"{block}.a"] = (inner, channels, 1, 1)
            shapes[f"{block}.b"] = (inner, inner, 3, 3)
            shapes[f"{block}.c"] = (4 * inner, inner, 1, 1)
            channels = 4 * inner
    shapes["classes"] = (1000, channels)
    shapes |= {f"{name}.bias": shape[:1] for name, shape in shapes.items()}

    def forward(ops: Any, w: Weights, x: Tensor) -> Tensor:
        def conv(x: Tensor, name: str, stride: int = 1) -> Tensor:
            padding = shapes[name][-1] // 2
            return ops.conv(x, w[name], w[f"{name}.bias"], stride, padding)

        x = ops.max_pool(ops.relu(conv(x, "stem", 2)))
        for block, stride in strides.items():
            y = ops.relu(conv(ops.relu(conv(x, f"{block}.a")), f"{block}.b", stride))
            if f"{block}.skip" in shapes:
                x = conv(x, f"{block}.skip", stride)
            x = ops.relu(conv(y, f"{block}.c") + x)
        return ops.linear(ops.spatial_mean(x), w["classes"], w["classes.bias"])

    title = f"ResNet-50, {side}x{side}, batch {batch}"
    inputs = (Input((batch, 3, side, side)),)
    return Workload(title, "model" if batch == 1 else None, forward, inputs, shapes)


def workloads(tiny: bool) -> dict[str, Workload]:
    if tiny:
        return streaming(256) | {
            "matmul": matmul(64),
            "loop": loop(10),
            "minilm": minilm(1, 1, 8, 48, 100),
            "resnet": resnet(1, (2, 1), 8, 32),
            "minilm32": minilm(32, 1, 8, 48, 100),
            "resnet32": resnet(32, (2, 1), 8, 32),
        }
    return streaming(65536) | {
        "matmul": matmul(8192),
        "loop": loop(10_000),
        "minilm": minilm(1, 6, 128, 384, 30522),
        "resnet": resnet(1, (3, 4, 6, 3), 64, 224),
        "minilm32": minilm(32, 6, 128, 384, 30522),
        "resnet32": resnet(32, (3, 4, 6, 3), 64, 224),
    }
