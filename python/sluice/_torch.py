"""PyTorch's modules, by way of its own ONNX exporter."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._core import Program, Session, import_onnx


def from_torch(
    module: Any, example_inputs: Any, *, for_training: bool = True
) -> Program:
    """The module in its present mode, for inputs of the examples' types.

    The examples are a tensor, a tuple of arguments or a dict of keyword arguments.
    The inputs have the names of the arguments of `forward`, and the weights those of
    the module's parameters and buffers. Without `for_training`, weights may be folded
    into one another, which can make inference faster.

    PyTorch's exporter needs the packages onnx and onnxscript.
    """
    import torch

    keywords = dict(example_inputs) if isinstance(example_inputs, Mapping) else {}
    if isinstance(example_inputs, Mapping):
        example_inputs = ()
    elif not isinstance(example_inputs, tuple | list):
        example_inputs = (example_inputs,)
    # The exporter's optimiser would fold weights, and lose their names.
    exported = torch.onnx.export(
        module,
        tuple(example_inputs),
        kwargs=keywords,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.onnx")
        exported.save(path, external_data=True)
        return import_onnx(path, for_training=for_training)


def to_torch(session: Session, module: Any, *, prefix: str = "") -> list[str]:
    """Copies variables into the module's parameters and buffers of the same names.

    `prefix` is that of Builder.embed. Returns the names of those that it wrote.
    """
    import torch

    variables = session.variables
    targets = {
        name: tensor
        for name, tensor in module.state_dict().items()
        if prefix + name in variables
    }
    if not targets:
        raise ValueError("no variable has the name of one of the module's parameters")
    for name, tensor in targets.items():
        if (type_ := variables[prefix + name]).shape != tuple(tensor.shape):
            raise ValueError(f"{name!r} is {type_}, but {tensor.shape} in the module")
    for name, tensor in targets.items():
        tensor.copy_(torch.from_numpy(session.read_variable(prefix + name)))
    return list(targets)
