"""The peer of replicas.py, under mpirun. Usage: replicas_peer.py ddp|fsdp FOLDER"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from training import SIZE, STEPS, timed
from training_twins import Transformer, load_weights, train_step


def held_bytes(model: Any, optimizer: Any) -> int:
    state = [x for each in optimizer.state.values() for x in each.values()]
    tensors = [*model.parameters(), *state]
    return sum((x.to_local() if hasattr(x, "to_local") else x).nbytes for x in tensors)


def main(kind: str, folder: Path) -> None:
    index, count = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    store = f"file://{folder}/store-{os.getppid()}"
    distributed.init_process_group("gloo", store, rank=index, world_size=count)
    model = Transformer(**SIZE)  # type: ignore[arg-type]
    load_weights(model, folder / "start.safetensors")
    if kind == "fsdp":
        mesh = init_device_mesh("cpu", (count,))
        for part in [*model.layers, model]:
            fully_shard(part, mesh=mesh)
    optimizer = model.optimizer(fused=True)
    if kind == "ddp":
        model = DistributedDataParallel(
            model, gradient_as_bucket_view=True, static_graph=True
        )
    batches = load_file(folder / "batches.safetensors")

    def step(i: int) -> Any:
        shares = (batches[f"{x}.{i}"].chunk(count)[index] for x in ("tokens", "labels"))
        return train_step(model, optimizer, *shares).item()

    figures = timed(step, range(STEPS))
    losses = torch.tensor(figures["results"]) / count
    distributed.all_reduce(losses)
    if index == 0:
        more = {"results": losses.tolist(), "tokens": batches["tokens.0"].numel()}
        print(json.dumps(figures | more | {"held": held_bytes(model, optimizer)}))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
