"""PyTorch's side of memory.py, which speaks as time_memory.cc does.

The line "peak" asks for the most bytes that the allocator holds in a run.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import torch
from model_zoo import make_llama
from safetensors.torch import load_file
from training_twins import (
    Transformer,
    cross_entropy,
    load_weights,
    peak_bytes,
    train_step,
)


def llama(inputs: Any) -> Callable[[], Any]:
    torch.manual_seed(0)  # As for the export, so the weights are the same.
    model = make_llama().eval()
    return torch.inference_mode()(lambda: model(**inputs)[0])  # type: ignore[no-any-return]


def distilgpt2(checkpointed: bool) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    no_dropout = {f"{part}_pdrop": 0.0 for part in ("attn", "embd", "resid")}
    model = transformers.GPT2LMHeadModel.from_pretrained(
        "distilbert/distilgpt2",
        use_cache=False,
        # The same function as the model's own, as one op.
        activation_function="gelu_pytorch_tanh",
        **no_dropout,
    )
    if checkpointed:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model.train()


def trainer(options: Any, inputs: Any) -> Callable[[], Any]:
    checkpointed = options.peer.endswith("checkpointed")
    if options.work == "transformer":
        model = Transformer(layers=12, sequence=256, checkpointed=checkpointed)
        load_weights(model, Path(f"{options.program}.safetensors"))
        rate = 1e-3
        logits_of: Any = model
    else:
        model = distilgpt2(checkpointed)
        rate = 1e-5

        def logits_of(tokens: Any) -> Any:
            return model(tokens)[0]

    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, fused=True)
    loss_of = cross_entropy
    if options.peer == "torch.compile":
        torch._functorch.config.activation_memory_budget = options.share
        loss_of = torch.compile(loss_of)
    tokens, labels = inputs["tokens"], inputs["labels"]
    return lambda: train_step(logits_of, optimizer, tokens, labels, loss_of)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work")
    add("peer")
    add("--program")
    add("--inputs")
    add("--threads", type=int)
    add("--share", type=float)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    inputs = load_file(options.inputs)
    run = llama(inputs) if options.work == "llama" else trainer(options, inputs)
    print("{}", flush=True)
    for line in map(str.strip, sys.stdin):
        if line == "peak":
            print(peak_bytes(run), flush=True)
            continue
        start = time.perf_counter()
        result = run()
        seconds = time.perf_counter() - start
        numpy.save(line, result.numpy())
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
