"""Run generator functions on a crew, and yield what they yield as it comes."""

import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._errors import RemoteTraceback
from .._notices import announce
from .._workers import methods, requests, seats
from .._workers.crew import Crew, Policy
from .._workers.methods import Method
from .._workers.seats import Endpoint, Job, NeedsFreshProcess

_POLICY = Policy("datasets worker", lambda *_: "processing its shard", repeats_results=False)


class _Outcome(NamedTuple):
    shard: int
    error: BaseException | None = None
    trace: str = ""


def _work(
    seat: seats.Seat,
    function: Callable[..., Any],
    shards: dict[int, Any],
    environment: dict[str, str],
) -> None:
    if seat.venue.is_separate:
        os.environ.update(environment)
    while (shard := seat.get()) is not None:
        try:
            for item in function(**shards[shard]):
                seat.put((shard, item))
        except Exception as error:
            if seat.venue.is_forked and NeedsFreshProcess.explains(str(error)):
                seat.venue.fail(NeedsFreshProcess())
            seat.put(_Outcome(shard, error, traceback.format_exc()))
        else:
            seat.put(_Outcome(shard))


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
            (Endpoint.INBOX, function, dict(list(enumerate(shards))[seat::size]), changed),
            roots,
        )
        for seat in range(size)
    ]
    crew = Crew(jobs, chosen, _POLICY)
    try:
        crew.start()
        for shard in range(len(shards)):
            crew.send(shard % size, shard)
        yield from _collect(crew, len(shards))
        crew.stop()
        for seat in range(size):
            crew.send(seat, None)
        for seat in range(size):
            crew.join(seat)
    except BaseException:
        crew.kill()
        raise


def _collect(crew: Crew, count: int) -> Iterator[Any]:
    """A shard's result waits until the shard has ended, so that a replay cannot repeat it."""
    unfinished = set(range(count))
    last: dict[int, Any] = {}
    while unfinished:
        message = crew.receive()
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
