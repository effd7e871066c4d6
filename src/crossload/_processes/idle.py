"""Fresh interpreters, started on demand and kept warm between jobs."""

import functools
import os
import sys

from .. import _options, _os
from .._machine import thread_pools, variables
from .._parent_state import descriptors
from .._patching.installation import installation
from .._top_level.effects import LeftOut
from . import inheritance
from .children import children
from .methods import Method
from .progress import ProgressFile
from .worker_process import WorkerProcess

IDLE_SECONDS = 600  # Then a worker gives its memory back, by exiting.
UNUSED_SECONDS = 120  # The same, for one that was launched ahead of a job that has not come.
_STATEMENT = (
    "import os, sys; sys.path[:] = os.environ.pop('CROSSLOAD_PATH').split(os.pathsep); "
    "__import__('crossload._install')._install.become_worker()"
)


def refuse_at_top_level() -> None:
    if children.are_refused():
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
) -> WorkerProcess:
    environment = variables.everything() | share | _hash_seed_for(method)
    if threads is not None:
        thread_pools.cap_worker_environment(threads, environment)
    environment["CROSSLOAD_PATH"] = os.pathsep.join(map(os.fspath, sys.path))
    if method is Method.FRESH:
        environment[descriptors.VARIABLE] = str(descriptors.to_reserve())
    environment["CROSSLOAD_PARENT"] = str(os.getpid())
    progress_file = ProgressFile()
    child, link = _os.launch(_STATEMENT, environment, sentinel=sentinel)
    process = WorkerProcess(child, link, progress_file, method, is_process=sentinel)
    process.inherited = inheritance.everything()
    return process


def warm_count() -> int:
    for process in [process for process in children.idle if process.child.poll() is not None]:
        children.idle.remove(process)
        process.end()
    return len(children.idle)


def take_warm(method: Method) -> WorkerProcess | None:
    """One that turns out to have just left is replaced by its group."""
    while children.idle:
        process: WorkerProcess = children.idle.pop(0)
        is_alike = process.method is method and process.child.poll() is None
        is_alike = is_alike and process.inherited == inheritance.everything()
        if is_alike and not process.already_sent.is_outdated(method.own_name is not None):
            return process
        process.end()
    return None


def keep(process: WorkerProcess) -> None:
    process.has_been_idle = True
    children.idle.append(process)
    installation.on_uninstall(children.end_idle)


def give_back(process: WorkerProcess) -> None:
    process.is_warm = True
    keep(process)


def unused() -> list[WorkerProcess]:
    return [process for process in children.idle if not process.is_warm]
