"""Serve a board to outside agents over MCP. `create_app` needs the `mcp` extra."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callboard.server.app import App, create_app

__all__ = ["App", "create_app"]


def __getattr__(name: str) -> Any:
    # The SDK is slow to import, and the commands that only call a server do without it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from callboard.server.project.require_extra import require_extra

    require_extra()
    from callboard.server import app

    return getattr(app, name)
