"""The one loader of configs, scenarios and catalogs.

    def read_team(team: Field) -> Team:
        fields = team.fields("lead", "size", required=("lead",))
        return Team(fields["lead"].name(alias_of), fields["size"].integer(8, least=1))

    team = load(path_or_mapping, read_team, kind="team")

A reader never raises: it notes each problem on its field and goes on with a placeholder, and
`load` raises them all as one `ConfigError`.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from callboard.actors.errors import ConfigError
from callboard.core.base.urls import is_like_a_url

from .field import Field, Fields, suggestion
from .parse_json import parse_json
from .parse_yaml import parse_yaml
from .problems import Problems
from .syntax_tree import MAX_BYTES, SyntaxNode, Unreadable, tree_of

__all__ = ["Field", "Fields", "Source", "load", "load_value", "suggestion"]

T = TypeVar("T")
Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]


def load(source: Source, read: Callable[[Field], T], *, kind: str) -> T:
    """Read a file (JSON if named `.json`, else YAML) or a mapping. `kind` is such as "config"."""
    if isinstance(source, Mapping):
        return load_value(source, read, kind=kind)
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"a {kind} is a file's path or a mapping, not {type(source).__name__}")
    if isinstance(source, str) and "\n" in source:
        raise ConfigError(f"this {kind} is text, not a path: save it to a file, or pass a mapping")
    if isinstance(source, str) and is_like_a_url(source):
        raise ConfigError(f"a {kind} is a file's path, not a URL: only a log can be in a database")
    path = Path(os.path.expanduser(source))
    return _read(Problems(str(path), path.parent), lambda: _parse(path, kind), read)


def load_value(value: object, read: Callable[[Field], T], *, kind: str) -> T:
    """Read any Python value. Paths in it are relative to the working folder."""
    return _read(Problems(kind, Path()), lambda: tree_of(value), read)


def _read(problems: Problems, parse: Callable[[], SyntaxNode], read: Callable[[Field], T]) -> T:
    try:
        root = parse()
    except Unreadable as error:
        problems.add(error.line, "", str(error))
        raise problems.error() from None
    result = read(Field(problems, root, root.line))
    if problems:
        raise problems.error()
    return result


def _parse(path: Path, kind: str) -> SyntaxNode:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Unreadable(f"cannot read this {kind} ({cause}): check the path") from None
    if len(data) > MAX_BYTES:
        raise Unreadable(f"larger than {MAX_BYTES >> 20} MiB, the most that a {kind} may be")
    return parse_json(data) if path.suffix.lower() == ".json" else parse_yaml(data)
