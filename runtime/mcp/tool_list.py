"""The tool list for a client that asks before the project's server is up.

It depends only on whether that server will have a catalog.
"""

import json
import os
from typing import Any

from callboard.actors.errors import ConfigError
from callboard.server.project.autostart import repeatable_server
from callboard.server.project.defaults import LOG_VARIABLE
from callboard.server.project.home import Home, ServerInfo
from callboard.tools.mcp_listing import listing

Tools = list[dict[str, Any]]

_RECORD = "catalog.json"  # in the state folder


def expected_tools(home: Home, config: str | None) -> Tools | None:
    """Those of the server that `ensure_server` would start. `None` if only it can tell."""
    last = repeatable_server(home)
    if config := config or (last.config if last else None):
        return listing(_names_a_catalog(config))
    if home.last_server() is None and not (home.log.exists() or os.environ.get(LOG_VARIABLE)):
        return listing(False)
    # The log keeps its last config, and takes too long to open.
    has_catalog = _recorded(home, last) if last else None
    return None if has_catalog is None else listing(has_catalog)


def record_tools(home: Home, server: ServerInfo, tools: Tools) -> None:
    if _recorded(home, server) != (has_catalog := len(tools) > len(listing(False))):
        with home.replacing(home.path / _RECORD, {"pid": server.pid, "has_catalog": has_catalog}):
            pass


def _recorded(home: Home, server: ServerInfo) -> bool | None:
    try:
        record = json.loads((home.path / _RECORD).read_bytes())
        return bool(record["has_catalog"]) if record["pid"] == server.pid else None
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None


def _names_a_catalog(config: str) -> bool:
    from callboard.core.config.load import Field, load
    from callboard.server.project.config_source import config_file

    def read(settings: Field) -> bool:
        tools = settings.entries().get("tools")
        return tools is not None and not tools.is_null

    path = config_file(config)  # no ready-made config has a catalog
    try:
        return path is not None and load(path, read, kind="config")
    except ConfigError:
        return False  # the server will not start, and says why
