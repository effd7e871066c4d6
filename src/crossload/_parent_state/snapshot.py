"""The bindings in a set of modules and classes at one moment, which can be put back."""

import sys
from collections.abc import Iterable
from typing import Any

from .._inspection import origins
from .._patching.binding import bind
from .._pickling import lazy

_ABSENT = object()


def holders_in(modules: Iterable[str]) -> list[Any]:
    """The namespaces of these modules, and the classes that they define."""
    found: list[Any] = []
    for name in modules:
        namespace = origins.namespace_of(sys.modules.get(name))
        classes = (v for v in list(namespace.values()) if issubclass(type(v), type))
        found += [namespace, *(cls for cls in classes if vars(cls).get("__module__") == name)]
    return found


def _names(holder: Any) -> Any:
    return lazy.present(holder) if isinstance(holder, dict) else vars(holder)


class Snapshot:
    def __init__(self, holders: Iterable[Any]) -> None:
        self._saved = [(holder, dict(_names(holder))) for holder in holders]
        self._waiting = {id(holder): set(lazy.waiting_in(holder)) for holder, _ in self._saved}

    def restore(self) -> None:
        for holder, saved in self._saved:
            names = _names(holder)
            for name in names.keys() - saved.keys() - self._waiting.get(id(holder), set()):
                holder.pop(name) if isinstance(holder, dict) else type.__delattr__(holder, name)
            for name, value in saved.items():
                if names.get(name, _ABSENT) is not value:
                    bind(holder, name, value)
