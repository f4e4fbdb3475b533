"""What a config that is named on the command line refers to."""

import os
from pathlib import Path

from callboard.core.config.board import ready_made


def config_file(source: str | None) -> Path | None:
    """`None` for a ready-made config, or for none."""
    if source is None or source.lower() in ready_made():
        return None
    return Path(os.path.expanduser(source)).absolute()


def config_name(config: str) -> str:
    """As `server.json` records it, so that it means the same from any folder."""
    return str(config_file(config) or config.lower())
