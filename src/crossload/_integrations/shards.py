"""Run generator functions on a group, and yield what they yield as it comes."""

import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._errors import RemoteTraceback
from .._notices import announce
from .._processes import methods, requests
from .._processes.methods import Method
from .._workers.group import WorkerGroup
from .._workers.policy import Policy
from .._workers.worker import Endpoint, Job, NeedsFreshProcess, Worker

_POLICY = Policy("datasets worker", lambda *_: "processing its shard", repeats_results=False)


class _Outcome(NamedTuple):
    shard: int
    error: BaseException | None = None
    trace: str = ""


def _work(
    worker: Worker,
    function: Callable[..., Any],
    shards: dict[int, Any],
    environment: dict[str, str],
) -> None:
    if worker.runner.is_separate:
        os.environ.update(environment)
    while (shard := worker.get()) is not None:
        try:
            for item in function(**shards[shard]):
                worker.put((shard, item))
        except Exception as error:
            if worker.runner.is_forked and NeedsFreshProcess.explains(str(error)):
                worker.runner.fail(NeedsFreshProcess())
            worker.put(_Outcome(shard, error, traceback.format_exc()))
        else:
            worker.put(_Outcome(shard))


def run(
    function: Callable[..., Any],
    shards: list[Any],
    size: int | None,
    method: str | None,
    environment: dict[str, str],
) -> Iterator[Any]:
    if not shards:
        return
    size = min(size or os.cpu_count() or 1, len(shards))
    changed = {name: value for name, value in environment.items() if os.environ.get(name) != value}
    roots = {**shards[0], "shards": shards, "task": function}
    # dill sends functions with their globals whatever the method, so that is what they expect.
    chosen = methods.choose(method or requests.default_method("multiprocess"))
    if chosen is Method.FRESH:
        announce("fresh workers", "workers get this process's state, as after a fork")
    jobs = [
        Job(
            _work,
            (Endpoint.INBOX, function, dict(list(enumerate(shards))[worker::size]), changed),
            roots,
        )
        for worker in range(size)
    ]
    group = WorkerGroup(jobs, chosen, _POLICY)
    try:
        group.start(size)
        for shard in range(len(shards)):
            group.send(shard % size, shard)
        yield from _collect(group, len(shards))
        group.stop()
        for worker in range(size):
            group.send(worker, None)
        for worker in range(size):
            group.join(worker)
    except BaseException:
        group.kill()
        raise


def _collect(group: WorkerGroup, count: int) -> Iterator[Any]:
    """A shard's result waits until the shard has ended, so that a replay cannot repeat it."""
    unfinished = set(range(count))
    last: dict[int, Any] = {}
    while unfinished:
        message = group.receive()
        if message[0] not in unfinished:
            continue
        if type(message) is _Outcome:
            if message.error is not None:
                raise message.error from RemoteTraceback(message.trace)
            unfinished.remove(message.shard)
            if message.shard in last:
                yield last.pop(message.shard)
        elif _is_progress(message[1]):
            yield message[1]
        else:
            last[message[0]] = message[1]


def _is_progress(item: Any) -> bool:
    """datasets yields (shard, False, rows done) until it yields (shard, True, result)."""
    return not (type(item) is tuple and len(item) == 3 and item[1] is True)
