"""Inside the script's processes: replace a link in the workspace before it is written through.

Checkpoints are the very files that are too large to copy, and their folder is often a link.
"""

import _thread
import contextlib
import itertools
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

from ..._patching.hooks import ImportHooks
from ..._patching.patches import wrap

_WIDEST_FOLDER = 10_000
_LARGEST_COPY = 1 << 30  # np.memmap opens for writing by default, however large the data.
# Audit events that change a folder's entries, and how many of their arguments are such entries.
_ENTRY_EVENTS = {"os.remove": 1, "os.rmdir": 1, "os.mkdir": 1, "os.rename": 2}
# These open their file in native code, which raises no event. It is their second argument.
_SAVERS = (
    ("torch", "save", "f"),
    ("safetensors.torch", "save_file", "filename"),
    ("safetensors.numpy", "save_file", "filename"),
)


def _replace_folder(link: str) -> None:
    """By a real one, which holds a link to each entry."""
    original, folder = os.path.realpath(link), f"{link}.{os.getpid()}.detached"
    with os.scandir(original) as entries:
        names = [entry.name for entry in itertools.islice(entries, _WIDEST_FOLDER + 1)]
    if len(names) > _WIDEST_FOLDER:
        raise OSError("too many entries to link")
    os.mkdir(folder)
    for name in names:
        os.symlink(os.path.join(original, name), os.path.join(folder, name))
    os.unlink(link)
    os.rename(folder, link)


def _replace_file(link: str, *, keep_content: bool) -> None:
    copy = f"{link}.{os.getpid()}.detached"
    if keep_content and os.path.getsize(link) > _LARGEST_COPY:
        raise OSError("too large to copy")
    if keep_content:
        shutil.copyfile(link, copy)
    else:
        open(copy, "wb").close()
    shutil.copymode(link, copy)
    os.replace(copy, link)


class Detacher:
    def __init__(self, root: str, lock: int) -> None:
        self._root, self._lock = os.path.join(root, ""), lock
        self._left_linked: set[str] = set()
        self._among_threads = _thread.RLock()

    def attach(self, hooks: ImportHooks) -> None:
        sys.addaudithook(self._audit)
        for module, name, keyword in _SAVERS:
            hooks.after(module, self._watching_saver(name, keyword))

    def _watching_saver(self, name: str, keyword: str) -> Callable[[Any], object]:
        def save(original: Any, *args: Any, **kwargs: Any) -> Any:
            self._detach(args[1] if len(args) > 1 else kwargs.get(keyword), keep_content=False)
            return original(*args, **kwargs)

        return lambda module: wrap(module, name, save)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._detach(arguments[0], keep_content=not arguments[2] & os.O_TRUNC)
        elif event in _ENTRY_EVENTS:
            for path in arguments[: _ENTRY_EVENTS[event]]:
                self._detach(path, only_parents=True)
        elif event in ("shutil.rmtree", "os.truncate", "os.chdir"):
            self._detach(arguments[0])

    def _detach(
        self, target: Any, *, keep_content: bool = True, only_parents: bool = False
    ) -> None:
        # No path at all, or one that the script's own call will complain of.
        with contextlib.suppress(TypeError, ValueError, OSError):
            path = os.path.abspath(os.fsdecode(target))
            if not path.startswith(self._root):
                return
            parts = path.removeprefix(self._root).split(os.sep)
            for count in range(1, len(parts) + (not only_parents)):
                step = os.path.join(self._root, *parts[:count])
                # Whatever lies beyond a link that stays is the user's own, and is not ours to move.
                if os.path.islink(step) and not self._replace(step, keep_content):
                    return

    def _replace(self, link: str, keep_content: bool) -> bool:
        if sys.platform == "win32" or link in self._left_linked:  # Windows has no lockf.
            return False
        with self._among_threads:
            os.lockf(self._lock, os.F_LOCK, 0)
            try:
                if os.path.islink(link) and os.path.isdir(link):
                    _replace_folder(link)
                elif os.path.islink(link) and os.path.isfile(link):
                    _replace_file(link, keep_content=keep_content)
            except OSError:
                self._left_linked.add(link)
            finally:
                os.lockf(self._lock, os.F_ULOCK, 0)
        return not os.path.islink(link)
