"""Start any `multiprocessing.Process`, and so any pool, executor or manager, crossload's way."""

import atexit
import contextlib
import os
import pickle
import sys
import threading
import weakref
from typing import Any

from .. import _os
from .._errors import WorkerDiedError
from .._host import budget
from .._mirror import interpreter, packing
from .._notices import announce
from .._shipping import script, tasks
from . import blackbox, diagnosis, methods, output, pool, pool_workers, requests
from .worker import Worker

_FORKS_RUN_ATEXIT = sys.version_info >= (3, 12, 4)  # As stock does, from this version on.
pool_size = threading.local()  # Of the pool that this thread made last.


def start(stock: Any, process: Any, method: str) -> Any:
    """In place of a context's `Process._Popen`. `stock` is that function, if it may be used."""
    role = pool_workers.role_of(process)
    # Stock lets an ordinary process outlive its parent, and scripts rely on that.
    is_bound = role is not None or process.daemon
    threads = budget.current().threads_in_each(getattr(pool_size, "value", 1)) if role else None
    if role is not None:
        tasks.note_globals()
    if methods.choose(method) == methods.FORK:
        return _fork(process, is_bound, threads)
    if stock and role is None and method in requests.asked and script.is_inside_guard():
        # On Linux too, this script gets a child that imports it again. That is its reference.
        with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError, RuntimeError):
            if sys.platform != "win32":  # There, the child is started before pickling fails.
                return stock(process)
    # Where a script asks for spawn on Linux, its processes draw their own random numbers today.
    is_request = method in requests.asked and methods.platform_default() != "spawn"
    same_draws = not is_request or script.seeds_outside_guard()
    return _FreshPopen(process, role, is_bound, threads, same_draws)


class _Casualty:
    """Stock waits for ever for the task of a pool worker that died. This fails that task."""

    def __init__(self, process: Any, box: blackbox.BlackBox) -> None:
        self._tasks, self._results = map(weakref.ref, process._args[:2])
        self._box, self._name = box, process.name

    def report(self, pid: int, code: int) -> None:
        job, part, _, activity = self._box.progress()
        inbox, results = self._tasks(), self._results()
        if inbox and activity == blackbox.READING:
            inbox._rlock.release()
        if not results or activity != blackbox.WORKING:
            return
        error: WorkerDiedError = diagnosis.death(
            f"{self._name} (pid {pid})", code, "running a task", self._box.new_stacks(), ""
        )
        if results._wlock is None or results._wlock.acquire(timeout=5):
            try:
                results._writer.send_bytes(pickle.dumps((job, part, (False, error))))
            finally:
                if results._wlock is not None:
                    results._wlock.release()


class _Popen:
    """What `multiprocessing.Process` needs of the process that it started."""

    def __init__(self, child: _os.Child, process: Any, box: blackbox.BlackBox) -> None:
        self._child, self.pid, self.sentinel = child, child.pid, child.sentinel
        self.returncode: int | None = None
        is_pool = pool_workers.role_of(process) == pool_workers.POOL
        self._casualties = [_Casualty(process, box)] if is_pool else []
        self._box = box

    def poll(self, flag: int = 0) -> int | None:
        if self.returncode is None and (code := self._child.poll()) is not None:
            self._ended(code)
            self.returncode = code
        return self.returncode

    def _ended(self, code: int) -> None:
        with contextlib.suppress(IndexError, OSError, ValueError):
            self._casualties.pop().report(self.pid, code)

    def wait(self, timeout: float | None = None) -> int | None:
        self._child.wait(timeout)
        return self.poll()

    def terminate(self) -> None:
        self._casualties.clear()
        self._child.terminate()

    def kill(self) -> None:
        self._casualties.clear()
        self._child.kill()

    def interrupt(self) -> None:
        self._child.interrupt()

    def close(self) -> None:
        self._child.close()
        self._box.close()


def _fork(process: Any, is_bound: bool, threads: int | None) -> _Popen:
    assert sys.platform != "win32"
    from .._os import posix_process
    from .forking import Repairs

    repairs, box, lifeline = Repairs(threads), blackbox.BlackBox(), posix_process.Lifeline()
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
        return _Popen(posix_process.Child(pid, lifeline, sentinel), process, box)
    code = 1
    try:
        os.close(sentinel)
        if is_bound:
            posix_process.die_with_parent(lifeline.child_end)
        if pool_workers.role_of(process) == pool_workers.POOL:
            _os.report_stacks_to(box.fd)
        repairs.apply()
        pool_workers.equip(process, blackbox.open_notes(box.fd))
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


class _FreshPopen(_Popen):
    def __init__(
        self, process: Any, role: str | None, is_bound: bool, threads: int | None, same_draws: bool
    ) -> None:
        environment, modules = pool.environment_for(threads), interpreter.survey()
        announce(
            "fresh processes",
            "new processes get this one's state instead of running the script again",
        )
        self._worker = worker = pool.launch(environment, sentinel=True)
        try:
            worker.prepare(
                modules, environment, imports=role != pool_workers.MANAGER, bound=is_bound
            )
            queues = process._args[:2] if role == pool_workers.POOL else None
            has_tasks = role in (pool_workers.POOL, pool_workers.EXECUTOR)
            packed = packing.pack(
                modules, queues, process, all_code=has_tasks, generators=same_draws
            )
            worker.assign(packed, {})
        except BaseException:
            worker.end()
            raise
        super().__init__(worker.child, process, worker.box)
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
        self._workers: dict[_os.Link, tuple[Worker, Any, threading.Event]] = {}
        self._waiter = _os.Waiter(wakeable=True)
        self._pid = os.getpid()

    @classmethod
    def enlist(cls, worker: Worker, packed: packing.Packed) -> threading.Event:
        is_served = threading.Event()
        with cls._lock:
            service = cls._running
            is_new = service is None or service._pid != os.getpid()
            if service is None or is_new:
                service = cls._running = cls()
            service._workers[worker.link] = (worker, packed, is_served)
            service._waiter.wake()
        if is_new:
            threading.Thread(target=service._run, name="crossload-service", daemon=True).start()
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
        worker, _, is_served = self._workers[link]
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
