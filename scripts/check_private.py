"""Fail on uses of the engine's lock or the board's state outside the folders that own them."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

MAY_LOCK = ("runtime/core/engine/", "runtime/core/operations/")


def violations(file: str, source: bytes) -> Iterator[str]:
    nodes = list(ast.walk(ast.parse(source)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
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
