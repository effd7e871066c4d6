"""The task of a pool worker that died. Stock never answers it, and a script may count on a timeout.

So it fails only once someone waits for it with no timeout, which in stock would be for ever.
"""

import contextlib
import pickle
import threading
import weakref
from types import ModuleType
from typing import Any

from .. import _patches
from .._errors import WorkerDiedError
from .._notices import announce

_lock = threading.Lock()
_awaited: dict[int, int] = {}  # By job: how many threads wait for it with no timeout.
_lost: dict[int, list[tuple[Any, ...]]] = {}
is_watching_waits = False


def _fail(results: Any, job: int, part: int, error: WorkerDiedError) -> None:
    if results._wlock is None or results._wlock.acquire(timeout=5):
        try:
            results._writer.send_bytes(pickle.dumps((job, part, (False, error))))
        finally:
            if results._wlock is not None:
                results._wlock.release()


class Casualty:
    def __init__(self, process: Any, box: Any) -> None:
        self._tasks, self._results = map(weakref.ref, process._args[:2])
        self._box, self._name = box, process.name

    def report(self, pid: int, code: int) -> None:
        from . import blackbox, diagnosis

        job, part, _, activity = self._box.progress()
        inbox, results = self._tasks(), self._results()
        if inbox and activity == blackbox.READING:
            inbox._rlock.release()
        if not results or activity != blackbox.WORKING:
            return
        who = f"{self._name} (pid {pid})"
        error = diagnosis.death(who, code, "running a task", self._box.new_stacks(), "")
        with _lock:
            is_awaited = job in _awaited or not is_watching_waits
            if not is_awaited:
                _lost.setdefault(job, []).append((self._results, part, error))
        if is_awaited:
            _fail(results, job, part, error)
        else:
            announce(f"lost {pid}", f"{str(error).splitlines()[0]} That task will have no result")


@contextlib.contextmanager
def _waiting_for(jobs: list[int]) -> Any:
    with _lock:
        _awaited.update({job: _awaited.get(job, 0) + 1 for job in jobs})
        lost: list[Any] = [(job, *entry) for job in jobs for entry in _lost.pop(job, ())]
    try:
        for job, reference, part, error in lost:
            if (results := reference()) is not None:
                _fail(results, job, part, error)
        yield
    finally:
        with _lock:
            for job in jobs:
                _awaited[job] -= 1
                if not _awaited[job]:
                    del _awaited[job]


def _wait(original: Any, result: Any, timeout: float | None = None) -> Any:
    if timeout is not None or getattr(result, "_items", None):
        return original(result, timeout)
    with _waiting_for([result._job]):
        return original(result, timeout)


def _join(original: Any, pool: Any) -> None:
    with _waiting_for(list(pool._cache)):
        original(pool)


def join_pool(module: ModuleType) -> None:
    global is_watching_waits
    is_watching_waits = True
    _patches.wrap(module.ApplyResult, "wait", _wait, parameters=["timeout"])
    for name in ("next", "__next__"):
        _patches.wrap(module.IMapIterator, name, _wait, parameters=["timeout"])
    _patches.wrap(module.Pool, "join", _join)
