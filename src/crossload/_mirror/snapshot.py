"""The bindings in a set of modules and classes at one moment, which can be put back."""

import sys
from collections.abc import Iterable
from typing import Any

from .._shipping import loading, origins
from .._shipping.callables import CachedFunction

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
    return holder if isinstance(holder, dict) else vars(holder)


class Snapshot:
    def __init__(self, holders: Iterable[Any]) -> None:
        self._saved = [(holder, dict(_names(holder))) for holder in holders]

    def restore(self) -> None:
        for holder, saved in self._saved:
            names = _names(holder)
            for name in names.keys() - saved.keys():
                holder.pop(name) if names is holder else type.__delattr__(holder, name)
            for name, value in saved.items():
                if names.get(name, _ABSENT) is not value:
                    loading.bind(holder, name, value)

    def clear_caches(self) -> None:
        for _, saved in self._saved:
            for value in saved.values():
                if type(value) is CachedFunction:
                    value.cache_clear()
