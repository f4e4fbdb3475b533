"""Says what to install when the `mcp` extra is missing, or the system cannot serve."""

from importlib.metadata import version
from importlib.util import find_spec

from callboard.actors.errors import CallboardError


class MissingExtra(CallboardError, ImportError):
    pass


class UnsupportedSystem(CallboardError, ImportError):
    pass


def require_extra(*more: str, extra: str = "mcp") -> None:
    modules = ("genai_prices", "mcp", "prometheus_client", "starlette", "uvicorn", *more)
    if missing := [name for name in modules if find_spec(name) is None]:
        raise MissingExtra(
            f"serving agents needs the {extra} extra ({', '.join(missing)} not found): "
            f"in callboard's source folder, run pip install '.[{extra}]'"
        )
    if (found := version("mcp")).startswith("1."):
        raise MissingExtra(
            f"serving agents needs mcp 2, and this environment has {found}, as crewai requires: "
            "install the server apart from it, with pipx install '.[mcp]'"
        )
