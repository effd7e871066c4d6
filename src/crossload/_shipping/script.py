"""What the script's own source says: where its main guard is, and what stands outside it."""

import ast
import linecache
import marshal
import sys
import threading
from typing import Any

from . import origins


def _statements() -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The script's main guards, and the other top-level statements that stock spawn would run."""
    file = origins.namespace_of(sys.modules.get("__main__")).get("__file__")
    try:
        body = ast.parse("".join(linecache.getlines(file or ""))).body
    except (SyntaxError, ValueError):
        body = []
    guards: list[ast.stmt] = [
        s for s in body if isinstance(s, ast.If) and "'__main__'" in ast.unparse(s.test)
    ]
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return guards, [s for s in body if s not in guards and not isinstance(s, definitions)]


def is_inside_guard() -> bool:
    """Whether the script is now running its `if __name__ == "__main__":`."""
    main = origins.namespace_of(sys.modules.get("__main__"))
    frame: Any = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and not (frame.f_globals is main and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    line = frame.f_lineno if frame else 0
    return any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in _statements()[0])


def seeds_outside_guard() -> bool:
    calls = (n for s in _statements()[1] for n in ast.walk(s) if isinstance(n, ast.Call))
    return any("seed" in ast.unparse(call.func) for call in calls)


def recipe_for(value: Any) -> bytes | None:
    """The call that made a native object, if a guarded script has `NAME = call(...)` at its top.

    Stock spawn makes such an object again in each worker, so a script that works today may count
    on that. Any other statement that touches the name may have changed it, and rules this out.
    """
    main = origins.namespace_of(sys.modules.get("__main__"))
    names = [name for name, held in list(main.items()) if held is value]
    if not names or str(type(value).__module__).partition(".")[0] in sys.stdlib_module_names:
        return None
    guards, outside = _statements()
    uses = [
        statement
        for top in (*outside, *guards)
        for statement in ast.walk(top)
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr)
        and _touches(statement, names)
    ]
    if not guards or len(uses) != 1 or uses[0] not in outside:
        return None
    if not isinstance(uses[0], ast.Assign) or not isinstance(uses[0].value, ast.Call):
        return None
    if not all(isinstance(target, ast.Name) for target in uses[0].targets):
        return None
    return marshal.dumps(compile(ast.Expression(uses[0].value), main["__file__"], "eval"))


def _touches(statement: ast.Assign | ast.AugAssign | ast.Expr, names: list[str]) -> bool:
    """Whether it assigns to one of `names` or to a part of it, or calls a method for its effect."""
    if isinstance(statement, ast.Expr):
        targets = [statement.value.func] if isinstance(statement.value, ast.Call) else []
    else:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return any(isinstance(n, ast.Name) and n.id in names for t in targets for n in ast.walk(t))


class _Globals(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        try:
            return getattr(sys.modules["__main__"], name)  # Fetched from the parent if need be.
        except AttributeError:
            raise KeyError(name) from None


def follow_recipe(recipe: bytes) -> Any:
    return eval(marshal.loads(recipe), origins.namespace_of(sys.modules["__main__"]), _Globals())
