"""Ops, ordering, call sites, named dimensions and training."""

import inspect

import numpy as np
import pytest
import sluice
from sluice import f32, i32


@pytest.fixture
def b():
    return sluice.Builder()


def evaluate(b, *tensors):
    for i, tensor in enumerate(tensors):
        b.output(str(i), tensor)
    return [y.tolist() for y in sluice.Session(b.build()).run().values()]


def order(b):
    return [name.split("#")[0] for name in b.build().schedule().order]


def test_operators_agree_with_numpy(b):
    array = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
    formulas = [
        lambda x: 2 - x / 4 + np.float32(1) * -x,
        lambda x: abs(x - 5) ** 2 % 7,
        lambda x: (x > 3) & ~(8 <= x),
        lambda x: x[1:, ::-2],
        lambda x: x[-1, 1],
        lambda x: x @ x[0],
    ]
    x = b.variable("x", array)
    expected = [f(array).tolist() for f in formulas]
    results, same = [f(x) for f in formulas], x
    x **= 2
    assert evaluate(b, *results, *same) == expected + (array**2).tolist()
    for key in ([0, 1], True, np.array([0, 1]), None):
        with pytest.raises(TypeError, match="take"):
            x[key]


def test_keywords_reach_the_ops(b):
    array = np.array([[3, 1, 2], [4, 6, 5]], np.float32)
    x = b.variable("x", array)
    places = b.constant([[0], [0]])
    image = sluice.reshape(x, (1, 1, 2, 3))
    assert evaluate(
        b,
        sluice.max(x, 1, keep_dims=True),
        sluice.cumsum(x, 1, reverse=True),
        sluice.argsort(x, descending=True),
        sluice.top_k(x, 1, largest=False)[1],
        sluice.scatter(x, places, 10, 1, combiner="product"),
        sluice.concat(x.split([1, 2], 1)[::-1], 1),
        sluice.max_pool(image, [2, 2], strides=[1]),
        sluice.conv(image, b.full(f32[1, 1, 2, 2], 1), dilations=[1, 2]),
        sluice.sample(x, 0, top_k=1),
    ) == [
        [[3], [6]],
        [[6, 3, 2], [15, 11, 5]],
        [[0, 2, 1], [1, 2, 0]],
        [[1], [0]],
        [[30, 1, 2], [40, 6, 5]],
        [[1, 2, 3], [6, 5, 4]],
        [[[[6, 6]]]],
        [[[[14]]]],
        [0, 1],
    ]


def test_an_unordered_block_is_one_step_of_an_ordered_one(b):
    small, big = b.variable("small", 1), b.variable("big", np.ones((2, 2), "f4"))

    @sluice.in_sequence(False)
    def both():
        return big + 1, small * 1

    with sluice.in_sequence():
        big - 1
        both()
        small / 1
    assert order(b) == ["Sub", "Mul", "Add", "Div"]


def test_scopes_may_end_in_any_order(b):
    def scoped(name):
        with sluice.name_scope(name):
            yield

    first, second = scoped("a"), scoped("b")
    next(first), next(second), first.close(), second.close()
    -b.variable("x", 1)
    assert order(b) == ["Neg"]


def test_a_scope_orders_only_its_own_context(b):
    big = b.variable("big", np.ones((2, 2), "f4"))
    with sluice.in_sequence():
        big + 1
        with sluice.in_context("load-weights"), sluice.name_scope("once"):
            big - 1
    assert order(b) == ["once/Sub", "Add"]
    with pytest.raises(TypeError), sluice.in_sequence(None):
        pass


@pytest.mark.parametrize(("mode", "peak"), [("pass", 4100), (True, 8196)])
def test_an_order_can_cost_memory(b, mode, peak):
    v = b.variable("v", np.zeros(1024, "f4"))
    with sluice.in_sequence(mode):
        p, q = v + 1, v * 2
        sluice.sum(p), sluice.sum(q)
    assert b.build().schedule().peak_bytes == peak


@pytest.mark.parametrize(("condition", "after"), [(True, 3), (False, 1)])
def test_only_a_by_ref_input_reaches_the_caller(b, condition, after):
    v1, v2 = b.variable("v1", 1), b.variable("v2", 2)
    foo = b.subgraph(sluice.accumulate, sluice.by_ref(v1), v2)
    bar = b.subgraph(sluice.accumulate, v1, v2)
    site = sluice.if_(b.variable("c", condition), (foo, v1, v2), (bar, v1, v2))
    assert [site.modifies(slot) for slot in range(5)] == [0, 1, 0, 0, 0]
    assert evaluate(b, site.outputs[0], v1, v2) == [3, after, 2]


def test_a_call_site_maps_slots_and_tensors(b):
    cond, x, y = b.variable("cond", True), b.variable("x", 6), b.variable("y", 3)
    foo = b.subgraph(lambda p, q: (p + q, p - q), x, y)
    bar = b.subgraph(lambda q, p: (p * q, p / q), y, x)
    site = sluice.if_(cond, (foo, x, y), (bar, y, x))
    assert site.callees == [foo, bar]
    assert site.inputs == [cond, x, y, y, x]
    assert [site.slot_of_input(i, branch=1) for i in (0, 1)] == [3, 4]
    assert [site.input_of_slot(slot) for slot in (1, 2, 3, 4)] == [0, 1, 0, 1]
    assert [site.branch_of_slot(slot) for slot in (2, 3)] == [0, 1]
    assert site.caller_tensor(bar.inputs[0]) == y
    assert site.graph_input(y) == foo.inputs[1]
    for refused in (0, 5, -1):
        with pytest.raises(IndexError):
            site.input_of_slot(refused)
    with pytest.raises(ValueError):
        site.caller_tensor(cond)
    assert evaluate(b, *site.outputs) == [9, 3]


def test_arguments_come_by_position_list_and_binding(b):
    x = b.variable("x", 1)
    add = b.subgraph(lambda x: b.input("w", i32) + x, x)
    total = b.subgraph(lambda xs, times: sum(xs) * times, [x, x, x], 2)
    grow = b.subgraph(lambda x: (x < 50, x * 2), i32[()])
    running = b.subgraph(lambda s, x: (s + x, s), x, x)
    (last,), (before,) = sluice.scan_loop(running, [0], [b.iota(i32[4])])
    assert evaluate(
        b,
        add(x, {add.inputs[1]: 5}),
        *sluice.repeat(8, add, x, 5).outputs,
        total([x, 2], 3),
        *sluice.while_(True, grow, x, max_trips=3).outputs,
        *sluice.switch(x, [(add, 0, 0), (total, 1, 1, 1)]).outputs,
        last,
        before,
    ) == [6, 41, 12, 8, 6, 6, [0, 0, 1, 3]]
    with pytest.raises(TypeError):
        add("a", 1)
    with pytest.raises(ValueError):
        add(x)


def test_dims_line_tensors_up(b):
    left, right = np.ones((2, 3), "f4"), np.arange(12, dtype="f4").reshape(3, 4)
    i, j, k = map(sluice.Dim, "ijk")
    product = sluice.sum(b.constant(left)[i, k] * b.constant(right)[k, j], k)
    assert product.dims == [i, j] and k.size == 3
    head, rest = sluice.Dim("head", 1), sluice.Dim("rest")
    _, tail = product.split([head, rest], j)
    assert evaluate(b, product.order(j, i), tail.order([i, rest])) == [
        (left @ right).T.tolist(),
        (left @ right)[:, 1:].ravel().tolist(),
    ]


def test_an_embedded_program_trains(b):
    inner = sluice.Builder()
    scale, shift = inner.constant(3.0, "scale"), inner.constant(1.0, "shift")
    inner.output("y", inner.input("x", f32) * scale + shift)
    model = b.embed(inner.build(), trainable=["scale"])
    loss = model.graph(2, model.state) ** 2
    gradients = sluice.grad(loss, model.weights)
    sluice.sgd_update(model.weights, gradients, learning_rate=0.125)
    assert model.weight_names == ["scale"]
    assert evaluate(b, loss, *model.weights) == [49, -0.5]
    with pytest.raises(ValueError, match="typo"):
        b.embed(inner.build(), trainable=["typo"])


def test_gradients_can_be_given_and_laid_out(b):
    x = b.variable("x", 1.5)
    rounded = sluice.with_gradient(
        b.subgraph(sluice.round, x), lambda inputs, outputs, gradients: gradients
    )
    halves = sluice.differentiate(b.subgraph(lambda x: x * x, x))
    site = sluice.call(halves.forward, x)
    assert evaluate(
        b, sluice.grad(rounded(x) * 4, x), halves.backward(1, halves.saved_at(site))
    ) == [4, 3]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: x @ x, "contracted extents"),
        (lambda x: sluice.softmax(x, 5), "axis"),
        (lambda x: sluice.adamw_update([x], [x], []), "state"),
        (lambda x: sluice.concat([x, x[0]]), "Concat"),
    ],
)
def test_an_error_gives_the_line_of_python(b, mistake, words):
    line = inspect.getsourcelines(mistake)[1]
    with pytest.raises(ValueError, match=f"builder_test.py:{line}: .*{words}"):
        mistake(b.variable("x", np.zeros((2, 3), "f4")))


def test_misuse_is_an_exception(b):
    x = b.input("x", f32[2])
    with pytest.raises(TypeError, match="if_"):
        bool(x > 0)
    with pytest.raises(TypeError, match="equal"):
        _ = x == 0
    with pytest.raises(ZeroDivisionError):
        b.subgraph(lambda x: 1 / 0, x)
    endless = [x]
    endless.append(endless)
    with pytest.raises(RecursionError):
        b.subgraph(print, endless)
    with pytest.raises(TypeError):
        b.constant("text")
    b.subgraph(lambda x: sluice.accumulate(x, 1) is None or None, x)
    with pytest.warns(UserWarning, match=r"builder_test.py:\d+: .*nothing can read"):
        b.build()
