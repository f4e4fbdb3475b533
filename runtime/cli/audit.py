"""`callboard audit`: where the spending bought nothing."""

import textwrap
from typing import Annotated

import typer

from callboard.actors.names import listed
from callboard.core.config.board import load_config
from callboard.history.audit.result import Audit, Finding
from callboard.history.audit.run import audit_histories
from callboard.history.describe import counted, quoted

from .log_options import FormatOption, LogsArgument, MembersOption, reading
from .output import JsonFlag, print_json, print_line, print_table
from .progress import progress

_MOST_IDS = 5
_WIDTH = 90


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
    """Find loops, repeats, empty messages and broadcasts that nobody acts on."""
    with reading(logs, config, format=format) as histories:
        result = audit_histories(
            histories, load_config(config), what_if=not no_what_if, progress=progress
        )
    if as_json:
        print_json(result.to_json())
        return
    several = len(histories) > 1
    print_line(_verdict(result), style="bold")
    for finding in result.findings[:top]:
        _print_finding(finding, finding.log if several else None)
    if (more := len(result.findings) - top) > 0:
        print_line()
        print_line(f"... and {more:,} more: raise --top, or use --json.")
    if result.pairs:
        print_line()
        rows = [
            (
                " and ".join(pair.names) + f" in {pair.log}" * several,
                pair.turns,
                pair.tokens,
                f"{pair.share:5.0%}",
            )
            for pair in result.pairs
        ]
        print_table(("busiest pairs", "turns", "tokens", "share"), rows)
    if result.notes:
        print_line()
    for note in result.notes:
        print_line(note)


def _verdict(result: Audit) -> str:
    if not result.findings:
        return f"No waste found in {counted(result.turns, 'turn')}."
    turns = sum(finding.turns for finding in result.findings)
    measure = "estimated " * (result.estimated and result.share_of == "tokens") + result.share_of
    return (
        f"{counted(len(result.findings), 'finding')}: {turns:,} of "
        f"{counted(result.turns, 'turn')}, and {result.share:.1%} of the {measure}."
    )


def _print_finding(finding: Finding, log: str | None) -> None:
    spent = [
        counted(finding.turns, "turn"),
        f"{'about ' * finding.estimated}{finding.tokens:,} tokens",
    ]
    if finding.cost:
        spent.append(f"cost {finding.cost:.4f}")
    ids = listed(finding.messages[:_MOST_IDS])
    if finding.count > _MOST_IDS:
        ids += f" and {finding.count - _MOST_IDS:,} more"
    print_line()
    print_line(f"{finding.kind}: {finding.share:.1%} ({', '.join(spent)})", style="yellow")
    print_line(f"  {finding.summary}")
    print_line(f"  {ids}{f' in {log}' if log else ''}: {quoted(finding.example)}")
    for line in textwrap.wrap(finding.advice, _WIDTH, break_on_hyphens=False):
        print_line(f"  {line}")
