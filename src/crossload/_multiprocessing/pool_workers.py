"""Inside a worker of a `Pool` or a `ProcessPoolExecutor`: results and errors always get back."""

import contextlib
import functools
import multiprocessing.pool
import os
import signal
import sys
import traceback
from typing import Any

from .._errors import CarryError
from .._patching.installation import installation
from .._pickling import standins
from .._pickling.receiving import receiving
from .._processes import methods, output, progress
from . import second_try, task_pickling

POOL, EXECUTOR, MANAGER = "pool", "executor", "manager"
_ROLES = {
    "pool.worker": POOL,
    "multiprocessing.pool.clean_worker": POOL,
    "futures.process._process_worker": EXECUTOR,
    "managers.BaseManager._run_server": MANAGER,
}


def role_of(process: Any) -> str | None:
    target = getattr(process, "_target", None)
    package, _, module = str(getattr(target, "__module__", "")).partition(".")
    if package not in ("multiprocessing", "multiprocess", "concurrent", "torch"):
        return None
    return _ROLES.get(f"{module}.{getattr(target, '__qualname__', '')}")


def roots_of(process: Any) -> dict[str, Any]:
    return {
        "args": process._args,
        "kwargs": process._kwargs,
        "process": process,
        **methods.all_user_code(),
    }


class _Wrapper:
    def __init__(self, queue: Any, notes: memoryview) -> None:
        self._queue, self._notes = queue, notes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)


class _Tasks(_Wrapper):
    """Notes which task is running, so that the pool can fail it if this process dies."""

    def get(self) -> Any:
        queue, notes = self._queue, self._notes
        with queue._rlock:
            notes[progress.ACTIVITY] = progress.READING
            data = queue._reader.recv_bytes()
            notes[progress.ACTIVITY] = progress.WAITING
        task = _pickler_of(queue).loads(data)
        if task is not None:
            notes[progress.WORKER], notes[progress.TASK] = task[:2]
            notes[progress.ACTIVITY] = progress.WORKING
        return task


class _Interruptible(_Wrapper):
    """Ctrl-C unwinds the running task, as in stock. Then the worker leaves without a word."""

    _is_waiting = _was_interrupted = False

    def interrupt(self, *_: Any) -> None:
        if self._is_waiting:
            os._exit(1)
        self._was_interrupted = True
        raise KeyboardInterrupt

    def get(self, block: bool = True) -> Any:
        if self._was_interrupted:
            output.flush()
            os._exit(1)
        self._is_waiting = True
        try:
            return self._queue.get(block)
        finally:
            self._is_waiting = False


class _Results(_Wrapper):
    """Results are pickled as in stock. What that refuses is carried, unless that is expected."""

    misuse: CarryError | None = None

    def __init__(self, queue: Any, notes: memoryview, *, expects_breaking: bool) -> None:
        super().__init__(queue, notes)
        self._pickler: Any = task_pickling.result_pickler(_pickler_of(queue))
        self._pickler.repairs_exceptions = not expects_breaking

    def note_misuse(self, error: CarryError) -> None:
        self.misuse = error

    def put(self, result: Any) -> None:
        if misuse := self.misuse or _refused_standin(result):  # The task may have swallowed it.
            result, self.misuse = _failed(result, misuse), None
        try:
            data = self._pickler.dumps(result)
        except Exception as error:
            if (carried := task_pickling.dumps(result)) is None:
                raise
            refusal = self._pickler.dumps(_failed(result, _as_stock_raises(error, result)))
            data = second_try.either(carried, bytes(refusal))
        with self._queue._wlock or contextlib.nullcontext():
            self._notes[progress.ACTIVITY] = progress.WAITING
            self._queue._writer.send_bytes(data)


def _pickler_of(queue: Any) -> Any:
    package = (
        "multiprocess" if type(queue).__module__.startswith("multiprocess.") else "multiprocessing"
    )
    return sys.modules[f"{package}.reduction"].ForkingPickler


def _refused_standin(result: Any) -> CarryError | None:
    outcome = result[2][1] if type(result) is tuple else getattr(result, "exception", None)
    error = vars(outcome).get("exc") if type(outcome).__name__.endswith("WithTraceback") else None
    return error and standins.refused_in(error)


def _as_stock_raises(error: Exception, result: Any) -> Exception:
    if type(result) is not tuple:
        return error
    return multiprocessing.pool.MaybeEncodingError(error, result[2][1])  # type: ignore[attr-defined]


def _failed(result: Any, error: Exception) -> Any:
    if type(result) is tuple:
        return (*result[:2], (False, error))
    if hasattr(result, "exception"):
        result.result, result.exception = None, error
    return result


def equip(process: Any, notes: memoryview) -> None:
    """Called in the child, just before the process runs."""
    role = role_of(process)
    if role is None:
        return
    # One traceback is enough. A pool ends its workers on the way out; an executor waits for them.
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_default and role != EXECUTOR:
        signal.signal(signal.SIGINT, lambda *_: None)
    if role != MANAGER:
        installation.load_recipes()
        inbox, results, *rest = process._args
        expects_breaking = role == EXECUTOR and getattr(process, "_expects_breaking", False)
        results = _Results(results, notes, expects_breaking=expects_breaking)
        receiving.on_use = results.note_misuse
        if role == POOL:
            inbox = _Tasks(inbox, notes)
            if rest[0] is not None:
                rest[0] = functools.partial(_initialize, rest[0], inbox, results)
        elif is_default:
            inbox = _Interruptible(inbox, notes)
            signal.signal(signal.SIGINT, inbox.interrupt)
        process._args = (inbox, results, *rest)


def _initialize(initializer: Any, inbox: _Tasks, results: _Results, *arguments: Any) -> None:
    with contextlib.suppress(CarryError):
        initializer(*arguments)
    if results.misuse is not None:
        _fail_every_task(inbox, results, results.misuse)
        sys.exit()


def _fail_every_task(inbox: Any, results: Any, error: CarryError) -> None:
    """A pool would restart a worker that exits, for ever. So it stays, and fails each task."""
    for job, part, *_ in iter(inbox.get, None):
        results.put((job, part, (False, error)))


def fail_to_start(queues: Any, error: CarryError) -> None:
    error = CarryError(f"an object that the process holds {error}")
    if queues:
        _fail_every_task(queues[0], queues[1], error)
    else:
        traceback.print_exception(error)
