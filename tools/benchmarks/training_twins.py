"""The models of training_programs.h in PyTorch, as its users would write them.

With `checkpointed`, each layer or block keeps only its input for the backward pass.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Tensor = Any
Module: Any = nn.Module


def through(layers: Any, x: Tensor, checkpointed: bool) -> Tensor:
    for layer in layers:
        x = checkpoint(layer, x, use_reentrant=False) if checkpointed else layer(x)
    return x


class Layer(Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.value, self.mix = nn.Linear(width, width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.first_norm(x)
        q, k, v = (
            linear(y).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for linear in (self.query, self.key, self.value)
        )
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(y.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.second_norm(x))))


class Transformer(Module):  # type: ignore[misc]
    def __init__(
        self,
        layers: int = 4,
        width: int = 256,
        heads: int = 4,
        sequence: int = 128,
        vocabulary: int = 1024,
        checkpointed: bool = False,
    ) -> None:
        super().__init__()
        self.checkpointed = checkpointed
        self.words = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(sequence, width)
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.words(tokens) + self.positions.weight
        return self.head(self.norm(through(self.layers, x, self.checkpointed)))

    def optimizer(self, **options: Any) -> Any:
        return torch.optim.AdamW(self.parameters(), **options)


class NormalizedConv(Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, window: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, track_running_stats=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class Block(Module):  # type: ignore[misc]
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        inputs = channels // stride
        self.first = NormalizedConv(inputs, channels, 3, stride)
        self.second = NormalizedConv(channels, channels, 3, 1)
        self.skip = (
            NormalizedConv(inputs, channels, 1, stride) if stride > 1 else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


class ResNet(Module):  # type: ignore[misc]
    def __init__(
        self,
        stages: int = 3,
        blocks: int = 3,
        channels: int = 16,
        classes: int = 10,
        checkpointed: bool = False,
    ) -> None:
        super().__init__()
        self.checkpointed = checkpointed
        self.stem = NormalizedConv(3, channels, 3, 1)
        self.blocks = nn.ModuleList(
            Block(channels << stage, 2 if stage > 0 and index == 0 else 1)
            for stage in range(stages)
            for index in range(blocks)
        )
        self.head = nn.Linear(channels << (stages - 1), classes)

    def forward(self, images: Tensor) -> Tensor:
        x = through(self.blocks, self.stem(images).relu(), self.checkpointed)
        return self.head(x.mean((2, 3)))

    def optimizer(self, **options: Any) -> Any:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9, **options)


def load_weights(model: Any, path: Path) -> None:
    """From a checkpoint of the Sluice twin, whose matrices are [inputs, outputs]."""
    from safetensors.torch import load_file

    saved = load_file(path)
    with torch.no_grad():
        for prefix, module in model.named_modules():
            for name, weight in module.named_parameters(prefix, recurse=False):
                value = (
                    saved[name].t() if isinstance(module, nn.Linear) else saved[name]
                )
                weight.copy_(value.reshape(weight.shape))


def cross_entropy(model: Any, inputs: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())


def peak_bytes(work: Callable[[], Any]) -> int:
    """The most that the allocator holds during `work`, beyond what it held before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    changes = sorted(
        (event.start_ns(), event.nbytes())
        for event in profile.profiler.kineto_results.events()
        if event.name() == "[memory]"
    )
    return int(max(itertools.accumulate(change for _, change in changes)))


def train_step(
    model: Any,
    optimizer: Any,
    inputs: Tensor,
    labels: Tensor,
    loss_of: Any = cross_entropy,
) -> Tensor:
    """Returns the loss before the update."""
    loss = loss_of(model, inputs, labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()
