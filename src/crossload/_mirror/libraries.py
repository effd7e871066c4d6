"""What the script has done to libraries, as the parent sees it and as a worker repeats it."""

import contextlib
import gc
import marshal
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._hooks import ImportHooks
from .._shipping import origins, paths
from . import settings
from .settings import ABSENT, Changes
from .watch import Holder, Kind, Ownership, Watched, Watcher

# Among the builtins, any other data is the script's. `_` is an interactive prompt's last result.
_BUILT_IN = re.compile(r"_|__.*|@.*|None|True|False|Ellipsis|NotImplemented")


class Patch(NamedTuple):
    """One of the user's functions, classes or objects in a library's slot or registry."""

    module: str
    path: tuple[str, ...]
    kind: Kind
    key: Any  # In a list, the position; in a set, None.
    value: Any


def _entries(live: Any) -> list[tuple[Any, Any]]:
    if isinstance(live, dict):
        return list(live.items())
    return (
        list(enumerate(live)) if isinstance(live, list) else [(None, item) for item in list(live)]
    )


def _patches_in(watched: Watched, ownership: Ownership) -> Iterator[Patch]:
    is_users = ownership.is_users
    for holder in watched.holders:
        has_keys = holder.kind is Kind.CONTAINER
        for key, value in _entries(holder.live):
            if watched.name == "builtins" and not holder.path:
                is_patch = not _BUILT_IN.fullmatch(key) and (is_users(value) or not callable(value))
            else:
                is_patch = is_users(value) or (has_keys and is_users(key))
            if is_patch:
                yield Patch(watched.name, holder.path, holder.kind, key, value)


class LibraryState:
    """The parent's side. Only modules that changed since the last parcel are read again."""

    def __init__(self) -> None:
        self._watcher = Watcher()
        self.tables: dict[str, bytes] = {}
        self.patches: dict[str, list[Patch]] = {}
        self._singletons: dict[int, tuple[str, str]] = {}

    def refresh(self) -> None:
        ownership = Ownership()
        for name in self._watcher.stale():
            watched = self._watcher.look(name)
            namespace = origins.namespace_of(watched.module)
            for address, slot in watched.singletons.items():
                if self.slot_of(namespace.get(slot[1])) is None:
                    self._singletons[address] = slot
            self.patches.pop(name, None)
            if patches := list(_patches_in(watched, ownership)):
                self.patches[name] = patches
            taken = {(patch.path, id(patch.key)) for patch in patches}
            table = {}
            for holder in watched.holders:
                if settings.may_hold_settings(name, holder) and (
                    described := settings.describe_holder(name, holder)
                ):
                    if taken and type(described) is dict:
                        described = {
                            k: v for k, v in described.items() if (holder.path, id(k)) not in taken
                        }
                    table[holder.path] = (int(holder.kind), described)
            if table or name in self.tables:
                self.tables[name] = marshal.dumps(table, 2)

    def slot_of(self, value: Any) -> tuple[str, str] | None:
        """Where a library keeps this very object, such as the generator behind `random.random`."""
        slot = self._singletons.get(id(value))
        if (
            slot is None
            or origins.namespace_of(self._watcher.modules[slot[0]].module).get(slot[1]) is not value
        ):
            return None
        return slot


class LibraryMirror:
    """A worker's side."""

    def __init__(self) -> None:
        self._watcher = Watcher()
        self._hooks = ImportHooks()
        self._tables: dict[str, bytes] = {}
        self._settings: dict[str, Changes] = {}
        self._patches = Changes()
        self._dispatchers: list[Any] = []

    def learn(self, tables: dict[str, bytes]) -> None:
        """Settings stay from job to job. Those of a module not yet imported wait for its import."""
        self._tables.update(tables)
        for name in tables:
            self._hooks.after(name, lambda module, name=name: self._settle(name))  # type: ignore[misc]

    def _settle(self, name: str) -> None:
        if name not in self._tables:
            return  # It was sent more than once before the import.
        changes = self._settings.setdefault(name, Changes())
        changes.undo()
        changes.apply(name, marshal.loads(self._tables.pop(name)))
        if name in self._watcher.modules:
            self._watcher.look(name)

    def look_at_new_modules(self) -> None:
        for name in self._watcher.unseen():
            self._watcher.look(name)

    def patch(self, patches: list[Patch]) -> None:
        for patch in patches:
            with contextlib.suppress(LookupError, ImportError):  # Made on demand in the parent.
                origins.import_module(patch.module)
                self._patch(patch)

    def _patch(self, patch: Patch) -> None:
        if patch.kind is Kind.CONTAINER and len(patch.path) == 2:
            self._give_own_container(settings.resolve(patch.module, patch.path[:1]), patch.path[1])
        owner = settings.resolve(patch.module, patch.path)
        if type(owner) is types.MappingProxyType:  # `functools.singledispatch` has no way back.
            function = settings.resolve(patch.module, patch.path[:-1])
            self._patches.put(gc.get_referents(owner)[0], patch.kind, patch.key, patch.value)
            self._dispatchers.append(function)
            function._clear_cache()
        elif patch.kind is not Kind.CONTAINER or isinstance(owner, dict):
            self._patches.put(owner, patch.kind, patch.key, patch.value)
        else:
            # The worker's import of the user's module may have added its own twin already.
            twin = settings.describe(patch.value)
            members = [
                m for m in owner if twin is settings.NOT_PLAIN or settings.describe(m) != twin
            ]
            members.insert(patch.key or 0, patch.value)
            self._patches.fill(owner, members)

    def _give_own_container(self, owner: Any, name: str) -> None:
        """A class may copy the registry that it inherits when something is first added to it."""
        if (
            isinstance(owner, type)
            and name not in vars(owner)
            and hasattr(getattr(owner, name, None), "copy")
        ):
            self._patches.put(owner, Kind.CLASS, name, getattr(owner, name).copy())

    def reset(self) -> bool:
        """Take back what the job changed. False if something cannot be."""
        self._patches.undo()
        while self._dispatchers:
            self._dispatchers.pop()._clear_cache()
        ownership, clean = Ownership(), True
        for name, before in self._watcher.stale().items():
            if before is not None:
                for holder, snapshot in zip(before.holders, before.snapshots, strict=True):
                    clean &= _revert(name, holder, snapshot, ownership)
            watched = self._watcher.look(name)
            if before is None:
                clean &= not any(_patches_in(watched, ownership))
        return clean


def _revert(module: str, holder: Holder, snapshot: Any, ownership: Ownership) -> bool:
    if holder.kind is Kind.CONTAINER:
        # Libraries fill their registries lazily and in step with each other: never half undo one.
        known = {id(part) for entry in _entries(snapshot) for part in entry}
        parts = (part for entry in _entries(holder.live) for part in entry)
        return not any(id(part) not in known and ownership.is_users(part) for part in parts)
    for key in holder.live.keys() | snapshot.keys():
        now, before = holder.live.get(key, ABSENT), snapshot.get(key, ABSENT)
        if now is not before and _was_the_jobs(module, holder, key, now, before, ownership):
            settings.put(holder.owner, holder.kind, key, before)
    return True


def _was_the_jobs(
    module: str, holder: Holder, key: Any, now: Any, before: Any, ownership: Ownership
) -> bool:
    if ownership.is_users(now):
        return True
    hidden = "__" if holder.kind is Kind.MODULE else "_"
    if type(key) is not str or key.startswith(hidden):
        return False
    if before is ABSENT and (type(now) not in paths.ATOMS or key.startswith("_")):
        return False  # Lazy modules add their functions and classes as they are asked for.
    description = settings.describe(now)
    return (
        description is not settings.NOT_PLAIN
        and (type(now) in paths.ATOMS or description != settings.describe(before))
        and settings.may_hold_settings(module, holder)
        and settings.is_setting(module, holder.kind, key, description)
    )
