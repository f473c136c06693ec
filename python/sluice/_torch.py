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
    the module's parameters and buffers. The outputs have the keys of a dict that
    `forward` returns, and are otherwise "output", or "output_0" and so on.

    Without `for_training`, weights may be folded into one another, which can make
    inference faster. PyTorch's exporter needs the packages onnx and onnxscript.
    """
    import torch
    from torch.utils._pytree import tree_map_only

    # The exporter takes a tensor that is given twice for one input.
    examples = tree_map_only(torch.Tensor, lambda x: x.detach().clone(), example_inputs)
    keywords = dict(examples) if isinstance(examples, Mapping) else {}
    if isinstance(examples, Mapping):
        examples = ()
    elif not isinstance(examples, tuple | list):
        examples = (examples,)
    # Its optimiser would fold weights, and lose their names.
    exported = torch.onnx.export(
        module,
        tuple(examples),
        kwargs=keywords,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    if updated := exported.exported_program.graph_signature.buffers_to_mutate:
        raise NotImplementedError(
            f"the module updates its buffer {next(iter(updated.values()))!r}, which "
            "the exporter would lose; call eval() on the layers that keep statistics"
        )
    name_tied_weights(exported.model.graph, module)
    name_outputs(exported.model.graph, exported.exported_program.call_spec.out_spec)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.onnx")
        exported.save(path, external_data=True)
        return import_onnx(path, for_training=for_training)


def name_tied_weights(graph: Any, module: Any) -> None:
    """Of a parameter's several names, named_parameters() lists only the first."""
    first_names = {id(tensor): name for name, tensor in module.named_parameters()}
    for name, tensor in module.named_parameters(remove_duplicate=False):
        first = first_names[id(tensor)]
        if name in graph.initializers and first not in graph.initializers:
            weight = graph.initializers.pop(name)
            weight.name = first
            graph.register_initializer(weight)


def name_outputs(graph: Any, layout: Any) -> None:
    """The exporter names them after its nodes."""
    from onnxscript import ir
    from torch.utils._pytree import tree_unflatten

    count = len(graph.outputs)
    places = tree_unflatten(range(layout.num_leaves), layout)
    names = [f"output_{i}" for i in range(count)] if count > 1 else ["output"]
    if isinstance(places, Mapping) and list(places.values()) == list(range(count)):
        names = [str(key) for key in places]
    taken = {value.name: value for node in graph for value in node.outputs}
    for i, name in enumerate(names):
        if name in graph.initializers or any(x.name == name for x in graph.inputs):
            name += "_output"
        if name in taken:
            taken[name].name += "/inner"
        # An output may be an input, a weight or another output too.
        graph.append(copy := ir.node("Identity", [graph.outputs[i]]))
        copy.outputs[0].name = name
        graph.outputs[i] = copy.outputs[0]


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
