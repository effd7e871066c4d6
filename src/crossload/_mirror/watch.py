"""Watch the places in libraries where a script can leave state.

Those are modules, their classes and singletons, and the containers in any of them. Each is kept
beside a shallow copy, so that finding what changed is one comparison in C for each module.
"""

import collections
import enum
import functools
import gc
import sys
import types
from typing import Any, NamedTuple

from .._shipping import origins, paths, standins
from .._shipping.callables import CachedFunction
from .._shipping.origins import Origin

# State that describes one process, or that an adapter carries in a better way.
_PRIVATE_TO_A_PROCESS = tuple(
    f"{name}."
    for name in """
    sys importlib _frozen_importlib _frozen_importlib_external site threading multiprocessing
    multiprocess concurrent asyncio signal atexit logging warnings _py_warnings linecache typing
    typing_extensions abc weakref subprocess selectors tempfile re enum uuid crossload cloudpickle
    dill unittest psutil
    greenlet IPython ipykernel traitlets jupyter_client zmq tornado debugpy pytest
    _pytest pluggy hypothesis coverage sympy mpmath networkx torchgen triton torch._dynamo
    torch._inductor torch._functorch torch._export torch._logging torch._ops torch.ops torch.fx
    torch._decomp torch._refs torch._prims torch._library torch._subclasses torch.jit torch.cuda
    torch.xpu torch.mps torch.distributed torch.multiprocessing torch.utils.data._utils.worker
    torch.utils.data._utils.signal_handling torch.utils._device torch.autograd.profiler
    """.split()
)
_CONTAINERS = (dict, collections.OrderedDict, collections.defaultdict, list, set)
_LARGEST_CONTAINER = 5000
_CODE = frozenset({types.FunctionType, types.BuiltinFunctionType, types.ModuleType, CachedFunction})
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class Kind(enum.IntEnum):
    MODULE, CLASS, INSTANCE, CONTAINER = range(4)


class Holder(NamedTuple):
    path: tuple[str, ...]  # Attributes, from the module.
    kind: Kind
    owner: Any
    live: Any


class Watched:
    def __init__(self, name: str, module: Any, claims: dict[int, str]) -> None:
        self.name, self.module = name, module
        self.singletons: dict[int, tuple[str, str]] = {}
        self.holders: list[Holder] = []
        self._claims, self._package = claims, name.partition(".")[0]
        self._find_holders(origins.namespace_of(module))
        self._live = [holder.live for holder in self.holders]
        self.snapshots = [live.copy() for live in self._live]

    def _claim(self, value: Any) -> bool:
        """An object that several modules import is watched by one of them."""
        return self._claims.setdefault(id(value), self.name) == self.name

    def _find_holders(self, namespace: dict[str, Any]) -> None:
        carried = not f"{self.name}.".startswith(_PRIVATE_TO_A_PROCESS)
        if carried:
            self._add((), Kind.MODULE, self.module, namespace)
        for name, value in list(namespace.items()):
            kind = type(value)
            if kind in paths.ATOMS or kind in _CONTAINERS or name.startswith("__"):
                continue
            if kind in _CODE:
                if (
                    carried
                    and "registry" in getattr(value, "__dict__", ())
                    and kind is types.FunctionType
                ):
                    self._add_dispatcher(name, value)
            elif issubclass(kind, type):
                mutable = value.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE
                if carried and mutable and self._is_own(value) and self._claim(value):
                    self._add((name,), Kind.CLASS, value, gc.get_referents(vars(value))[0])
            elif (kind is object or self._is_own(kind)) and not issubclass(
                kind, enum.Enum | types.ModuleType
            ):
                self.singletons[id(value)] = (self.name, name)
                if carried and (own := paths.attributes(value)) and self._claim(value):
                    self._add((name,), Kind.INSTANCE, value, own)

    def _is_own(self, kind: type) -> bool:
        return (
            str(vars(kind).get("__module__") or kind.__module__).partition(".")[0] == self._package
        )

    def _add_dispatcher(self, name: str, function: Any) -> None:
        if type(function.registry) is types.MappingProxyType and self._claim(function):
            table = gc.get_referents(function.registry)[0]
            self.holders.append(Holder((name, "registry"), Kind.CONTAINER, function, table))

    def _add(self, path: tuple[str, ...], kind: Kind, owner: Any, live: dict[str, Any]) -> None:
        if type(live) is not dict:
            return
        self.holders.append(Holder(path, kind, owner, live))
        for name, value in list(live.items()):
            if (
                type(value) in _CONTAINERS
                and len(value) <= _LARGEST_CONTAINER
                and type(name) is str
            ):
                if not name.startswith("__") and "cache" not in name.lower() and self._claim(value):
                    self.holders.append(Holder((*path, name), Kind.CONTAINER, value, value))

    def has_changed(self) -> bool:
        try:
            return self._live != self.snapshots
        except Exception:  # Arrays, for one, refuse to be compared.
            return True


class Watcher:
    def __init__(self) -> None:
        self.modules: dict[str, Watched] = {}
        self._claims: dict[int, str] = {}
        self._imported: dict[str, Any] = {}

    def unseen(self) -> list[str]:
        """Callers look at each, so there are none until `sys.modules` changes."""
        if self._imported == sys.modules:
            return []
        self._imported = sys.modules.copy()
        return [
            name
            for name, module in list(sys.modules.items())
            if (name not in self.modules or self.modules[name].module is not module)
            and origins.is_module(module)
            and origins.of_module(name) is Origin.LIBRARY
        ]

    def stale(self) -> dict[str, Watched | None]:
        """Each library module that has changed, with how it was last seen, or is new."""
        changed = {name: known for name, known in self.modules.items() if known.has_changed()}
        return {**changed, **dict.fromkeys(self.unseen())}

    def look(self, name: str) -> Watched:
        watched = self.modules[name] = Watched(name, sys.modules.get(name), self._claims)
        return watched


class Ownership:
    """Tells the user's code and objects from a library's."""

    def __init__(self) -> None:
        self.is_users_module = functools.cache(self._is_users_module)

    @staticmethod
    def _is_users_module(name: Any) -> bool:
        if name not in sys.modules or origins.of_module(name) is Origin.LIBRARY:
            return False
        return name in origins.by_value or "__file__" in origins.namespace_of(sys.modules[name])

    def is_users(self, value: Any, depth: int = 2) -> bool:
        kind = type(value)
        if kind in paths.ATOMS or kind is types.BuiltinFunctionType:
            return False
        if kind is types.FunctionType:
            names = (value.__globals__.get("__name__"), value.__module__)
            return any(type(name) is str and self.is_users_module(name) for name in names)
        module = vars(value).get("__module__") if issubclass(kind, type) else kind.__module__
        is_mock = module == "unittest.mock" and "_mock_name" in paths.attributes(value)
        if (
            is_mock
            or kind is standins.LeftBehind
            or (type(module) is str and self.is_users_module(module))
        ):
            return True
        return depth > 0 and any(self.is_users(part, depth - 1) for part in _parts(value))


def _parts(value: Any) -> Any:
    kind = type(value)
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    if kind is types.MethodType:
        return (value.__func__, value.__self__)
    if kind is property:
        return (value.fget, value.fset)
    if kind in (functools.partial, functools.partialmethod):
        return (value.func, *value.args, *value.keywords.values())
    if kind is CachedFunction:
        return (value.__wrapped__,)
    if issubclass(kind, tuple) and tuple.__len__(value) <= 8:
        return tuple.__iter__(value)
    if hasattr(kind, "__get__") and not issubclass(kind, type):  # Such as a pandas accessor.
        return list(paths.attributes(value).values())
    return ()
