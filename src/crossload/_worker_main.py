"""The main loop of a fresh worker: prepare, do a job, become as new, and wait for the next."""

import atexit
import contextlib
import functools
import gc
import io
import math
import multiprocessing
import multiprocessing.process
import multiprocessing.util
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any

from . import _os
from ._errors import CarryError
from ._multiprocessing import pool_workers
from ._parent_state import interpreter
from ._parent_state.receiver import StateReceiver
from ._pickling import standins
from ._pickling.receiving import receiving
from ._processes import idle, output, progress
from ._processes.children import children
from ._processes.heap import heap
from ._processes.reuse import Reuse
from ._processes.worker_process import Order
from ._transport import protocol
from ._transport.channel import Channel
from ._workers import child_runner


class _Server:
    def __init__(self) -> None:
        self._inherited_ctrl_c = signal.getsignal(signal.SIGINT)  # The parent may be ignoring it.
        link, self._parent_sentinel = _os.connect(sys.argv[1:])
        self._starting_ctrl_c = signal.getsignal(signal.SIGINT)
        self._receiver = StateReceiver()
        self._channel = Channel(
            link, lambda label, handles: self._receiver.load(label, handles, alone=True)
        )
        self._progress_file = -1
        self._notes = memoryview(b"")
        self._reuse: Reuse | None = None  # From its first job on.
        self._patience = math.inf  # Seconds to wait for the next job.
        self._parent_pid = int(os.environ["CROSSLOAD_PARENT"])
        children.are_refused = lambda: self._receiver.is_running_top_level
        child_runner.report_to(self._channel)

    def _next_frame(self) -> _os.Frame:
        deadline = time.monotonic() + self._patience
        while not self._channel.frames:
            if time.monotonic() > deadline:
                raise EOFError
            self._channel.pump(min(self._patience, idle.IDLE_SECONDS) / 10)
        return self._channel.frames.popleft()

    def serve(self) -> None:
        while True:
            frame = self._next_frame()
            if frame.kind == protocol.PREPARE:
                self._prepare(frame)
            elif frame.kind == protocol.PRELOAD:
                self._patience = idle.UNUSED_SECONDS
                interpreter.import_all(protocol.receive_value(frame))
            elif frame.kind == protocol.TASK:  # Sent as the last job ended.
                self._channel.slabs.release(
                    protocol.unpack_frame(frame.payload, protocol.RELEASE)[1]
                )
            elif frame.kind == protocol.JOB:
                order: Order = protocol.receive_value(frame)
                if not order.workers:
                    self._be_process(order, frame.handles)
                self._do_job(order, frame.handles)
                self._patience = idle.IDLE_SECONDS
                # Only after its files are closed: the script may now delete or rewrite them.
                verdict = self._become_new()
                self._channel.link.send(protocol.DONE, verdict)
                if verdict not in (protocol.REUSABLE, protocol.SAME_ENVIRONMENT):
                    return

    def _prepare(self, frame: _os.Frame) -> None:
        setup, is_bound = protocol.receive_value(frame)
        if frame.handles:
            self._progress_file = _os.descriptor_of(frame.handles[0])
            self._notes = progress.open_notes(self._progress_file)
            if is_bound:
                _os.die_with_parent()
        self._notes[progress.ACTIVITY] = progress.STARTING
        _os.report_stacks_to(self._progress_file)
        self._receiver.prepare(setup)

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
                yield from self._receiver.load(order.label, handles)  # type: ignore[arg-type]
            except Exception as error:
                raise _explain_load_failure(error) from None
            finally:
                while handles:
                    _os.close_handle(handles.pop())

        self._receiver.begin_job(order.imports, order.tables)
        order.tables.clear()
        with output.forwarding(order.forwarded):
            yield load()

    def _do_job(self, order: Order, handles: list[int]) -> None:
        runner = child_runner.ChildRunner(self._channel, self._notes, forked=False)
        own_handles = len(handles)
        with self._contents(order, handles) as contents, self._as_daemon(order):
            self._reuse = self._reuse or Reuse(own_handles)
            try:
                jobs, *_ = contents
            except CarryError as error:
                runner.fail(error)
            else:
                gc.enable()
                runner.run(jobs, order.workers)
                self._reuse.await_threads()

    @contextlib.contextmanager
    def _as_daemon(self, order: Order) -> Iterator[None]:
        """Look to the job like a process of its own, and end as one would."""
        module: Any = multiprocessing.process
        own = module._current_process
        process: Any = multiprocessing.Process(name=order.name, daemon=True)
        process._identity = order.identity
        module._current_process = process
        module._parent_process = module._ParentProcess(
            "MainProcess", self._parent_pid, self._parent_sentinel
        )
        try:
            yield
        finally:
            multiprocessing.util._exit_function()  # type: ignore[attr-defined]
            multiprocessing.util._exiting = False  # type: ignore[attr-defined]
            module._current_process = own

    def _become_new(self) -> bytes:
        """On which terms this process can be used again, or why it cannot."""
        assert self._reuse is not None
        self._channel.forget_types()
        self._channel.slabs.trim()
        packages = self._receiver.packages
        doubt = self._receiver.reset() or self._reuse.take_back(packages)
        gc.disable()
        heap.return_freed()
        os.chdir(os.path.abspath(os.sep))  # Windows cannot delete a process's working directory.
        if doubt:
            return doubt.encode()
        return protocol.SAME_ENVIRONMENT if self._receiver.has_own_imports else protocol.REUSABLE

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
                gc.enable()
                process._name, process._identity = order.name, order.identity
                if signal.getsignal(signal.SIGINT) is self._starting_ctrl_c:
                    signal.signal(signal.SIGINT, self._inherited_ctrl_c)
                misuses: list[CarryError] = []
                receiving.roots, receiving.on_use = pool_workers.roots_of(process), misuses.append
                pool_workers.equip(process, self._notes)
                vars(process)["run"] = functools.partial(_run_and_explain, process)
                code = process._bootstrap(parent_sentinel=self._parent_sentinel)
                if misuses and not code:  # Its code swallowed the error.
                    traceback.print_exception(misuses[0])
                    code = 1
                atexit._run_exitfuncs()
        _flush_open_files()
        os._exit(code)


def _run_and_explain(process: Any) -> None:
    del vars(process)["run"]
    try:
        process.run()
    except Exception as error:
        if misuse := standins.refused_in(error):
            raise misuse from error
        raise


def _flush_open_files() -> None:
    """As the end of a spawned interpreter would."""
    gc.unfreeze()
    for value in gc.get_objects():
        if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                value.flush()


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
