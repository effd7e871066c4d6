"""What crossload has changed in this process. A forked child inherits it, and keeps it."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Mapping

from .._notices import announce
from .hooks import ImportHooks
from .patches import Patch, Scope


class Installation:
    def __init__(self) -> None:
        self.hooks = ImportHooks()
        self.table: list[Patch] = []
        self.scopes: set[Scope] = set()
        self._states: dict[Patch, str] = {}
        self._undo = contextlib.ExitStack()
        self._last_actions: set[Callable[[], object]] = set()
        self._recipes: dict[str, list[str]] = {}  # By library: modules that have not been loaded.

    def engage(self, scope: Scope) -> bool:
        """Apply this scope's patches, each once its library is imported. False if it has been."""
        if scope in self.scopes:
            return False
        self.scopes.add(scope)
        for patch in self.table:
            if patch.scope is scope:
                self.hooks.after(patch.module, functools.partial(self._apply, patch))
        return True

    def _apply(self, patch: Patch, _: object) -> None:
        if not patch.when():
            self._states[patch] = "not needed"
        elif problem := patch.probe():
            self._states[patch] = "not needed" if patch.is_optional else f"skipped: {problem}"
            if not patch.is_optional:
                announce_moved(patch.target.replace(":", "."))
        else:
            self._undo.callback(patch.apply())
            self._states[patch] = "applied"

    def state_of(self, patch: Patch) -> str:
        if patch in self._states:
            return self._states[patch]
        awaited = (
            f"the import of {patch.module}" if patch.scope in self.scopes else patch.scope.value
        )
        return f"waiting: for {awaited}"

    def on_uninstall(self, action: Callable[[], object]) -> None:
        self._last_actions.add(action)

    def undo(self) -> None:
        while self._last_actions:
            self._last_actions.pop()()
        self.hooks.clear()
        self.scopes.clear()
        self._states.clear()
        self._undo.close()

    def offer_recipes(self, modules: Mapping[str, Iterable[str]]) -> None:
        """By name, so that the lower layers never import the upper ones."""
        for library, names in modules.items():
            self._recipes.setdefault(library, []).extend(names)

    def load_recipes(self) -> None:
        """For the libraries that have been imported by now."""
        for library in list(self._recipes):
            spec = getattr(sys.modules.get(library), "__spec__", None)
            if spec is not None and not getattr(spec, "_initializing", False):
                for module in self._recipes.pop(library, ()):
                    importlib.import_module(f"crossload.{module}")


def announce_moved(name: str) -> None:
    announce(
        f"moved {name}",
        f"{name} is not as crossload expects in this version of its library, "
        "so it keeps its stock behaviour",
    )


installation = Installation()
