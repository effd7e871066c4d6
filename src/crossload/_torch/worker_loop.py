"""Around torch's worker loop: faster collation, whole exceptions, and notes on each sample."""

import linecache
import signal
import sys
import time
from typing import Any, NamedTuple

from torch._utils import ExceptionWrapper
from torch.utils.data import Subset, _utils

from .. import _timings
from .._parcels import remote
from .._patching.installation import installation
from .._patching.patches import Scope
from .._workers.worker import NeedsFreshProcess, Worker, running
from . import collate, exceptions  # noqa: F401  Once here, rather than in each forked worker.
from .stopwatch import stopwatch
from .task_seeds import TaskGenerators

_ON_A_FORKED_STACK = (
    *("multiprocessing.process", "torch.utils.data.dataloader", "torch.utils.data._utils.worker"),
    *("crossload._torch.loader", "crossload._torch.worker_loop", "crossload._workers.group"),
    *("crossload._workers.starter", "crossload._workers.forked", "crossload._workers.worker"),
    "crossload._workers.child_runner",
)


class Plan(NamedTuple):
    loop: Any
    inbox: int  # Positions among the loop's arguments.
    outbox: int
    follows_samples: bool
    meter: int | None  # The loader's number, if its batches are timed.


def is_recognised() -> bool:
    signals = _utils.signal_handling
    return hasattr(_utils.worker, "_ResumeIteration") and all(
        hasattr(signals, name) for name in ("_set_worker_pids", "_set_worker_signal_handlers")
    )


def read_stack_sources() -> None:
    """Seeding torch formats the stack, so each forked worker would read these files first."""
    for name in _ON_A_FORKED_STACK:
        if path := getattr(sys.modules.get(name), "__file__", None):
            linecache.getlines(path)


def loads_one_by_one(dataset: Any) -> bool:
    """Whether a batch's list of indices is only ever iterated, by torch."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return not hasattr(type(dataset), "__getitems__") and not hasattr(type(dataset), "__getattr__")


def _indices(task: Any) -> Any:
    """torchdata pairs them with a flag."""
    indices: Any = task[-1] if type(task) is tuple else None
    is_paired = type(indices) is tuple and len(indices) == 2 and type(indices[1]) is bool
    return indices[0] if is_paired else indices


def describe_stream(task: Any, sample: int) -> str:
    return "reading its stream"


def describe_sample(task: Any, sample: int) -> str:
    return "starting" if type(task) is not tuple else f"loading sample {_indices(task)!r:.200}"


def describe_batch(task: Any, sample: int) -> str:
    if type(task) is not tuple:
        return "starting"
    if sample:
        return f"loading sample {_indices(task)[sample - 1]!r:.200}"
    return f"loading or collating the batch of samples {_indices(task)!r:.2000}"


def stock_words(pid: int, code: int) -> str:
    words = f"DataLoader worker (pid(s) {pid}) exited unexpectedly"
    if code < 0:
        words += f"; DataLoader worker (pid {pid}) is killed by signal: {signal.strsignal(-code)}"
    return f"As torch puts it: {words}."


class _Queues:
    def __init__(self, worker: Worker, plan: Plan) -> None:
        self._worker, self._follows_samples, self._meter = worker, plan.follows_samples, plan.meter
        self._generators: TaskGenerators | None = None
        self.close = self.cancel_join_thread = worker.close

    def get(self, timeout: float | None = None) -> Any:
        task = self._worker.get(timeout=timeout)
        if type(task) is tuple and len(task) == 3:  # It has a seed of its own.
            self._generators = self._generators or TaskGenerators(self._worker.job.roots)
            self._generators.seed(task[1])
            task = task[0], task[2]
        if self._meter is not None:
            stopwatch.arm(self._meter, self._worker.index, follows_samples=self._follows_samples)
        if self._follows_samples and type(indices := _indices(task)) is list:
            followed = self._worker.runner.follow(indices)
            return task[0], followed if task[1] is indices else (followed, task[1][1])
        return task

    def put(self, result: tuple[Any, Any]) -> None:
        data = result[1][0] if type(result[1]) is tuple and result[1] else result[1]
        if type(data) is ExceptionWrapper and self._worker.runner.is_forked:
            if NeedsFreshProcess.explains(data.exc_msg):
                self._worker.runner.fail(NeedsFreshProcess())
        timing = None if self._meter is None else stopwatch.take()
        self._worker.put(result)
        if timing is not None:
            transfer = time.perf_counter() - timing.began - timing.seconds
            timing = timing._replace(transfer=transfer)
            if self._worker.runner.is_separate and remote.parent is not None:
                remote.parent.tell(_timings.deliver, timing)
            else:
                _timings.deliver(timing)


def unless_ours(original: Any, *args: Any) -> None:
    """torch's signal handlers print one line. Ours are in place, and leave the whole stack."""
    if running.worker is None:
        original(*args)


def unless_inline(original: Any, *args: Any) -> None:
    """The main thread keeps its name."""
    if running.worker is None or running.worker.runner.is_separate:
        original(*args)


def run(plan: Plan, *arguments: Any) -> None:
    worker = arguments[plan.inbox]
    installation.engage(Scope.WORKER)
    if plan.meter is not None:
        installation.engage(Scope.MEASURING)
    queues = _Queues(worker, plan)
    try:
        plan.loop(
            *(queues if i in (plan.inbox, plan.outbox) else a for i, a in enumerate(arguments))
        )
    finally:
        _utils.worker._worker_info = None
