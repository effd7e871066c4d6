"""The outline of an interpreter: its environment, paths and imports. It precedes every parcel."""

import contextlib
import functools
import importlib
import importlib.util
import marshal
import multiprocessing.process
import os
import sys
import types
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import Any, NamedTuple

from .. import _sources
from .._shipping import origins
from .._shipping.origins import Origin

# Slow to import, and known to register nothing with other libraries that a worker depends on.
# A worker imports these only as far as its job refers to them; everything else it imports at once.
_ON_DEMAND = frozenset(
    """
    torch torchgen functorch triton sympy mpmath networkx transformers accelerate datasets peft trl
    sentence_transformers setfit evaluate diffusers kernels huggingface_hub lightning torchmetrics
    pytorch_lightning lightning_fabric lightning_utilities sklearn scipy pandas pyarrow narwhals
    matplotlib seaborn wandb mlflow tensorboard tensorflow keras jax ray rich pygments aiohttp httpx
    httpx2 httpcore httpcore2 anyio h11 jinja2
    IPython ipykernel jupyter_client jupyter_core comm traitlets zmq tornado jedi parso debugpy
    prompt_toolkit stack_data matplotlib_inline pytest _pytest hypothesis crossload
    """.split()
)
_NEVER = ("pydev", "_pydev", "sitecustomize", "usercustomize", "antigravity", "this", "readline")
_SHELL_ATTRIBUTES = ("__name__", "__file__", "__package__", "__doc__", "__path__")


class Outline(NamedTuple):
    environment: dict[str, str]
    path: list[str]
    cwd: str | None
    argv: list[str]
    authkey: bytes
    shells: dict[str, dict[str, Any]]  # Modules that are filled by value, never imported.
    sources: dict[str, tuple[bytes, str, str]]
    imports: list[str]


class Knowledge:
    """What one worker has been sent so far."""

    def __init__(self) -> None:
        self.sources: dict[str, types.CodeType] = {}
        self.imports: set[str] = set()
        self.tables: dict[str, bytes] = {}

    def is_outdated(self) -> bool:
        """A module that was reloaded here cannot be unloaded there."""
        return any(
            name in origins.by_value or _sources.loaded[name].code != code
            for name, code in self.sources.items()
        )

    def unsent(self, imports: Iterable[str]) -> list[str]:
        new = [name for name in imports if name not in self.imports]
        self.imports.update(new)
        return new


class Modules(NamedTuple):
    eager: list[str]
    on_demand: list[str]
    imported: list[str]  # The user's.
    by_value: list[str]

    @property
    def users(self) -> list[str]:
        return [*self.by_value, *self.imported]


_sorted_libraries: dict[str, int] = {}


def _sort_library(name: str, module: Any) -> int:
    """An index into `Modules`, or -1 for a module that workers should not import."""
    spec = origins.namespace_of(module).get("__spec__")
    if spec is None or name.startswith(_NEVER[:2]) or name in _NEVER or name.endswith(".__main__"):
        return -1
    return int(name.partition(".")[0] in _ON_DEMAND)


def survey() -> Modules:
    return _survey(tuple(sys.modules), len(origins.by_value))


@functools.lru_cache(maxsize=1)
def _survey(names: tuple[str, ...], by_value_count: int) -> Modules:
    found = Modules([], [], [], [])
    for name in names:
        module = sys.modules.get(name)
        group = _sorted_libraries.get(name)
        if group is None:
            if not origins.is_module(module) or name in _NEVER:
                continue
            origin = origins.of_module(name)
            if origin is Origin.LIBRARY:
                group = _sorted_libraries[name] = _sort_library(name, module)
            elif origin is Origin.IMPORTED:
                found.eager.append(name)
                group = 2
            else:
                group = 3 if not name.startswith(("_cython", "cython_")) else -1
        if group >= 0:
            found[group].append(name)
    return found


def _shell(name: str) -> dict[str, Any]:
    namespace = origins.namespace_of(sys.modules.get(name))
    attributes = {key: namespace[key] for key in _SHELL_ATTRIBUTES if key in namespace}
    if "__path__" in attributes:
        attributes["__path__"] = list(attributes["__path__"])
    return attributes


def outline(modules: Modules, knowledge: Knowledge, *, with_imports: bool = True) -> Outline:
    sources = {}
    for name in modules.imported:
        if name not in knowledge.sources and (source := _sources.loaded.get(name)):
            knowledge.sources[name] = source.code
            sources[name] = (marshal.dumps(source.code), source.path, source.cwd)
    try:
        cwd = os.getcwd()
    except OSError:
        cwd = None
    return Outline(
        environment=dict(os.environ),
        path=[os.fspath(entry) for entry in sys.path],
        cwd=cwd,
        argv=[str(argument) for argument in sys.argv],
        authkey=bytes(multiprocessing.process.current_process().authkey),
        shells={name: _shell(name) for name in modules.by_value},
        sources=sources,
        imports=knowledge.unsent(modules.eager) if with_imports else [],
    )


class _RememberedLoader(SourceFileLoader):
    def get_code(self, name: str) -> types.CodeType:
        return _sources.loaded[name].code

    def exec_module(self, module: types.ModuleType) -> None:
        cwd = os.getcwd()
        with contextlib.suppress(OSError):
            os.chdir(_sources.loaded[self.name].cwd)
        try:
            super().exec_module(module)
        finally:
            os.chdir(cwd)


class RememberedSources:
    """Finds the user's modules as the parent loaded them, whatever is on disk now."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def learn(self, sources: dict[str, tuple[bytes, str, str]]) -> None:
        for name, (code, path, cwd) in sources.items():
            _sources.loaded[name] = _sources.Source(marshal.loads(code), path, cwd)
            self.names.add(name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.names:
            return None
        file = _sources.loaded[name].path
        return importlib.util.spec_from_file_location(
            name, file, loader=_RememberedLoader(name, file)
        )


def set_environment(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    for name, value in wanted.items() - os.environ.items():
        with contextlib.suppress(OSError, ValueError):  # Windows lists names it will not set.
            os.environ[name] = value


def adopt(outline: Outline) -> None:
    set_environment(outline.environment)
    if sys.path != outline.path:
        sys.path[:] = outline.path
    importlib.invalidate_caches()  # The parent may have written a module since the last job.
    sys.argv[:] = outline.argv
    if outline.cwd is not None:
        os.chdir(outline.cwd)
    multiprocessing.process.current_process().authkey = outline.authkey


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Whatever these imports print, the parent has already printed."""
    saved = {fd: os.dup(fd) for fd in (1, 2) if _is_open(fd)}
    with open(os.devnull, "wb") as nothing:
        for fd in saved:
            os.dup2(nothing.fileno(), fd)
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        for fd, original in saved.items():
            os.dup2(original, fd)
            os.close(original)


def _is_open(fd: int) -> bool:
    try:
        os.fstat(fd)
    except OSError:
        return False
    return True


def import_all(names: Iterable[str]) -> list[str]:
    """Import what can be imported, and return the rest: a job may well not need it."""
    missing = [name for name in names if name not in sys.modules]
    failed = []
    with _silenced() if missing else contextlib.nullcontext():
        for name in missing:
            try:
                importlib.import_module(name)
            except (Exception, SystemExit):
                failed.append(name)
    return failed
