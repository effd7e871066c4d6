"""A crew runs one job: a fixed number of logical workers, on however many processes fit.

Every result is delivered once, in its seat's order. When a process is killed, another repeats that
seat's tasks from the start, which repeats its random draws, and holds back what was delivered.
"""

import collections
import logging
import os
import pickle
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _os
from .._errors import CrossloadError
from .._notices import announce
from .._transport import protocol
from .._transport.channel import decode_result
from . import blackbox, diagnosis, hazards, pool
from .inline import InlineHost
from .methods import Method
from .posts import Post, encode
from .seats import Checkpoint, Job, NeedsFreshProcess
from .staffing import Staffing
from .stalls import StallWatch
from .worker import Worker

_RETRIES = 3  # In a row, with no result in between.
_GRACE_SECONDS = 0.3  # How long stopping waits for work in progress, before it goes on unwatched.
_DRAIN_SECONDS = 5.0
_LONGEST_START_SECONDS = 300.0
# Held from outside: in a cycle, the collector would close their descriptors before any `__del__`.
_rosters: dict[int, dict[_os.Link, Worker]] = {}


class Policy(NamedTuple):
    noun: str  # "DataLoader worker"
    describe: Callable[[Any, int], str]  # From a task and `Progress.sample`: "loading sample 7".
    not_replayable: str = ""  # Why, if so.
    repeats_results: bool = True  # Whether a replay gives the same results in the same order.
    stock_words: Callable[[int, int], str] = lambda pid, code: (
        ""
    )  # For a death; scripts match them.


class Crew:
    def __init__(
        self, jobs: Sequence[Job], method: Method, policy: Policy, *, threaded: bool = False
    ) -> None:
        """`threaded`: one thread may wait in `receive` while another calls anything else."""
        self._jobs, self._policy = jobs, policy
        staffing = Staffing(
            jobs, method, may_replay=policy.repeats_results and not policy.not_replayable
        )
        self._staffing: Staffing | None = staffing
        shared = staffing.shared_state
        why_not = f"other processes may have changed {shared} meanwhile" if shared else ""
        self._posts = [Post(policy.not_replayable or why_not) for _ in jobs]
        self.was_started_fresh = False  # Although it was to be forked.
        self._workers = _rosters[id(self)] = {}
        self._starting: dict[Worker, float] = {}
        self._stalls = StallWatch()
        self._inline: InlineHost | None = None
        self._results: collections.deque[Any] = collections.deque()
        self._waiter = _os.Waiter(wakeable=threaded)
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._stopped_at: float | None = None
        self._is_draining = self._was_interrupted = False
        self.failure: BaseException | None = None

    def start(self) -> None:
        """A failure is kept for `receive`, where no framework hides it behind one of its own."""
        assert self._staffing is not None
        try:
            hired = self._staffing.hire(self._policy.noun)
            self._workers.update((worker.link, worker) for worker in hired)
            for position, worker in enumerate(hired):
                self._seat(worker, range(position, len(self._jobs), len(hired)))
            if not hired:
                self._inline = InlineHost(self._jobs, self._deliver, self._finish, self._fail)
                return
            self._staffing.keep_spare()
            if any(worker.is_fresh and not worker.is_warm for worker in hired):
                self.await_start()  # They may ask for more, and the script may not be listening.
        except BaseException as error:
            self.kill()
            if not isinstance(error, Exception):
                raise
            self._fail(error)

    def _seat(self, worker: Worker, indices: Sequence[int]) -> None:
        assert self._staffing is not None
        self._workers[worker.link], self._starting[worker] = worker, time.monotonic()
        repeats = self._policy.repeats_results
        self._staffing.assign(worker, {i: self._posts[i].delivered * repeats for i in indices})
        for index in indices:
            post = self._posts[index]
            post.move_to(worker)
            for body in post.history:
                worker.link.send(protocol.TASK, protocol.join(index, protocol.RELEASE, (), body))
        if self._stopped_at is not None:
            worker.link.send(protocol.STOP)

    def pid_of(self, index: int) -> int:
        worker = self._posts[index].worker
        return worker.child.pid if worker else self._pid

    def is_finished(self, index: int) -> bool:
        return self._posts[index].is_finished or os.getpid() != self._pid

    def send(self, index: int, task: Any) -> None:
        if self.is_finished(index):
            return
        post, body = self._posts[index], encode(task)
        if self._inline:
            self._inline.send(index, body)
            return
        with self._lock:
            post.record(body)
            if worker := post.worker:
                releases = worker.slabs.take_released()
                worker.link.send(
                    protocol.TASK, protocol.join(index, protocol.RELEASE, releases, body)
                )

    def begin_epoch(self, index: int) -> None:
        """Keeps a long-lived seat's history, and so its replay, to one epoch."""
        post = self._posts[index]
        if not self._inline and post.begin_checkpoint():
            self.send(index, Checkpoint())

    def will_have_epochs(self) -> None:
        """Before any task: each seat notes the state that its checkpoints are measured from."""
        for index, post in enumerate(self._posts):
            if not self._inline and not post.not_replayable:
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
            if not self._workers or time.monotonic() > deadline:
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
        ready = self._waiter.wait(list(self._workers), timeout)
        with self._lock:
            for link in ready:
                if worker := self._workers.get(link):
                    self._hear_from(worker)
            if self._stalls.is_round_due():
                for worker in list(self._workers.values()):
                    self._inspect(worker)

    def _hear_from(self, worker: Worker) -> None:
        try:
            for frame in worker.link.receive():
                self._handle(worker, frame)
                if worker.link not in self._workers and frame.kind != protocol.DONE:
                    break
        except EOFError:
            self._lose(worker)
        except Exception as error:
            self._fail(error)
        except BaseException:
            worker.child.kill()  # Frames were lost half-way: only a replay can make up for them.
            worker.link.close()
            raise
        self._stalls.heard_from(worker)

    def _handle(self, worker: Worker, frame: _os.Frame) -> None:
        kind = frame.kind
        if kind == protocol.RESULT:
            index, places, body = protocol.split(frame.payload, protocol.PLACE)
            if self._stopped_at is None and self.failure is None:
                self._deliver(index, decode_result(worker.slabs, places, body))
            else:
                for place in places:
                    worker.slabs.skip(place)
        elif kind == protocol.STARTED:
            self._starting.pop(worker, None)
            if self._staffing and self._posts[0].not_replayable and not self._starting:
                self._staffing.let_go_of_handles()
        elif kind == protocol.FINISHED:
            self._finish(int(frame.payload))
        elif kind == protocol.DONE:
            if frame.payload == protocol.SAME_ENVIRONMENT:
                worker.knowledge.environment = worker.environment
            is_reusable = frame.payload in (protocol.REUSABLE, protocol.SAME_ENVIRONMENT)
            if worker.is_fresh and not is_reusable:
                logging.getLogger("crossload").debug("a worker retires: %s", frame.payload.decode())
            self._release(worker, reusable=is_reusable, grace=_DRAIN_SECONDS)
        elif kind == protocol.FAILED:
            self._hear_failure(worker, pickle.loads(frame.payload))
        elif kind == protocol.CHECKPOINT:
            index, _, states = protocol.split(frame.payload, protocol.PLACE)
            self._posts[index].end_checkpoint(bytes(states))
        else:
            worker.serve(frame)

    def _deliver(self, index: int, result: Any) -> None:
        post = self._posts[index]
        post.delivered, post.deaths = post.delivered + 1, 0
        self._results.append(result)

    def _finish(self, index: int) -> None:
        self._posts[index].is_finished = True
        self._posts[index].history = []
        if all(post.is_finished for post in self._posts) and not self._workers:
            self._close()

    def _close(self) -> None:
        if self._staffing:
            self._staffing.close()
        self._staffing, inline, self._inline = None, self._inline, None
        _rosters.pop(id(self), None)
        self._waiter.close()
        if inline:
            inline.close()

    def _fail(self, error: BaseException) -> None:
        if self.failure is None:
            if advice := diagnosis.commit_advice(error, len(self._jobs)):
                error, error.__cause__ = CrossloadError(advice), error
            self.failure = error

    def _hear_failure(self, worker: Worker, error: BaseException) -> None:
        indices = self._seats_of(worker)
        posts = [self._posts[index] for index in indices]
        if not isinstance(error, NeedsFreshProcess) or self._staffing is None:
            self._fail(diagnosis.locate(error, self._jobs[0]))
        elif self._staffing.has_job_changed() or not all(
            p.can_start_over or not p.doubt() for p in posts
        ):
            self._fail(diagnosis.cannot_be_forked(self._policy.noun, error))
        else:
            announce("refork", f"starting workers fresh rather than forking them, because {error}")
            self._staffing.method, self.was_started_fresh = Method.FRESH, True
            self._replace(worker, indices)

    def _seats_of(self, worker: Worker) -> list[int]:
        return [
            i
            for i, post in enumerate(self._posts)
            if post.worker is worker and not post.is_finished
        ]

    def _remove(self, worker: Worker) -> None:
        self._workers.pop(worker.link, None)
        self._starting.pop(worker, None)
        self._stalls.heard_from(worker)

    def _release(self, worker: Worker, *, reusable: bool = False, grace: float = 0) -> None:
        self._remove(worker)
        if reusable:
            pool.give_back(worker)
        else:
            worker.end(grace)
        for index in self._seats_of(worker):
            self._finish(index)
        if not self._workers and all(post.is_finished for post in self._posts):
            self._close()

    def _whereabouts(self, worker: Worker) -> tuple[str, str]:
        progress = worker.box.progress()
        seats = self._seats_of(worker)
        index = progress.seat if progress.seat in seats else seats[0]
        who, post = f"{self._policy.noun} {index} (pid {worker.child.pid})", self._posts[index]
        if progress.activity != blackbox.WORKING:
            return who, "waiting for work" if progress.activity == blackbox.WAITING else "starting"
        return who, self._policy.describe(post.task(progress.task), progress.sample)

    def _lose(self, worker: Worker) -> None:
        indices = self._seats_of(worker)
        if self._stopped_at is not None or self.failure is not None or not indices:
            self._release(worker)
            return
        if worker.child.wait(1) is None:  # It closed its end of the link, and lives on.
            worker.child.kill()
        code = worker.child.wait(_DRAIN_SECONDS) or 0
        if worker.is_warm and worker in self._starting and not code:
            self._replace(worker, indices)  # It had been idle for too long.
            return
        posts = [self._posts[index] for index in indices]
        for post in posts:
            post.deaths += 1
        who, doing = self._whereabouts(worker)
        doubts = [post.doubt() for post in posts if worker not in self._starting]
        doubt = next(filter(None, [*doubts, self._staffing.doubt() if self._staffing else ""]), "")
        if (
            not worker.is_fresh
            and code == -signal.SIGTERM
            and "numba" in hazards.running_libraries()
        ):
            self._hear_failure(worker, NeedsFreshProcess("numba's threads do not survive a fork"))
            return
        if not diagnosis.was_killed(code):
            why_final = ""
        elif doubt:
            why_final = f"It was not replaced, as its batches might differ: {doubt}."
        elif max(post.deaths for post in posts) > _RETRIES:
            why_final = f"So were the {_RETRIES} before it."
        else:
            announce(
                f"replaced {worker.child.pid}",
                f"{who} {_os.describe_exit(code)} while {doing}; "
                "a new one repeats its share, side effects included",
            )
            self._replace(worker, indices)
            return
        stock = self._policy.stock_words(worker.child.pid, code)
        self._fail(diagnosis.death(who, code, doing, worker.box.new_stacks(), why_final, stock))
        self._release(worker)

    def _replace(self, worker: Worker, indices: list[int]) -> None:
        assert self._staffing is not None
        self._remove(worker)
        worker.end()
        try:
            self._seat(self._staffing.replacement(), indices)
        except OSError as error:
            self._fail(CrossloadError(f"could not start a new {self._policy.noun}: {error}"))

    def _inspect(self, worker: Worker) -> None:
        if worker.child.poll() is not None:  # A child of its own may be keeping its link open.
            self._hear_from(worker)
            if worker.link in self._workers and not self._waiter.wait([worker.link], 0):
                self._lose(worker)
        elif not worker.is_fresh and self._stalls.is_deadlocked(worker):
            why = "they wait for a thread or a lock that did not survive the fork"
            self._hear_failure(worker, NeedsFreshProcess(why))
        elif self._seats_of(worker):
            self._stalls.inspect(worker, self._whereabouts)

    def stop(self) -> None:
        """Set the job's event. Results that are still on their way are dropped."""
        if self._stopped_at is None and os.getpid() == self._pid:
            with self._lock:
                self._stopped_at = time.monotonic()
                self._results.clear()
                if self._inline:
                    self._inline.is_stopped = True
                for link in list(self._workers):
                    link.send(protocol.STOP)

    def join(self, index: int, timeout: float | None = None) -> None:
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
        """The last seat of a process has left once the process has."""
        if os.getpid() != self._pid or self._is_draining:
            return True
        post = self._posts[index]
        if post.worker is None or post.worker.link not in self._workers:
            return True
        return post.is_finished and bool(self._seats_of(post.worker))

    def interrupted(self) -> None:
        self._was_interrupted = True

    def _drain_unwatched(self) -> None:
        """Let slow samples finish, as stock does, but without keeping the script waiting."""

        def drain() -> None:
            deadline = time.monotonic() + _DRAIN_SECONDS
            while self._workers and time.monotonic() < deadline:
                self._pump(0.1)
            self.kill()

        self._is_draining = True
        try:
            thread = threading.Thread(target=drain, name="crossload-drain", daemon=True)
            thread.start()
        except RuntimeError:
            drain()
        else:
            pool.winding_down.append(thread)

    def is_alive(self, index: int) -> bool:
        return not self._is_draining and not self.is_finished(index)

    def kill(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            for worker in list(self._workers.values()):
                worker.child.kill()
            for worker in list(self._workers.values()):
                self._release(worker)
            for post in self._posts:
                post.is_finished = True
            self._close()

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing():
            self.kill()
