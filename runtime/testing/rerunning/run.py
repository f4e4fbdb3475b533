"""`rerun`: checks its arguments, plays the log, and gathers the result."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from callboard.actors import events as ev
from callboard.actors.errors import BadArgument, CallboardError, NotFound
from callboard.actors.messages import Message
from callboard.actors.names import listed, session_alias_of
from callboard.actors.view import BoardView, KeptReply
from callboard.api.virtual_board import REAL_TIMEOUT
from callboard.core.base import validation
from callboard.core.config.board import ConfigSource, load_config
from callboard.core.config.import_handler import checked_handler
from callboard.core.engine.drivers.virtual_code import Blocked, VirtualDriver
from callboard.core.log.location import LogPath
from callboard.history import History, open_history

from .playback import Playback
from .recording import Action, Recording, action, read_recording
from .result import Difference, RerunResult, described

Handlers = Mapping[str, Callable[[Any, Message], Any]]


def rerun(
    log: LogPath, handlers: Handlers, *, job: str | None = None, config: ConfigSource = None
) -> RerunResult:
    """Run these handlers, by alias, on the mail that their sessions had in a log.

    All other sessions answer from the record. `once` gives the recorded result and never calls its
    function. `job` limits the rerun to one job and its children, and `config` replaces the log's.
    A handler that would start an agent program, such as `ClaudeCode`, raises `BadArgument`.
    """
    if not isinstance(handlers, Mapping) or not handlers:
        raise validation.wrong("handlers", handlers, "a mapping such as {'coder': function}")
    functions = {
        session_alias_of(alias): checked_handler(f"the handler of {alias}", function)
        for alias, function in handlers.items()
    }
    job = None if job is None else validation.message_id("job", job)
    settings = None if config is None else load_config(config)
    driver = VirtualDriver(REAL_TIMEOUT)
    with open_history(log) as history:
        history.refuse_transcript("rerun")
        recording = read_recording(history)
        _check(history, recording, functions, job)
        playback = Playback(history, recording, functions, driver, job=job, config=settings)
    try:
        playback.play()
        result = _result_of(playback, job)
    except Blocked as blocked:
        raise CallboardError(
            f"a handler ran for {REAL_TIMEOUT:g} s without returning or waiting for the board: "
            f"put slow work inside `once`. It was at:\n{''.join(blocked.stack.format()[-3:])}"
        ) from None
    finally:
        playback.engine.stop()
        driver.close()
    if not result.calls and result.ok:
        raise BadArgument(
            f"{listed(sorted(functions))} handled no mail of the job {job}: name another session"
        )
    return result


def _check(history: History, recording: Recording, handlers: Handlers, job: str | None) -> None:
    handled = {alias for alias, _ in recording.calls}
    sessions = handled | {alias for alias, _ in recording.delivered} | set(_joined(recording))
    unknown = sorted(handlers.keys() - sessions)
    if unknown or handled.isdisjoint(handlers):
        raise NotFound(
            f"no handler of {listed(unknown or sorted(handlers))} ran in {history.path}: "
            + (f"name one of {listed(sorted(handled))}" if handled else "it has no handler's work")
        )
    events = (event for record in recording.records for event in record.events)
    started = (event.terms.id for event in events if isinstance(event, ev.JobStarted))
    if job and not (
        job in recording.retried or job in started or history.base().view.job_terms(job)
    ):
        raise NotFound(
            f"{history.path} has no job {job!r}: "
            "give the id of its first message, which `callboard log` shows"
        )


def _joined(recording: Recording) -> Iterator[str]:
    for record in recording.records:
        yield from (event.alias for event in record.events if isinstance(event, ev.Joined))


def _result_of(playback: Playback, job: str | None) -> RerunResult:
    findings, view, recorded = playback.findings, playback.engine.view, playback.recorded.view
    jobs = {id: status for id in playback.jobs if (status := view.job(id))}
    roots = [id for id, status in jobs.items() if status.parent is None]
    differences = findings.differences or [
        # The handlers did the same, but another config may have changed what came of it.
        Difference(
            alias=status.starter,
            id=id,
            job=id,
            recorded=described(before, now),
            actual=described(now, before),
        )
        for id, status in jobs.items()
        if (before := _outcome(recorded, id)) != (now := _outcome(view, id))
    ]
    job = job or (roots[0] if len(roots) == 1 else None)
    return RerunResult(
        differences=differences,
        notes=list(findings.notes),
        calls=findings.calls,
        sends=list(findings.sends.values()),
        job=job,
        jobs=jobs,
        answers={id: answer for id in jobs if (answer := _answer(view, id))},
        stream=playback.stream_of(job) if job else "",
    )


def _answer(view: BoardView, job: str) -> Message | None:
    result = view.job_result(job)
    return result.message if isinstance(result, KeptReply) else None


def _outcome(view: BoardView, job: str) -> Action | None:
    status, answer = view.job(job), _answer(view, job)
    return action("job", str(status.state), answer.body if answer else "") if status else None
