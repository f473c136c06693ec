"""Scopes, which mark the ops that this thread creates. Each is a decorator too."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal

from ._core import _Scope


@contextmanager
def in_sequence(mode: bool | Literal["pass"] = True) -> Iterator[None]:
    """Has ops run in the order in which they are created.

    With False they are free among themselves, between the ordered ops on either
    side. With "pass" they get no constraint, and the chain continues across them.
    """
    if not isinstance(mode, bool) and mode != "pass":
        raise TypeError(f'the mode must be True, False or "pass", not {mode!r}')
    with closing(_Scope.sequence([True, False, "pass"].index(mode))):
        yield


@contextmanager
def in_context(
    context: Literal["load-weights", "normal", "store-weights"],
) -> Iterator[None]:
    """Sets when the main graph's ops run."""
    with closing(_Scope.context(context)):
        yield


@contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Prefixes the names of ops in listings and messages."""
    with closing(_Scope.name(name)):
        yield
