"""Builds, imports and runs tensor programs within the memory that you name.

>>> import sluice
>>> b = sluice.Builder()
>>> b.output("y", b.input("x", sluice.f32[3]) * 2 + 1)
>>> sluice.Session(b.build()).run({"x": [1, 2, 3]})["y"]
array([3., 5., 7.], dtype=float32)
"""

from ._core import *  # noqa: F403
from ._page import Page as Page
from ._page import view as view
from ._scopes import in_context as in_context
from ._scopes import in_sequence as in_sequence
from ._scopes import name_scope as name_scope
from ._torch import from_torch as from_torch
from ._torch import to_torch as to_torch
