"""Switch crossload on and off. Nothing heavy is imported until a library or a worker needs it."""

from . import _options, _patch_table, _recipes
from ._inspection import sources
from ._machine import thread_pools
from ._patching.installation import installation
from ._patching.patches import Scope
from ._processes import requests


def get_ready() -> None:
    """Enough for what asks for crossload by name. Everything else keeps its stock behaviour."""
    installation.table = _patch_table.TABLE
    if installation.engage(Scope.READY):
        _options.hash_seed()
        installation.offer_recipes(_recipes.MODULES)
        sources.start_recording()


def install() -> None:
    """Give every DataLoader, pool and `datasets.map` in this process crossload's workers.

    Call it first thing in a notebook; for a script, `crossload run` does it. Calling it again does
    nothing. It works after torch is imported too, though too late to save threads already started.
    """
    start(is_pristine=False)


def start(*, is_pristine: bool) -> None:
    """`is_pristine`: the interpreter is still starting, so none of the user's code has run."""
    get_ready()
    if Scope.INSTALLED in installation.scopes:
        return
    thread_pools.raise_open_file_limit()
    thread_pools.fit(installation.hooks)
    installation.engage(Scope.INSTALLED)
    # Watching costs a little at each import, so only where workers will not simply be forked.
    if requests.platform_default() != "fork":
        from ._library_state.baseline import libraries
        from ._rebuilding.untaught import untaught

        libraries.start(is_pristine=is_pristine)
        untaught.start(_recipes.taught())


def uninstall() -> None:
    """Restore stock behaviour, and end idle workers. Loaders that are being iterated go on."""
    installation.undo()


def become_worker() -> None:
    """What a fresh interpreter is started with."""
    start(is_pristine=True)
    from . import _worker_main

    _worker_main.main()
