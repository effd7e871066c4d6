"""A second try for what multiprocessing could not pickle, such as a lambda handed to a pool."""

from typing import Any

from . import origins, paths
from .pickler import MessagePickler
from .registry import Reduction


class _TaskPickler(MessagePickler):
    is_whole = True

    def is_news(self, value: Any) -> bool:
        return paths.is_light(value) or origins.is_module(value)

    def leave_behind(self, value: Any, reason: str) -> Reduction:
        self.is_whole = False
        return super().leave_behind(value, reason)


def dumps(value: Any) -> bytes | None:
    """None unless all of it can be carried: the caller is waiting for stock's error."""
    pickler = _TaskPickler()
    data = pickler.dumps(value)
    return data if pickler.is_whole else None
