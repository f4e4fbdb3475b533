"""Where a Python project lists what its tests need."""

import ast
import configparser
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from attrs import frozen

from .project import Project, table

_FILE = re.compile(
    r"(?:requirements[-_/](\w+)|(\w+)[-_]requirements|(tests?)/requirements)\.txt", re.ASCII
)
_PYTEST = re.compile(r"pytest\b", re.IGNORECASE)  # a plugin brings it too


@frozen
class Needs:
    kind: Literal["extra", "group", "file", "list"]
    name: str
    requirements: tuple[str, ...]
    file: str = ""

    @property
    def has_pytest(self) -> bool:
        return any(_PYTEST.match(each) for each in self.requirements)


def main_needs(project: Project) -> list[Needs]:
    """What the code itself needs."""
    pyproject = project.toml("pyproject.toml")
    listed = _strings(table(pyproject, "project").get("dependencies"))
    listed += _strings(table(pyproject, "tool", "poetry", "dependencies"))
    files = ("requirements.txt", "requirements/base.txt")
    return [
        Needs("list", "", listed),
        *(_file(project, "", file) for file in files if file in project.files),
    ]


def needs_of_tests(project: Project, kinds: tuple[str, ...]) -> list[Needs]:
    """Those named for tests, or else for development, and one with pytest if they lack it."""
    every = [needs for needs in _optional_needs(project) if needs.kind in kinds]
    chosen: list[Needs] = []
    for names in (("test", "tests", "testing"), ("dev", "develop", "development"), ("tox",)):
        chosen = chosen or [needs for needs in every if needs.name.lower() in names]
    if not any(needs.has_pytest for needs in chosen):
        chosen += [needs for needs in every if needs.has_pytest][:1]
    return chosen


def _optional_needs(project: Project) -> Iterator[Needs]:
    pyproject = project.toml("pyproject.toml")
    poetry = table(pyproject, "tool", "poetry")
    extras = {
        **_extras_in_setup_py(project),
        **_section(project, "setup.cfg", "options.extras_require"),
        **table(poetry, "extras"),
        **table(pyproject, "project", "optional-dependencies"),
    }
    groups = {
        **table(pyproject, "dependency-groups"),
        **table(pyproject, "tool", "pdm", "dev-dependencies"),
        **{name: table(group, "dependencies") for name, group in table(poetry, "group").items()},
    }
    for tool in (poetry, table(pyproject, "tool", "uv")):
        if "dev-dependencies" in tool:
            groups.setdefault("dev", tool["dev-dependencies"])
    yield from (Needs("group", name, _strings(each)) for name, each in groups.items())
    yield from (Needs("extra", name, _strings(each)) for name, each in extras.items())
    for file in sorted(project.files):
        if match := _FILE.fullmatch(file):
            yield _file(project, "".join(match.groups("")), file)
    # Not the lines with tox's own conditions, substitutions or options.
    in_tox = _strings(_section(project, "tox.ini", "testenv").get("deps"))
    yield Needs("list", "tox", tuple(each for each in in_tox if not re.search(r"^-|[:{]", each)))


def _file(project: Project, name: str, file: str) -> Needs:
    return Needs("file", name, _strings(project.text(file)), file)


def _strings(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [line.partition("#")[0].strip() for line in value.splitlines()]
    if not isinstance(value, list | tuple | dict):
        return ()
    return tuple(each for each in value if each and isinstance(each, str))


def _section(project: Project, file: str, name: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(project.text(file))
        return dict(parser.items(name))
    return {}


def _extras_in_setup_py(project: Project) -> dict[str, list[object]]:
    try:
        nodes = list(ast.walk(ast.parse(project.text("setup.py"))))
    except (SyntaxError, ValueError):
        return {}
    assigned = {ast.unparse(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}

    def value_of(node: ast.expr) -> ast.expr:
        return assigned.get(ast.unparse(node), node)

    return {
        str(key.value): [n.value for n in ast.walk(value_of(value)) if isinstance(n, ast.Constant)]
        for node in nodes
        if isinstance(node, ast.keyword) and node.arg == "extras_require"
        if isinstance(extras := value_of(node.value), ast.Dict)
        for key, value in zip(extras.keys, extras.values, strict=True)
        if isinstance(key, ast.Constant)
    }
