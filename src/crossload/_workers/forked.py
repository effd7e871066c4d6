"""Forked workers. Each does one job, of which it learns its share once all have been forked."""

import sys

assert sys.platform != "win32"

import os
import signal
from collections.abc import Sequence
from multiprocessing.process import BaseProcess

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


def fork(jobs: Sequence[Job], repairs: Repairs) -> WorkerProcess:
    progress_file, lifeline = progress.ProgressFile(), posix_process.Lifeline()
    ours, theirs = posix_link.socket_pair()

    def work() -> None:
        ours.close()
        signal.signal(signal.SIGINT, lambda *_: None)  # The parent decides what Ctrl-C means.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        posix_process.die_with_parent(lifeline.child_end)
        _os.report_stacks_to(progress_file.fd)
        repairs.apply()
        channel = Channel(posix_link.Link(theirs, blocking=True))
        child_runner.report_to(channel)
        while not channel.frames:
            channel.pump(None)
        order: Order = protocol.receive_value(channel.frames.popleft())
        child_runner.ChildRunner(channel, progress.open_notes(progress_file.fd), forked=True).run(
            jobs, order.workers
        )
        channel.link.send(protocol.DONE)

    # multiprocessing's own start-up renews its locks and finalizers, and names the process.
    process = Process(target=work, daemon=True)
    output.flush()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        pid = os.fork()
        if pid == 0:
            try:
                os._exit(process._bootstrap(parent_sentinel=lifeline.child_end))  # type: ignore[attr-defined]
            finally:
                os._exit(1)
    except BaseException:
        ours.close()
        os.close(lifeline.child_end)
        raise
    finally:
        theirs.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    child = posix_process.Child(pid, lifeline)
    return WorkerProcess(child, posix_link.Link(ours, blocking=False), progress_file, Method.FORK)
