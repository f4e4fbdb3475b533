"""`callboard run`: run a scenario, or compare it under several configs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import attrs
import typer

from callboard.actors.errors import BadArgument
from callboard.actors.names import listed
from callboard.core.config.board import load_config
from callboard.history.describe import counted, quoted

from .output import FAILED, JsonFlag, print_error, print_json, print_line, print_table

if TYPE_CHECKING:
    from callboard.testing.scenario.result import ScenarioResult

_SHOWN_OF_ENDLESS = 40
_STYLES = {"refusal": "red", "dead_letter": "red", "error": "red", "notice": "yellow"}


def run(
    scenario: Annotated[str, typer.Argument(metavar="SCENARIO", help="A scenario file.")],
    config: Annotated[
        list[str] | None,
        typer.Option(
            "--config",
            metavar="CONFIG",
            help="Use this file or ready-made config, and skip expectations. Repeat to compare.",
        ),
    ] = None,
    log: Annotated[
        str | None, typer.Option("--log", metavar="LOG", help="Record the run in a new log.")
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Also show reads, handler starts and acks.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a scenario on a virtual clock, or compare it under several configs."""
    from callboard.testing.scenario.reader import load_scenario
    from callboard.testing.scenario.runner import perform

    script = load_scenario(scenario)
    configs = {name: load_config(name) for name in config or ()}
    if log is not None and len(configs) > 1:
        raise BadArgument("a log records one run: give --log with one --config at a time")
    for name, each in configs.items():
        if each.groups and script.groups and not each.groups.keys() & script.groups:
            print_error(
                f"warning: {name} shapes {listed(f'#{group}' for group in each.groups)}, but the "
                f"scenario's sessions are in {listed(f'#{group}' for group in script.groups)}"
            )
    results = {
        name: perform(script, each, check=not configs, log=log)
        for name, each in (configs or {scenario: script.config}).items()
    }
    first, *others = results.values()
    if as_json:
        print_json(comparison_json(results, verbose) if others else first.to_json(routine=verbose))
    elif others:
        _print_comparison(results)
    else:
        print_transcript(first, routine=verbose)
        print_line()
        _print_verdict(first, skipped=bool(configs))
    if not all(result.ok for result in results.values()):
        raise typer.Exit(FAILED)


def print_transcript(
    result: "ScenarioResult", *, routine: bool = False, skip: tuple[str, ...] = ()
) -> None:
    """`skip` names kinds of line to leave out."""
    rows = [
        (line, _STYLES.get(entry.kind))
        for entry, line in zip(result.entries, result.lines(routine=True), strict=True)
        if entry.kind not in skip and (routine or not entry.routine)
    ]
    if result.endless and (more := len(rows) - _SHOWN_OF_ENDLESS) > 0:
        rows[_SHOWN_OF_ENDLESS:] = [(f"... and {more:,} more lines", None)]
    for line, style in rows:
        print_line(line, style=style)


def comparison_json(results: Mapping[str, "ScenarioResult"], routine: bool) -> dict[str, Any]:
    from callboard.testing.scenario.comparison import who_heard_what

    return {
        "ok": all(result.ok for result in results.values()),
        "turns": {name: result.usage.turns for name, result in results.items()},
        "messages": [
            attrs.asdict(row) | {"differs": row.differs} for row in who_heard_what(results)
        ],
        "runs": {name: result.to_json(routine=routine) for name, result in results.items()},
    }


def _print_verdict(result: "ScenarioResult", *, skipped: bool) -> None:
    usage = result.usage
    for failure in result.failures:
        for line in str(failure).split("\n"):
            print_line(line, style="red")
    totals = [counted(usage.turns, "turn"), counted(usage.sends, "send")]
    if refusals := sum(usage.refusals.values()):
        totals.append(counted(refusals, "refusal"))
    if usage.tokens or usage.cost:
        totals += [counted(usage.tokens, "token"), f"cost {usage.cost:g}"]
    if not result.ok:
        verdict = f"FAILED: {counted(len(result.failures), 'failure')}"
    elif skipped:
        verdict = "done: expectations skipped"
    else:
        verdict = f"ok: {counted(result.checked, 'expectation')} met"
    print_line(f"{verdict}; {', '.join(totals)}", style="bold")


def _print_comparison(results: Mapping[str, "ScenarioResult"]) -> None:
    from callboard.testing.scenario.comparison import who_heard_what

    usages = [result.usage for result in results.values()]
    aliases = sorted({alias for usage in usages for alias in usage.sessions})
    rows = [(alias, *(usage.sessions[alias].turns for usage in usages)) for alias in aliases]
    rows = [row for row in rows if any(row[1:])]
    print_table(("turns", *results), [*rows, ("(total)", *(usage.turns for usage in usages))])
    print_line()
    print_table(
        ("", "who heard", *results),
        [
            (
                "*" if row.differs else "",
                f"{row.origin}: {quoted(row.body)}",
                *map(_hearers, row.heard.values()),
            )
            for row in who_heard_what(results)
        ],
    )
    print_line()
    print_line("* differs between configs. Expectations were skipped.")
    for name, result in results.items():
        errors = [entry for entry in result.entries if entry.kind == "error"]
        for problem in (*errors, *result.failures):
            print_line(f"{name}: {problem}", style="red")


def _hearers(counts: dict[str, int]) -> str:
    names = [alias if n == 1 else f"{alias} x{n}" for alias, n in sorted(counts.items())]
    return ", ".join(names) or "nobody"
