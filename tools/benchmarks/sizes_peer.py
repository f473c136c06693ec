"""ONNX Runtime's side of sizes.py, in a process of its own.

It prints the resident bytes of the interpreter, and then answers each line with a
line of JSON, as time_sizes.cc does:

    run INPUTS [OUTPUTS]          the seconds of one run, between safetensors files
    generate INPUTS COUNT STOP    the greedy tokens, and the seconds that each took
    prepare NAME SIZE ...         the seconds of planning (Sluice alone)
    repeat COUNT LONGEST          the seconds of so many runs of random sizes
"""

import argparse
import json
import sys
import time
from typing import Any

import numpy
import onnxruntime
from model_zoo import Inputs
from peer import resident_bytes
from safetensors.numpy import load_file, save_file


def open_session(path: str, threads: int, optimised: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    level = levels.ORT_ENABLE_ALL if optimised else levels.ORT_DISABLE_ALL
    options.graph_optimization_level = level
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class Model:
    def __init__(self, session: Any) -> None:
        self.session = session
        self.inputs = [port.name for port in session.get_inputs()]
        self.outputs = [port.name for port in session.get_outputs()]

    def __call__(self, state: Inputs) -> Inputs:
        results = self.session.run(None, {name: state[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


def run(model: Model, source: str, target: str = "") -> float:
    inputs = load_file(source)
    start = time.perf_counter()
    results = model(inputs)
    seconds = time.perf_counter() - start
    if target:
        save_file(results, target)
    return seconds


def generate(model: Model, encoder: Model | None, words: list[str]) -> Any:
    state, count, stop = load_file(words[0]), int(words[1]), int(words[2])
    tokens: list[int] = []
    times = [time.perf_counter()]
    if encoder:
        state |= encoder(state)
    length = 0
    while len(tokens) < count and stop not in tokens[-1:]:
        added = state["input_ids"].shape[1]
        state["position_ids"] = numpy.arange(length, length + added)[None]
        length += added
        state["attention_mask"] = numpy.ones((1, length), numpy.int64)
        results = model(state)
        tokens.append(int(results.pop("logits")[0, -1].argmax()))
        for name, value in results.items():
            state[name.replace("present", "past_key_values")] = value
        state["input_ids"] = numpy.array([tokens[-1:]])
        times.append(time.perf_counter())
    return {"tokens": tokens, "seconds": numpy.diff(times).tolist()}


def repeat(model: Model, count: int, longest: int, random: Any) -> float:
    shape = model.session.get_inputs()[0].shape
    start = time.perf_counter()
    for _ in range(count):
        sizes = [
            n if isinstance(n, int) else random.integers(longest) + 1 for n in shape
        ]
        model({model.inputs[0]: numpy.zeros(sizes, numpy.float32)})
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("--encoder")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--unoptimised", action="store_true")
    options = parser.parse_args()
    interpreter = resident_bytes("VmRSS")
    model = Model(open_session(options.model, options.threads, not options.unoptimised))
    encoder = options.encoder and Model(open_session(options.encoder, options.threads))
    random = numpy.random.default_rng(0)
    print(json.dumps({"interpreter_bytes": interpreter}), flush=True)
    for line in sys.stdin:
        command, *words = line.split()
        if command == "run":
            answer = run(model, *words)
        elif command == "generate":
            answer = generate(model, encoder, words)
        else:
            answer = repeat(model, int(words[0]), int(words[1]), random)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
