"""From a file and perhaps a config to a `Replay`."""

from collections.abc import Container, Iterable

from attrs import evolve

from callboard.actors.board import Record
from callboard.actors.config import Config
from callboard.actors.errors import BadArgument
from callboard.actors.names import listed
from callboard.actors.view import BoardView
from callboard.core.config.board import ConfigSource, load_config
from callboard.core.log.location import LogPath
from callboard.core.log.store import apply_record

from .. import History, open_history
from ..audit.auditor import Auditor
from ..transcripts.aliases import shared_members
from ..transcripts.to_records import UNTIMED_GAP
from .compare import FEWEST_THREADS, compare_usage
from .exact import ExactReplay
from .result import Replay, ReplayState
from .what_if.only_waste import stops_only_waste
from .what_if.run import WhatIfReplay
from .what_if.verdict import judged


def replay(
    log: LogPath,
    config: ConfigSource = None,
    until: int | None = None,
    *,
    format: str | None = None,
) -> Replay:
    """Decide the commands of a log or an export again, and compare. No handler or tool is called.

    With a `config`, it is a what-if under that config. So is the replay of a transcript,
    which has no decisions to check: by default, under the default config. `until` is the number of
    the last command to replay, and puts the state after it in the result. `format` is as for
    `read_log`. The file is not changed.
    """
    if until is not None and (type(until) is not int or until < 0):
        raise BadArgument(f"until must be a command's number, such as 12, not {until!r}")
    settings = None if config is None else load_config(config)
    members = settings and shared_members([settings])  # its `prices` are for the what-if alone
    with open_history(log, config=members, format=format) as history:
        result = replay_records(history, history.records(until), settings, until)
        return with_import_details(result, history)


def with_import_details(result: Replay, history: History) -> Replay:
    """With a transcript's names, and its notes of what was inferred and skipped."""
    return evolve(result, notes=(*history.notes, *result.notes), names=dict(history.names))


def replay_records(
    history: History,
    records: Iterable[Record],
    config: Config | None,
    until: int | None,
    auditor: Auditor | None = None,
) -> Replay:
    """`records` are the history's own, up to `until`. An `auditor` has already read them."""
    if until is not None and until < history.pruned:
        raise BadArgument(
            f"{history.path} was pruned up to command {history.pruned}, so the state at {until} "
            f"is gone: give {history.pruned} or more"
        )
    base = history.base()
    position, at = base.view.n, base.view.at
    before = base.view.usage_table(FEWEST_THREADS)
    exact = config is None and not history.is_transcript
    run = ExactReplay(base) if exact else WhatIfReplay(base, config or Config())
    earlier = erased = 0
    for record in records:
        position, at = record.n, record.at
        earlier += not (history.is_transcript or run.board.can_decide(record.command))
        erased += record.erased
        apply_record(run.feed, record, history.damaged, "cannot be replayed", allow=BadArgument)
    findings = run.finish()
    replayed = run.board.view.usage_table(FEWEST_THREADS)
    replayed.add(before, -1)
    compared = compare_usage(run.recorded_usage(replayed), replayed)
    notes = _notes(history, config, compared["groups"], compared["reasons"])
    if earlier:
        notes.append(_about_earlier(earlier, position - history.pruned, exact=exact))
    if erased:
        fate = "applied as recorded" if exact else "decided without their words"
        notes.append(f"{erased} commands were erased by `forget`. Those are {fate}.")
    if until is not None and until > position:
        notes.append(f"There is no command {until}: the last is {position}.")
    result = Replay(
        commands=position - history.pruned,
        position=position,
        state=None if until is None else _state(run.board.view, at),
        notes=tuple(notes),
        **compared,
        **findings,
    )
    if result.what_if is None:
        return result
    only_waste = stops_only_waste(result.what_if, history, until, auditor)
    result = evolve(result, what_if=evolve(result.what_if, stops_only_waste=only_waste))
    return judged(result, history, config or Config())


def _about_earlier(count: int, total: int, *, exact: bool) -> str:
    which = "every command" if count == total else f"{count} of the {total} commands"
    if not exact:
        return (
            f"An earlier release decided {which}. Today's rules decide them here, so a change "
            "may come from the rules and not from the config."
        )
    return f"An earlier release decided {which}. Those are applied as recorded, and not checked."


def _notes(
    history: History, config: Config | None, used: Iterable[str], reasons: Container[str]
) -> list[str]:
    notes = []
    if history.is_transcript and config is None:
        notes.append(
            "A transcript has no decisions to check, so this is a what-if under the default config."
        )
    if not history.has_times:
        notes.append(
            f"The transcript has no times, so its lines are taken to be {UNTIMED_GAP:g} s apart."
        )
    if history.shares_times and ("rate" in reasons or "duplicate" in reasons):
        notes.append(
            "Some of the transcript's lines have the same time. If its times are rounded or "
            "missing, the rate and duplicate refusals here may come from that alone."
        )
    if history.pruned:
        notes.append(f"Commands up to {history.pruned} were pruned, and are not in these figures.")
    groups = config.groups if config else {}
    if idle := [
        f"#{n}" for n, group in groups.items() if group.topology != "mesh" and n not in used
    ]:
        busy = listed(f"#{name}" for name in used)
        notes.append(
            f"Nothing was sent to {listed(idle)}, which the config shapes. In use: {busy}."
        )
    return notes


def _state(view: BoardView, at: float) -> ReplayState:
    aliases = sorted(view.aliases(local=True))
    return ReplayState(
        at=at,
        peers=tuple(view.peers()),
        mailboxes={alias: tuple(mail.message for mail in view.mail(alias)) for alias in aliases},
        paused=tuple(a for a in aliases if (status := view.session(a)) and status.paused),
        held=tuple(view.held()),
        dead_letters=tuple(view.dead_letters()),
        usage=view.usage(),
    )
