"""A worker that is forked to replace another must not see what the script has changed since.

Keeping everything as it was would take a spare process for each loader. So this keeps what a
training loop usually changes: plain values in the job's objects, the globals and the environment.
"""

import os
import sys
from collections.abc import Mapping
from typing import Any

from .._mirror import interpreter
from .._shipping import origins, paths

_MOST_OBJECTS = 200
_SHORT = 16


class PlainValues:
    def __init__(self, roots: Mapping[str, Any]) -> None:
        holders = [
            origins.namespace_of(sys.modules.get(name)) for name in interpreter.survey().users
        ]
        pending, seen = list(roots.values()), set()
        for value in pending:  # Grows as it goes, nearest first.
            kind = type(value)
            if (
                kind in paths.ATOMS
                or id(value) in seen
                or origins.is_module(value)
                or issubclass(kind, type)
            ):
                continue
            seen.add(id(value))
            own = value if kind is dict and len(value) <= _SHORT else paths.attributes(value)
            holders.append(own)
            pending += (
                value if kind in (list, tuple) and len(value) <= _SHORT else list(own.values())
            )
            if len(seen) == _MOST_OBJECTS:
                break
        self._saved = [
            (holder, plain)
            for holder in holders
            if (plain := {k: v for k, v in list(holder.items()) if type(v) in paths.ATOMS})
        ]
        self._environment = dict(os.environ)

    def restore(self) -> None:
        for holder, plain in self._saved:
            holder.update(plain)
        interpreter.set_environment(self._environment)
