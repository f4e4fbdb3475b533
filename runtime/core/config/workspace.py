"""Reads a config's `workspace`. It looks at no repository, so a config loads anywhere."""

import os
from pathlib import PurePosixPath

from callboard.actors.config import Workspace
from callboard.actors.errors import BadArgument

from .load import Field


def read_workspace(node: Field) -> Workspace | None:
    if node.is_null:
        return None
    fields = node.fields("setup", "copy", "test")
    return Workspace(
        folder=os.path.abspath(node.folder),
        setup=read_shell_command(fields["setup"]),
        copy=fields["copy"].names(_inner_path),
        test=read_shell_command(fields["test"]),
    )


def read_shell_command(node: Field) -> str | None:
    if node.is_null:
        return None
    command = node.text().strip()
    if not node.failed and (not command or "\0" in command):
        node.problem("names no command: write one as for a shell, or remove the key")
    return command


def _inner_path(text: str) -> str:
    path = PurePosixPath(text.strip())
    if path.is_absolute() or not path.parts or {"..", ".git", "~"} & {*path.parts}:
        raise BadArgument("not a file of the project: give its path from this file's folder")
    return str(path)
