"""A worker process at work: it runs its share of a job's workers to the end."""

import collections
import functools
import os
import queue
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from .._errors import WorkerDiedError
from .._notices import announce, notices
from .._parcels import remote
from .._patching.installation import installation
from .._pickling.pickler import MessagePickler
from .._pickling.receiving import receiving
from .._processes import output, progress
from .._processes.heap import heap
from .._transport import protocol
from .._transport.channel import Channel
from .worker import Job, TurnTaker, Worker, running

_WORTH_KEEPING = 1 << 20


class ChildRunner:
    is_separate = True

    def __init__(self, channel: Channel, notes: memoryview, *, forked: bool) -> None:
        self.is_stopped, self.is_forked = False, forked
        self._channel, self._notes = channel, notes
        self._workers: dict[int, Worker] = {}
        self._arrivals: collections.deque[Worker] = collections.deque()
        self._turns: TurnTaker | None = None
        self._pid = os.getpid()

    def run(self, jobs: Sequence[Job], held_back: dict[int, int]) -> None:
        self._workers = {i: Worker(i, jobs[i], self, count) for i, count in held_back.items()}
        installation.load_recipes()
        receiving.on_use = self.fail
        try:
            if len(self._workers) > 1:
                self._turns = TurnTaker(list(self._workers.values()))
            self._channel.link.send(protocol.STARTED)
            self._notes[progress.ACTIVITY] = progress.WORKING
            if self._turns:
                self._take_turns(self._turns)
            else:
                (worker,) = self._workers.values()
                self._notes[progress.WORKER], receiving.roots = worker.index, worker.job.roots
                worker.run()
                self._channel.link.send(protocol.FINISHED, b"%d" % worker.index)
        except EOFError:
            os._exit(1)  # The parent is gone.
        except BaseException as error:
            text = "".join(traceback.format_exception(error)).rstrip()
            self.fail(WorkerDiedError(f"worker process {os.getpid()} stopped early:\n{text}"))
        finally:
            receiving.on_use, receiving.roots = None, {}
            if self._turns:
                self._turns.close()
            self._workers.clear()
            self._arrivals.clear()
            output.flush()
            self._notes[progress.ACTIVITY] = progress.WAITING

    def _take_turns(self, turns: TurnTaker) -> None:
        self._arrivals.extend(self._workers.values())  # Each first runs up to its first request.
        while self._workers:
            self._take_in(None if not self._arrivals else 0)
            if self._arrivals and (worker := self._arrivals.popleft()).index in self._workers:
                self._notes[progress.WORKER] = worker.index
                self._notes[progress.ACTIVITY] = progress.WORKING
                if not turns.take_turn(worker):
                    del self._workers[worker.index]
                    self._channel.link.send(protocol.FINISHED, b"%d" % worker.index)

    def _take_in(self, timeout: float | None) -> None:
        self._channel.pump(0)
        frames = self._channel.frames
        if not frames and timeout != 0:
            self._notes[progress.ACTIVITY] = progress.WAITING
            output.flush()
            self._channel.pump(timeout)
            if not frames and timeout:  # Nothing for seconds: the script is doing something else.
                self._channel.slabs.trim()
                heap.return_freed()
        while frames:
            kind, payload, _ = frames.popleft()
            if kind == protocol.STOP:
                self.is_stopped = True
                continue
            index, releases, body = protocol.unpack_frame(payload, protocol.RELEASE)
            self._channel.slabs.release(releases)
            if worker := self._workers.get(index):
                worker.tasks.append(body)
                if self._turns:
                    self._arrivals.append(worker)

    def await_task(self, worker: Worker, timeout: float | None) -> None:
        if self._turns:
            self._turns.pause()
            return
        self._take_in(0 if worker.tasks else timeout)  # A stop may have overtaken waiting tasks.
        while timeout is None and not worker.tasks:
            self._take_in(None)
        if not worker.tasks:
            raise queue.Empty

    def begin(self, worker: Worker) -> None:
        self._notes[progress.TASK], self._notes[progress.SAMPLE] = worker.taken, 0
        self._notes[progress.ACTIVITY] = progress.WORKING

    def follow(self, samples: list[Any]) -> list[Any]:
        followed = _Followed(samples)
        followed.notes = self._notes
        return followed

    def deliver(self, worker: Worker, result: Any) -> None:
        if self._channel.send_result(worker.index, result) >= _WORTH_KEEPING:
            heap.keep_freed()

    def checkpoint(self, worker: Worker, states: bytes) -> None:
        self._channel.link.send(
            protocol.CHECKPOINT, protocol.pack_frame(worker.index, protocol.PLACE, (), states)
        )

    def lend(self, size: int) -> Any:
        return self._channel.slabs.lend(size) if os.getpid() == self._pid else None

    def fail(self, error: BaseException) -> None:
        if os.getpid() == self._pid:
            self._channel.link.send(protocol.FAILED, MessagePickler().dumps(error))


class _Followed(list[Any]):
    """Notes which sample is being loaded, so that a crash or a stall can name it."""

    notes: memoryview

    def __iter__(self) -> Iterator[Any]:
        notes = self.notes
        for position, sample in enumerate(list.__iter__(self), 1):
            notes[progress.SAMPLE] = position
            yield sample
        notes[progress.SAMPLE] = 0


def report_to(channel: Channel) -> None:
    """Make `channel` this process's way to its parent. Processes forked from here have none."""

    def disconnect() -> None:
        channel.link.close()
        remote.parent = running.worker = None
        notices.relay = None

    remote.parent = channel
    notices.relay = functools.partial(channel.tell, announce)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=disconnect)
