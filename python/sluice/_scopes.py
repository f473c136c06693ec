"""Scopes, which mark the ops that this thread creates. Each is a decorator too."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from ._core import _Scope


class OpenScopes(threading.local):
    def __init__(self) -> None:
        self.has_ended: dict[_Scope, bool] = {}  # The innermost comes last.


OPEN = OpenScopes()


@contextmanager
def opened(scope: _Scope) -> Iterator[None]:
    """Generators may end scopes in any order, but they must close in reverse."""
    has_ended = OPEN.has_ended
    has_ended[scope] = False
    try:
        yield
    finally:
        has_ended[scope] = True
        while has_ended is OPEN.has_ended and next(reversed(has_ended.values()), False):
            has_ended.popitem()[0].close()


@contextmanager
def in_sequence(mode: bool | Literal["pass"] = True) -> Iterator[None]:
    """Has ops run in the order in which they are created.

    With False they are free among themselves, between the ordered ops on either
    side. With "pass" they get no constraint, and the chain continues across them.
    """
    if not isinstance(mode, bool) and mode != "pass":
        raise TypeError(f'the mode must be True, False or "pass", not {mode!r}')
    with opened(_Scope.sequence([True, False, "pass"].index(mode))):
        yield


@contextmanager
def in_context(
    context: Literal["load-weights", "normal", "store-weights"],
) -> Iterator[None]:
    """Sets when the main graph's ops run."""
    with opened(_Scope.context(context)):
        yield


@contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Prefixes the names of ops in listings and messages."""
    with opened(_Scope.name(name)):
        yield
