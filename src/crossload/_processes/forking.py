"""Fork, with repairs for what a forked child inherits broken."""

import contextlib
import functools
import gc
import io
import os
import stat
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _os
from .._inspection import sources
from .._machine import budget, cgroups, thread_pools
from .._notices import announce
from .._pickling.reducers import files, runtime

_OPENMP_SOFT_PAUSE = 1
_NOT_DATA = ("/memfd:", "/dev/shm/torch_", "/dev/shm/pym-", "/proc/", "/sys/")


class _OpenFile(NamedTuple):
    path: str
    flags: int
    position: int
    is_being_extended: bool


def _files_being_read() -> dict[int, _OpenFile]:
    """Files that are only written must go on sharing their offset, and locked ones their lock."""
    import fcntl

    found, outputs = {}, _standard_streams()
    for fd in _os.descriptors():
        with contextlib.suppress(OSError):
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode) or not status.st_size:
                continue
            flags, path = fcntl.fcntl(fd, fcntl.F_GETFL), _os.path_of(fd)
            if path is None or path.startswith(_NOT_DATA) or flags & (os.O_WRONLY | os.O_APPEND):
                continue
            is_locked = "FLOCK" in cgroups.read_text(f"/proc/self/fdinfo/{fd}")
            if not is_locked and not any(os.path.samestat(status, own) for own in outputs):
                is_being_extended = bool(flags & os.O_RDWR) and files.is_at_end(fd)
                found[fd] = _OpenFile(path, flags, os.lseek(fd, 0, os.SEEK_CUR), is_being_extended)
    return found


def _standard_streams() -> list[os.stat_result]:
    found = []
    for fd in (1, 2):
        with contextlib.suppress(OSError):
            found.append(os.fstat(fd))
    return found


@functools.lru_cache(maxsize=1)
def _file_objects(opened: tuple[tuple[int, str], ...]) -> list[tuple[Any, bool]]:
    """Weak references to the objects of these descriptors, and whether each has a buffer."""
    kinds = (io.FileIO, io.BufferedReader, io.BufferedRandom)
    found = [value for value in gc.get_objects() if type(value) in kinds] if opened else []
    buffered = {
        id(raw) for file in found if type(file) is not io.FileIO for raw in gc.get_referents(file)
    }
    return [(weakref.ref(raw), id(raw) in buffered) for raw in found if type(raw) is io.FileIO]


def _read_on_purpose(opened: dict[int, _OpenFile]) -> dict[int, io.FileIO]:
    """Files whose shared offset may be meant: logs, and those read with no buffer, in turns."""
    users = tuple((fd, f.path) for fd, f in opened.items() if not sources.is_library_file(f.path))
    objects = _file_objects(users)
    if any(reference() is None for reference, _ in objects):
        _file_objects.cache_clear()
        objects = _file_objects(users)
    return {
        raw.fileno(): raw
        for reference, is_buffered in objects
        if (raw := reference()) and not raw.closed and raw.fileno() in opened
        if not is_buffered or opened[raw.fileno()].is_being_extended
    }


@functools.lru_cache(maxsize=1)
def _gnu_openmp_libraries(module_count: int) -> list[Any]:
    import threadpoolctl

    found = threadpoolctl.ThreadpoolController().select(prefix="libgomp").lib_controllers
    return [controller.dynlib for controller in found]


def _stop_openmp_threads() -> bool:
    """A child would wait for ever for them. The parent starts new ones when it needs them."""
    with contextlib.suppress(OSError):
        if len(os.listdir("/proc/self/task")) == 1:
            return True
    libraries = _gnu_openmp_libraries(len(sys.modules))
    pauses = [getattr(library, "omp_pause_resource_all", None) for library in libraries]
    outcomes = [pause(_OPENMP_SOFT_PAUSE) if pause else None for pause in pauses]
    return set(outcomes) <= {0}


def _thread_pool_executors() -> list[Any]:
    threads = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    references = (
        arguments[0] for thread in list(threads) if (arguments := getattr(thread, "_args", None))
    )
    return [executor for reference in references if (executor := reference()) is not None]


class Repairs:
    """Made in the parent just before forking, and applied in each child."""

    def __init__(
        self,
        threads: int | None,
        rewind: Callable[[], None] | None = None,
        *,
        share: dict[str, str] | None = None,
        own_offsets: bool = True,
    ) -> None:
        """A plain process gets no `own_offsets`: it may be handed a file in order to move it on."""
        self._rewind, self._share = rewind, share
        self._files = _files_being_read() if own_offsets else {}
        self._shared_until_seek = _read_on_purpose(self._files)
        self._executors = _thread_pool_executors()
        self._threads = threads if _stop_openmp_threads() else 1
        self._tokenizers_would_hang = "tokenizers" in sys.modules and os.environ.get(
            "TOKENIZERS_PARALLELISM", ""
        ).lower() not in ("", "0", "f", "false", "n", "no", "off")
        users = [path for path, *_ in self._files.values() if not sources.is_library_file(path)]
        if users:
            announce(
                "offsets",
                f"forked workers get their own position in open files, such as {users[0]}",
            )
        if self._tokenizers_would_hang:
            announce(
                "tokenizers",
                "forked workers tokenize on one thread despite TOKENIZERS_PARALLELISM, "
                "because the tokenizers' thread pool does not survive a fork",
            )

    def apply(self) -> None:
        if self._rewind:
            self._rewind()
        for fd, file in self._files.items():
            if raw := self._shared_until_seek.get(fd):
                files.share_until_seek(raw, file.path, file.flags)
            elif not file.is_being_extended:
                files.own_offset(fd, file.path, file.flags, file.position)
        for executor in self._executors:
            vars(executor).update(runtime.idle_executor_state())
        if self._executors:
            sys.modules["concurrent.futures.thread"]._threads_queues.clear()
        if self._tokenizers_would_hang:
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
        counts = [self._threads, budget.take_share(self._share) if self._share else None]
        if threads := min(filter(None, counts), default=None):
            thread_pools.apply(functools.partial(thread_pools.cap_worker_environment, threads))
            thread_pools.cap_loaded_pools(threads, after_fork=True)
