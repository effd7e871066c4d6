"""Whether the script is ready for an error of stock's, and so may be relying on getting it."""

import ast
import builtins
import functools
import linecache
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any

from . import origins

MACHINERY = ("multiprocessing", "multiprocess", "concurrent", "crossload", "threading", "runpy")


@functools.lru_cache(maxsize=64)
def _blocks(file: str) -> list[ast.Try | ast.With]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.Try | ast.With)]


def _classes_named(node: ast.AST, frame: types.FrameType) -> Iterator[Any]:
    """Looked up, never evaluated."""
    if isinstance(node, ast.Tuple):
        for member in node.elts:
            yield from _classes_named(member, frame)
    elif isinstance(node, ast.Attribute):
        yield from (getattr(owner, node.attr, None) for owner in _classes_named(node.value, frame))
    elif isinstance(node, ast.Name):
        scopes = (frame.f_locals, frame.f_globals, vars(builtins))
        yield next((scope[node.id] for scope in scopes if node.id in scope), None)


def _matches(node: ast.AST, frame: types.FrameType, errors: tuple[type, ...]) -> bool:
    classes = [found for found in _classes_named(node, frame) if isinstance(found, type)]
    return any(issubclass(error, found) for error in errors for found in classes)


def _gives_up(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, ast.Raise) or "exit" in ast.unparse(last).partition("(")[0]


def _catches(
    block: ast.Try | ast.With, frame: types.FrameType, errors: tuple[type, ...], is_caller: bool
) -> bool:
    is_inside = block.body[0].lineno <= frame.f_lineno <= (block.body[-1].end_lineno or 0)
    if isinstance(block, ast.With):  # Such as `suppress(Error)`.
        calls = [
            item.context_expr for item in block.items if isinstance(item.context_expr, ast.Call)
        ]
        arguments = (argument for call in calls for argument in call.args)
        is_ready = any(_matches(argument, frame, errors) for argument in arguments)
    else:
        is_ready = any(
            (handler.type is None or _matches(handler.type, frame, errors))
            and not _gives_up(handler)
            for handler in block.handlers
        )
    if not is_ready or is_inside:
        return is_ready
    # The error of a task that is only submitted here is raised further down.
    last_line = max(line or 0 for *_, line in frame.f_code.co_lines())
    return is_caller and frame.f_lineno < block.lineno <= last_line


def is_expected(*errors: type, later_too: bool = False) -> bool:
    """Whether the script handles one of `errors` around this call, and goes on after it."""
    frames = [
        frame
        for frame, _ in traceback.walk_stack(sys._getframe(1))
        if origins.package_of(frame.f_globals.get("__name__")) not in MACHINERY
    ]
    # Further out, a library's handler is a test runner's or a notebook's, around everything.
    return any(
        _catches(block, frame, errors, is_caller=later_too and frame is frames[0])
        for frame in frames
        if frame is frames[0] or origins.is_users_namespace(frame.f_globals)
        for block in _blocks(frame.f_code.co_filename)
    )
