"""The main loop of a fresh worker: prepare, do a job, become as new, and wait for the next."""

import atexit
import contextlib
import gc
import multiprocessing
import multiprocessing.process
import multiprocessing.util
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

import psutil

from .. import _os
from .._errors import CarryError
from .._mirror.reflection import Reflection
from .._shipping import standins
from .._transport import protocol
from .._transport.channel import Channel
from . import blackbox, host, output, pool, pool_workers
from .worker import Order

# Threads that libraries start once and keep, with nothing of a job's in them.
_HARMLESS_THREADS = ("crossload", "tqdm_monitor", "fsspecIO")
_SPARE_HANDLES = 8  # Libraries keep a few for good; more means that the job leaked its files.


class _Server:
    def __init__(self) -> None:
        self._inherited_ctrl_c = signal.getsignal(signal.SIGINT)  # The parent may be ignoring it.
        link, self._parent_sentinel = _os.connect(sys.argv[1:])
        self._reflection = Reflection()
        self._channel = Channel(
            link, lambda label, handles: self._reflection.load(label, handles, late=True)
        )
        self._box = -1
        self._notes = memoryview(b"")
        self._handles_when_new: int | None = None
        host.report_to(self._channel)

    def _next_frame(self) -> _os.Frame:
        deadline = time.monotonic() + pool.IDLE_SECONDS
        while not self._channel.frames:
            if time.monotonic() > deadline and self._handles_when_new is not None:
                raise EOFError
            self._channel.pump(pool.IDLE_SECONDS / 10)
        return self._channel.frames.popleft()

    def serve(self) -> None:
        while True:
            frame = self._next_frame()
            if frame.kind == protocol.PREPARE:
                self._prepare(frame)
            elif frame.kind == protocol.TASK:  # Sent as the last job ended.
                self._channel.slabs.release(protocol.split(frame.payload, protocol.RELEASE)[1])
            elif frame.kind == protocol.JOB:
                order: Order = protocol.collect(frame)
                if not order.seats:
                    self._be_process(order, frame.handles)
                self._do_job(order, frame.handles)
                # Only after its files are closed: the script may now delete or rewrite them.
                is_reusable = self._become_new()
                self._channel.link.send(protocol.DONE, b"reusable" if is_reusable else b"")
                if not is_reusable:
                    return

    def _prepare(self, frame: _os.Frame) -> None:
        outline, is_bound = protocol.collect(frame)
        if frame.handles:
            self._box = _os.descriptor_of(frame.handles[0])
            self._notes = blackbox.open_notes(self._box)
            if is_bound:
                _os.die_with_parent()
        self._notes[blackbox.ACTIVITY] = blackbox.STARTING
        _os.report_stacks_to(self._box)
        self._reflection.prepare(outline)

    @contextlib.contextmanager
    def _contents(self, order: Order, handles: list[int]) -> Iterator[Iterator[Any]]:
        assert order.label is not None
        for name in reversed(order.trackers):
            __import__(name)
            tracker, fd = sys.modules[name]._resource_tracker, handles.pop()
            if tracker._fd is None:
                tracker._fd = fd
            else:
                os.close(fd)

        def load() -> Iterator[Any]:
            try:
                yield from self._reflection.load(order.label, handles)  # type: ignore[arg-type]
            except Exception as error:
                raise _explain_load_failure(error) from None
            finally:
                while handles:
                    _os.close_handle(handles.pop())

        self._reflection.import_modules(order.imports)
        self._reflection.settle(order.tables, reusable=bool(order.seats))
        order.tables.clear()
        with output.forwarding(order.forwarded):
            yield load()

    def _do_job(self, order: Order, handles: list[int]) -> None:
        venue = host.Host(self._channel, self._notes, forked=False)
        own_handles = len(handles)
        with self._contents(order, handles) as contents, self._as_daemon(order.name):
            if self._handles_when_new is None:
                self._handles_when_new = _open_handles() - own_handles
            try:
                jobs, *_ = contents
            except CarryError as error:
                venue.fail(error)
            else:
                venue.run(jobs, order.seats)
                _await_threads()

    @contextlib.contextmanager
    def _as_daemon(self, name: str) -> Iterator[None]:
        """Look to the job like a process of its own, and end as one would."""
        module: Any = multiprocessing.process
        own = module._current_process
        process: Any = multiprocessing.Process(name=name, daemon=True)
        process._identity = tuple(int(n) for n in name.partition("-")[2].split(":"))
        parent_pid = int(os.environ.get("CROSSLOAD_PARENT") or os.getppid())
        module._current_process = process
        module._parent_process = module._ParentProcess(
            "MainProcess", parent_pid, self._parent_sentinel
        )
        try:
            yield
        finally:
            multiprocessing.util._exit_function()  # type: ignore[attr-defined]
            multiprocessing.util._exiting = False  # type: ignore[attr-defined]
            module._current_process = own

    def _become_new(self) -> bool:
        self._channel.forget_types()
        is_clean = self._reflection.reset()
        host.return_freed_memory()
        os.chdir(os.path.abspath(os.sep))  # Windows cannot delete a process's working directory.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for thread in threading.enumerate():
            if thread is not threading.main_thread() and not _is_harmless(thread):
                thread.join(0.1)
                is_clean &= not thread.is_alive()
        holds_gpu_memory = getattr(sys.modules.get("torch.cuda"), "_initialized", False)
        leaked = _open_handles() - (self._handles_when_new or 0) > _SPARE_HANDLES
        return is_clean and not holds_gpu_memory and not leaked

    def _be_process(self, order: Order, handles: list[int]) -> None:
        """Run one `multiprocessing.Process`, and exit with it."""
        code = 1
        with self._contents(order, handles) as contents:
            queues = None
            try:
                queues = next(contents)
                process, *_ = contents
            except CarryError as error:
                pool_workers.fail_to_start(queues, error)
            else:
                signal.signal(signal.SIGINT, self._inherited_ctrl_c)
                misuses: list[CarryError] = []
                standins.roots, standins.on_use = pool_workers.roots_of(process), misuses.append
                pool_workers.equip(process, self._notes)
                code = process._bootstrap(parent_sentinel=self._parent_sentinel)
                if misuses and not code:  # Its code swallowed the error.
                    traceback.print_exception(misuses[0])
                    code = 1
                atexit._run_exitfuncs()
        self._reflection.release()
        gc.collect()  # Flushes the files that the process left open.
        os._exit(code)


def _await_threads() -> None:
    """As a process would before it exits. An executor's idle threads end with the executor."""
    pooled = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.main_thread() and thread not in pooled:
            thread.join()


def _is_harmless(thread: threading.Thread) -> bool:
    return thread.name.startswith(_HARMLESS_THREADS) or type(thread).__name__ == "TMonitor"


def _open_handles() -> int:
    try:
        if sys.platform == "win32":
            return 0  # Its count includes every lock and thread.
        return psutil.Process().num_fds()
    except (OSError, psutil.Error):
        return 0


def _explain_load_failure(error: Exception) -> CarryError:
    text = "".join(traceback.format_exception(error)[-4:]).rstrip()
    failure = CarryError(
        f"could not be rebuilt in a worker:\n{text}\n"
        "Make its class unpickle in a new process, or use crossload.register to say how."
    )
    failure.crossload_type = getattr(error, "crossload_type", "")  # type: ignore[attr-defined]
    return failure


def main() -> None:
    gc.disable()  # Imports make millions of objects and next to no garbage.
    try:
        _Server().serve()
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    output.flush()
    os._exit(0)
