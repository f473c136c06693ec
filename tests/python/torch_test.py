"""from_torch and to_torch, against PyTorch itself."""

import copy

import pytest
import sluice
import torch


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(5, 3)
        self.norm = torch.nn.BatchNorm1d(3)
        self.head = torch.nn.Linear(3, 5)
        self.head.weight = self.words.weight

    def forward(self, ids, labels):
        logits = self.head(self.norm(self.words(ids)))
        loss = torch.nn.functional.cross_entropy(logits, labels)
        return {"loss": loss, "linear": logits, "labels": labels}


@pytest.mark.parametrize("keeps_statistics", [False, True])
def test_a_step_is_pytorchs_and_is_written_back(keeps_statistics):
    torch.manual_seed(0)
    module = Tied().train(keeps_statistics)
    twin = copy.deepcopy(module)
    ids, labels = torch.tensor([0, 1, 4]), torch.tensor([2, 2, 3])
    program = sluice.from_torch(module, {"ids": ids, "labels": ids})
    assert list(program.outputs) == ["loss", "linear", "labels_output"]

    b = sluice.Builder()
    model = b.embed(program, trainable=dict(module.named_parameters()))
    loss = model.graph(b.constant(ids), b.constant(labels), model.state)[0]
    sluice.sgd_update(model.weights, sluice.grad(loss, model.weights), learning_rate=1)
    session = sluice.Session(b.build())
    session.run()
    sluice.to_torch(session, module)

    twin(ids, labels)["loss"].backward()
    torch.optim.SGD(twin.parameters(), lr=1).step()
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


def test_tensors_pass_through_dlpack():
    module = torch.nn.Linear(2, 3).to(torch.bfloat16).eval()
    x = torch.ones(4, 2, dtype=torch.bfloat16)
    session = sluice.Session(sluice.from_torch(module, x))
    assert session.outputs == {"output": sluice.bf16[4, 3]}
    session.run_into([x], [y := torch.zeros(4, 3, dtype=torch.bfloat16)])
    torch.testing.assert_close(y, module(x))


@pytest.mark.parametrize("affine", [False, True])
def test_updated_buffers_are_variables(affine):
    torch.manual_seed(0)
    norm = torch.nn.BatchNorm2d(3, affine=affine)
    module = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), norm)
    twin = copy.deepcopy(module)
    session = sluice.Session(sluice.from_torch(module, torch.ones(4, 2, 5, 5)))
    torch.testing.assert_close(module.state_dict(), twin.state_dict())
    assert list(session.variables) == [name for name, _ in module.named_buffers()]
    for x in torch.randn(3, 4, 2, 5, 5):
        y = torch.from_numpy(session.run({"input": x})["output"])
        torch.testing.assert_close(y, twin(x))
    sluice.to_torch(session, module)
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


class Stateful(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.weight = torch.nn.Parameter(torch.ones(3))
        self.register_buffer("x", torch.ones(3), persistent=False)

    def forward(self, x):
        return self.step(self, x)


def only_writes(own, x):
    own.x = x.mean(0)
    return x + 1


def returns_nothing(own, x):
    own.x += x.mean(0)


@pytest.mark.parametrize(
    ("module", "dtype"),
    [
        (Stateful(only_writes), torch.float32),
        (Stateful(returns_nothing), torch.float32),
        (torch.nn.BatchNorm1d(3, affine=False), torch.float64),
    ],
)
def test_buffers_of_every_kind_are_kept(module, dtype):
    twin = copy.deepcopy(module.to(dtype))
    x = torch.arange(12, dtype=dtype).reshape(4, 3)
    session = sluice.Session(sluice.from_torch(module, x))
    for _ in range(2):
        session.run(dict.fromkeys(session.inputs, x))
        twin(x)
    sluice.to_torch(session, module)
    torch.testing.assert_close([*module.buffers()], [*twin.buffers()])


def test_updates_that_would_be_lost_are_refused():
    def shrinks(own, x):
        with torch.no_grad():
            own.weight.mul_(0.5)
        return x * own.weight

    with pytest.raises(ValueError, match="parameter 'weight'"):
        sluice.from_torch(Stateful(shrinks), torch.ones(3))
    norm = torch.nn.InstanceNorm1d(3, track_running_stats=True)
    with pytest.raises(ValueError, match="instance norm"):
        sluice.from_torch(norm, torch.ones(2, 3, 4))


def test_weights_can_be_read_late():
    module = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))).eval()
    x = torch.ones(1, 512)
    session = sluice.Session(sluice.from_torch(module, x), total_memory="2MiB")
    y = session.run({"input": x})["output"]
    torch.testing.assert_close(torch.from_numpy(y), module(x))
