"""Imports point one way, and only the top layers know of torch."""

import ast
import importlib.util

import pytest
from support import ROOT

PACKAGE = ROOT / "src" / "crossload"
LAYERS = """
    _errors _options _notices _formatting _timings _os _patching _machine _inspection _pickling
    _rebuilding _parcels _transport _library_state _top_level _parent_state _processes _workers
    _multiprocessing _devices _cuda_as _torch _recipes _integrations _patch_table _worker_main
    _install _explain _api _launch _doctor _profile _check _cli pytest_plugin _startup __init__
    __main__
""".split()
FILES = sorted(PACKAGE.rglob("*.py"))


def imports_of(file):
    package = ".".join(file.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.relative_to(PACKAGE).as_posix())
def test_a_file_imports_only_its_own_layer_and_those_beneath(file):
    rank = LAYERS.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    for name in imports_of(file):
        top, layer = [*name.split("."), ""][:2]
        if top == "crossload" and layer in LAYERS:
            assert LAYERS.index(layer) <= rank, name
        assert top != "torch" or rank >= LAYERS.index("_devices"), name
