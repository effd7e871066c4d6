"""Modules that teach the lower layers about one library, loaded once that library is in use.

`_install` fills the table with names, so the lower layers never import the upper ones.
"""

import importlib
import sys

_waiting: dict[str, list[str]] = {}


def offer(library: str, module: str) -> None:
    _waiting.setdefault(library, []).append(module)


def load() -> None:
    for library in list(_waiting):
        spec = getattr(sys.modules.get(library), "__spec__", None)
        if spec is not None and not getattr(spec, "_initializing", False):
            for module in _waiting.pop(library, ()):
                importlib.import_module(module)
