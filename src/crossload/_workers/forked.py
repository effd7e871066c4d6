"""Forked workers. Each does its share of one job, and exits."""

import sys

assert sys.platform != "win32"

import os
import signal
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

from .. import _os
from .._os import posix_link, posix_process
from .._processes import output, progress
from .._processes.forking import Repairs
from .._processes.methods import Method
from .._processes.worker_process import Order, WorkerProcess
from .._transport import protocol
from .._transport.channel import Channel
from . import child_runner
from .worker import Job


class Process(BaseProcess):
    _start_method = None


class _Connection:
    """What ties one child to this process. All are made first, so that forks follow closely."""

    def __init__(self) -> None:
        self.progress_file, self.lifeline = progress.ProgressFile(), posix_process.Lifeline()
        self.ours, self.theirs = posix_link.socket_pair()
        self.pid = 0

    def close(self) -> None:
        self.ours.close()
        self.theirs.close()
        self.progress_file.close()
        os.close(self.lifeline.child_end)

    def finish(self, *, has_order: bool) -> WorkerProcess:
        self.theirs.close()
        child = posix_process.Child(self.pid, self.lifeline)
        link = posix_link.Link(self.ours, blocking=False)
        process = WorkerProcess(child, link, self.progress_file, Method.FORK)
        process.has_order = has_order
        return process


def _work(
    jobs: Sequence[Job], repairs: Repairs, connection: _Connection, order: Order | None, mask: Any
) -> None:
    connection.ours.close()
    signal.signal(signal.SIGINT, lambda *_: None)  # The parent decides what Ctrl-C means.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    posix_process.die_with_parent(connection.lifeline.child_end)
    _os.report_stacks_to(connection.progress_file.fd)
    repairs.apply()
    channel = Channel(posix_link.Link(connection.theirs, blocking=True))
    child_runner.report_to(channel)
    while order is None and not channel.frames:
        channel.pump(None)
    workers = (order or protocol.receive_value(channel.frames.popleft())).workers
    notes = progress.open_notes(connection.progress_file.fd)
    child_runner.ChildRunner(channel, notes, forked=True).run(jobs, workers)
    channel.link.send(protocol.DONE)


def _become(process: Any, own: _Connection, connections: list[_Connection]) -> NoReturn:
    """multiprocessing's own start-up renews its locks and finalizers, and names the process."""
    try:
        for other in connections:
            if other is not own:
                other.close()
        os._exit(process._bootstrap(parent_sentinel=own.lifeline.child_end))
    finally:
        os._exit(1)


def fork(
    jobs: Sequence[Job], repairs: Repairs, orders: Sequence[Order | None]
) -> list[WorkerProcess]:
    """All of them, or none. One with no order waits to be sent one."""
    connections: list[_Connection] = []
    output.flush()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        connections.extend(_Connection() for _ in orders)
        processes = [
            Process(target=_work, args=(jobs, repairs, connection, order, mask), daemon=True)
            for connection, order in zip(connections, orders, strict=True)
        ]
        for connection, process in zip(connections, processes, strict=True):
            connection.pid = os.fork()
            if connection.pid == 0:
                _become(process, connection, connections)
        pairs = zip(connections, orders, strict=True)
        return [connection.finish(has_order=order is not None) for connection, order in pairs]
    except BaseException:
        for connection in connections:
            if connection.pid:
                connection.finish(has_order=False).end()
            else:
                connection.close()
        raise
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
