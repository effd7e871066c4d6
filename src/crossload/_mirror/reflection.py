"""A fresh worker's side of the mirror: take on the parent's state, and shed it after each job."""

import builtins
import functools
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any

from .._hooks import ImportHooks
from .._shipping import classes, loading, origins, parcel, remote
from . import adapters, interpreter, packing, snapshot
from .interpreter import Outline
from .libraries import LibraryMirror
from .logs import LogMirror


def _fetch_global(module: str, name: str) -> Any:
    namespace = origins.namespace_of(sys.modules[module])
    if not name.startswith("__") and remote.parent is not None:
        remote.parent.ask(packing.pack_global, module, name)
    if name not in namespace:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return namespace[name]


class Reflection:
    def __init__(self) -> None:
        self._sources = interpreter.RememberedSources()
        self._libraries = LibraryMirror()
        self._logs = LogMirror()
        self._hooks = ImportHooks()
        self._shells: dict[str, dict[str, Any]] = {}
        self._pristine: dict[str, snapshot.Snapshot] = {}
        self._loadings: list[loading.Loading] = []
        self._frozen_modules = 0
        sys.meta_path.insert(0, self._sources)

    def prepare(self, outline: Outline) -> None:
        interpreter.adopt(outline)
        self._sources.learn(outline.sources)
        for name, attributes in outline.shells.items():
            # A module that some import makes on the side needs no shell in its way.
            if name in origins.by_value or "__file__" in attributes or name not in sys.modules:
                self._make_shell(name, attributes)
        self.import_modules(outline.imports)

    def _make_shell(self, name: str, attributes: dict[str, Any]) -> None:
        if name == "__mp_main__":
            sys.modules[name] = sys.modules["__main__"]
            return
        self._shells[name] = attributes
        origins.by_value.add(name)
        sys.modules.setdefault(name, types.ModuleType(name))
        self._empty_shell(name)

    def _empty_shell(self, name: str) -> None:
        namespace = origins.namespace_of(sys.modules.get(name))
        namespace.clear()
        namespace.update(self._shells[name], __builtins__=builtins, __spec__=None, __loader__=None)
        namespace["__getattr__"] = functools.partial(_fetch_global, name)

    def import_modules(self, names: list[str]) -> None:
        for name in interpreter.import_all(names):
            if name in self._sources.names:  # It worked in the parent, so take it from there.
                self._make_shell(name, {"__name__": name})
        for name in self._sources.names - self._pristine.keys() - self._shells.keys():
            if name in sys.modules:
                self._pristine[name] = snapshot.Snapshot(snapshot.holders_in([name]))

    def settle(self, tables: dict[str, bytes], *, reusable: bool) -> None:
        """The last step before the user's objects arrive."""
        self._libraries.learn(tables)
        if reusable:
            self._libraries.look_at_new_modules()
        if len(sys.modules) > self._frozen_modules + 50:
            # Collecting after each job must not walk the millions of objects that imports made.
            self._frozen_modules = len(sys.modules)
            gc.freeze()
        gc.enable()

    def load(self, label: parcel.Label, handles: list[int], *, late: bool = False) -> Iterator[Any]:
        into = loading.Loading(handles, [])
        into.only_missing = late
        self._loadings.append(into)
        state = None
        for value in parcel.unpack(label, into):
            if type(value) is packing.State:
                state = value
            else:
                yield value
        if state is not None:
            self._apply(state)

    def _apply(self, state: packing.State) -> None:
        self._libraries.patch(state.patches)
        for name, (module, value) in state.adapters.items():
            self._hooks.after(
                module, functools.partial(adapters.write, adapters.carried, name, value)
            )
        self._logs.apply(state.logs)
        for logger in state.logs.loggers:
            if logger.filters is None:  # Importing a library would set its level again.
                package = logger.name.partition(".")[0]
                self._hooks.after(package, lambda _, logger=logger: self._logs.configure(logger))  # type: ignore[misc]
            else:
                self._logs.configure(logger)

    def release(self) -> None:
        """Drop the job's objects, which closes what was reopened for them."""
        self._hooks.clear()
        self._logs.reset()
        while self._loadings:
            self._loadings.pop().close()
        for name in self._shells:
            self._empty_shell(name)

    def reset(self) -> bool:
        """Become as new. False if that cannot be done, and the worker should retire."""
        clean = self._libraries.reset()
        self.release()
        for name in interpreter.survey().imported:
            if name not in self._pristine and "__file__" in origins.namespace_of(sys.modules[name]):
                del sys.modules[name]  # The job imported it, and the next one will again.
        for pristine in self._pristine.values():
            pristine.restore()
            pristine.clear_caches()
        classes.forget_received()
        gc.collect()
        return clean
