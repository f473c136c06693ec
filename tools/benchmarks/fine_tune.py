"""Has examples/fine_tune.cc meet the losses that PyTorch gets with the same steps."""

import copy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from building import built
from model_zoo import MODELS, Inputs, exported, first_output, noise
from safetensors.torch import save_file
from torch.nn.utils.parametrize import register_parametrization
from transformers import AutoModel

RANK = 4


def lstm() -> Any:
    torch.manual_seed(0)
    return torch.nn.ModuleList(
        [
            torch.nn.Linear(32, 128),
            torch.nn.LSTM(128, 256, num_layers=2, batch_first=True),
            torch.nn.Linear(256, 16),
        ]
    )


def run_lstm(layers: Any, x: Any) -> Any:
    return layers[2](layers[1](layers[0](x))[0])


def add_adapter(linear: Any) -> list[Any]:
    rows = linear.in_features
    places = torch.arange(1, rows * RANK + 1, dtype=torch.float64).view(rows, RANK)
    down = (torch.sin(places**2) / rows**0.5).float().requires_grad_()
    up = torch.zeros(RANK, linear.out_features, requires_grad=True)
    adapter = torch.nn.Module()
    adapter.forward = lambda weight: weight + (down @ up).T
    register_parametrization(linear, "weight", adapter)
    return [down, up]


def write_data(model: Any, forward: Any, inputs: Inputs, path: Path) -> None:
    """The inputs, a target, and the losses of both kinds of training."""
    batch = {name: torch.from_numpy(value) for name, value in inputs.items()}
    # Another row's output, so that there is something to learn.
    target = forward(model.eval(), **batch).detach().roll(1, 0).contiguous()

    def train(model: Any, weights: Any, rate: float) -> Any:
        optimizer = torch.optim.AdamW(weights, lr=rate)
        losses = []
        for _ in range(10):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(forward(model, **batch), target)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses)

    whole = copy.deepcopy(model)
    model.requires_grad_(False)
    linears = [m for m in model.modules() if isinstance(m, torch.nn.Linear)]
    adapters = [part for linear in linears for part in add_adapter(linear)]
    losses = {
        "all.losses": train(whole, whole.parameters(), 1e-4),
        "adapters.losses": train(model, adapters, 1e-3),
    }
    save_file(batch | losses | {"target": target}, path)


def main(flags: list[str]) -> None:
    example = built("examples/fine_tune")
    with tempfile.TemporaryDirectory() as folder:
        model, data = Path(folder, "model.onnx"), Path(folder, "data.safetensors")

        print("MiniLM, 8 rows of 128 tokens", flush=True)
        inputs = MODELS["minilm"].inputs(8, 128)
        MODELS["minilm"].write(model, inputs, "")
        twin = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        write_data(twin, first_output, inputs, data)
        subprocess.run([example, model, data, *flags], check=True)

        print("An LSTM of two layers, 16 rows of 64 steps", flush=True)
        inputs = {"x": noise(16, 64, 32)}
        exported(lstm, run_lstm)(model, inputs, "torchscript")
        write_data(lstm(), run_lstm, inputs, data)
        subprocess.run([example, model, data, *flags], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
