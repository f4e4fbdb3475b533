"""`callboard audit`: where the spending bought nothing."""

import textwrap
from typing import Annotated

import typer

from callboard.actors.names import listed
from callboard.core.config.board import load_config
from callboard.history.audit.mail import OF_CALLS
from callboard.history.audit.result import Audit, CarriedResult, Finding, KindTotal
from callboard.history.audit.run import audit_histories
from callboard.history.describe import counted, quoted
from callboard.history.unrecorded import with_nulls

from .log_options import FormatOption, LogsArgument, MembersOption, reading
from .output import JsonFlag, print_json, print_line, print_table
from .progress import progress

_MOST_IDS = 5
_WIDTH = 90
_MOST_CALL = 60  # characters


def audit(
    logs: LogsArgument,
    top: Annotated[
        int,
        typer.Option("--top", metavar="N", min=1, help="Print the N most expensive findings."),
    ] = 20,
    no_what_if: Annotated[
        bool, typer.Option("--no-what-if", help="Try and suggest no config, which is quicker.")
    ] = False,
    config: MembersOption = None,
    format: FormatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find lost caches, failed and repeated tool calls, loops and needless messages."""
    with reading(logs, config, format=format) as histories:
        result = audit_histories(
            histories, load_config(config), what_if=not no_what_if, progress=progress
        )
    if as_json:
        print_json(with_nulls(result.to_json(), histories))
        return
    several = len(histories) > 1
    print_line(_verdict(result), style="bold")
    _print_kinds(result)
    for finding in result.findings[:top]:
        _print_finding(finding, finding.log if several else None)
    if (more := len(result.findings) - top) > 0:
        print_line()
        print_line(f"... and {more:,} more: raise --top, or use --json.")
    _print_carried(result, several)
    _print_pairs(result, several)
    if result.notes:
        print_line()
    for note in result.notes:
        print_line(note)


def _verdict(result: Audit) -> str:
    if not result.findings:
        tools = f" and {counted(result.tool_calls, 'tool call')}" if result.tool_calls else ""
        return f"No waste found in {counted(result.turns, 'turn')}{tools}."
    turns = sum(finding.turns for finding in result.findings)
    in_turns = f"{turns:,} of {counted(result.turns, 'turn')}, and " if turns else ""
    measure = "estimated " * (result.estimated and result.share_of == "tokens") + result.share_of
    return (
        f"{counted(len(result.findings), 'finding')}: {in_turns}"
        f"{result.share:.1%} of the {measure}."
    )


def _print_kinds(result: Audit) -> None:
    if result.kinds:
        rows = [(each.kind, each.count, *_figures(result, each)) for each in result.kinds]
        print_line()
        print_table(("kind", "count", *_headings(result)), rows)


def _print_finding(finding: Finding, log: str | None) -> None:
    spent = [counted(finding.turns, "turn")] if finding.kind not in OF_CALLS else []
    if finding.model_calls:
        spent.append(counted(finding.model_calls, "model call"))
    if finding.tokens:
        spent.append(f"{'about ' * finding.estimated}{finding.tokens:,} tokens")
    if finding.cost:
        spent.append(f"cost {finding.cost:.4f}")
    if finding.kind in OF_CALLS:
        where = "For example"
    else:
        where = listed(finding.messages[:_MOST_IDS])
        if finding.count > _MOST_IDS:
            where += f" and {finding.count - _MOST_IDS:,} more"
    print_line()
    figures = ", ".join(spent) or "no model call of their own"
    print_line(f"{finding.kind}: {finding.share:.1%} ({figures})", style="yellow")
    _print_wrapped(finding.summary)
    print_line(f"  {where}{f' in {log}' if log else ''}: {quoted(finding.example)}")
    _print_wrapped(finding.advice)


def _print_wrapped(text: str) -> None:
    for line in textwrap.wrap(text, _WIDTH, break_on_hyphens=False):
        print_line(f"  {line}")


def _print_carried(result: Audit, several: bool) -> None:
    if not result.carried:
        return
    rows = [
        (
            _clipped(each.example) + f" in {each.log}" * several,
            each.name,
            each.size,
            each.model_calls,
            *_figures(result, each),
        )
        for each in result.carried
    ]
    print_line()
    print_line("Not waste: the tool results that cost most to carry, by estimate.", style="bold")
    print_table(("result of", "agent", "size", "calls", *_headings(result)), rows)


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST_CALL else f"{text[: _MOST_CALL - 3]}..."


def _print_pairs(result: Audit, several: bool) -> None:
    if not result.pairs:
        return
    rows = [
        (
            " and ".join(pair.names) + f" in {pair.log}" * several,
            pair.turns,
            pair.tokens,
            f"{pair.share:5.0%}",
        )
        for pair in result.pairs
    ]
    print_line()
    print_table(("busiest pairs", "turns", "tokens", "share"), rows)


def _headings(result: Audit) -> list[str]:
    cost = "cost".rjust(len(f"{result.cost:.4f}"))
    return ["tokens", *[cost] * bool(result.cost), "share"]


def _figures(result: Audit, part: KindTotal | CarriedResult) -> list[object]:
    cost = f"{part.cost:.4f}".rjust(len(f"{result.cost:.4f}"))
    return [part.tokens, *[cost] * bool(result.cost), f"{part.share:5.1%}"]
