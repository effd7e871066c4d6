"""A worker, as torch counts them: a target with its own inbox, and its own copy of the job.

When processes are short, several workers take turns in one. Each then runs as a greenlet, since a
thread would count against the same limit, and its globals and generators are swapped in with it.
"""

import collections
import enum
import itertools
import pickle
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from .._errors import CrossloadError
from .._inspection import paths
from .._library_state import adapters
from .._parcels import parcel
from .._parent_state import interpreter, packing, snapshot
from .._pickling import loading
from .._pickling.receiving import receiving
from .._processes import hazards
from .._processes.replay import JobState

_EFFORT_IN_WORKER, _MEMBERS_LOOKED_AT = 20, 64
_FOR_THE_PARENT = 0.002  # Seconds. Waking this process may have taken the parent's core.


class Endpoint(enum.Enum):
    """Stands in a job's arguments for what its worker will provide."""

    INBOX, OUTBOX, STOP = range(3)


class Job(NamedTuple):
    target: Callable[..., object]
    arguments: tuple[Any, ...]
    roots: Mapping[str, Any]  # The names by which errors refer to the arguments.


class Checkpoint(NamedTuple):
    """A task for the worker itself: report what it has changed or, given that, take it on."""

    states: bytes | None = None  # Empty: nothing has changed yet.


class Leave:
    """The last task of a worker that will get no more, though the job goes on."""


class NeedsFreshProcess(CrossloadError):
    """From a forked worker that needed an accelerator which its parent had already started."""

    def __init__(self, why: str = "they use a GPU, which does not survive a fork") -> None:
        super().__init__(why)

    @staticmethod
    def explains(message: str) -> bool:
        return "in forked subprocess" in message or "CUDA error: initialization error" in message


class Runner(Protocol):
    """The process that a worker is in."""

    is_stopped: bool
    is_forked: bool
    is_separate: bool  # From the parent.

    def await_task(self, worker: "Worker", timeout: float | None) -> None: ...
    def begin(self, worker: "Worker") -> None: ...
    def deliver(self, worker: "Worker", result: Any) -> None: ...
    def checkpoint(self, worker: "Worker", states: bytes) -> None: ...
    def lend(self, size: int) -> Any: ...
    def follow(self, samples: list[Any]) -> list[Any]: ...
    def fail(self, error: BaseException) -> None: ...


def _is_numbers(value: Any, depth: int = 6) -> bool:
    if isinstance(value, list | tuple | Mapping):
        members = value.values() if isinstance(value, Mapping) else value
        first = itertools.islice(members, _MEMBERS_LOOKED_AT)
        return depth > 0 and all(_is_numbers(member, depth - 1) for member in first)
    if paths.type_name(type(value)) == "numpy.ndarray":
        return value.dtype.kind in "biufc"
    return (
        type(value) in (int, float, bool, type(None))
        or paths.type_name(type(value)) == "torch.Tensor"
    )


class Running:
    """Which worker has its turn in this process. A process forked from it has none."""

    worker: "Worker | None" = None


running = Running()


class Worker:
    """Also plays the two queues and the event that the target was given."""

    def __init__(self, index: int, job: Job, runner: Runner, held_back: int = 0) -> None:
        self.index, self.job, self.runner, self._held_back = index, job, runner, held_back
        self.tasks: collections.deque[Any] = collections.deque()
        self.taken = 0
        self._is_leaving = False
        self._gives_numbers: bool | None = None  # Going by its first result.
        self._first_state: JobState | None = None

    def run(self) -> None:
        previous, running.worker = running.worker, self
        try:
            self.job.target(*(self if type(a) is Endpoint else a for a in self.job.arguments))
        finally:
            running.worker = previous

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        while True:
            self.runner.await_task(self, timeout)
            self.taken += 1
            self.runner.begin(self)
            task = pickle.loads(self.tasks.popleft())
            if type(task) is Leave:
                if self._may_leave():
                    self._is_leaving = True
                    time.sleep(_FOR_THE_PARENT)
                    return None
            elif type(task) is Checkpoint:
                self._checkpoint(task.states)
            else:
                return task

    def _may_leave(self) -> bool:
        """Not while a batch may refer to a file, a descriptor or GPU memory of this process's."""
        if not self.runner.is_forked and not self._gives_numbers:
            return False  # Becoming as new runs the dataset's finalizers, which an exit does not.
        sharer = getattr(sys.modules.get("multiprocessing.resource_sharer"), "_resource_sharer", 0)
        return not getattr(sharer, "_address", None) and not hazards.has_started_accelerator()

    def _checkpoint(self, states: bytes | None) -> None:
        """The first one comes before any work, and is what the later ones are measured from."""
        self._first_state = self._first_state or JobState(self.job.roots, _EFFORT_IN_WORKER)
        if states:
            self._first_state.resume(pickle.loads(states))
        elif states is None:
            progress = self._first_state.progress()
            self.runner.checkpoint(self, b"" if progress is None else pickle.dumps(progress))

    def put(self, result: Any) -> None:
        if self._gives_numbers is None:
            self._gives_numbers = _is_numbers(result)
        if self._held_back:  # The worker that this one replaces delivered it.
            self._held_back -= 1
        else:
            self.runner.deliver(self, result)

    def is_set(self) -> bool:
        return self.runner.is_stopped or self._is_leaving

    def close(self) -> None:
        """There is no feeder thread to stop."""

    cancel_join_thread = close


class _Surroundings:
    """What one worker, or the process around it, would have to itself in a process of its own."""

    def __init__(self, holders: list[Any]) -> None:
        self._bindings = snapshot.Snapshot(holders)
        self._state = adapters.read(adapters.per_worker)
        self._worker, self._roots = running.worker, receiving.roots

    def enter(self) -> None:
        self._bindings.restore()
        adapters.swap_in(self._state)
        running.worker, receiving.roots = self._worker, self._roots


class TurnTaker:
    def __init__(self, workers: list[Worker]) -> None:
        """Gives each worker a copy of its job, and of the user's globals that the job can reach."""
        import greenlet

        copy = packing.pack_copy({worker.index: worker.job for worker in workers})
        self._holders = [*snapshot.holders_in(interpreter.survey().users), *copy.classes]
        self._loadings = []
        self._turns: dict[int, Any] = {}
        self._surroundings = {}
        outside = _Surroundings(self._holders)
        for worker in workers:
            self._loadings.append(loading.Loading(copy.handles, copy.objects))
            try:
                jobs, *_ = parcel.Unpacker().unpack(copy.label, self._loadings[-1])
                worker.job = jobs[worker.index]
                receiving.roots = worker.job.roots
                self._surroundings[worker.index] = _Surroundings(self._holders)
            finally:
                outside.enter()
            self._turns[worker.index] = greenlet.greenlet(worker.run)
        self._copy = copy

    def take_turn(self, worker: Worker) -> bool:
        """Run `worker` until it next asks for a task. False once its target has returned."""
        import greenlet

        turn, outside = self._turns[worker.index], _Surroundings(self._holders)
        turn.parent = greenlet.getcurrent()
        self._surroundings[worker.index].enter()
        try:
            turn.switch()
        finally:
            self._surroundings[worker.index] = _Surroundings(self._holders)
            outside.enter()
        return not turn.dead

    @staticmethod
    def pause() -> None:
        import greenlet

        greenlet.getcurrent().parent.switch()

    def close(self) -> None:
        outside = _Surroundings(self._holders)
        self._turns.clear()  # Unwinds any that have not returned.
        self._surroundings.clear()
        outside.enter()
        while self._loadings:
            self._loadings.pop().close()
