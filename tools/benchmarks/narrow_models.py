"""The models of the narrow benchmark, as ONNX Runtime's tools and publishers make them.

`python narrow_models.py NAME FOLDER` writes one, in a process of its own. Where it
is made from an f32 model, that lies beside it as wide.onnx.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import model_zoo
import numpy
import size_models
from size_models import SMOLLM, published

MINILM = "Xenova/all-MiniLM-L6-v2"


def write_wide(name: str, folder: Path) -> Path:
    model = model_zoo.ZOO[name]
    model.write(folder / "wide.onnx", model.inputs(2, 16), "torchscript")
    return folder / "wide.onnx"


def write_minilm_int8(folder: Path) -> None:
    write_wide("minilm", folder)
    published(MINILM, onnx="onnx/model_quantized.onnx")(folder)


def write_resnet_qdq(folder: Path) -> None:
    """With weights of 7 bits, as ONNX Runtime's products saturate on AVX2."""
    from onnxruntime import quantization
    from onnxruntime.quantization.shape_inference import quant_pre_process

    wide = write_wide("resnet50", folder)
    quant_pre_process(wide, folder / "model.onnx", skip_symbolic_shape=True)
    batches = iter([model_zoo.ZOO["resnet50"].inputs(4, 0)])

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(batches, None)

    quantization.quantize_static(
        folder / "model.onnx",
        folder / "model.onnx",
        Reader(),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def write_llama_q4(folder: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(write_wide("llama", folder)))
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "model.onnx")


def save_extended(wide: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(wide.with_name("model.onnx"))
    onnxruntime.InferenceSession(wide, options, ["CPUExecutionProvider"])


def write_minilm_transformer(folder: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(write_wide("minilm", folder)), "bert", 12, 384)
    model.save_model_to_file(str(folder / "model.onnx"))


def write_resnet18_extended(folder: Path) -> None:
    write = model_zoo.pretrained(model_zoo.CLASSIFIER, "microsoft/resnet-18")
    write(folder / "wide.onnx", model_zoo.IMAGE(2, 0), "torchscript")
    save_extended(folder / "wide.onnx")


def write_smollm_last(folder: Path) -> None:
    """model.onnx gives the last position's logits alone, as llama.cpp does."""
    import onnx
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    model.config.save_pretrained(folder)
    save_file(dict(model.named_parameters()), folder / "weights.safetensors")

    size_models.write_smollm(folder)
    (folder / "model.onnx").rename(folder / "wide.onnx")
    proto = onnx.load(folder / "wide.onnx")
    head = next(node for node in proto.graph.node if "logits" in node.output)
    numbers = {"last_start": -1, "last_end": 2**31, "last_axis": 1}
    for name, number in numbers.items():
        array = numpy.array([number])
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    cut = onnx.helper.make_node("Slice", [head.input[0], *numbers], ["last"])
    head.input[0] = "last"
    proto.graph.node.insert(list(proto.graph.node).index(head), cut)
    onnx.save(proto, folder / "model.onnx")


WRITERS: dict[str, Callable[[Path], None]] = {
    "minilm-int8": write_minilm_int8,
    "resnet50-qdq": write_resnet_qdq,
    "llama-q4": write_llama_q4,
    "minilm-extended": lambda folder: save_extended(write_wide("minilm", folder)),
    "minilm-transformer": write_minilm_transformer,
    "resnet18-extended": write_resnet18_extended,
    "kokoro-int8": published(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        onnx="onnx/model_quantized.onnx",
        json="tokenizer.json",
    ),
    "smollm-last": write_smollm_last,
}


if __name__ == "__main__":
    size_models.write_whole(WRITERS[sys.argv[1]], Path(sys.argv[2]))
