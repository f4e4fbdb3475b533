"""Each name that docs/architecture.md cites is defined, and in the file that its link opens.

`test_docs.py` checks its links and paths, as it does those of every page.
"""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")
SOURCES = [file for folder in ("actors", "runtime") for file in (ROOT / folder).rglob("*.py")]


def definitions(body):
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield node.name
            yield from (f"{node.name}.{member}" for member in definitions(node.body))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield from map(ast.unparse, getattr(node, "targets", None) or [node.target])


@cache
def defined_in(file):
    return set(definitions(ast.parse(file.read_bytes()).body))


def undefined(text):
    """A name with no link may be defined in any file, and may be a member without its class."""
    for name, link in re.findall(r"`([\w.]+)`(?:\]\(\.\./([^)]+)\))?", text):
        if link:
            found = name in defined_in(ROOT / link)
        else:
            found = (
                name.partition(".")[0] == "callboard"
                or (ROOT / name).is_file()
                or any(f".{each}".endswith(f".{name}") for f in SOURCES for each in defined_in(f))
            )
        if not found:
            yield name


def test_every_name_is_defined_where_the_page_says():
    assert list(undefined(PAGE)) == []


def test_every_folder_of_the_runtime_is_on_the_page():
    folders = [f"runtime/{file.parent.name}/" for file in ROOT.glob("runtime/*/__init__.py")]
    assert folders
    assert [folder for folder in folders if f"[`{folder}`]" not in PAGE] == []


@pytest.mark.parametrize(
    "citation",
    [
        "[`Record`](../runtime/core/engine/engine.py)",
        "[`Board.run`](../actors/board.py)",
        "`no_such_rule`",
    ],
    ids=["only imported there", "another class's method", "nowhere"],
)
def test_a_wrong_citation_is_found(citation):
    assert len(list(undefined(citation))) == 1
