"""Sessions, arrays, streams, interruption, and the lives of objects."""

import faulthandler
import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import sluice
from sluice import f32, i32


def doubling(type_):
    b = sluice.Builder()
    x = b.input("x", type_)
    b.output("y", x + x)
    return b.build()


def endless():
    b = sluice.Builder()
    passes = b.variable("passes", np.int64(0))
    body = b.subgraph(lambda n: sluice.accumulate(n, 1) > 0, sluice.by_ref(passes))
    sluice.while_(True, body, passes)
    return sluice.Session(b.build(), threads=1)


def echoing():
    b = sluice.Builder()
    sluice.repeat(
        3, b.subgraph(lambda: b.send("out", b.receive("in", i32) * 2) and None)
    )
    return sluice.Session(b.build())


@pytest.mark.parametrize("name", ["i8", "u16", "i64", "f16", "f32", "f64"])
def test_arrays_pass_in_any_layout(name):
    session = sluice.Session(doubling(sluice.DType[name][2, 3]))
    x = np.arange(6).reshape(2, 3).astype(f"{name[0]}{int(name[1:]) // 8}")
    frozen = x.copy()
    frozen.flags.writeable = False
    swapped = x.astype(x.dtype.newbyteorder())
    misaligned = np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(2, 3)
    for given in (x, misaligned, np.asfortranarray(x), frozen, swapped, x.tolist()):
        y = session.run({"x": given})["y"]
        assert y.dtype == x.dtype and y.flags.writeable
        assert y.tolist() == (x * 2).tolist()


def test_scalars_nothing_and_bf16():
    assert sluice.Session(doubling(f32[()])).run({"x": np.float32(2)})["y"].shape == ()
    assert sluice.Session(doubling(i32[0])).run({"x": []})["y"].shape == (0,)
    assert sluice.Session(doubling(sluice.bf16[1])).run({"x": [257]})["y"] == [512]


def test_wrong_inputs_are_named():
    session = sluice.Session(doubling(i32[1]))
    for inputs in ({"x": np.zeros(1)}, {"x": [0.5]}, {"z": [1]}, {}):
        with pytest.raises(ValueError, match='"x"'):
            session.run(inputs)
    with pytest.raises(OverflowError):
        session.run({"x": [2**40]})


def test_run_into_writes_the_callers_memory():
    session = sluice.Session(doubling(f32[2]))
    x, y = np.array([1, 2], "f4"), np.zeros(4, "f4")
    session.run_into([x], [y[2:]])
    assert y.tolist() == [0, 0, 2, 4]
    with pytest.raises(ValueError, match="contiguous"):
        session.run_into([x], [y[::2]])
    y.flags.writeable = False
    with pytest.raises(TypeError):
        session.run_into([x], [y[2:]])


def test_budgets_are_text_and_reports_print():
    b = sluice.Builder()
    x = b.input("x", f32[1024, 8])
    b.output("y", sluice.tanh(x @ sluice.swap_axes(x, 0, 1)) @ x)
    assert sluice.plan_memory(b.build()).arena_bytes >= 4 << 20
    report = sluice.Session(b.build(), memory_budget="1MiB").memory
    assert 0 < report.arena_bytes <= 1 << 20
    assert f"iB ({report.arena_bytes} bytes)" in str(report).splitlines()[0]
    with pytest.raises(MemoryError):
        sluice.Session(b.build(), memory_budget=1)
    with pytest.raises(ValueError, match="is not a size"):
        sluice.Session(b.build(), memory_budget="much")


def test_a_family_is_a_function():
    def build(sizes):
        if sizes["n"] == 3:
            raise LookupError("three")
        return doubling(i32[sizes["n"]])

    session = sluice.Session(sluice.ProgramFamily({"x": ["n"]}, build))
    assert session.run({"x": [1, 2]})["y"].tolist() == [2, 4]
    assert session.prepare({"n": 5}).outputs == {"y": i32[5]}
    with pytest.raises(LookupError, match="three"):
        session.run({"x": [1, 2, 3]})


def test_a_family_lives_as_long_as_its_sessions():
    class Model:
        def __init__(self):
            family = sluice.ProgramFamily({"x": ["n"]}, self.build)
            self.session = sluice.Session(sluice.narrow_weights(family, "f16"))

        def build(self, sizes):
            return doubling(i32[sizes["n"]])

    model = Model()
    fork, model = model.session.fork(), weakref.ref(model)
    gc.collect()
    assert fork.run({"x": [1, 2, 3]})["y"].tolist() == [2, 4, 6]
    del fork
    gc.collect()
    assert model() is None


def test_files_and_variables(tmp_path):
    b = sluice.Builder()
    start = np.ones(2, "f4")
    b.output("y", sluice.accumulate(b.variable("v", start), 1))
    start[:] = 9
    b.build().save(tmp_path / "a.sluice")
    session = sluice.Session(sluice.load(tmp_path / "a.sluice"))
    session.run()["y"][:] = 7
    session.save_checkpoint(tmp_path / "a.safetensors")
    session.write_variable("v", [5, 5])
    fork = session.fork()
    session.load_checkpoint(tmp_path / "a.safetensors")
    assert session.read_variable("v").tolist() == [2, 2]
    assert fork.read_variable("v").tolist() == [5, 5]
    with pytest.raises(FileNotFoundError):
        sluice.load(tmp_path / "none.sluice")
    listing = subprocess.check_output(["sluice", "inspect", tmp_path / "a.sluice"])
    assert b'"v": f32[2]' in listing


def test_the_page_holds_names_as_text():
    b = sluice.Builder()
    b.output('"></iframe><b>', b.input("x", f32[2]) * 2)
    shown = sluice.view(b.build(), memory_budget="1KiB")._repr_html_()
    assert shown.count("<") == 2 and "&lt;script" in shown


def test_streams_are_iterables_and_functions():
    items = []
    echoing().run(input_streams={"in": range(9)}, output_streams={"out": items.append})
    assert items == [0, 2, 4]
    with pytest.raises(IndexError, match='"in" has no more items'):
        echoing().run(input_streams={"in": [1]}, output_streams={"out": print})


def test_a_callbacks_exception_comes_back_as_itself():
    error = KeyError("mine")

    def fail(*_):
        raise error

    for items, take in ((map(fail, [1]), print), (range(3), fail)):
        with pytest.raises(KeyError) as caught:
            echoing().run(input_streams={"in": items}, output_streams={"out": take})
        assert caught.value is error
    with pytest.raises(ZeroDivisionError) as caught:
        echoing().run(
            input_streams={"in": (1 // 0 for _ in "a")}, output_streams={"out": print}
        )
    assert caught.traceback[-1].name == "<genexpr>"


def test_a_run_frees_the_gil_and_stops_at_ctrl_c():
    session = endless()
    for _ in range(2):
        # As a notebook does before each cell.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt) as caught:
            timer.start()
            session.run(timeout=60)
        assert caught.value.__context__ is None
    assert session.read_variable("passes") > 0
    with pytest.raises(TimeoutError):
        session.run(timeout=0.01)


def test_a_handler_that_chains_still_reaches_python():
    session = sluice.Session(doubling(i32[()]))
    session.run({"x": 1})
    with open(os.devnull, "w") as nowhere:
        faulthandler.register(signal.SIGINT, nowhere, chain=True)
        session.run({"x": 1})
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        faulthandler.unregister(signal.SIGINT)


def test_objects_may_go_in_any_order():
    for order in itertools.permutations(range(5)):
        b = sluice.Builder()
        x = b.input("x", f32[2])
        site = sluice.call(b.subgraph(sluice.neg, x), x)
        b.output("y", site.outputs[0])
        program = b.build()
        session = sluice.Session(program, threads=1)
        y = session.run({"x": [1, 2]})["y"]
        held = [b, x, site, program, session]
        del b, x, site, program, session
        for index in order:
            held[index] = None
            if held[2]:
                assert held[2].callees[0].inputs[0].shape == (2,)
            if held[4]:
                assert held[4].run({"x": y})["y"].tolist() == [1, 2]
        assert y.tolist() == [-1, -2]
    gc.collect()


@pytest.mark.parametrize("imports", ["onnx, sluice", "sluice, onnx"])
def test_the_interpreter_ends_cleanly_with_objects_alive(imports):
    script = f"""
import {imports}, threading, time
def build(sizes):
    b = sluice.Builder()
    sluice.while_(True, b.subgraph(lambda: b.send("s", 1) and b.constant(True)))
    return b.build()
family = sluice.ProgramFamily({{}}, build, ["n"])
session = sluice.Session(family)
streams = dict(output_streams=dict(s=id))
threading.Thread(target=session.run, kwargs=streams, daemon=True).start()
scope = sluice.in_sequence()
scope.__enter__()
time.sleep(0.1)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
