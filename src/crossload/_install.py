"""Switch crossload on and off. Nothing heavy is imported until a library or a worker needs it."""

import sys
from types import ModuleType

from . import _extensions, _options, _patches, _sources
from ._hooks import ImportHooks
from ._host import pools
from ._integrations import datasets, opencv, openings, threads, trainer
from ._torch import seam
from ._workers import programs, requests, seams

_EXTENSIONS = {
    "sys": ["_integrations.settings"],
    "numpy": ["_integrations.numpy"],
    "torch": ["_torch.tensors", "_torch.state"],
    "pyarrow": ["_integrations.arrow"],
    "lightning": ["_integrations.lightning"],
    "pytorch_lightning": ["_integrations.lightning"],
    "tqdm": ["_integrations.tqdm"],
    "h5py": ["_integrations.hdf5"],
    "lmdb": ["_integrations.lmdb"],
    "sqlite3": ["_integrations.sqlite"],
}
_hooks = ImportHooks()
_is_ready = _is_installed = False


def get_ready() -> None:
    """Enough for what asks for crossload by name. Everything else keeps its stock behaviour."""
    global _is_ready
    if _is_ready:
        return
    _is_ready = True
    _options.hash_seed()
    for library, modules in _EXTENSIONS.items():
        for module in modules:
            _extensions.offer(library, f"{__package__}.{module}")
    _sources.start_recording()
    openings.join(_hooks)
    opencv.join(_hooks)
    _hooks.after("torch.utils.data.dataloader", seam.join)


def _watch_libraries(is_pristine: bool) -> None:
    """It costs a little at each import, so only where workers will not simply be forked."""
    if requests.platform_default() != "fork":
        from ._mirror.baseline import libraries

        libraries.start(is_pristine=is_pristine)


def _join_torch(torch: ModuleType) -> None:
    from ._torch import mixed_devices, sharing

    mixed_devices.join(torch)
    sharing.join(torch)


def install() -> None:
    """Give every DataLoader, pool and `datasets.map` in this process crossload's workers.

    Call it first thing in a notebook; for a script, `crossload run` does it. Calling it again does
    nothing. It works after torch is imported too, though too late to save threads already started.
    """
    start(is_pristine=False)


def start(*, is_pristine: bool) -> None:
    """`is_pristine`: the interpreter is still starting, so none of the user's code has run."""
    global _is_installed
    if _is_installed:
        return
    _is_installed = seam.serves_every_loader = True
    get_ready()
    pools.raise_open_file_limit()
    pools.fit(_hooks)
    for part in (seams, datasets, trainer, threads):
        part.join(_hooks)
    _hooks.after("torch", _join_torch)
    _hooks.after("subprocess", programs.join)
    _watch_libraries(is_pristine)


def uninstall() -> None:
    """Restore stock behaviour, and end idle workers. Loaders that are being iterated go on."""
    global _is_ready, _is_installed
    _is_ready = _is_installed = seam.serves_every_loader = False
    _hooks.clear()
    _patches.undo_all()
    if pool := sys.modules.get(f"{__package__}._workers.pool"):
        pool.end_idle()


def become_worker() -> None:
    """What a fresh interpreter is started with."""
    start(is_pristine=True)
    from ._workers import serve

    serve.main()
