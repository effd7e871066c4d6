"""The context that a loader's iterator is given: its queues, event and processes are one group.

torch's own iterator and worker loop run unchanged on either side of it.
"""

import inspect
import queue
import sys
import time
import types
import weakref
from typing import Any, NoReturn

import torch
from torch.utils.data import IterableDataset, _utils, dataloader

from .._inspection import torch_objects
from .._multiprocessing.context import Context
from .._notices import announce
from .._patching.installation import announce_moved
from .._processes import methods, requests
from .._processes.methods import Method
from .._workers.group import WorkerGroup
from .._workers.policy import Policy
from .._workers.worker import Endpoint, Job
from . import worker_loop
from .dispatch import Dispatcher
from .entry import Pid, starts
from .meters import meters

_EXPECTED_IN_ITERATOR = {
    "Queue",
    "Event",
    "Process",
    "_worker_loop",
    "_worker_result_queue",
    "_workers_done_event",
}
_NO_REPLAY = (
    "a stream cannot be repeated safely; restart from a checkpoint, or use a map-style dataset"
)
_STAY_EXHAUSTED: tuple[type, ...] = (
    types.GeneratorType,
    type(iter([])),
    type(iter(())),
    type(iter(range(0))),
)
_hang_when_forked: "weakref.WeakSet[Any]" = weakref.WeakSet()  # Loaders.


def _names_used_by(iterator: Any) -> set[str]:
    makers = (vars(base).get("__init__") for base in type(iterator).__mro__)
    codes = (getattr(inspect.unwrap(maker), "__code__", None) for maker in makers if maker)
    return {name for code in codes if code for name in code.co_names}


def context_for(loader: Any, iterator: Any, chosen: Any) -> Any:
    if not _names_used_by(iterator) >= _EXPECTED_IN_ITERATOR or not worker_loop.is_recognised():
        announce_moved(f"{type(iterator).__module__}.{type(iterator).__name__}")
        starts.finish(loader)
        return chosen
    return _LoaderContext(loader, iterator, chosen)


def _method_for(loader: Any, chosen: Any) -> Method:
    if loader in _hang_when_forked:
        return Method.FRESH
    if isinstance(chosen, Context):
        return methods.choose(chosen.method or requests.default_method())
    name = chosen.get_start_method() if chosen else requests.default_method()
    is_asked_for = (
        requests.is_context_asked_for(name) if chosen else requests.is_default_asked_for()
    )
    if name == "fork" and _is_using_mps() and chosen and _transformers_chose_fork():
        announce(
            "mps fork", "starting workers fresh, not by the fork that transformers picks on MPS"
        )
        return Method.FRESH
    # `crossload.DataLoader` is itself a request for workers that start with the parent's state.
    is_ours = getattr(loader, "_uses_crossload", False)
    return methods.choose(name, is_asked_for=is_asked_for and not is_ours)


def _is_using_mps() -> bool:
    return bool(torch.backends.mps.is_available())


def _transformers_chose_fork() -> bool:
    """Before 5.15 it hands "fork" straight to the loader whenever it sees MPS."""
    return "transformers.trainer" in sys.modules


def _watch_for_last_task(iterator: Any, group: WorkerGroup) -> None:
    """Only torch's own iterator is known to end when its sampler does."""
    if type(iterator) is not dataloader._MultiProcessingDataLoaderIter:
        return
    reference = weakref.ref(iterator)  # A cycle would keep abandoned workers alive.

    def next_index() -> Any:
        owner: Any = reference()
        try:
            return type(owner)._next_index(owner)
        except StopIteration:
            # torch asks again after each batch, and an iterator of the script's own may go on.
            if type(owner._sampler_iter) in _STAY_EXHAUSTED and len(owner._task_info) <= 1:
                group.let_go()
            raise

    iterator._next_index = next_index


class _LoaderContext:
    def __init__(self, loader: Any, iterator: Any, chosen: Any) -> None:
        self._chosen, self._size, self._timeout = chosen, loader.num_workers, loader.timeout
        self._loader, self._is_persistent = weakref.ref(loader), loader.persistent_workers
        self._roots = torch_objects.roots_of(loader)
        self._is_batched = loader.batch_sampler is not None
        self.iterator = weakref.ref(iterator)
        self.is_pinning = bool(getattr(iterator, "_pin_memory", False))
        self.group: WorkerGroup | None = None
        self._jobs: list[Job] = []
        self._queues = 0
        self.meter = meters.of(iterator)
        self.dispatcher: Dispatcher | None = vars(loader).get("_crossload_dispatcher")
        if self.dispatcher and self.dispatcher.base_seed is None:
            self.dispatcher.base_seed = iterator._base_seed

    def Queue(self) -> Any:
        """The first is for results; then each worker has one."""
        starts.finish(self._loader())
        self._queues += 1
        return _Results(self) if self._queues == 1 else _Tasks(self, self._queues - 2)

    def Event(self) -> "_Stop":
        return _Stop(self)

    def Process(self, target: Any, args: tuple[Any, ...]) -> "_Process":
        endpoints = {_Tasks: Endpoint.INBOX, _Results: Endpoint.OUTBOX, _Stop: Endpoint.STOP}
        arguments = tuple(endpoints.get(type(argument), argument) for argument in args)
        inbox, outbox = (
            next(i for i, a in enumerate(arguments) if a is end)
            for end in (Endpoint.INBOX, Endpoint.OUTBOX)
        )
        plan = worker_loop.Plan(
            target,
            inbox,
            outbox,
            self._is_batched and worker_loop.loads_one_by_one(self._roots["dataset"]),
            self.meter.number if self.meter else None,
        )
        self._jobs.append(Job(worker_loop.run, (plan, *arguments), self._roots))
        return _Process(self, len(self._jobs) - 1)

    def start(self, index: int) -> None:
        """All at once, with the last: the dataset is packed only once."""
        if index < self._size - 1:
            return
        method = _method_for(self._loader(), self._chosen)
        if method is Method.FRESH:
            announce("fresh workers", "workers get this process's state, as after a fork")
        elif method is Method.FORK:
            worker_loop.read_stack_sources()
        is_stream = isinstance(self._roots["dataset"], IterableDataset)
        describe = worker_loop.describe_batch if self._is_batched else worker_loop.describe_sample
        if is_stream:
            describe = worker_loop.describe_stream
        policy = Policy("DataLoader worker", describe, _NO_REPLAY if is_stream else "")
        policy = policy._replace(stock_words=worker_loop.stock_words)
        self.group = WorkerGroup(self._jobs, method, policy, threaded=self.is_pinning)
        if self.dispatcher:
            self.dispatcher.group = self.group
        self.group.start(self.dispatcher.count if self.dispatcher else self._size)
        if self._is_persistent:
            self.group.will_have_epochs()
        elif not is_stream and (iterator := self.iterator()) is not None:
            _watch_for_last_task(iterator, self.group)
        if self.is_pinning and self._timeout:  # torch then times the pinning thread's queue.
            self.group.await_start()

    def stop(self) -> None:
        if self.group:
            if self.group.was_started_fresh and (loader := self._loader()) is not None:
                _hang_when_forked.add(loader)
            self.group.stop()


class _Part:
    def __init__(self, context: _LoaderContext, index: int = 0) -> None:
        self._context, self._index = context, index

    @property
    def _group(self) -> WorkerGroup:
        assert self._context.group is not None
        return self._context.group

    def close(self) -> None:
        """The group closes with its last worker."""

    cancel_join_thread = close


class _Tasks(_Part):
    def put(self, task: Any) -> None:
        if dispatcher := self._context.dispatcher:
            dispatcher.put(self._index, task)
            return
        if type(task) is _utils.worker._ResumeIteration:
            self._group.begin_epoch(self._index)
        self._group.send(self._index, task)


class _Failure:
    """Raises in the main thread, when the iterator unpacks it as (index, batch)."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __iter__(self) -> NoReturn:
        raise self._error


class _PinnedFailure:
    """The same, past the pinning thread, which an exception would end with no word of the cause.

    That thread must not hold the error, whose traceback would keep the iterator alive for ever.
    """

    def __init__(self, iterator: Any, error: BaseException) -> None:
        self._iterator, iterator._crossload_failure = weakref.ref(iterator), error

    def __iter__(self) -> NoReturn:
        iterator: Any = self._iterator()
        iterator._data_queue.put(self)  # For the next batch too.
        raise iterator._crossload_failure


class _Results(_Part):
    def put(self, result: Any) -> None:
        self._group.inject(result)

    @property
    def dispatcher(self) -> Dispatcher | None:
        return self._context.dispatcher

    @property
    def largest_batch(self) -> int:
        return self._context.group.largest_result if self._context.group else 0

    def take_in(self) -> None:
        if not self._context.is_pinning:  # Otherwise the pinning thread does.
            self._group.count_ready()
        if meter := self._context.meter:
            meter.receiving += self._group.take_seconds_receiving()

    def qsize(self) -> int:
        return self._group.count_ready()

    def get(self, timeout: float | None = None) -> Any:
        try:
            return self._group.receive(timeout)
        except KeyboardInterrupt:
            self._group.interrupted()
            raise
        except queue.Empty:
            if not self._context.is_pinning:
                raise
        except Exception as error:
            if not self._context.is_pinning:
                return _Failure(error)
            if (iterator := self._context.iterator()) is not None:
                iterator._data_queue.put(_PinnedFailure(iterator, error))
            self._group.kill()
            self._group.failure = None
        time.sleep(0.01)
        raise queue.Empty


class _Stop(_Part):
    _is_set = False

    def set(self) -> None:
        self._is_set = True
        self._context.stop()

    def is_set(self) -> bool:
        return self._is_set


class _Process(_Part):
    daemon = True

    @property
    def pid(self) -> int:
        return Pid(self._group.pid_of(self._index))

    @property
    def name(self) -> str:
        return f"DataLoaderWorker-{self._index}"

    @property
    def exitcode(self) -> int | None:
        return None if self.is_alive() else 0

    def start(self) -> None:
        self._context.start(self._index)

    def is_alive(self) -> bool:
        return self._context.group is not None and self._group.is_alive(self._index)

    def join(self, timeout: float | None = None) -> None:
        if self._context.group:
            self._group.join(self._index, timeout)

    def terminate(self) -> None:
        self._group.kill()

    kill = terminate
