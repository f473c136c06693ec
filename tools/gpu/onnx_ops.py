"""Writes a workload as an ONNX model, which is how Sluice is given it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import onnx
from onnx import TensorProto, helper, numpy_helper
from workloads import Workload

ELEMENT_TYPES = {
    "bfloat16": TensorProto.BFLOAT16,
    "float32": TensorProto.FLOAT,
    "int64": TensorProto.INT64,
}


@dataclass(frozen=True)
class Value:
    ops: "OnnxOps"
    name: str

    def __add__(self, other: "Value | float") -> "Value":
        return self.ops.node("Add", self, other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.ops.node("Mul", self, other)

    def __matmul__(self, other: "Value") -> "Value":
        return self.ops.node("MatMul", self, other)

    def __gt__(self, other: float) -> "Value":
        return self.ops.node("Greater", self, other)

    def __lt__(self, other: float) -> "Value":
        return self.ops.node("Less", self, other)

    def reshape(self, *shape: int) -> "Value":
        return self.ops.node("Reshape", self, self.ops.constant(numpy.array(shape)))


class OnnxOps:
    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.constants: list[Any] = []
        self.nodes: list[Any] = []  # Of the graph that is being written.

    def fresh(self) -> Value:
        return Value(self, f"v{next(self.numbers)}")

    def constant(self, array: Any) -> Value:
        value = self.fresh()
        self.constants.append(numpy_helper.from_array(array, value.name))
        return value

    def node(self, kind: str, *operands: Value | float, **attributes: Any) -> Value:
        names = [
            (x if isinstance(x, Value) else self.constant(numpy.array(x, "f"))).name
            for x in operands
        ]
        result = self.fresh()
        self.nodes.append(helper.make_node(kind, names, [result.name], **attributes))
        return result

    def graph(self, body: Callable[..., Sequence[Value]], inputs: int) -> Any:
        outer, self.nodes = self.nodes, []
        arguments = [self.fresh() for _ in range(inputs)]
        results = body(*arguments)
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(
            nodes,
            self.fresh().name,
            [helper.make_empty_tensor_value_info(x.name) for x in arguments],
            [helper.make_empty_tensor_value_info(x.name) for x in results],
        )

    def relu(self, x: Value) -> Value:
        return self.node("Relu", x)

    def tanh(self, x: Value) -> Value:
        return self.node("Tanh", x)

    def gelu(self, x: Value) -> Value:
        return self.node("Gelu", x)

    def softmax(self, x: Value) -> Value:
        return self.node("Softmax", x)

    def layer_norm(self, x: Value, scale: Value, bias: Value) -> Value:
        return self.node("LayerNormalization", x, scale, bias)

    def total(self, x: Value) -> Value:
        return self.node("ReduceSum", x, keepdims=0)

    def spatial_mean(self, x: Value) -> Value:
        return self.node("Flatten", self.node("GlobalAveragePool", x))

    def transpose(self, x: Value, order: tuple[int, ...]) -> Value:
        return self.node("Transpose", x, perm=order)

    def take(self, table: Value, rows: Value) -> Value:
        return self.node("Gather", table, rows)

    def linear(self, x: Value, weights: Value, bias: Value) -> Value:
        return x @ self.transpose(weights, (1, 0)) + bias

    def attention(self, q: Value, k: Value, v: Value, scale: float) -> Value:
        return self.softmax(q @ self.transpose(k, (0, 1, 3, 2)) * scale) @ v

    def conv(self, x: Value, w: Value, bias: Value, stride: int, pad: int) -> Value:
        return self.node("Conv", x, w, bias, strides=[stride] * 2, pads=[pad] * 4)

    def max_pool(self, x: Value) -> Value:
        return self.node(
            "MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
        )

    def branch(self, condition: Value, then: Any, otherwise: Any, x: Value) -> Value:
        return self.node(
            "If",
            condition,
            then_branch=self.graph(lambda: [then(x)], 0),
            else_branch=self.graph(lambda: [otherwise(x)], 0),
        )

    def loop(self, goes_on: Any, body: Any, x: Value, count: Value) -> Value:
        def one_pass(_trip: Value, _: Value, x: Value, count: Value) -> list[Value]:
            x, count = body(x, count)
            return [goes_on(count), x, count]

        no_limit = Value(self, "")
        graph = self.graph(one_pass, 4)
        result = self.node("Loop", no_limit, goes_on(count), x, count, body=graph)
        self.nodes[-1].output.append(self.fresh().name)
        return result


def write_model(workload: Workload, path: Path) -> None:
    ops = OnnxOps()
    weights = {name: ops.constant(w) for name, w in workload.weights().items()}
    graph = ops.graph(
        lambda *inputs: [workload.forward(ops, weights, *inputs)], len(workload.inputs)
    )
    for declared, given in zip(graph.input, workload.inputs, strict=True):
        declared.type.CopyFrom(
            helper.make_tensor_type_proto(ELEMENT_TYPES[given.dtype], given.shape)
        )
    graph.initializer.extend(ops.constants)
    opsets = [helper.make_opsetid("", 20)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)


def write_files(workload: Workload, folder: Path) -> list[Path]:
    """What time_model takes: the model, and then a tile of each input."""
    paths = [folder / "model.onnx"]
    write_model(workload, paths[0])
    for i, given in enumerate(workload.inputs):
        paths.append(folder / f"input{i}.npy")
        numpy.save(paths[-1], given.tile())
    return paths
