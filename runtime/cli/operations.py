"""The commands that are derived from the table of operations, such as `peers` and `evict`."""

import json
from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

from callboard.actors.messages import CALLBOARD
from callboard.core.base.times import shown
from callboard.core.operations.table import Row

from .live_options import LOG_HELP, HomeOption, job_state, print_outcome
from .output import JsonFlag, presence, print_json, print_line, print_table

_LogArgument = Annotated[str | None, typer.Argument(metavar="LOG", help=LOG_HELP)]
_Items = list[dict[str, Any]]
_WAITS_FOR = {
    "conversation": "its turn in the conversation",
    "approval": "the operator's approval",
    "budget": "its account's budget",
}


def command_of(row: Row) -> Callable[..., None]:
    def command(home: Path | None, as_json: bool, log: str | None = None, **arguments: Any) -> None:
        from callboard.server.project.boards import open_board

        with open_board(home, log) as board:
            answer = board.call(row.name, **arguments)
        if "ok" in answer:
            words = _DONE.get(row.name, row.done.format)
            print_outcome(answer, as_json, words(**arguments, result=answer.get("result")))
        elif as_json:
            print_json(answer)
        elif not answer[row.name] and any(value is not None for value in arguments.values()):
            print_line(f"No {row.name} match.")
        elif printer := _PRINTERS.get(row.name):
            printer(answer[row.name])
        else:
            _print_fields(row.name, answer[row.name])

    shared: list[tuple[str, Any, Any]] = [("home", HomeOption, None), ("as_json", JsonFlag, False)]
    if row.read_only and row.in_log:
        shared.insert(0, ("log", _LogArgument, None))
    parameters = [_for_typer(row, each) for each in row.parameters] + [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
        for name, annotation, default in shared
    ]
    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = row.help
    return command


def _for_typer(row: Row, parameter: Parameter) -> Parameter:
    """Keyword-only parameters become options, and so does a listing's optional filter."""
    optional, name = parameter.default is not parameter.empty, parameter.name.upper()
    if parameter.kind is parameter.KEYWORD_ONLY or (optional and row.read_only):
        kind = typer.Option(metavar=name)
    else:
        kind = typer.Argument(metavar=name)
    annotation = Annotated[parameter.annotation, kind]  # type: ignore[name-defined]
    return parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=annotation)


def _print_fields(name: str, items: _Items) -> None:
    """The table for a listing with no printer of its own: a column for each field."""
    if items:
        print_table(list(items[0]), ([_cell(value) for value in item.values()] for item in items))
    else:
        print_line(f"No {name}.")


def _cell(value: Any) -> object:
    return json.dumps(value) if isinstance(value, dict | list | tuple) else value


def _print_pins(pins: _Items) -> None:
    """A text is indented, so that it cannot pass for another pin's heading."""
    if not pins:
        print_line("Nothing is pinned.")
    for pin in pins:
        print_line(f"{pin['group']} {pin['name']}  {pin['id']} from {pin['sender']}", style="bold")
        for line in pin["body"].splitlines():
            print_line(f"    {line}")


def _print_peers(peers: _Items) -> None:
    if not peers:
        print_line("No sessions. Add an agent with: callboard token ALIAS")
        return
    rows = [
        (
            peer["alias"],
            presence(peer["online"], peer["node"]),
            _activity(peer),
            None if peer["since"] is None else shown(peer["since"]),
            None if peer["node"] else peer["waiting"],
            ", ".join(peer["card"]["groups"]),
            peer["card"]["role"],
            peer["card"]["title"],
        )
        for peer in peers
    ]
    print_table(
        ("alias", "status", "activity", "since", "waiting", "groups", "role", "title"), rows
    )
    for peer in peers:
        if why := peer.get("pause_detail"):
            print_line(f"{peer['alias']} is paused. {why}")


def _activity(peer: dict[str, Any]) -> str | None:
    activity: str | None = peer["activity"]
    if activity == "waiting":
        return f"waiting on {', '.join(peer['waiting_on'])}"
    return None if activity == "offline" else activity


def _print_jobs(jobs: _Items) -> None:
    if not jobs:
        print_line("No jobs. Start one with: callboard start TO MESSAGE")
        return
    costs = [job["usage"]["cost"] for job in jobs]
    places = 4 if any(0 < cost < 0.1 for cost in costs) else 2
    width = len(f"{max(costs):.{places}f}")
    of_branches = ("branch", "tests") if any(job["branch"] for job in jobs) else ()
    names = [name for name in ("account", "conversation") if any(job.get(name) for job in jobs)]
    rows = [
        (
            job["id"],
            job_state(job),
            job["starter"],
            *(job[name] for name in names),
            shown(job["started"]),
            None if job["ended"] is None else round(float(job["ended"] - job["started"]), 1),
            f"{job['usage']['cost']:{width}.{places}f}",
            job["usage"]["tokens"],
            job["usage"]["turns"],
            *(job[name] for name in of_branches),
            job["parent"],
            _awaited_by(job),
        )
        for job in jobs
    ]
    counts = ("seconds", "cost".rjust(width), "tokens", "turns")
    others = (*of_branches, "parent", "waiting on")
    print_table(("job", "state", "starter", *names, "started", *counts, *others), rows)
    for job in jobs:
        if unpriced := job["usage"]["unpriced"]:
            print_line(f"The cost of {job['id']} leaves out tokens with no price: {unpriced:,}.")
        if uncounted := job["usage"]["uncounted"]:
            print_line(f"The cost of {job['id']} leaves out calls of unknown cost: {uncounted:,}.")


def _awaited_by(job: dict[str, Any]) -> str:
    return _WAITS_FOR.get(job.get("waits_for") or "") or ", ".join(job["waiting_on"])


def _print_nodes(nodes: _Items) -> None:
    if not nodes:
        print_line("This board has no other nodes: see `callboard serve --cluster`.")
        return
    rows = [(n["name"], presence(n["online"], None), n["sessions"], n["pending"]) for n in nodes]
    print_table(("node", "status", "sessions", "pending"), rows)
    for node in nodes:
        for difference in node["differences"]:
            print_line(f"Configs differ: {difference}", style="bold")


def _paused(alias: str | None, result: None) -> str:
    if alias is None:
        return "The board is paused, until: callboard resume"
    return f"{alias} is paused, until: callboard resume {alias}"


def _resumed(alias: str | None, result: list[str]) -> str:
    if CALLBOARD in result:
        return f"{alias} stays paused with the whole board, until: callboard resume"
    others = f" Still paused, until resumed by name: {', '.join(result)}" if result else ""
    return f"{alias or 'The board'} is resumed.{others}"


def _withdrawn(sender: str, result: int) -> str:
    return f"Withdrew {result} unread message{'' if result == 1 else 's'} from {sender}."


_PRINTERS: dict[str, Callable[[_Items], None]] = {
    "peers": _print_peers,
    "pins": _print_pins,
    "jobs": _print_jobs,
    "nodes": _print_nodes,
}
_DONE: dict[str, Callable[..., str]] = {
    "pause": _paused,
    "resume": _resumed,
    "withdraw": _withdrawn,
}
