"""`callboard mcp`: the stdio server that an MCP client launches."""

from typing import Annotated

from typer import Option

from callboard.actors.names import group_of, session_alias_of

from .operator_options import HomeOption
from .output import print_error

AliasOption = Annotated[
    str, Option(metavar="A", envvar="CALLBOARD_ALIAS", help="The agent's alias.")
]


def mcp(
    alias: AliasOption,
    group: Annotated[
        list[str] | None, Option(metavar="G", help="Add the agent to a group. Repeatable.")
    ] = None,
    config: Annotated[
        str | None,
        Option(metavar="C", help="For a server that this starts: a file, or a name such as star."),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Join this project's board over MCP on stdio, starting its server if need be."""
    from ..mcp.extra import require_extra
    from ..mcp.home import Home

    alias = session_alias_of(alias)
    groups = [group_of(name) for text in group or () for name in text.split(",")]
    require_extra()
    from ..mcp import stdio

    stdio.run(Home.find(home), alias, groups, config, print_error)
