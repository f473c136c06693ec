"""Writes a small ONNX model and its input, or checks the tool's result for them."""

import sys

import numpy as np
import onnx
import onnx.parser

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
model (float[batch, 64] x) => (float[batch, 32] y) {
  product = MatMul(x, w)
  y = Softmax(product)
}
"""

random = np.random.default_rng(0)
x = random.standard_normal((8, 64), np.float32)
w = random.standard_normal((64, 32), np.float32) / 8

if sys.argv[1] == "write":
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, "model.onnx")
    np.save("x.npy", x)
else:
    powers = np.exp(x.astype(np.float64) @ w)
    expected = powers / powers.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(np.load("results/y.npy"), expected, rtol=1e-4)
