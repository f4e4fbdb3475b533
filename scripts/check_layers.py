"""Fail if anything in actors/ imports the runtime."""

import ast
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path


def imports(path: Path, package: str) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)


def violations(root: Path) -> Iterator[str]:
    for path in sorted((root / "actors").rglob("*.py")):
        file = path.relative_to(root)
        for line, name in imports(path, ".".join(("callboard", *file.parent.parts))):
            parts = name.split(".")
            if parts[0] in ("callboard", "runtime") and parts[:2] != ["callboard", "actors"]:
                yield f"{file}:{line}: actors must not import the runtime ({name})"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parent.parent)) or 0)
