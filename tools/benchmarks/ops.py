"""Times one-op ONNX models on one thread, beside ONNX Runtime.

Both sides write into buffers that exist already. They take turns, and each time is
that of the quickest run. The command fails if a result agrees neither with the peer's
nor with that of ONNX's reference implementation.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnxruntime
from building import built
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from op_cases import Case, Data, all_cases

TURN_SECONDS = 0.03
TOLERANCES = {"float16": 2e-3, "float32": 1e-4, "float64": 1e-6}


def save(case: Case, path: Path) -> dict[str, Any]:
    """Writes the model, and returns its inputs."""
    random = numpy.random.default_rng(0)
    nodes, inputs, constants = [], {}, []
    outputs: list[str] = []
    for place, node in enumerate(case.nodes):
        names = outputs[:1]
        for number, operand in enumerate(node.operands):
            names.append("" if operand is None else f"x{place}_{number}")
            if isinstance(operand, Data) and not operand.is_constant:
                inputs[names[-1]] = operand.make(random)
            elif operand is not None:
                value = operand.make(random) if isinstance(operand, Data) else operand
                array = numpy.asarray(value)
                constants.append(numpy_helper.from_array(array, names[-1]))
        outputs = [f"y{place}_{number}" for number in range(node.outputs)]
        nodes.append(helper.make_node(node.op, names, outputs, **node.attributes))
    graph = helper.make_graph(
        nodes,
        case.op,
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        constants,
    )
    opsets = [helper.make_opsetid("", case.opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return inputs


class Peer:
    def __init__(self, path: Path, inputs: dict[str, Any]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(path, options)
        self.results = self.session.run(None, inputs)
        self.buffers = [result.copy() for result in self.results]
        self.binding = self.session.io_binding()
        for name, array in inputs.items():
            self.binding.bind_cpu_input(name, array)
        for output, buffer in zip(
            self.session.get_outputs(), self.buffers, strict=True
        ):
            self.binding.bind_ortvalue_output(
                output.name, onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
            )

    def milliseconds(self) -> float:
        times: list[float] = []
        while len(times) < 2 or sum(times) < TURN_SECONDS:
            start = time.perf_counter()
            self.session.run_with_iobinding(self.binding)
            times.append(time.perf_counter() - start)
        return 1000 * min(times)


def agrees(actual: Any, expected: Any) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return bool(numpy.array_equal(actual, expected))
    exact = expected.astype(numpy.float64)
    error = numpy.linalg.norm(actual - exact)
    return bool(error <= TOLERANCES[expected.dtype.name] * numpy.linalg.norm(exact))


def measure(case: Case, tool: Path, rounds: int) -> tuple[float, float, bool]:
    """Sluice's time, the peer's, and whether the results agree."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = save(case, folder / "model.onnx")
        flags = [str(folder / "model.onnx"), "--device=cpu", "--threads=1", "--json"]
        for key, array in inputs.items():
            numpy.save(folder / f"{key}.npy", array)
            flags.append(f"--input={key}={folder / key}.npy")

        def sluice(command: str, *more: str) -> Any:
            return json.loads(subprocess.check_output([tool, command, *flags, *more]))

        peer = Peer(folder / "model.onnx", inputs)
        outputs = sluice("run", f"--output-dir={folder / 'out'}")["outputs"]
        results = [numpy.load(output["path"]) for output in outputs]
        same = all(map(agrees, results, peer.results))
        if not same:
            # The peer may be the one that is off, as in a DFT of prime length.
            exact: Any = ReferenceEvaluator(flags[0]).run(None, inputs)
            same = all(map(agrees, results, exact))
        ours, theirs = float("inf"), float("inf")
        for _ in range(rounds):
            theirs = min(theirs, peer.milliseconds())
            runs = 2 + int(
                1000 * TURN_SECONDS / (ours if ours < float("inf") else 2 * theirs)
            )
            ours = min(
                ours,
                sluice("bench", f"--runs={runs}", "--warmup=1", "--steps=0")["min_ms"],
            )
        return ours, theirs, same


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmarks/ops", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help="only the cases with one of these in their name")
    add("--rounds", type=int, default=2)
    add("--above", type=float, default=0, help="show only ratios above this")
    add("--sluice", type=Path, help="a built tool, in place of //tools:sluice")
    options = parser.parse_args()
    tool = (options.sluice or built("tools/sluice")).resolve()

    print("| Op | Sluice ms | ONNX Runtime ms | Ratio |\n| --- | --: | --: | --: |")
    ratios, failures = [], 0
    for case in all_cases():
        if options.parts and not any(part in case.name for part in options.parts):
            continue
        ours, theirs, same = measure(case, tool, options.rounds)
        ratios.append(ours / theirs)
        failures += not same
        if ratios[-1] > options.above or not same:
            name = case.name + ("" if same else " (differs)")
            print(
                f"| {name} | {ours:.3g} | {theirs:.3g} | {ratios[-1]:.2f} |", flush=True
            )
    mean = statistics.geometric_mean(ratios)
    print(
        f"\n{len(ratios)} cases: geometric mean {mean:.2f},",
        *(
            f"{sum(r > limit for r in ratios)} above {limit},"
            for limit in (1, 1.5, 2.5)
        ),
        f"{failures} with other results",
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
