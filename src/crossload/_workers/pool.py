"""Fresh interpreters, started on demand and kept warm between jobs."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable

from .. import _options, _os
from .._host import pools, variables
from .._mirror import descriptors
from .._mirror.effects import LeftOut
from . import worker as workers
from .blackbox import BlackBox
from .methods import Method
from .worker import Worker

IDLE_SECONDS = 600  # Then a worker gives its memory back, by exiting.
_STATEMENT = (
    "import os, sys; sys.path[:] = os.environ.pop('CROSSLOAD_PATH').split(os.pathsep); "
    "__import__('crossload._install')._install.become_worker()"
)
_idle: list[Worker] = []
winding_down: list[threading.Thread] = []  # Each sees one stopped job's workers out.


is_running_top_level: Callable[[], bool] = lambda: False  # noqa: E731


def refuse_at_top_level() -> None:
    if is_running_top_level():
        raise LeftOut("starts workers of its own")


@functools.cache
def _fork_servers_hash_seed() -> str:
    return os.environ.get("PYTHONHASHSEED") or _options.random_hash_seed()


def _hash_seed_for(method: Method) -> dict[str, str]:
    if method is Method.FRESH:
        return _options.hidden_hash_seed(_options.hash_seed())
    if method is Method.FORKSERVER:
        return _options.hidden_hash_seed(_fork_servers_hash_seed())
    return _options.hidden_hash_seed(
        os.environ.get("PYTHONHASHSEED") or _options.random_hash_seed()
    )


def launch(
    method: Method, threads: int | None, share: dict[str, str], *, sentinel: bool = False
) -> Worker:
    environment = variables.everything() | share | _hash_seed_for(method)
    if threads is not None:
        pools.cap_worker_environment(threads, environment)
    environment["CROSSLOAD_PATH"] = os.pathsep.join(map(os.fspath, sys.path))
    if method is Method.FRESH:
        environment[descriptors.VARIABLE] = str(descriptors.to_reserve())
    environment["CROSSLOAD_PARENT"] = str(os.getpid())
    box = BlackBox()
    child, link = _os.launch(_STATEMENT, environment, sentinel=sentinel)
    return Worker(child, link, box, method, is_process=sentinel)


def await_stopped_jobs() -> None:
    """Their workers are about to be free, and their side effects should precede the next job's."""
    while winding_down:
        winding_down.pop().join()


def warm_count() -> int:
    return sum(worker in workers.everyone for worker in _idle)


def take_warm(method: Method) -> Worker | None:
    """One that turns out to have just left is replaced by its crew."""
    while _idle:
        worker = _idle.pop(0)
        if worker in workers.everyone:  # Not so in a forked child.
            is_alike = worker.method is method and worker.child.poll() is None
            if is_alike and not worker.knowledge.is_outdated(method.own_name is not None):
                return worker
            worker.end()
    return None


def give_back(worker: Worker) -> None:
    worker.is_warm = True
    _idle.append(worker)


def end_idle() -> None:
    await_stopped_jobs()
    while _idle:
        _idle.pop().end()


@atexit.register
def _end_all() -> None:
    leased = [worker for worker in list(workers.everyone) if not worker.is_process]
    for worker in leased:
        worker.child.kill()
    for worker in leased:
        worker.child.wait(1)
