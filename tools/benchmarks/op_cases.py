"""The cases of the ops benchmark: each op, at sizes that real models have.

Left out are ops that the importer works out, such as Shape and the sequences; control
flow, which micro.py times; and those that ONNX Runtime has no CPU kernel for.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy
from numpy import float32 as f32
from numpy import int8, int64, uint8


@dataclass(frozen=True)
class Data:
    """Uniform random numbers, which are made only when a case is run."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -2
    high: float = 2
    is_constant: bool = False

    def make(self, random: Any) -> Any:
        values = random.uniform(self.low, self.high, self.shape)
        return values > 0 if self.dtype == "bool" else values.astype(self.dtype)


class Case:
    """An operand is Data, a constant as NumPy takes it, or None to leave it out."""

    def __init__(
        self,
        op: str,
        *operands: Any,
        outputs: int = 1,
        opset: int = 21,
        **attributes: Any,
    ) -> None:
        self.op, self.operands, self.attributes = op, operands, attributes
        self.outputs, self.opset = outputs, opset
        shown = [
            f"{x.dtype}{list(x.shape)}".replace(" ", "")
            if isinstance(x, Data)
            else str(x)
            for x in operands[:3]
            if x is not None
        ]
        self.name = " ".join([op, *shown, *(f"{k}={v}" for k, v in attributes.items())])
        self.nodes = [self]

    def then(self, op: str, *operands: Any, **attributes: Any) -> "Case":
        """Adds an op whose first operand is the result so far."""
        self.nodes.append(Case(op, *operands, **attributes))
        self.name += f", {op}"
        return self


def data(*shape: int, dtype: str = "float32") -> Data:
    return Data(shape, dtype)


def weights(*shape: int) -> Data:
    return Data(shape, low=-0.1, high=0.1, is_constant=True)


def below(high: int, *shape: int, dtype: str = "int64") -> Data:
    return Data(shape, dtype, 0, high)


TOKENS = data(8, 128, 768)
IMAGE = data(1, 64, 56, 56)
LOGITS = data(32, 50257)
FRACTIONS = replace(TOKENS, low=0.1, high=0.9)
BOOLS = replace(TOKENS, dtype="bool")
WORDS = replace(TOKENS, dtype="int32", low=1, high=1000)
BYTES = replace(TOKENS, dtype="uint8", low=0, high=255)


def elementwise() -> Iterator[Case]:
    for op in (
        "Abs Asinh Atan Ceil Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid "
        "HardSwish Identity IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink "
        "Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh ThresholdedRelu Celu"
    ).split():
        yield Case(op, TOKENS)
    for op in "Acos Asin Atanh Log Reciprocal Sqrt".split():
        yield Case(op, FRACTIONS)
    yield Case("Acosh", replace(TOKENS, low=1, high=9))
    yield Case("Gelu", TOKENS, approximate="tanh")
    for dtype in "float64", "float16":
        for op in "Exp Log Relu Sigmoid Sin Sqrt Tanh".split():
            yield Case(op, replace(FRACTIONS, dtype=dtype))
    comparisons = "Equal Greater GreaterOrEqual Less LessOrEqual"
    for op in f"Add Div Max Mean Min Mul Sub Sum {comparisons}".split():
        yield Case(op, TOKENS, FRACTIONS)
    for dtype in "float16", "float64", "int32", "int64":
        x = replace(WORDS, dtype=dtype, high=100)
        yield from (Case(op, x, x) for op in ("Add", "Mul", "Div", "Less"))
    yield Case("Add", TOKENS, weights(768))
    yield Case("Mul", IMAGE, data(1, 64, 1, 1))
    yield Case("PRelu", IMAGE, weights(64, 1, 1))
    yield Case("Clip", TOKENS, f32(0), f32(1))
    yield from (Case("Pow", FRACTIONS, f32(power)) for power in (2, 3, 0.5, -1.7))
    yield Case("Mod", WORDS, WORDS)
    yield Case("Mod", TOKENS, FRACTIONS, fmod=1)
    yield Case("Where", BOOLS, TOKENS, TOKENS)
    yield Case("Not", BOOLS)
    yield from (Case(op, BOOLS, BOOLS) for op in ("And", "Or", "Xor"))
    yield Case("BitwiseNot", WORDS)
    yield from (Case(f"Bitwise{op}", WORDS, WORDS) for op in ("And", "Or", "Xor"))
    yield Case(
        "BitShift", replace(WORDS, dtype="uint32"), numpy.uint32(3), direction="LEFT"
    )
    # ONNX's codes for u8, i32, i64, bool, f16 and f64.
    yield from (
        Case("Cast", replace(BYTES, dtype="float32"), to=to)
        for to in (2, 6, 7, 9, 10, 11)
    )
    for dtype in "uint8", "int32", "int64", "bool", "float16", "float64":
        yield Case("Cast", replace(BYTES, dtype=dtype), to=1)


def movement() -> Iterator[Case]:
    heads = data(8, 128, 12, 64)
    yield Case("Transpose", heads, perm=[0, 2, 1, 3])
    yield Case("Transpose", heads, perm=[0, 2, 3, 1])
    yield Case("Transpose", IMAGE, perm=[0, 2, 3, 1])
    yield Case("Transpose", data(1, 512, 512, 3), perm=[0, 3, 1, 2])
    yield Case("Transpose", data(1024, 1024, dtype="float16"))
    yield Case("Concat", IMAGE, IMAGE, axis=1)
    yield Case("Concat", heads, heads, axis=-1)
    yield Case("Split", TOKENS, axis=-1, num_outputs=3, outputs=3)
    yield Case("Slice", TOKENS, [0], [384], [2])
    yield Case("Slice", IMAGE, [0, 0], [56, 56], [2, 3], [2, 2])
    yield Case("Reshape", TOKENS, [-1, 64])
    yield Case("Flatten", IMAGE)
    yield Case("Squeeze", IMAGE, [0])
    yield Case("Unsqueeze", IMAGE, [0])
    yield Case("Expand", data(8, 1, 768), [8, 128, 768])
    yield Case("Tile", IMAGE, [1, 2, 1, 2])
    yield Case("Trilu", data(12, 256, 256))
    for mode in "constant", "reflect", "edge":
        yield Case("Pad", IMAGE, [0, 0, 1, 1] * 2, mode=mode)
    yield Case("CenterCropPad", IMAGE, [48, 64], axes=[2, 3])
    yield Case("DepthToSpace", IMAGE, blocksize=2, mode="CRD")
    yield Case("SpaceToDepth", IMAGE, blocksize=2)
    yield Case("Gather", weights(30000, 384), below(30000, 8, 128))
    yield Case("Gather", TOKENS, below(768, 256), axis=2)
    yield Case("GatherElements", TOKENS, below(768, 8, 128, 64), axis=2)
    yield Case("GatherND", TOKENS, below(8, 512, 2))
    yield Case(
        "ScatterElements", TOKENS, below(768, 8, 128, 64), data(8, 128, 64), axis=2
    )
    yield Case(
        "ScatterND",
        data(10000, 256),
        below(10000, 8192, 1),
        data(8192, 256),
        reduction="add",
    )
    yield Case(
        "TensorScatter",
        data(1, 12, 512, 64),
        data(1, 12, 8, 64),
        below(500, 1),
        opset=24,
    )
    yield Case("OneHot", below(1000, 512), int64(1000), numpy.array([0, 1], f32))
    yield Case("ReverseSequence", TOKENS, below(128, 8), batch_axis=0, time_axis=1)


def reductions() -> Iterator[Case]:
    for op in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split():
        x = replace(TOKENS, low=0.9, high=1.1)
        yield from (Case(f"Reduce{op}", x, [axis]) for axis in (2, 1))
    yield Case("ReduceSum", replace(WORDS, dtype="int64"), [2])
    yield Case("ReduceMean", IMAGE, [2, 3])
    yield Case("ArgMax", LOGITS, axis=1)
    yield Case("ArgMax", data(1, 21, 256, 256), axis=1)
    yield Case("ArgMin", data(4096, 80), axis=1)
    yield from (Case("CumSum", TOKENS, int64(axis)) for axis in (1, 2))
    yield Case("CumSum", below(2, 64, 2048), int64(1))
    for x, k in (
        (LOGITS, 50),
        (data(1, 8400), 300),
        (data(4096, 64), 2),
        (data(1, 10000), 10000),
    ):
        yield Case("TopK", x, [k], outputs=2)
    for op in "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss":
        yield Case(op, data(1024, 1000), below(1000, 1024))


def normalisation() -> Iterator[Case]:
    for op in "Softmax", "LogSoftmax", "Hardmax", "LpNormalization":
        yield Case(op, data(12, 256, 256))
    yield Case("Softmax", LOGITS)
    yield Case("Softmax", data(1, 21, 128, 128), axis=1)
    scale, channels = weights(768), weights(64)
    yield Case("LayerNormalization", TOKENS, scale, scale)
    yield Case("RMSNormalization", TOKENS, scale, opset=23)
    yield Case(
        "BatchNormalization",
        IMAGE,
        channels,
        channels,
        channels,
        replace(channels, low=1, high=2),
    )
    yield Case("InstanceNormalization", IMAGE, channels, channels)
    yield Case("GroupNormalization", IMAGE, channels, channels, num_groups=8)
    yield Case("MeanVarianceNormalization", IMAGE)
    yield Case("LRN", IMAGE, size=5)
    # Fused, these must not be slower than they are apart.
    kernel = weights(64, 64, 3, 3)
    norm = Case("Conv", IMAGE, kernel).then("InstanceNormalization", channels, channels)
    yield norm.then("Sin").then("Conv", kernel)


def products() -> Iterator[Case]:
    heads = data(1, 12, 256, 64)
    yield Case("MatMul", data(128, 768), weights(768, 768))
    yield Case("MatMul", data(1, 2048), weights(2048, 2048))
    yield Case("MatMul", heads, data(1, 12, 64, 256))
    yield Case(
        "MatMul", data(128, 256, dtype="float64"), data(256, 256, dtype="float64")
    )
    yield Case("Gemm", data(64, 1024), weights(1000, 1024), weights(1000), transB=1)
    yield Case("Einsum", heads, heads, equation="bhqd,bhkd->bhqk")
    yield Case("Attention", heads, heads, heads, opset=23, is_causal=1)
    angles = weights(256, 32)
    yield Case("RotaryEmbedding", heads, angles, angles, below(256, 1, 256), opset=23)
    for op, gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
        yield Case(
            op,
            data(64, 8, 128),
            weights(1, gates * 128, 128),
            weights(1, gates * 128, 128),
            hidden_size=128,
        )
    yield from (Case("DFT", data(64, length, 1)) for length in (1024, 400, 1009))
    yield Case("DFT", data(16, 4096, 2), inverse=1)
    yield Case("STFT", data(1, 16000, 1), int64(160), weights(400))


def windows() -> Iterator[Case]:
    same = [1] * 4
    yield Case("Conv", IMAGE, weights(64, 64, 3, 3), pads=same)
    yield Case("Conv", IMAGE, weights(256, 64, 1, 1))
    yield Case("Conv", data(1, 3, 224, 224), weights(64, 3, 7, 7), strides=[2, 2])
    yield Case("Conv", data(1, 128, 1000), weights(128, 128, 5), dilations=[2])
    for outputs, inputs in (64, 1), (128, 1), (64, 4), (64, 16):
        yield Case(
            "Conv", IMAGE, weights(outputs, inputs, 3, 3), group=64 // inputs, pads=same
        )
    yield Case("Conv", data(1, 32, 16, 28, 28), weights(32, 1, 3, 3, 3), group=32)
    yield Case("ConvTranspose", IMAGE, weights(64, 32, 4, 4), strides=[2, 2], pads=same)
    yield Case("ConvTranspose", IMAGE, weights(64, 1, 4, 4), strides=[2, 2], group=64)
    yield Case("Col2Im", data(1, 32 * 9, 54 * 54), [56, 56], [3, 3])
    large = data(1, 64, 112, 112)
    for op in "MaxPool", "AveragePool":
        yield Case(op, large, kernel_shape=[3, 3], strides=[2, 2], pads=same)
        yield Case(op, large, kernel_shape=[2, 2], strides=[2, 2])
        yield Case(op, data(1, 256, 20, 20), kernel_shape=[5, 5], pads=[2] * 4)
    yield Case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    yield Case("LpPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2])
    yield Case(
        "MaxUnpool",
        IMAGE,
        below(64 * 112 * 112, 1, 64, 56, 56),
        kernel_shape=[2, 2],
        strides=[2, 2],
    )
    yield from (
        Case(f"Global{op}Pool", data(8, 2048, 7, 7)) for op in ("Average", "Max", "Lp")
    )
    for mode in "nearest", "linear", "cubic":
        yield Case("Resize", IMAGE, None, numpy.array([1, 1, 2, 2], f32), mode=mode)
    yield Case(
        "Resize", data(1, 3, 480, 640), None, None, [1, 3, 224, 224], mode="linear"
    )
    yield Case("Upsample", IMAGE, numpy.array([1, 1, 2, 2], f32), opset=9)
    yield Case("GridSample", IMAGE, Data((1, 56, 56, 2), low=-1, high=1))
    yield Case("AffineGrid", data(4, 2, 3), [4, 3, 224, 224])


def quantisation() -> Iterator[Case]:
    yield Case("QuantizeLinear", TOKENS, f32(1 / 64), uint8(128))
    yield Case("DequantizeLinear", BYTES, f32(1 / 64), uint8(128))
    yield Case("DynamicQuantizeLinear", TOKENS, outputs=3)
    rows, image = (
        below(100, 128, 768, dtype="uint8"),
        below(100, 1, 64, 56, 56, dtype="uint8"),
    )
    matrix, window = (
        Data((768, 768), "int8", -50, 50, True),
        Data((64, 64, 3, 3), "int8", -50, 50, True),
    )
    given, of_weights, result = (
        (f32(1 / 64), uint8(3)),
        (f32(1 / 64), int8(0)),
        (f32(1), uint8(128)),
    )
    yield Case("MatMulInteger", rows, matrix)
    yield Case("ConvInteger", image, replace(window, dtype="uint8", low=0))
    yield Case("QLinearMatMul", rows, *given, matrix, *of_weights, *result)
    yield Case("QLinearConv", image, *given, window, *of_weights, *result)


def all_cases() -> Iterator[Case]:
    for kind in (
        elementwise,
        movement,
        reductions,
        normalisation,
        products,
        windows,
        quantisation,
    ):
        yield from kind()
