"""Writes the model that fine_tune trains by default, and the losses to expect.

One of its weights lies inside a Loop. The gradients are NumPy's, by complex steps.

Usage: tiny_model.py MODEL.onnx DATA.safetensors
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import onnx
from onnx import numpy_helper

Arrays = dict[str, Any]

MODEL = """
<ir_version: 8, opset_import: ["": 18]>
tiny (float[batch, 4] x) => (float[batch, 2] y) <int64 trips = {3}> {
  z = Gemm <transB = 1> (x, first, bias)
  start = Tanh(z)
  end = Loop(trips, , start) <body = step (int64 i, bool go, float[batch, 6] h)
      => (bool again, float[batch, 6] next) {
    again = Identity(go)
    mixed = MatMul(h, inner)
    next = Tanh(mixed)
  }>
  y = MatMul(end, last)
}
"""


def predict(weights: Arrays, x: Any) -> Any:
    h = numpy.tanh(x @ weights["first"] + weights["bias"])
    for _ in range(3):
        h = numpy.tanh(h @ weights["inner"])
    return h @ weights["last"]


def loss_of(weights: Arrays, data: Arrays) -> Any:
    return numpy.mean((predict(weights, data["x"]) - data["target"]) ** 2)


def train(start: Arrays, loss: Callable[[Arrays], Any], rate: float) -> Any:
    """The loss before each of ten steps of AdamW."""
    weights = {name: value.astype(complex) for name, value in start.items()}
    means: Arrays = dict.fromkeys(weights, 0.0)
    squares: Arrays = dict.fromkeys(weights, 0.0)
    losses = []
    for step in range(1, 11):
        losses.append(loss(weights).real)
        gradients = {name: numpy.zeros(value.shape) for name, value in weights.items()}
        for name, value in weights.items():
            for at in numpy.ndindex(value.shape):
                value[at] += 1e-20j
                gradients[name][at] = loss(weights).imag / 1e-20
                value[at] = value[at].real
        for name, gradient in gradients.items():
            means[name] = 0.9 * means[name] + 0.1 * gradient
            squares[name] = 0.999 * squares[name] + 0.001 * gradient**2
            size = numpy.sqrt(squares[name] / (1 - 0.999**step)) + 1e-8
            direction = means[name] / (1 - 0.9**step) / size
            weights[name] -= rate * (direction + 0.01 * weights[name])
    return numpy.array(losses)


def train_adapters(weights: Arrays, data: Arrays) -> Any:
    matrices = {name: value for name, value in weights.items() if value.ndim == 2}
    start = {}
    for name, matrix in matrices.items():
        rows, columns = matrix.shape
        places = numpy.arange(1, rows * 4 + 1).reshape(rows, 4)
        start[name + ".down"] = numpy.sin(places**2) / rows**0.5
        start[name + ".up"] = numpy.zeros((4, columns))

    def loss(parts: Arrays) -> Any:
        adapted = {
            name: matrix + parts[name + ".down"] @ parts[name + ".up"]
            for name, matrix in matrices.items()
        }
        return loss_of(weights | adapted, data)

    return train(start, loss, 1e-3)


def save_model(weights: Arrays, path: str) -> None:
    model = onnx.parser.parse_model(MODEL)
    body = model.graph.node[2].attribute[0].g
    for name, value in (weights | {"first": weights["first"].T}).items():
        graph = body if name == "inner" else model.graph
        graph.initializer.append(numpy_helper.from_array(value.astype("f4"), name))
    onnx.save(model, path)


def save_safetensors(arrays: Arrays, path: str) -> None:
    header, data = {}, b""
    for name, value in arrays.items():
        span = [len(data), len(data) + 4 * value.size]
        header[name] = {"dtype": "F32", "shape": value.shape, "data_offsets": span}
        data += value.astype("<f4").tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def main(model_path: str, data_path: str) -> None:
    random = numpy.random.default_rng(0)
    shapes = {"first": (4, 6), "bias": (6,), "inner": (6, 6), "last": (6, 2)}
    weights = {name: random.normal(0, 0.5, shape) for name, shape in shapes.items()}
    x = random.normal(0, 1, (256, 4))
    # The target is near, so that ten small steps change the loss a lot.
    teacher = {name: value * 1.02 for name, value in weights.items()}
    data = {"x": x, "target": predict(teacher, x)}
    losses = {
        "all.losses": train(weights, lambda now: loss_of(now, data), 1e-4),
        "adapters.losses": train_adapters(weights, data),
    }
    save_model(weights, model_path)
    save_safetensors(data | losses, data_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
