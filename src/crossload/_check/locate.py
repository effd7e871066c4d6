"""Find the line of the user's code that a path or a traceback is about."""

import ast
import functools
import re
import tokenize
from collections.abc import Iterator, Sequence

from .probe.journal import Where, is_users_file
from .rehearsal import FRAME


@functools.cache
def _nodes(file: str) -> list[ast.AST]:
    try:
        with tokenize.open(file) as source:
            return list(ast.walk(ast.parse(source.read())))
    except (OSError, SyntaxError, ValueError):
        return []


def names(path: str) -> list[str]:
    return re.findall(r"(?<![\w<])(?!__)[^\W\d]\w*", re.sub(r"\[.*?\]", "", path))


def last_name(path: str | None) -> str:
    return (names(path or "") or ["attribute"])[-1]


def _writes(node: ast.AST, name: str, kinds: tuple[type, ...]) -> bool:
    """Whether `node` assigns to `name`, or to one of its items."""
    if not isinstance(getattr(node, "ctx", None), ast.Store):
        return False
    while isinstance(node, ast.Subscript):
        node = node.value
    return isinstance(node, kinds) and name in (getattr(node, "attr", 0), getattr(node, "id", 0))


def _mutates(node: ast.AST, name: str) -> bool:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return False
    is_change = node.func.attr in ("append", "extend", "update", "add", "insert", "setdefault")
    return is_change and name in names(ast.unparse(node.func.value))


def _lines(files: Sequence[str]) -> Iterator[tuple[ast.AST, Where]]:
    for file in files:
        for node in sorted(_nodes(file), key=lambda node: getattr(node, "lineno", 0)):
            yield node, (file, getattr(node, "lineno", 0))


def assignment(path: str, files: Sequence[str]) -> tuple[str, Where | None]:
    """The last attribute on `path` that the user's code assigns, and where it first does."""
    for name in reversed(names(path)[1:]):
        for node, where in _lines(files):
            if _writes(node, name, (ast.Attribute,)):
                return name, where
    return last_name(path), None


def change(path: str, files: Sequence[str]) -> Where | None:
    """Where a global is last changed: by preference not at top level, which workers repeat."""
    for name in reversed(names(path)):
        found = [
            (getattr(node, "col_offset", 0) > 0, where)
            for node, where in _lines(files)
            if _writes(node, name, (ast.Attribute, ast.Name)) or _mutates(node, name)
        ]
        if found:
            return max(reversed(found), key=lambda candidate: candidate[0])[1]
    return None


def matching(pattern: str, files: Sequence[str]) -> Where | None:
    """The first call, subscript, argument, definition or import that starts with `pattern`."""
    kinds = (ast.Call, ast.Subscript, ast.keyword, ast.FunctionDef, ast.ClassDef)
    for node, where in _lines(files):
        if isinstance(node, (*kinds, ast.Import, ast.ImportFrom)) and re.match(
            pattern, ast.unparse(node)
        ):
            return where
    return None


def in_traceback(text: str, *, is_innermost_first: bool = False) -> Where | None:
    frames = FRAME.findall(text.replace("\\n", "\n"))
    own = [(file, int(line)) for file, line in frames if is_users_file(file)]
    return own[0 if is_innermost_first else -1] if own else None
