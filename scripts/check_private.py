"""Fail on uses of the engine's lock, the board's state or a private name outside their folders."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

MAY_LOCK = ("runtime/core/engine/", "runtime/core/operations/", "runtime/core/standby/")


def is_from_another_package(node: ast.ImportFrom) -> bool:
    """A package imports its own modules relatively, with one dot."""
    module = node.module or ""
    if node.level == 0:
        return module.partition(".")[0] == "callboard"
    return node.level > 1 or "." in module


def violations(file: str, source: bytes) -> Iterator[str]:
    nodes = list(ast.walk(ast.parse(source)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and is_from_another_package(node):
            for name in (each.name for each in node.names if each.name.startswith("_")):
                yield f"{file}:{node.lineno}: {name} is private to its package: make it public"
        if not isinstance(node, ast.Attribute):
            continue
        if isinstance(node.value, ast.Name) and node.value.id == "self":
            continue
        # The engine may go by any name, so every `x.lock` counts, unless it is a method call.
        if node.attr == "lock" and node not in called and not file.startswith(MAY_LOCK):
            yield f"{file}:{node.lineno}: do not take the engine's lock here: call an operation"
        if node.attr == "_state" and not file.startswith("actors/"):
            yield f"{file}:{node.lineno}: the board's state is private: read it through BoardView"


if __name__ == "__main__":
    root = Path(__file__).resolve().parent.parent
    paths = sorted(path for top in ("actors", "runtime") for path in (root / top).rglob("*.py"))
    found = (violations(path.relative_to(root).as_posix(), path.read_bytes()) for path in paths)
    sys.exit("\n".join(line for lines in found for line in lines) or 0)
