"""Pack a job together with the state that it can reach, in one parcel so that aliases survive.

Globals are carried when reachable code names them, or when they are a little plain data. Whatever
else the script holds (a model, an optimizer, another dataset) stays, and is fetched if asked for.
"""

import re
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._errors import CarryError
from .._notices import announce
from .._shipping import callables, instances, loading, origins, parcel, paths, registry, storage
from .._shipping.origins import Origin
from .._shipping.parcel import Parcel, ParcelPickler
from .._shipping.registry import Call, Reduction
from . import adapters, interpreter, logs, settings
from .interpreter import Modules
from .libraries import LibraryState, Patch
from .watch import Ownership

_LOOKS_UP_GLOBALS = frozenset({"globals", "eval", "exec"})
_LOOKS_UP_ATTRIBUTES = frozenset({"getattr", "vars", "hasattr"})
_NOT_THE_SCRIPTS = re.compile(r"__\w+__|_+|_i+|_i?\d+|_[iod]h|In|Out|exit|quit|get_ipython|@.*")

_SAME_DRAWS = (
    "each pool worker starts from this process's seeded NumPy and torch generators, as on Linux; "
    "seed them in the task if workers should draw different numbers"
)

libraries = LibraryState()
lock = threading.RLock()


class State(NamedTuple):
    """The last pickle but for bindings: what is applied once the job's objects exist."""

    patches: list[Patch]
    adapters: dict[str, tuple[str, Any]]
    logs: logs.Logs


class Packed(NamedTuple):
    parcel: Parcel
    imports: list[str]  # Modules of the on-demand kind that this job turned out to need.


class MirrorPickler(ParcelPickler):
    def __init__(self, modules: Modules, *, flat: bool = False) -> None:
        super().__init__(flat=flat)
        self.modules = modules
        self.met: set[str] = set()
        self.mentioned: set[str] = set()
        self._whole: set[str] = set()
        self._bound: set[tuple[int, str]] = set()
        self._own = dict(_own_objects(modules.imported))

    def meet(self, module: str) -> None:
        self.met.add(module)

    def reducer_override(self, value: Any) -> Reduction:
        slot = self._own.get(id(value))
        if slot is None and (slot := libraries.slot_of(value)):
            if type(value) in registry.users or not settings.is_constant(*slot):
                slot = None
        if slot is None:
            return super().reducer_override(value)
        self.meet(slot[0])
        return instances.guarded((_own_twin, (*slot, type(value).__name__)), type(value))

    def follow(self, function: types.FunctionType) -> list[Call]:
        namespace = function.__globals__
        if not origins.is_users_namespace(namespace):
            return []
        used, mentioned = origins.names_in(function.__code__)
        self.mentioned |= mentioned
        if origins.module_with(namespace) is None:
            return super().follow(function)
        if _LOOKS_UP_GLOBALS.intersection(used):
            self._whole.add(namespace["__name__"])
        if _LOOKS_UP_ATTRIBUTES.intersection(used) or "__dict__" in mentioned:
            held = (namespace.get(name) for name in used)
            self._whole.update(
                origins.namespace_of(m).get("__name__", "") for m in held if origins.is_module(m)
            )
            if "modules" in mentioned:
                self._whole.add(namespace["__name__"])
        # Code first: an object that is being rebuilt may call it.
        return self.bindings(
            namespace, sorted(used, key=lambda name: not _is_code(namespace.get(name)))
        )

    def bindings(
        self,
        namespace: dict[str, Any],
        names: Iterable[str],
        assign: Callable[..., None] = loading.assign,
    ) -> list[Call]:
        new = [n for n in names if n in namespace and (id(namespace), n) not in self._bound]
        self._bound.update((id(namespace), name) for name in new)
        reference = callables.namespace_reference(self, namespace)
        return [Call(assign, reference, name, namespace[name]) for name in new]

    def add_reached_attributes(self) -> None:
        """`config.SCALE` names a global of another module. Adding one may reach further ones."""
        while True:
            steps = []
            for module in self.modules.users:
                namespace = origins.namespace_of(sys.modules.get(module))
                if module in self._whole:
                    steps += self.bindings(namespace, _scripts_names(namespace))
                elif module in self.met or module.rpartition(".")[2] in self.mentioned:
                    steps += self.bindings(
                        namespace, [n for n in _scripts_names(namespace) if n in self.mentioned]
                    )
            if steps:
                self.add(steps)
            elif not self.add_postponed():
                return

    def add_all_code(self) -> None:
        """A pool's tasks are not known yet: any of the user's functions may be one."""
        ownership = Ownership()
        for module in self.modules.users:
            namespace = origins.namespace_of(sys.modules.get(module))
            names = [
                n
                for n in _scripts_names(namespace)
                if _is_code(namespace[n]) and ownership.is_users(namespace[n])
            ]
            self.add(self.bindings(namespace, names))

    def add_light_data(self) -> None:
        steps = []
        for module in self.modules.users:
            namespace = origins.namespace_of(sys.modules.get(module))
            unbound = (
                n for n in _scripts_names(namespace) if (id(namespace), n) not in self._bound
            )
            light = [name for name in unbound if paths.is_light(namespace[name])]
            steps += self.bindings(namespace, light, _assign_if_different)
        self.add(steps)

    def needed_imports(self) -> list[str]:
        """`scipy.linalg.solve` works only if someone imported `scipy.linalg`."""
        packages = {name.partition(".")[0] for name in self.met} | self.mentioned
        return [
            name
            for name in self.modules.on_demand
            if name in self.met
            or (name.rpartition(".")[2] in self.mentioned and packages.issuperset(name.split(".")))
        ]


def _scripts_names(namespace: dict[str, Any]) -> list[str]:
    return [n for n in list(namespace) if type(n) is str and not _NOT_THE_SCRIPTS.fullmatch(n)]


def _is_code(value: Any) -> bool:
    kinds = (types.FunctionType, types.ModuleType, type, callables.CachedFunction)
    return issubclass(type(value), kinds)


def _own_objects(modules: list[str]) -> Iterable[tuple[int, tuple[str, str]]]:
    """Sentinels and compiled functions, which a worker's own import makes as well as a copy."""
    for module in modules:
        for name, value in list(origins.namespace_of(sys.modules.get(module)).items()):
            if type(value) is object:
                yield id(value), (module, name)
            elif callable(value) and not _is_code(value):
                own = paths.attributes(value)
                is_library = origins.of_module(type(value).__module__) is Origin.LIBRARY
                if is_library and (own.get("__module__"), own.get("__name__")) == (module, name):
                    yield id(value), (module, name)


def _own_twin(module: str, name: str, type_name: str) -> Any:
    found = getattr(origins.import_module(module), name, None)
    if type(found).__name__ == type_name:
        return found
    if type_name == "object":
        return object()
    raise CarryError(f"it is {module}.{name}, which a new import of {module} does not have")


def _assign_if_different(namespace: dict[str, Any], name: str, value: Any) -> None:
    """An equal value of the worker's own may be shared with objects that were not carried."""
    own = namespace.get(name, namespace)
    if type(own) is not type(value) or not paths.is_light(own) or repr(own) != repr(value):
        loading.assign(namespace, name, value)


def _pack(modules: Modules, fill: Callable[[MirrorPickler], None]) -> Packed:
    with lock:
        for flat in (False, True):
            pickler = MirrorPickler(modules, flat=flat)
            try:
                fill(pickler)
                imports = pickler.needed_imports()
                return Packed(pickler.seal(), imports)
            except RecursionError:
                continue
            finally:
                pickler.discard()
    raise parcel.too_deep()


def pack(
    modules: Modules, *contents: Any, all_code: bool = False, generators: bool = True
) -> Packed:
    """A parcel whose first pickles are `contents`, followed by a `State`."""

    def fill(pickler: MirrorPickler) -> None:
        for value in contents:
            pickler.add(value)
        patches = [patch for found in libraries.patches.values() for patch in found]
        pickler.met.update(patch.module for patch in patches)
        values = adapters.read(adapters.carried)
        for name, (module, state) in values.items():
            if name.endswith("generator") and state is not None:
                if not generators:
                    values[name] = (module, None)
                elif all_code:
                    announce("seeded pool", _SAME_DRAWS)
        pickler.add(State(patches, values, logs.read(pickler)))
        if all_code:
            pickler.add_all_code()
        pickler.add_reached_attributes()
        pickler.add_light_data()

    with lock:
        libraries.refresh()
        storage.age_stored()
        return _pack(modules, fill)


def pack_copy(value: Any) -> Parcel:
    """A parcel to be loaded in this same process, for workers that have to share it."""

    def fill(pickler: MirrorPickler) -> None:
        pickler.is_local = True
        pickler.add(value)
        pickler.add_reached_attributes()

    with lock:
        libraries.refresh()
        return _pack(interpreter.survey(), fill).parcel


def pack_global(module: str, name: str) -> Parcel | None:
    """Answer a worker that looked for a global which did not seem to be needed."""
    namespace = origins.namespace_of(sys.modules.get(module))
    if name not in namespace:
        return None
    origins.by_value.add(module)  # Already so, unless the worker failed to import it.

    def fill(pickler: MirrorPickler) -> None:
        pickler.add(pickler.bindings(namespace, [name]))
        pickler.add_reached_attributes()

    return _pack(interpreter.survey(), fill).parcel
