"""Start any `multiprocessing.Process`, and so any pool, executor or manager, crossload's way."""

import _thread
import atexit
import contextlib
import os
import pickle
import sys
import threading
import weakref
from typing import Any

from .. import _os
from .._inspection import handlers, script
from .._machine import budget, variables
from .._notices import announce
from .._parent_state import packing, reach
from .._processes import diagnosis, idle, methods, output, progress, requests
from .._processes.methods import Method
from .._processes.worker_process import WorkerProcess
from . import pool_start, pool_workers, task_pickling
from .lost_tasks import LostTask, lost_tasks
from .pool_start import PoolStart

_FORKS_RUN_ATEXIT = sys.version_info >= (3, 12, 4)  # As stock does, from this version on.
_STOCK_REFUSALS = (pickle.PicklingError, AttributeError, TypeError, RuntimeError)


def possible_tasks() -> dict[str, Any]:
    return reach.possible_tasks()[0]


def _start_of_pool(process: Any) -> PoolStart | None:
    has_tasks = pool_workers.role_of(process) in (pool_workers.POOL, pool_workers.EXECUTOR)
    return pool_start.of(process._args[0]) if has_tasks else None


def _share_for(process: Any) -> dict[str, str]:
    siblings = sys.modules[_base_of(process).__module__]._children
    return {} if _start_of_pool(process) else budget.share_for_child(len(siblings))


def start_for_stock(stock: Any, process: Any, package: str, name: str) -> Any:
    """In place of `stock`, which is the `Process._Popen` of the start method called `name`."""
    idle.refuse_at_top_level()
    if _start_of_pool(process):
        return start(process, Method.FRESH)
    if type(process)._start_method is None:
        is_asked_for = requests.is_default_asked_for(package)
    else:
        is_asked_for = requests.is_context_asked_for(name, package)
    method = methods.choose(name, is_asked_for=is_asked_for)
    # On Windows, stock has started the child by the time that pickling fails.
    if method.own_name and script.current() and sys.platform != "win32":
        try:
            with variables.passed_on(_share_for(process)):
                return stock(process)
        except _STOCK_REFUSALS as error:
            if handlers.is_expected(type(error)):
                raise
    return start(process, method)


def start(process: Any, method: Method) -> Any:
    """`method` is for a process whose pool has not decided on one."""
    role, of_pool = pool_workers.role_of(process), _start_of_pool(process)
    # Stock lets an ordinary process outlive its parent, and scripts rely on that.
    is_bound = role is not None or process.daemon
    threads = budget.current().threads_in_each(of_pool.size if of_pool else 1) if role else None
    if role is not None and not (of_pool and of_pool.started):
        task_pickling.pool_globals.note()
    if of_pool:
        method, of_pool.started = of_pool.method, of_pool.started + 1
        process._expects_breaking = of_pool.expects_breaking
    if method is Method.FORK:
        return _fork(process, is_bound, threads)
    return _FreshPopen(process, method, is_bound, threads)


class _PoolWorkersTask:
    """Which task a pool's worker is running, for when it dies."""

    def __init__(self, process: Any, progress_file: progress.ProgressFile) -> None:
        self._tasks, self._results = map(weakref.ref, process._args[:2])
        self._progress_file, self._name = progress_file, process.name

    def report(self, pid: int, code: int) -> None:
        job, part, _, activity = self._progress_file.progress()
        if activity == progress.READING and (inbox := self._tasks()):
            inbox._rlock.release()
        elif activity == progress.WORKING:
            who = f"{self._name} (pid {pid})"
            error = diagnosis.death(
                who, code, "running a task", self._progress_file.new_stacks(), ""
            )
            lost_tasks.add(LostTask(job, part, error, self._results))


class _Popen:
    """What `multiprocessing.Process` needs of the process that it started."""

    def __init__(
        self, child: _os.Child, process: Any, progress_file: progress.ProgressFile
    ) -> None:
        self._child, self.pid, self.sentinel = child, child.pid, child.sentinel
        self.returncode: int | None = None
        is_pool = pool_workers.role_of(process) == pool_workers.POOL
        self._unreported = [_PoolWorkersTask(process, progress_file)] if is_pool else []
        self._progress_file = progress_file

    def poll(self, flag: int = 0) -> int | None:
        if self.returncode is None and (code := self._child.poll()) is not None:
            self._ended(code)
            self.returncode = code
        return self.returncode

    def _ended(self, code: int) -> None:
        with contextlib.suppress(IndexError, OSError, ValueError):
            self._unreported.pop().report(self.pid, code)

    def wait(self, timeout: float | None = None) -> int | None:
        self._child.wait(timeout)
        return self.poll()

    def terminate(self) -> None:
        self._unreported.clear()
        self._child.terminate()

    def kill(self) -> None:
        self._unreported.clear()
        self._child.kill()

    def interrupt(self) -> None:
        self._child.interrupt()

    def close(self) -> None:
        self._child.close()
        self._progress_file.close()


def _fork(process: Any, is_bound: bool, threads: int | None) -> _Popen:
    assert sys.platform != "win32"
    from .._os import posix_process
    from .._processes.forking import Repairs

    share, is_plain = _share_for(process), pool_workers.role_of(process) is None
    repairs = Repairs(threads, share=share, own_offsets=not is_plain)
    progress_file, lifeline = progress.ProgressFile(), posix_process.Lifeline()
    sentinel, held_open = os.pipe()
    output.flush()
    try:
        pid = os.fork()
    except OSError as error:
        for fd in (sentinel, held_open, lifeline.child_end):
            os.close(fd)
        if limit := budget.current().tasks:
            advice = "start fewer at once, or use a Pool"
            error.strerror = f"{process.name} does not fit {limit.source}; {advice}"
        raise
    if pid:
        os.close(held_open)
        return _Popen(posix_process.Child(pid, lifeline, sentinel), process, progress_file)
    code = 1
    try:
        os.close(sentinel)
        if is_bound:
            posix_process.die_with_parent(lifeline.child_end)
        if pool_workers.role_of(process) == pool_workers.POOL:
            _os.report_stacks_to(progress_file.fd)
        repairs.apply()
        pool_workers.equip(process, progress.open_notes(progress_file.fd))
        if _FORKS_RUN_ATEXIT:
            atexit._clear()
        # Under a forkserver default, the class would skip renewing its locks and finalizers.
        process._after_fork = getattr(_base_of(process), "_after_fork", None)
        code = process._bootstrap(parent_sentinel=lifeline.child_end)
        if _FORKS_RUN_ATEXIT:
            sys.modules[_base_of(process).__module__.replace(".process", ".util")]._exit_function()
            atexit._run_exitfuncs()
    finally:
        os._exit(code)


def _base_of(process: Any) -> Any:
    """multiprocess has its own copy of every class."""
    return next(base for base in type(process).__mro__ if base.__name__ == "BaseProcess")


def _pack(process: Any, method: Method) -> packing.Packed:
    role, of_pool = pool_workers.role_of(process), _start_of_pool(process)
    packed = of_pool.packed if of_pool else None
    if packed is None:
        packed = packing.pack(
            process._args[:2] if role == pool_workers.POOL else None,
            process,
            is_own=method.own_name is not None,
            has_tasks=role in (pool_workers.POOL, pool_workers.EXECUTOR),
            has_signals=True,
        )
    if of_pool:
        of_pool.share(packed)
    return packed


class _FreshPopen(_Popen):
    def __init__(self, process: Any, method: Method, is_bound: bool, threads: int | None) -> None:
        if method is Method.FRESH:
            announce("fresh processes", "new processes get this one's state, as after a fork")
        self._worker = worker = idle.launch(method, threads, _share_for(process), sentinel=True)
        try:
            is_manager = pool_workers.role_of(process) == pool_workers.MANAGER
            worker.prepare(imports=not is_manager, bound=is_bound)
            packed = _pack(process, method)
            worker.assign(packed, {}, process.name, process._identity)
        except BaseException:
            worker.end()
            raise
        if not getattr(_start_of_pool(process), "packed", None):
            packed.parcels[0].close_attached()
        super().__init__(worker.child, process, worker.progress_file)
        self._is_served = _Service.enlist(worker, packed)

    def wait(self, timeout: float | None = None) -> int | None:
        code = super().wait(timeout)
        if code is not None:
            self._is_served.wait(1)  # Its last output may still be on its way.
        return code


class _Service:
    """One thread that answers all fresh processes, for as long as there are any."""

    _lock = threading.Lock()
    _running: "_Service | None" = None

    def __init__(self) -> None:
        self._workers: dict[_os.Link, tuple[WorkerProcess, threading.Event, packing.Packed]] = {}
        self._waiter = _os.Waiter(wakeable=True)
        self._pid = os.getpid()

    @classmethod
    def enlist(cls, worker: WorkerProcess, packed: packing.Packed) -> threading.Event:
        is_served = threading.Event()
        with cls._lock:
            service = cls._running
            is_new = service is None or service._pid != os.getpid()
            if service is None or is_new:
                service = cls._running = cls()
            service._workers[worker.link] = (worker, is_served, packed)
            service._waiter.wake()
        if is_new:  # Not by `threading`, whose threads scripts count and join.
            _thread.start_new_thread(service._run, ())
        return is_served

    def _run(self) -> None:
        while True:
            for link in self._waiter.wait(list(self._workers), None):
                self._serve(link)
            with self._lock:
                if not self._workers:
                    type(self)._running = None
                    self._waiter.close()
                    return

    def _serve(self, link: _os.Link) -> None:
        worker, is_served = self._workers[link][:2]
        try:
            frames = link.receive()
        except (EOFError, OSError):
            del self._workers[link]
            link.close()
            is_served.set()
            return
        for frame in frames:
            with contextlib.suppress(Exception):  # One bad log record must not strand the others.
                worker.serve(frame)
