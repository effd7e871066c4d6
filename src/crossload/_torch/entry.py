"""Where crossload enters a DataLoader: its iterator asks for `multiprocessing_context`.

Only an iterator that is being made is given crossload's. Everyone else who asks gets what the
script set, so nothing of crossload's is copied into another loader, a checkpoint or a signature.
"""

import _thread
import weakref
from typing import Any

from .._patching.installation import installation
from .._patching.patches import Scope


class Pid(int):
    """torch's SIGCHLD handler would end the run before a killed worker could be replaced."""


def set_worker_pids(original: Any, key: int, pids: tuple[int, ...]) -> None:
    original(key, tuple(pid for pid in pids if type(pid) is not Pid))


def _is_served(loader: Any, context: Any) -> bool:
    if getattr(context, "_uses_crossload", False):
        return True
    is_wanted = Scope.INSTALLED in installation.scopes or getattr(loader, "_uses_crossload", False)
    return is_wanted and (context is None or type(context).__module__ == "multiprocessing.context")


class Starts:
    """Iterators that are being made: from their base class's `__init__` to their first queue."""

    def __init__(self) -> None:
        self._iterators: dict[tuple[int, int], weakref.ref[Any]] = {}  # By thread and loader.

    def note(self, original: Any, iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        original(iterator, loader, *args, **kwargs)
        if loader.num_workers:
            key = (_thread.get_ident(), id(loader))
            self._iterators[key] = weakref.ref(iterator, lambda _: self._iterators.pop(key, None))

    def finish(self, loader: Any) -> None:
        self._iterators.pop((_thread.get_ident(), id(loader)), None)

    def intercept(self, stock: property) -> property:
        def multiprocessing_context(loader: Any) -> Any:
            chosen = stock.__get__(loader)
            reference = self._iterators.get((_thread.get_ident(), id(loader)))
            iterator = reference and reference()
            if iterator is None or not _is_served(loader, chosen):
                return chosen
            from . import loader as loaders

            return loaders.context_for(loader, iterator, chosen)

        return stock.getter(multiprocessing_context)


starts = Starts()
