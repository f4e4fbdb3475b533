"""`callboard token`: issue, list and revoke credentials, with or without a running server."""

import json
import os
import shlex
import time
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from callboard.actors.errors import BadArgument, NotFound
from callboard.actors.messages import OPERATOR
from callboard.actors.names import group_of, listed, session_alias_of
from callboard.core.log.location import Database
from callboard.server.project.defaults import LOG_VARIABLE, URL_VARIABLE

from .live_options import HomeOption
from .output import JsonFlag, print_json, print_line, print_table

if TYPE_CHECKING:
    from callboard.server.project.home import Home
    from callboard.server.project.tokens import Token, Tokens


def token(
    alias: Annotated[
        str | None, typer.Argument(metavar="[ALIAS]", help="The agent that the token is for.")
    ] = None,
    group: Annotated[
        list[str] | None, Option(metavar="G", help="Add the agent to a group. Repeatable.")
    ] = None,
    show: Annotated[bool, Option("--list", help="List the tokens in force.")] = False,
    revoke: Annotated[
        str | None, Option(metavar="ALIAS|ID", help="End one token, or all of an alias's.")
    ] = None,
    operator: Annotated[
        bool, Option("--operator", help="Issue a token for the operator's JSON API.")
    ] = False,
    log: Annotated[
        str | None,
        Option(
            metavar="URL",
            envvar=LOG_VARIABLE,
            help="A log in PostgreSQL, which has its board's tokens. Default: the last server's.",
        ),
    ] = None,
    home: HomeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Issue an agent's token and show how to use it, or list or revoke tokens."""
    from callboard.server.project.home import Home
    from callboard.server.project.log_source import database_of, log_named, tokens_of
    from callboard.server.project.tokens import Kind, TokenStore

    if sum((alias is not None, show, revoke is not None, operator)) != 1:
        raise BadArgument("give one of: an ALIAS, --list, --revoke ALIAS, or --operator")
    if group and alias is None:
        raise BadArgument("--group goes with an alias: callboard token ALIAS --group G")
    if alias in ("list", "revoke"):
        raise BadArgument(f"{alias} would be taken for an alias: use --{alias}")
    folder = Home.find(home)
    served = database_of(folder)
    named = log_named(log) if log else served
    database = named if isinstance(named, Database) else None
    if database is None and os.environ.get(URL_VARIABLE) and home is None:
        raise BadArgument(
            f"the server at {URL_VARIABLE} gives out no tokens: give its log in PostgreSQL with "
            "--log or its state folder with --home"
        )
    own = folder if str(database) == str(served) else None  # if its server is this board's
    with tokens_of(folder, database) as store:
        if show:
            _print_tokens("tokens", store.live(), as_json)
        elif revoke is not None:
            in_folder = TokenStore(own).revoke(revoke) if own and database else []
            if not (ended := list({t.id: t for t in (*in_folder, *store.revoke(revoke))}.values())):
                aliases = listed(sorted({each.alias for each in store.live()}))
                raise NotFound(
                    f"no token in force has the alias or id {revoke!r}. Aliases: {aliases}"
                )
            _print_tokens("revoked", ended, as_json)
        elif alias is None:
            _print_issued(store, own, store.issue(OPERATOR, Kind.OPERATOR), as_json)
        else:
            groups = [group_of(name) for text in group or () for name in text.split(",")]
            _print_issued(store, own, _issue(store, own, session_alias_of(alias), groups), as_json)


def _issue(store: "Tokens", home: "Home | None", alias: str, groups: list[str]) -> str:
    from callboard.server.project.client import as_operator

    if home and home.running_server():  # it can say now whether the alias and groups are allowed
        with as_operator(home) as client:
            client.post("/api/peers", {"alias": alias, "groups": groups})
    return store.issue(alias, groups=groups)


def _print_tokens(key: str, tokens: "list[Token]", as_json: bool) -> None:
    fields = ("id", "alias", "kind", "groups", "issued", "expires")
    if as_json:
        print_json({key: [{name: getattr(each, name) for name in fields} for each in tokens]})
    elif not tokens:
        print_line("No tokens. Issue one with: callboard token ALIAS")
    else:
        if key == "revoked":
            print_line("Revoked:")
        print_table(
            fields[:5],
            ((t.id, t.alias, t.kind, ", ".join(t.groups), _date(t.issued)) for t in tokens),
        )


def _date(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def _print_issued(store: "Tokens", home: "Home | None", secret: str, as_json: bool) -> None:
    from callboard.server.project.home import DEFAULT_PORT
    from callboard.server.project.tokens import TokenStore

    issued, server = store.check(secret), home.last_server() if home else None
    base = server.url if server else f"http://127.0.0.1:{DEFAULT_PORT}"
    if not isinstance(store, TokenStore):
        base = os.environ.get(URL_VARIABLE, "").rstrip("/") or base
    url = f"{base}/api" if issued.alias == OPERATOR else f"{base}/mcp"
    if as_json:
        facts = {"alias": issued.alias, "id": issued.id, "groups": issued.groups}
        print_json({**facts, "token": secret, "url": url})
        return
    print_line(f"Token for {issued.alias} (id {issued.id}). It is shown only once:")
    print_line(f"  {secret}")
    if issued.alias != OPERATOR:
        for heading, lines in _client_lines(url, f"Bearer {secret}").items():
            print_line()
            print_line(heading, style="bold")
            for line in lines:
                print_line(f"  {line}")
    if home and isinstance(store, TokenStore) and not home.running_server():
        print_line()
        print_line(f"No server is running. Start one at {base} with: callboard serve")


def _client_lines(url: str, bearer: str) -> dict[str, list[str]]:
    claude = ["claude", "mcp", "add", "--transport", "http", "callboard", url]
    generic = {"type": "http", "url": url, "headers": {"Authorization": bearer}}
    return {
        "Claude Code, in the agent's own folder:": [
            shlex.join([*claude, "--header", f"Authorization: {bearer}"])
        ],
        "Codex, in the agent's config.toml:": [
            "[mcp_servers.callboard]",
            f'url = "{url}"',
            f'http_headers = {{ Authorization = "{bearer}" }}',
        ],
        "Any other MCP client:": [json.dumps({"mcpServers": {"callboard": generic}})],
    }
