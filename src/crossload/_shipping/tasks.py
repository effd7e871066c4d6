"""A second try for what multiprocessing could not pickle, such as a lambda handed to a pool."""

import sys
from typing import Any

from . import origins, paths
from .pickler import MessagePickler
from .registry import Reduction

_at_pool_start: dict[str, Any] = {}


def note_globals() -> None:
    main = origins.namespace_of(sys.modules.get("__main__"))
    _at_pool_start.clear()
    _at_pool_start.update(
        (name, value) for name, value in list(main.items()) if paths.is_light(value)
    )


class _TaskPickler(MessagePickler):
    is_whole = True

    def is_news(self, name: str, value: Any) -> bool:
        """One that the workers had from the start is theirs: an initializer may have set it."""
        is_new = _at_pool_start.get(name, _at_pool_start) is not value
        return is_new and (paths.is_light(value) or origins.is_module(value))

    def leave_behind(self, value: Any, reason: str) -> Reduction:
        self.is_whole = False
        return super().leave_behind(value, reason)


def dumps(value: Any) -> bytes | None:
    """None unless all of it can be carried: the caller is waiting for stock's error."""
    pickler = _TaskPickler()
    data = pickler.dumps(value)
    return data if pickler.is_whole else None
