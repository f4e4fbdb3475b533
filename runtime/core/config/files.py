"""The files that a config is read from."""

import os
from contextlib import suppress
from pathlib import Path

from callboard.actors.config import Config
from callboard.actors.errors import ConfigError

from .board import ConfigSource, ready_made
from .load import Field, load


def config_files(source: ConfigSource) -> list[Path]:
    """Its own file, if it has one, and the catalog that it names. It raises nothing."""
    if source is None or isinstance(source, Config):
        return []
    if isinstance(source, str) and source.lower() in ready_made():
        return []
    files = [Path(os.path.expanduser(source))] if isinstance(source, str | os.PathLike) else []

    def read(config: Field) -> None:
        tools = config.entries().get("tools")
        if tools is not None and not (tools.is_null or tools.is_mapping or tools.is_list):
            files.append(tools.file_path())

    with suppress(ConfigError):  # loading it for real reports this
        load(source, read, kind="config")
    return [file.absolute() for file in files]
