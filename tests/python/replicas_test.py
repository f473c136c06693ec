"""Replicas, under MPICH's mpirun."""

import os
import subprocess
import sys

import numpy as np
import pytest
import sluice

COLLECTIVES = """
import sluice
b = sluice.Builder()
x = b.iota(sluice.i64[2]) + 10 * b.replica_index()
results = [
    sluice.all_reduce(x, "max", group_size=2, group_stride=2),
    sluice.all_gather(x, 2),
    sluice.reduce_scatter(x, 2, group_stride=2),
    sluice.all_to_all(x, 2),
    sluice.broadcast_from(x, 3),
    sluice.ring_shift(x, -1),
    b.replica_index(group_size=2),
]
for i, y in enumerate(results):
    b.output(str(i), y)
outputs = sluice.Session(b.build(), threads=1).run()
if sluice.join_replicas().index == 1:
    print([y.tolist() for y in outputs.values()])
"""


def launch(count, *arguments):
    mpi = os.environ["MPI_PREFIX"]
    mpirun = [f"{mpi}/bin/mpirun", "-iface", "lo", "-hosts", "127.0.0.1", "-n"]
    return subprocess.check_output(
        [*mpirun, str(count), sys.executable, *arguments],
        env=os.environ | {"LD_LIBRARY_PATH": f"{mpi}/lib", "UCX_TLS": "self,sm"},
        stderr=subprocess.STDOUT,
        text=True,
        timeout=60,
    )


def test_collectives_take_their_groups():
    expected = [[30, 31], [0, 1, 10, 11], [40], [1, 11], [30, 31], [20, 21], 1]
    assert launch(4, "-c", COLLECTIVES) == f"{expected}\n"


def test_the_example_has_the_losses_of_one_process():
    one, *others = (
        [float(line.split()[-1]) for line in launch(n, "data_parallel.py").splitlines()]
        for n in (1, 2, 3)
    )
    assert one[-1] < one[0] / 10
    np.testing.assert_allclose(others, [one, one], rtol=0, atol=1e-5)


def test_an_exception_on_one_ends_all():
    with pytest.raises(subprocess.CalledProcessError) as failure:
        launch(4, "-c", "import sluice; 1 / sluice.join_replicas().index" + COLLECTIVES)
    assert "ZeroDivisionError" in failure.value.output


def test_plans_for_replicas_that_were_not_launched():
    b = sluice.Builder()
    b.output("y", sluice.all_reduce(b.input("x", sluice.f32[1024])))
    report = sluice.plan_memory(b.build(), replicas=4)
    assert (report.collectives, report.sent_bytes) == (1, 6144)
    assert "by each of 4 replicas" in repr(report)
    with pytest.raises(ValueError, match="mpirun -n 4"):
        sluice.Session(b.build(), replicas=4)


def test_a_refused_argument_on_one_keeps_them_in_step():
    script = """
import sluice
b = sluice.Builder()
b.output("y", sluice.all_reduce(b.input("x", sluice.i32[()])))
session = sluice.Session(b.build(), threads=1)
try:
    session.run({"x": object() if sluice.join_replicas().index else 1})
except (TypeError, ValueError):
    print(session.run({"x": 5})["y"], end="")
"""
    assert launch(2, "-c", script) == "1010"


def test_a_replica_that_never_joins_is_an_error():
    script = "import os, sluice; int(os.environ['PMI_RANK']) or sluice.join_replicas(1)"
    with pytest.raises(subprocess.CalledProcessError) as failure:
        launch(2, "-c", script)
    assert "did not join within 1s" in failure.value.output
