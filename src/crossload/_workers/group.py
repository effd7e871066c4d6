"""A group runs one job: a fixed number of workers, on however many processes fit.

Every result is delivered once, in its worker's order. When a process is killed, another repeats
that worker's tasks from the start, which repeats its random draws, and holds back what was
delivered.
"""

import collections
import logging
import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from .. import _os
from .._errors import CrossloadError
from .._patching.installation import installation
from .._processes import diagnosis, idle
from .._processes.children import children
from .._processes.methods import Method
from .._processes.stalls import StallWatch
from .._processes.worker_process import WorkerProcess
from .._transport import protocol
from .._transport.channel import bytes_once_decoded, decode_result
from .history import TaskHistory, encode
from .inline_runner import InlineRunner
from .losses import Loss
from .policy import Policy
from .starter import ProcessStarter
from .worker import Checkpoint, Job, Leave, NeedsFreshProcess

_GRACE_SECONDS = 0.3  # How long stopping waits for work in progress, before it goes on unwatched.
_DRAIN_SECONDS = 5.0
_LONGEST_START_SECONDS = 300.0


class WorkerGroup:
    def __init__(
        self, jobs: Sequence[Job], method: Method, policy: Policy, *, threaded: bool = False
    ) -> None:
        """`threaded`: one thread may wait in `receive` while another calls anything else."""
        self._jobs, self._policy = jobs, policy
        starter = ProcessStarter(
            jobs, method, may_replay=policy.repeats_results and not policy.not_replayable
        )
        self._starter: ProcessStarter | None = starter
        shared = starter.shared_state
        why_not = f"other processes may have changed {shared} meanwhile" if shared else ""
        self._histories = [TaskHistory(policy.not_replayable or why_not) for _ in jobs]
        self.was_started_fresh = False  # Although it was to be forked.
        self._processes = children.at_work[id(self)] = {}
        self._starting: dict[WorkerProcess, float] = {}
        self._stalls = StallWatch()
        self._inline: InlineRunner | None = None
        self._results: collections.deque[Any] = collections.deque()
        self._waiter = _os.Waiter(wakeable=threaded)
        installation.on_uninstall(children.end_idle)
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._stopped_at: float | None = None
        self._is_draining = self._was_interrupted = self._has_epochs = False
        self._is_letting_go = False
        self._leaving: list[WorkerProcess] = []  # They are done, and have not been waited for.
        self._seconds_receiving = 0.0
        self.largest_result = 0  # Bytes.
        self.failure: BaseException | None = None

    def start(self, count: int) -> None:
        """A failure is kept for `receive`, where no framework hides it behind one of its own."""
        assert self._starter is not None
        for history in self._histories[count:]:
            history.is_finished = history.is_dormant = True
        try:
            started = self._starter.start(self._policy.noun, count)
            self._processes.update((process.link, process) for process in started)
            for position, process in enumerate(started):
                self._assign(process, range(position, count, len(started)))
            if not started:
                self._inline = InlineRunner(
                    self._jobs[:count], self._deliver, self._finish, self._fail
                )
                return
            self._starter.keep_spare()
            if any(process.is_fresh and not process.is_warm for process in started):
                self.await_start()  # They may ask for more, and the script may not be listening.
        except BaseException as error:
            self.kill()
            if not isinstance(error, Exception):
                raise
            self._fail(error)

    def _assign(self, process: WorkerProcess, indices: Sequence[int]) -> None:
        assert self._starter is not None
        self._processes[process.link], self._starting[process] = process, time.monotonic()
        held_back = dict.fromkeys(indices, 0)
        if self._policy.repeats_results:
            held_back = {index: self._histories[index].delivered for index in indices}
        self._starter.assign(process, held_back)
        for index in indices:
            history = self._histories[index]
            history.move_to(process)
            for body in history.tasks:
                process.link.send(
                    protocol.TASK, protocol.pack_frame(index, protocol.RELEASE, (), body)
                )
        if self._stopped_at is not None:
            process.link.send(protocol.STOP)

    def add(self, index: int) -> bool:
        """Start a dormant worker, if it can be given what the first ones started from."""
        starter, history = self._starter, self._histories[index]
        if starter is None or self._inline or self._stopped_at is not None or self.failure:
            return False
        if (
            self._is_letting_go
            or starter.doubt()
            or (history.not_replayable and starter.method is not Method.FORK)
        ):
            return False
        with self._lock:
            try:
                process = starter.replacement()
            except OSError:
                return False
            history.is_finished = history.is_dormant = False
            self._assign(process, [index])
            if self._has_epochs and not history.not_replayable:
                self.send(index, Checkpoint(b""))
        self._waiter.wake()
        return True

    def has_job_changed(self) -> bool:
        return self._starter is not None and self._starter.has_job_changed()

    def answers_of(self, index: int) -> int:
        return self._histories[index].answers

    def is_still_starting(self, index: int) -> bool:
        """A forked or a warm process is as good as ready."""
        process = self._histories[index].process
        return process in self._starting and process.is_fresh and not process.is_warm

    def take_seconds_receiving(self) -> float:
        seconds, self._seconds_receiving = self._seconds_receiving, 0.0
        return seconds

    def pid_of(self, index: int) -> int:
        process = self._histories[index].process
        return process.child.pid if process else self._pid

    def is_finished(self, index: int) -> bool:
        return self._histories[index].is_finished or os.getpid() != self._pid

    def send(self, index: int, task: Any) -> None:
        if self.is_finished(index):
            return
        history, body = self._histories[index], encode(task)
        if self._inline:
            self._inline.send(index, body)
            return
        with self._lock:
            history.record(body)
            if process := history.process:
                releases = process.slabs.take_released()
                process.link.send(
                    protocol.TASK, protocol.pack_frame(index, protocol.RELEASE, releases, body)
                )

    def begin_epoch(self, index: int) -> None:
        """Keeps a long-lived worker's history, and so its replay, to one epoch."""
        history = self._histories[index]
        if not self._inline and history.begin_checkpoint():
            self.send(index, Checkpoint())

    def let_go(self) -> None:
        """Processes exit, or become as new, while their last batches are used."""
        if self._starter and not (self._inline or self._is_letting_go or children.are_watched):
            self._is_letting_go = True
            for index in range(len(self._jobs)):
                self.send(index, Leave())

    def will_have_epochs(self) -> None:
        """Before any task: each worker notes the state that its checkpoints are measured from."""
        self._has_epochs = True
        for index, history in enumerate(self._histories):
            if not self._inline and not history.not_replayable:
                self.send(index, Checkpoint(b""))

    def inject(self, result: Any) -> None:
        self._results.append(result)
        self._waiter.wake()

    def count_ready(self) -> int:
        self._pump(0)
        return len(self._results)

    def receive(self, timeout: float | None = None) -> Any:
        """Starting a process takes no time under fork, so it does not count towards `timeout`."""
        patience = float("inf") if timeout is None else timeout
        deadline = time.monotonic() + patience
        while not self._results:
            if self.failure is not None:
                raise self.failure
            if not self._processes or time.monotonic() > deadline:
                raise queue.Empty
            was_starting = self._is_starting()
            self._pump(min(deadline - time.monotonic(), 1.0))
            if was_starting:
                deadline = time.monotonic() + patience
        return self._results.popleft()

    def _is_starting(self) -> bool:
        launches = list(self._starting.values())
        return bool(launches) and time.monotonic() - max(launches) < _LONGEST_START_SECONDS

    def await_start(self) -> None:
        while self._is_starting() and self.failure is None:
            self._pump(1.0)

    def _pump(self, timeout: float) -> None:
        ready = self._waiter.wait(list(self._processes), timeout)
        with self._lock:
            for link in ready:
                if process := self._processes.get(link):
                    self._hear_from(process)
            if self._stalls.is_round_due():
                for process in list(self._processes.values()):
                    self._inspect(process)

    def _hear_from(self, process: WorkerProcess) -> None:
        try:
            for frame in process.link.receive():
                self._handle(process, frame)
                if process.link not in self._processes and frame.kind != protocol.DONE:
                    break
        except EOFError:
            self._lose(process)
        except Exception as error:
            self._fail(error)
        except BaseException:
            process.child.kill()  # Frames were lost half-way: only a replay can make up for them.
            process.link.close()
            raise
        self._stalls.heard_from(process)

    def _handle(self, process: WorkerProcess, frame: _os.Frame) -> None:
        kind = frame.kind
        if kind == protocol.RESULT:
            index, places, body = protocol.unpack_frame(frame.payload, protocol.PLACE)
            if self._stopped_at is None and self.failure is None:
                began = time.perf_counter()
                self._deliver(index, decode_result(process.slabs, places, body))
                self.largest_result = max(self.largest_result, bytes_once_decoded(places, body))
                self._seconds_receiving += time.perf_counter() - began
            else:
                for place in places:
                    process.slabs.skip(place)
        elif kind == protocol.STARTED:
            self._starting.pop(process, None)
            if self._starter and self._histories[0].not_replayable and not self._starting:
                self._starter.let_go_of_handles()
        elif kind == protocol.FINISHED:
            self._finish(int(frame.payload))
        elif kind == protocol.DONE:
            if frame.payload == protocol.SAME_ENVIRONMENT:
                process.already_sent.environment = process.environment
            is_reusable = frame.payload in (protocol.REUSABLE, protocol.SAME_ENVIRONMENT)
            if process.is_fresh and not is_reusable:
                logging.getLogger("crossload").debug("a worker retires: %s", frame.payload.decode())
            self._release(process, reusable=is_reusable, grace=_DRAIN_SECONDS)
        elif kind == protocol.FAILED:
            self._hear_failure(process, pickle.loads(frame.payload))
        elif kind == protocol.CHECKPOINT:
            index, _, states = protocol.unpack_frame(frame.payload, protocol.PLACE)
            self._histories[index].end_checkpoint(bytes(states))
        else:
            process.serve(frame)

    def _deliver(self, index: int, result: Any) -> None:
        history = self._histories[index]
        history.delivered, history.deaths = history.delivered + 1, 0
        history.answers += 1
        self._results.append(result)

    def _finish(self, index: int) -> None:
        self._histories[index].is_finished = True
        self._histories[index].tasks = []
        if all(history.is_finished for history in self._histories) and not self._processes:
            self._close()

    def _close(self) -> None:
        if self._starter:
            self._starter.close()
        self._starter, inline, self._inline = None, self._inline, None
        children.at_work.pop(id(self), None)
        self._waiter.close()
        if inline:
            inline.close()

    def _fail(self, error: BaseException) -> None:
        if self.failure is None:
            if advice := diagnosis.commit_advice(error, len(self._jobs)):
                error, error.__cause__ = CrossloadError(advice), error
            self.failure = error

    def _hear_failure(self, process: WorkerProcess, error: BaseException) -> None:
        if not isinstance(error, NeedsFreshProcess) or self._starter is None:
            self._fail(diagnosis.locate(error, self._jobs[0].roots))
        elif refusal := self._loss_of(process).judge_fork(error):
            self._fail(refusal)
        else:
            self._replace(process)

    def _workers_in(self, process: WorkerProcess) -> list[int]:
        return [
            i
            for i, history in enumerate(self._histories)
            if history.process is process and not history.is_finished
        ]

    def _remove(self, process: WorkerProcess) -> None:
        self._processes.pop(process.link, None)
        self._starting.pop(process, None)
        self._stalls.heard_from(process)

    def _release(self, process: WorkerProcess, *, reusable: bool = False, grace: float = 0) -> None:
        self._remove(process)
        if reusable:
            idle.give_back(process)
        elif self._is_letting_go and grace and self._stopped_at is None:
            self._leaving.append(process)
        else:
            process.end(grace)
        for index in self._workers_in(process):
            self._finish(index)
        if not self._processes and all(history.is_finished for history in self._histories):
            self._close()

    def _loss_of(self, process: WorkerProcess) -> Loss:
        assert self._starter is not None
        histories = {index: self._histories[index] for index in self._workers_in(process)}
        return Loss(process, histories, self._policy, self._starter)

    def _lose(self, process: WorkerProcess) -> None:
        is_over = self._stopped_at is not None or self.failure is not None
        if is_over or not self._workers_in(process):
            self._release(process)
            return
        if process.child.wait(1) is None:  # It closed its end of the link, and lives on.
            process.child.kill()
        code, had_started = process.child.wait(_DRAIN_SECONDS) or 0, process not in self._starting
        if process.has_been_idle and not had_started and not code:  # For too long.
            self._replace(process)
        elif error := self._loss_of(process).judge_death(code, had_started=had_started):
            self._fail(error)
            self._release(process)
        else:
            self._replace(process)

    def _replace(self, process: WorkerProcess) -> None:
        assert self._starter is not None
        indices = self._workers_in(process)
        self.was_started_fresh = self._starter.has_given_up_fork
        self._remove(process)
        process.end()
        try:
            self._assign(self._starter.replacement(), indices)
        except OSError as error:
            self._fail(CrossloadError(f"could not start a new {self._policy.noun}: {error}"))

    def _inspect(self, process: WorkerProcess) -> None:
        if process.child.poll() is not None:  # A child of its own may be keeping its link open.
            self._hear_from(process)
            if process.link in self._processes and not self._waiter.wait([process.link], 0):
                self._lose(process)
        elif not process.is_fresh and self._stalls.is_deadlocked(process):
            why = "they wait for a thread or a lock that did not survive the fork"
            self._hear_failure(process, NeedsFreshProcess(why))
        elif self._workers_in(process):
            self._stalls.inspect(process, self._loss_of(process).whereabouts)

    def stop(self) -> None:
        """Set the job's event. Results that are still on their way are dropped."""
        if self._stopped_at is None and os.getpid() == self._pid:
            with self._lock:
                self._stopped_at = time.monotonic()
                self._results.clear()
                if self._inline:
                    self._inline.is_stopped = True
                for link in list(self._processes):
                    link.send(protocol.STOP)

    def join(self, index: int, timeout: float | None = None) -> None:
        while self._leaving:
            self._leaving.pop().end(_DRAIN_SECONDS)
        if self.failure is not None:
            self.kill()
        if self._stopped_at is None:
            self._await_leaving(index, float("inf") if timeout is None else timeout)
            return
        if self._starting and not self._has_left(index) and not self._was_interrupted:
            self.await_start()  # As with fork, every worker gets to run its `worker_init_fn`.
            self._stopped_at = time.monotonic()
        self._await_leaving(index, self._stopped_at + _GRACE_SECONDS - time.monotonic())
        if self.is_finished(index) and not self._was_interrupted:
            self._await_leaving(index, _DRAIN_SECONDS)  # It is only tidying up.
        if not self._has_left(index):
            self._drain_unwatched()

    def _await_leaving(self, index: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._has_left(index):
            self._pump(min(deadline - time.monotonic(), 1.0))
            if time.monotonic() >= deadline:
                return

    def _has_left(self, index: int) -> bool:
        """The last worker of a process has left once the process has."""
        if os.getpid() != self._pid or self._is_draining:
            return True
        history = self._histories[index]
        if history.process is None or history.process.link not in self._processes:
            return True
        return history.is_finished and bool(self._workers_in(history.process))

    def interrupted(self) -> None:
        self._was_interrupted = True

    def _drain_unwatched(self) -> None:
        """Let slow samples finish, as stock does, but without keeping the script waiting."""

        def drain() -> None:
            deadline = time.monotonic() + _DRAIN_SECONDS
            while self._processes and time.monotonic() < deadline:
                self._pump(0.1)
            self.kill()

        self._is_draining = True
        try:
            thread = threading.Thread(target=drain, name="crossload-drain", daemon=True)
            thread.start()
        except RuntimeError:
            drain()
        else:
            children.winding_down.append(thread)

    def is_alive(self, index: int) -> bool:
        if self._histories[index].is_dormant or self._is_letting_go:
            if self._stopped_at is None:
                return self.failure is None
        return not self._is_draining and not self.is_finished(index)

    def kill(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            while self._leaving:
                self._leaving.pop().end()
            for process in list(self._processes.values()):
                process.child.kill()
            for process in list(self._processes.values()):
                self._release(process)
            for history in self._histories:
                history.is_finished = True
            self._close()

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing() and hasattr(self, "failure"):  # The last that `__init__` sets.
            self.kill()
