"""PyTorch's modules, by way of its own ONNX exporter."""

import atexit
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._core import Builder, Program, Session, assign, call, import_onnx

# No argument of `forward` can have a name that starts with this.
BUFFER = "buffer:"


def from_torch(
    module: Any, example_inputs: Any, *, for_training: bool = True
) -> Program:
    """The module in its present mode, for inputs of the examples' types.

    The examples are a tensor, a tuple of arguments or a dict of keyword arguments.
    The inputs have the names of the arguments of `forward`, and the weights those of
    the module's parameters and buffers. If `forward` returns a dict of tensors, the
    outputs have its keys, and otherwise they are "output", or "output_0" and so on. A
    buffer that `forward` updates, as a batch norm does in training, becomes a variable.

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

    def export() -> Any:
        # Its optimiser would fold weights, and lose their names.
        return torch.onnx.export(
            module,
            tuple(examples),
            kwargs=keywords,
            dynamo=True,
            optimize=False,
            custom_translation_table={
                torch.ops.aten._native_batch_norm_legit_functional.default: batch_norm
            },
            verbose=False,
        )

    exported = export()
    refuse_lost_updates(exported.exported_program)
    layout = exported.exported_program.call_spec.out_spec
    updated = exported.exported_program.graph_signature.buffers_to_mutate.values()
    buffers = {name: module.get_buffer(name) for name in updated}
    if buffers:
        # The exporter drops updates, so the module returns their results too.
        with module.register_forward_hook(
            lambda own, _, y: (y, [own.get_buffer(name).clone() for name in buffers])
        ):
            exported = export()
    graph = exported.model.graph
    name_tied_weights(graph, module)
    name_outputs(graph, len(graph.outputs) - len(buffers), layout)
    # One that is only written has no initializer.
    for name in filter(graph.initializers.__contains__, buffers):
        graph.inputs.append(value := graph.initializers.pop(name))
        value.name = BUFFER + name
    # Under `total_memory`, any later session may read weights from there.
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    path = Path(folder.name, "module.onnx")
    exported.save(path, external_data=True)
    program = import_onnx(path, for_training=for_training)
    return with_variables(program, buffers) if buffers else program


def refuse_lost_updates(program: Any) -> None:
    import torch

    for name in program.graph_signature.parameters_to_mutate.values():
        raise ValueError(f"forward() changes parameter {name!r}; make it a buffer")
    for node in program.graph.nodes:
        if node.target == torch.ops.aten.instance_norm.default:
            _, _, _, running_mean, _, is_training, *_ = node.args
            if running_mean is not None and is_training:
                raise ValueError(
                    "PyTorch's exporter drops the updates of an instance norm with "
                    "track_running_stats; call eval() on it"
                )


def batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    """In training. The exporter's own translation is that of inference."""
    from onnxscript import ir
    from onnxscript import opset18 as op

    def number(value: float) -> Any:
        exact = ir.tensor(float(value), ir.DataType.DOUBLE)
        return op.CastLike(op.Constant(value=exact), variance)

    zeros = op.Sub(mean, mean)
    y, batch_mean, batch_variance = op.BatchNormalization(
        x,
        op.Add(zeros, number(1)) if weight is None else weight,
        zeros if bias is None else bias,
        zeros,
        zeros,
        epsilon=eps,
        momentum=0.0,
        training_mode=1,
    )

    def moved(old: Any, new: Any, share: float) -> Any:
        return op.Add(op.Mul(old, number(1 - momentum)), op.Mul(new, number(share)))

    new_mean = moved(mean, batch_mean, momentum)
    # PyTorch keeps the unbiased variance, and ONNX the biased.
    count = math.prod(x.shape) // x.shape[1]
    new_variance = moved(variance, batch_variance, momentum * count / (count - 1))
    # Only PyTorch's own backward pass reads the second and the third.
    return y, op.Identity(zeros), op.Identity(zeros), new_mean, new_variance


def with_variables(program: Program, buffers: Mapping[str, Any]) -> Program:
    """The program's last inputs are the buffers, and its last outputs their updates."""
    b = Builder()
    variables = {BUFFER + name: b.variable(name, x) for name, x in buffers.items()}
    arguments = [
        variables[name]
        if name in variables
        else b.input(name + "_input" * (name in buffers), type_)
        for name, type_ in program.inputs.items()
    ]
    module = b.embed(program, name="module")
    outputs = call(module.graph, [*arguments, *module.state]).outputs
    for name, output in zip(program.outputs, outputs[: -len(buffers)], strict=False):
        b.output(name, output)
    updates = outputs[-len(buffers) :]
    for variable, value in zip(variables.values(), updates, strict=True):
        assign(variable, value)
    return b.build()


def name_tied_weights(graph: Any, module: Any) -> None:
    """Of a parameter's several names, named_parameters() lists only the first."""
    first_names = {id(tensor): name for name, tensor in module.named_parameters()}
    for name, tensor in module.named_parameters(remove_duplicate=False):
        first = first_names[id(tensor)]
        if name in graph.initializers and first not in graph.initializers:
            weight = graph.initializers.pop(name)
            weight.name = first
            graph.register_initializer(weight)


def name_outputs(graph: Any, count: int, layout: Any) -> None:
    """Names the first `count`, which the exporter names after its nodes."""
    from onnxscript import ir
    from torch.utils._pytree import tree_unflatten

    places = tree_unflatten(range(layout.num_leaves), layout)
    names = ["output"] if count == 1 else [f"output_{i}" for i in range(count)]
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
        name: tensor.detach()
        for named in (module.named_parameters, module.named_buffers)
        for name, tensor in named(remove_duplicate=False)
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
