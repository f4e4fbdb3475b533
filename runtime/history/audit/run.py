"""From files to an `Audit`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from callboard.actors.board import Record
from callboard.actors.config import Config
from callboard.core.config.board import ConfigSource, load_config
from callboard.core.log.location import LogPath

from .. import History, open_history
from ..replay.result import Replay
from ..replay.run import replay_records
from .auditor import Auditor
from .result import Audit
from .suggest import suggestions
from .summary import audit_of

Progress = Callable[[Iterable[Record], int | None, str], AbstractContextManager[Iterable[Record]]]


def audit(
    log: LogPath, *, config: ConfigSource = None, format: str | None = None, what_if: bool = True
) -> Audit:
    """Find the lost caches, wasted tool calls and wasted messages in a log, with no model.

    `config` and `format` are as for `read_log`. With `what_if=False` the log is not replayed,
    which is quicker, and no finding has a `config`. The file is not changed.
    """
    settings = load_config(config)
    with open_history(log, config=settings, format=format) as history:
        return audit_histories([history], settings, what_if=what_if)


def audit_histories(
    histories: Sequence[History],
    config: Config,
    *,
    what_if: bool,
    progress: Progress = lambda records, total, label: nullcontext(records),
) -> Audit:
    def replay(auditor: Auditor, tried: Config) -> Replay:
        history = auditor.history
        with progress(history.records(), history.total, "trying a config") as records:
            return replay_records(history, records, tried, None, auditor)

    auditors, suggested = [], {}
    for history in histories:
        auditors.append(auditor := Auditor(history, config.prices))
        with progress(history.records(), history.total, "auditing") as records:
            for record in records:
                auditor.feed(record)
        auditor.finish()
        if what_if:
            suggested[auditor] = suggestions(auditor, config, partial(replay, auditor))
    return audit_of(auditors, suggested)
