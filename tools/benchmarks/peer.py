"""One peer runtime with one model, in a process of its own.

`python peer.py NAME MODEL THREADS FOLDER` runs the model on FOLDER/inputs.npz and
writes FOLDER/NAME.npz. Then it answers each line "WARMUP RUNS" with a line of JSON.
"""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy
from model_zoo import Inputs, dimensions

# One runs the model on bound buffers, and the other fetches its outputs.
Loaded = tuple[Callable[[], Any], Callable[[], list[Any]]]


def load_onnxruntime(runtime: Any, model: str, inputs: Inputs, threads: int) -> Loaded:
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    for name, size in dimensions(inputs).items():
        options.add_free_dimension_override_by_name(name, size)
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return lambda: session.run_with_iobinding(binding), binding.copy_outputs_to_cpu


def load_openvino(runtime: Any, model: str, inputs: Inputs, threads: int) -> Loaded:
    core = runtime.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        # Else it may use fewer threads than it is asked to.
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    for name, value in inputs.items():
        request.get_tensor(name).data[...] = value
    return (
        lambda: request.infer(share_outputs=True),
        lambda: [tensor.data for tensor in request.output_tensors],
    )


def resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def milliseconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def main(name: str, model: str, threads: str, folder: str) -> None:
    inputs = dict(numpy.load(Path(folder, "inputs.npz")))
    # Without this module, OpenVINO sends no telemetry.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    runtime = import_module(name)
    load = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}[name]
    interpreter_bytes = resident_bytes("VmRSS")

    start = time.perf_counter()
    run, outputs = load(runtime, model, inputs, int(threads))
    run()
    report = {
        "first_result_ms": 1000 * (time.perf_counter() - start),
        "peak_resident_bytes": resident_bytes("VmHWM") - interpreter_bytes,
    }
    numpy.savez(Path(folder, f"{name}.npz"), *outputs())
    print(json.dumps(report), flush=True)
    for line in sys.stdin:
        warmup, runs = map(int, line.split())
        times = [milliseconds(run) for _ in range(warmup + runs)]
        print(json.dumps({"median_ms": statistics.median(times[warmup:])}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
