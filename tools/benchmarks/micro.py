"""Times three small ONNX programs, each beside its reference.

Sluice and the reference take turns, and each time is the median of the rounds'
medians.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy
import onnx
import onnx.parser
import onnxruntime
from building import built

PASSES = 10_000
LARGE = 1 << 26
PRODUCTS = 64

LOOP = f"""
loop (float[16] x) => (float[16] y) <int64 passes = {{{PASSES}}}, bool go = {{1}},
    float limit = {{100}}, float half = {{0.5}}, float one = {{1}}> {{
  y = Loop (passes, go, x) <body = pass (int64 i, bool c, float[16] v)
      => (bool again, float[16] next) {{
    again = Identity (c)
    sum = ReduceSum <keepdims = 0> (v)
    large = Greater (sum, limit)
    next = If (large) <
      then_branch = halve () => (float[16] less) {{ less = Mul (v, half) }},
      else_branch = grow () => (float[16] more) {{ more = Add (v, one) }}>
  }}>
}}"""

CHAIN = f"""
chain (float[{LARGE}] x) => (float[{LARGE}] y)
    <float k1 = {{1}}, float k2 = {{2}}, float k3 = {{3}}, float k6 = {{6}}> {{
  a = Mul (x, k3)  b = Add (a, k1)  c = Mul (b, x)  d = Sub (c, k2)  e = Abs (d)
  f = Mul (e, k2)  g = Add (f, x)   h = Relu (g)    i = Sub (h, k1)  y = Min (i, k6)
}}"""

WIDE = "wide ({}) => ({}) {{ {} }}".format(
    ", ".join(f"float[64, 64] x{i}" for i in range(PRODUCTS)),
    ", ".join(f"float[64, 64] y{i}" for i in range(PRODUCTS)),
    " ".join(f"y{i} = MatMul (x{i}, x{i})" for i in range(PRODUCTS)),
)


def save(graph: str, path: Path) -> Path:
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    onnx.save(onnx.parser.parse_model(header + graph), path)
    return path


def sluice_ms(tool: Path, model: Path, threads: int, runs: int) -> float:
    flags = ["--device=cpu", f"--threads={threads}", f"--runs={runs}", "--json"]
    report = subprocess.check_output([tool, "bench", model, *flags])
    return float(json.loads(report)["median_ms"])


def median_ms(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[1:])


def onnx_runtime_ms(model: Path) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    inputs = {"x": numpy.ones(16, numpy.float32)}
    return median_ms(lambda: session.run(None, inputs))


def memcpy_ms(threads: int) -> float:
    """NumPy hands a contiguous copy to the C library, and frees the interpreter."""
    arrays = numpy.ones((2, threads, LARGE // threads), numpy.float32)
    with ThreadPoolExecutor(threads) as pool:
        return median_ms(lambda: list(pool.map(numpy.copyto, arrays[0], arrays[1])))


def main() -> None:
    parser = argparse.ArgumentParser("tools/benchmarks/micro", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--sluice", type=Path, help="a built tool, in place of //tools:sluice"
    )
    arguments = parser.parse_args()
    tool = (arguments.sluice or built("tools/sluice")).resolve()
    sluice = partial(sluice_ms, tool)

    def row(
        work: str, ours: Callable[[], float], name: str, theirs: Callable[[], float]
    ) -> None:
        times = [(ours(), theirs()) for _ in range(arguments.rounds)]
        a, b = (statistics.median(column) for column in zip(*times, strict=True))
        print(f"| {work} | {a:.3g} | {name} | {b:.3g} | {b / a:.2f} |", flush=True)

    print("| Work | Sluice ms | Reference | Its ms | Speed-up |")
    print("| --- | --: | --- | --: | --: |")
    with tempfile.TemporaryDirectory() as scratch:
        loop = save(LOOP, Path(scratch, "loop.onnx"))
        chain = save(CHAIN, Path(scratch, "chain.onnx"))
        wide = save(WIDE, Path(scratch, "wide.onnx"))
        row(
            f"{PASSES:,} passes of a loop with an `If` over 16 floats",
            partial(sluice, loop, 1, 200),
            f"ONNX Runtime {onnxruntime.__version__}",
            partial(onnx_runtime_ms, loop),
        )
        for threads, label in (1, "1 thread"), (2, "2 threads"):
            row(
                f"ten cheap elementwise ops on 256 MiB, {label}",
                partial(sluice, chain, threads, 7),
                f"`memcpy`, {label}",
                partial(memcpy_ms, threads),
            )
        # A second's worth of runs: a new thread may share its parent's core at first.
        row(
            f"{PRODUCTS} independent 64×64×64 products, 2 threads",
            partial(sluice, wide, 2, 4000),
            "1 thread",
            partial(sluice, wide, 1, 4000),
        )


if __name__ == "__main__":
    main()
