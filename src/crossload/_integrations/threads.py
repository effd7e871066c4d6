"""joblib's workers and `ThreadPoolExecutor`'s threads, where tasks are short."""

from types import ModuleType
from typing import Any

from .. import _patches
from .._hooks import ImportHooks
from .._host import budget
from .._notices import announce

_JOBLIB_OVERHEAD = 5  # loky's manager and feeder threads, and two resource trackers.
_SMALL_THREAD_POOL = 2


def _effective_jobs(tasks_each: int, original: Any, backend: Any, n_jobs: Any) -> int:
    wanted = original(backend, n_jobs)
    if wanted <= 1:
        return wanted
    # Asked several times for one run, during which its own workers use up what was spare.
    if wanted not in _granted:
        room = budget.current().processes(wanted, tasks_each=tasks_each, overhead=_JOBLIB_OVERHEAD)
        _granted[wanted] = _granted[max(room.amount, 1)] = max(room.amount, 1)
        if room.amount < wanted:
            announce(
                "joblib",
                f"joblib runs {_granted[wanted]} jobs at once, not {wanted}, to fit {room.source}",
            )
    return _granted[wanted]


_granted: dict[int, int] = {}


def _join_joblib(backends: ModuleType) -> None:
    for name, tasks_each in (("LokyBackend", 3), ("PoolManagerMixin", 2)):
        _patches.wrap(
            getattr(backends, name, backends),
            "effective_n_jobs",
            lambda original, backend, n_jobs, each=tasks_each: _effective_jobs(
                each, original, backend, n_jobs
            ),
        )


def _add_thread(original: Any, executor: Any) -> None:
    """An executor needs only one thread to finish, so it grows only while there is room."""
    count = len(executor._threads)
    if _SMALL_THREAD_POOL <= count < executor._max_workers and not executor._idle_semaphore._value:
        room = budget.current().processes(1, overhead=count)
        if not room.amount:
            announce(
                "thread pool",
                f"a thread pool of {executor._max_workers} gets {count} threads, "
                f"to fit {room.source}",
            )
            executor._max_workers = count
    original(executor)


def _join_executor(module: ModuleType) -> None:
    if budget.current().is_short_of_tasks:
        _patches.wrap(module.ThreadPoolExecutor, "_adjust_thread_count", _add_thread)


def join(hooks: ImportHooks) -> None:
    hooks.after("joblib._parallel_backends", _join_joblib)
    hooks.after("concurrent.futures.thread", _join_executor)
