"""`callboard replay`: check a log by deciding it again, or ask what another config would do."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import typer

from callboard.actors.names import listed
from callboard.actors.usage import Counts
from callboard.core.base.times import shown
from callboard.core.config.board import load_config
from callboard.history.describe import counted, quoted
from callboard.history.replay.result import Compared, Comparison, Replay, ReplayState, WhatIf
from callboard.history.replay.run import replay_records, with_import_details
from callboard.history.source import NOT_RECORDED, History
from callboard.history.transcripts.aliases import shared_members
from callboard.history.unrecorded import with_nulls

from .log_options import FormatOption, opened
from .output import FAILED, JsonFlag, presence, print_json, print_line, print_table
from .progress import progress

_MOST_SHOWN = 20

NameOf = Callable[[str], str]  # an alias or a #group as its file writes it


def replay(
    log: Annotated[
        str, typer.Argument(metavar="LOG", help="A log, an export, a transcript or a folder.")
    ],
    config: Annotated[
        list[str] | None,
        typer.Option(
            "--config",
            metavar="CONFIG",
            help="What if this file or ready-made config had been in force? Repeat to compare.",
        ),
    ] = None,
    until: Annotated[
        int | None,
        typer.Option(
            "--until", metavar="N", min=0, help="Stop after command N and show the state."
        ),
    ] = None,
    format: FormatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay a log and compare every decision, or see what another config would have cost."""
    configs = {name: load_config(name) for name in config or ()}
    results: dict[str, Replay] = {}
    # Opened once, so that each config gets the same part of a live log, and the same members.
    with opened([log], shared_members(configs.values()), format=format) as (history,):
        for name, settings in configs.items() or [("replayed", None)]:
            with progress(history.records(until), history.total, "replaying") as records:
                result = replay_records(history, records, settings, until)
            results[name] = with_import_details(result, history)
    first, *others = results.values()
    if as_json:
        print_json(with_nulls(_several_json(results) if others else first.to_json(), [history]))
    else:
        _print(results, history)
    if not first.ok:
        raise typer.Exit(FAILED)


def _several_json(results: Mapping[str, Replay]) -> dict[str, Any]:
    runs = {name: result.to_json() for name, result in results.items()}
    return {
        "ok": True,
        "answers_lost": {name: run["what_if"]["answers_lost"] for name, run in runs.items()},
        "verdicts": {name: run["what_if"]["verdict"] for name, run in runs.items()},
        "turns": {
            "recorded": next(iter(results.values())).turns.recorded,
            "replayed": {name: result.turns.replayed for name, result in results.items()},
        },
        "differences": [
            {"config": name, **difference}
            for name, run in runs.items()
            for difference in run["differences"]
        ],
        "runs": runs,
    }


def _print(results: Mapping[str, Replay], history: History) -> None:
    name_of = history.name_of
    for name, result in results.items():
        if result.what_if:
            _print_verdict(name, result.what_if, name_of)
    if notes := dict.fromkeys(note for result in results.values() for note in result.notes):
        for note in notes:
            print_line(note, style="yellow")
        print_line()
    first = next(iter(results.values()))
    if first.what_if:
        _print_table(results, name_of)
    else:
        _print_exact(first)
    for name, result in results.items():
        if result.what_if:
            _print_what_if(name, result.what_if, name_of)
        if result.state:
            under = f" under {name}" if result.what_if else ""
            _print_state(f"State after command {result.position}{under}", result.state, history)


def _print_verdict(name: str, what_if: WhatIf, name_of: NameOf) -> None:
    print_line(f"{name}: {what_if.summary}", style="bold red" if what_if.answers_lost else "bold")
    if shown := what_if.lost[:_MOST_SHOWN]:
        rows = [
            (
                each.kind,
                each.id,
                f"needs {each.needs}" if each.needs else each.reason,
                name_of(each.answerer),
                f"{name_of(each.asker)} to {name_of(each.to)}: {quoted(each.body)}",
            )
            for each in shown
        ]
        print_table(("lost", "id", "why", "answered by", "question"), rows, indent=2)
        if more := what_if.answers_lost - len(shown):
            print_line(f"  ... and {more:,} more. In all: {_by_count(what_if.lost_by_reason)}")
        print_line("  Any lower figure below comes with that loss.")
    for doubt in what_if.doubts.values():
        print_line(f"  {doubt}")
    print_line()


def _print_exact(result: Replay) -> None:
    shown = result.differences[:_MOST_SHOWN]
    for each in shown:
        print_line(f"command {each.position}: {each.command} by {each.alias}", style="red")
        for side, made in (("recorded", each.recorded), ("replayed", each.replayed)):
            for text in [_describe(decision) for decision in made] or ["nothing"]:
                print_line(f"  {side}: {text}")
    _print_more(result.difference_count - result.knock_on - len(shown))
    if result.applied and not result.checked:
        applied = counted(result.applied, "command")
        print_line(f"not checked: {applied} applied; turns: {result.turns.recorded}", style="bold")
        return
    verdict = "ok: no differences"
    if not result.ok:
        verdict = f"FAILED: {counted(result.difference_count, 'difference')}"
    if result.knock_on:
        verdict += f" ({result.knock_on} of them knock-on, and not shown)"
    turns = f"turns: {result.turns.recorded} recorded, {result.turns.replayed} replayed"
    commands = counted(result.checked, "command")
    commands += f", and {result.applied} more applied unchecked" if result.applied else ""
    print_line(f"{verdict} in {commands}; {turns}", style="bold")


def _describe(decision: Mapping[str, Any]) -> str:
    kind, alias = decision["type"], decision["alias"]
    facts = [
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in decision.items()
        if name not in ("type", "alias")
    ]
    return " ".join([kind, alias, *facts])


def _print_table(results: Mapping[str, Replay], name_of: NameOf) -> None:
    runs = list(results.values())
    # Configs that give a transcript's groups other members disagree on what was recorded.
    agreed = len({run.turns.recorded for run in runs}) == 1

    def cells(recorded: Sequence[Any], replayed: Sequence[Any]) -> list[Any]:
        if agreed:
            return [recorded[0], *replayed]
        return [cell for pair in zip(recorded, replayed, strict=True) for cell in pair]

    rows: list[Sequence[object]] = []

    def add(label: str, figures: Sequence[Compared], *, always: bool = False) -> None:
        row = cells([f.recorded for f in figures], [f.replayed for f in figures])
        if always or any(row):
            rows.append([label, *row])

    parts: dict[str, list[Comparison]] = {}
    for name in sorted({name for run in runs for name in run.groups}):
        parts[f"#{name}"] = [run.groups.get(name, Comparison()) for run in runs]
    for alias in sorted({alias for run in runs for alias in run.sessions}):
        parts[alias] = [run.sessions.get(alias, Comparison()) for run in runs]
    for measure in ("turns", "refusals"):
        add(measure, [getattr(run, measure) for run in runs], always=True)
        for name, part in parts.items():
            add(f"  {name_of(name)}", [getattr(each, measure) for each in part])
    for reason in sorted({reason for run in runs for reason in run.reasons}):
        add(f"  ({reason})", [run.reasons.get(reason, Compared()) for run in runs])
    for measure in ("sends", "tokens", "cost"):
        add(measure, [getattr(run, measure) for run in runs])
    what_ifs = [run.what_if for run in runs if run.what_if]
    for measure in ("turns", "tokens", "cost"):
        spans = [what_if.ranges[measure] for what_if in what_ifs]
        if any(span.low != span.high for span in spans):
            highs = [span.high for span in spans]
            rows.append([f"{measure}, high estimate", *cells([None] * len(runs), highs)])
    for label, counts in (
        ("answers lost", [what_if.answers_lost for what_if in what_ifs]),
        ("dropped sends", [what_if.dropped_sends for what_if in what_ifs]),
        ("unheard", [what_if.unheard_count for what_if in what_ifs]),
        ("unknown answers", [what_if.unknown_answers for what_if in what_ifs]),
    ):
        rows.append([label, *cells([None] * len(runs), counts)])
    print_table(["", *cells(["recorded"] * len(runs), list(results))], rows)


def _print_what_if(name: str, what_if: WhatIf, name_of: NameOf) -> None:
    print_line()
    if not what_if.unheard:
        print_line(f"{name}: everyone would still have heard everything.", style="bold")
    else:
        print_line(f"{name}: who would no longer have heard what", style="bold")
        shown = what_if.unheard[:_MOST_SHOWN]
        rows = [
            (
                ", ".join(map(name_of, u.aliases)),
                u.reason,
                u.id,
                f"{name_of(u.origin)} to {name_of(u.to)}: {quoted(u.body)}",
            )
            for u in shown
        ]
        print_table(("who", "why", "id", "message"), rows, indent=2)
        if more := what_if.unheard_count - sum(len(each.aliases) for each in shown):
            print_line(f"  ... and {more:,} more. In all: {_by_count(what_if.unheard_by, name_of)}")
    if what_if.unknown_answers:
        print_line(
            f"  Nobody can know the answers to {counted(what_if.unknown_answers, 'new message')} "
            f"({_by_count(what_if.unknown_by, name_of)}), so the real cost may be higher."
        )
    if what_if.moved_tasks:
        tasks = counted(what_if.moved_tasks, "pool task")
        print_line(f"  {tasks} would go to another member, at the same cost.")
    if what_if.newly_held:
        print_line(f"  {counted(what_if.newly_held, 'more message')} would wait for the operator.")
    for alias, groups in what_if.forbidden.items():
        names = ", ".join(name_of(f"#{group}") for group in groups)
        print_line(f"  {name_of(alias)} may not declare {names}, and joins without.")


def _by_count(counts: Mapping[str, int], name_of: NameOf = str) -> str:
    return listed(
        f"{name_of(key)} {counts[key]:,}" for key in sorted(counts, key=lambda k: -counts[k])
    )


def _print_state(title: str, state: ReplayState, history: History) -> None:
    def charged(spent: Counts) -> tuple[object, object]:
        tokens = spent.tokens if history.has_tokens else NOT_RECORDED
        return tokens, spent.cost if history.has_cost else NOT_RECORDED

    usage, name_of = state.usage, history.name_of
    print_line()
    print_line(f"{title}, at {shown(state.at)}", style="bold")
    rows: list[Sequence[object]] = []
    for peer in state.peers:
        status = presence(peer.online, peer.node) + ", paused" * (peer.alias in state.paused)
        status += " (no price)" * bool(peer.pause_detail)
        spent = usage.sessions[peer.alias]
        figures = (peer.waiting, spent.turns, *charged(spent))
        # A session that has moved to another node keeps what it spent on this one.
        shown_here = figures if not peer.node or any(figures) else (None,) * len(figures)
        rows.append((name_of(peer.alias), status, *shown_here))
    waiting = sum(map(len, state.mailboxes.values()))
    rows.append(("(total)", None, waiting, usage.turns, *charged(usage)))
    print_table(("session", "status", "waiting", "turns", "tokens", "cost"), rows, indent=2)
    for heading, mail in (
        ("waiting for", [(alias, m) for alias, box in state.mailboxes.items() for m in box]),
        ("held for", [(item.alias, item.message) for item in state.held]),
        ("dead for", [(item.alias, item.message) for item in state.dead_letters]),
    ):
        if mail:
            print_line()
            rows = [
                (name_of(alias), m.id, name_of(m.sender), quoted(m.body))
                for alias, m in mail[:_MOST_SHOWN]
            ]
            print_table((heading, "id", "from", "message"), rows, indent=2)
            _print_more(len(mail) - _MOST_SHOWN)


def _print_more(count: int) -> None:
    if count > 0:
        print_line(f"  ... and {count:,} more")
