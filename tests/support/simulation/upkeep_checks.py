"""What must be true of a board that has been archived, pruned and erased."""

import json
from math import inf

from callboard import JobFailed
from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Board
from callboard.actors.jobs import StateChange
from callboard.core.log import codec
from callboard.core.log.pruning import prune
from callboard.core.log.rows import to_entry
from callboard.history.replay.exact import ExactReplay

from .books import Books, marks_in, tasks_in

_UNKNOWN_CAUSE = '"reason":"unknown_message"'


def remembers_all(view):
    return view.config.limits.remember > 1_000


def check_upkeep(log, process):
    """For a process at rest."""
    books, engine = Books(log), process.engine
    process.before_step.clear()
    log.commits_left = inf
    books.catch_up()
    assert not engine.view.erasing(), "an erasure was never finished"
    process.finish(no_text_is_left(books, log, process.board))
    _other_texts_stay(books, log)
    engine.journal.commit(engine.view.n)
    _the_log_opens_and_replays(log.reader(), engine.board)
    with engine.lock:  # so that the rest depends on the archive, and on what a prune keeps
        engine.archiver.archive(keep=0)
    engine.commit()
    prune(log.reader(), inf)
    process.finish(_listed_answers_are_readable(books, process.board))
    _memories_have_their_turns(books, engine)
    if remembers_all(engine.view):
        _no_key_is_used_twice(books, log.records, is_node=bool(engine.view.identity))
        _archiving_changes_no_decision(log.executed)
    for record in log.records:
        if isinstance(record.command, cmd.Archive | cmd.Recall | cmd.Forget):
            log.counts[f"{type(record.command).__name__.lower()} commands"] += 1


def no_text_is_left(books, log, board):
    gone = {mark for mark, n in books.forgotten.items() if n in books.erased}
    texts = [*log.texts(), ("the state", codec.to_text(board.engine.board.snapshot()))]
    texts.append(("the list of jobs", repr((yield from board.jobs()))))
    for where, text in texts:
        is_unknown_reply = where == "the table records" and _UNKNOWN_CAUSE in text
        if is_unknown_reply and not remembers_all(board.engine.view):
            continue  # a late reply to mail beyond `remember` cannot be told from anybody else's
        for mark in marks_in(text) & gone:
            near = text[max(0, text.index(mark) - 600) :][:900]
            raise AssertionError(f"the forgotten {mark} is still in {where}: {near}")


def _other_texts_stay(books, log):
    others = books.starts.keys() - books.forgotten.keys()
    for n, entry in log.db.execute("SELECT n, entry FROM records WHERE entry LIKE '%forgotten%'"):
        written = to_entry(log.records[n - 1])
        was, now = ([t for t in tasks_in(text) if t in others] for text in (written, entry))
        assert set(was) == set(now), f"another's text was erased: {written} is now {entry}"


def _listed_answers_are_readable(books, board):
    listed = {job.id: job for job in (yield from board.jobs())}
    if remembers_all(board.engine.view) and not board.engine.view.identity:
        assert listed.keys() >= books.task_of.keys(), "a job is no longer listed"
    for id in listed:
        try:
            answer = (yield from (yield from board.job(id)).result()).body
        except JobFailed as failed:
            answer = failed.reason
        if books.task_of.get(id) in books.forgotten:
            is_known = remembers_all(board.engine.view)
            assert answer == "forgotten" or not is_known, f"the forgotten {id} gives {answer!r}"
        elif listed[id].state == "done" and books.task_of.get(id):
            assert answer == books.answers[id].body, f"the answer of {id} is lost: {answer!r}"


def _memories_have_their_turns(books, engine):
    for (name, alias), turns in books.memories.items():
        with engine.lock:  # as before any command that needs it
            engine.archiver.prepare(cmd.ChangeState(alias, (StateChange("", conversation=name),)))
        kept = json.loads(engine.view.state_text(alias, "turns", name)[0] or "[]")
        assert kept == turns, f"the memory of {alias} in {name!r} is {kept}, and not {turns}"


def _the_log_opens_and_replays(reader, live):
    assert_same_state(reader.latest_board(), live, "from its latest snapshot")
    from_base, replay = reader.snapshot("base"), ExactReplay(reader.snapshot("base"))
    from_base.has_archive = True
    for record in reader.records(*reader.span()):
        reader.apply(from_base, record)
        replay.feed(record)
    assert_same_state(from_base, live, "from its base")
    differences = replay.finish()["differences"]
    assert not differences, f"replay differs: {differences[0]}"


def assert_same_state(board, live, how):
    if board._state != live._state:
        where = next(_differences(board.snapshot()["state"], live.snapshot()["state"]), "")
        raise AssertionError(f"the log opens to another state {how}: {where}")


def _differences(one, other, path=""):
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            yield from _differences(one.get(key), other.get(key), f"{path}/{key}")
    elif one != other:
        yield f"{path} is {one}, and not {other}"


def _no_key_is_used_twice(books, records, *, is_node):
    events = (event for record in records for event in record.events)
    charged = [(e.alias, e.key) for e in events if isinstance(e, ev.Charged) and e.key]
    assert len(charged) == len(set(charged)), "a charge's key was used twice"
    assert is_node or set(books.times_started.values()) <= {1}, "a job's key was used twice"


def _archiving_changes_no_decision(executed):
    """A board that never archives is given the same commands, under the same numbers."""
    twin = Board()
    for n, command, at, result, events in executed:
        if not isinstance(command, cmd.Archive | cmd.Recall):
            its_result, record = twin.execute(command, at, n)
            its_events = record.events if record else ()
            is_same = its_result == result or repr(its_result) == repr(result)
            assert (is_same, its_events) == (True, events), (
                f"archiving changed the decision on {n}, {command}:\n"
                f"{result} {events}\nand not\n{its_result} {its_events}"
            )
