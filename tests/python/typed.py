"""Runs, and passes mypy --strict against the installed stubs."""

from typing import assert_type

import sluice
import sluice.onnxruntime as ort

b = sluice.Builder()
x = b.input("x", sluice.f32[2, 3])
with sluice.in_sequence():
    y = assert_type(sluice.sum(x * 2 + 1, 0), sluice.Tensor)
b.output("y", y)
session = sluice.Session(b.build(), memory_budget="1MiB")
assert_type(session.memory.arena_bytes, int)
assert session.run({"x": [[0, 1, 2], [3, 4, 5]]})["y"].tolist() == [8, 12, 16]
assert_type(ort.get_available_providers(), list[str])
