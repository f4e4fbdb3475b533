"""A reader in a standby gets a job's text as it is said, and ends with exactly what holds."""

import contextlib
import queue
import threading

import pytest
from hosting import PATIENCE, Background, Gate, eventually
from streams import text_of

from callboard import LogError, Update
from callboard.api.runtime import board_operations_of
from callboard.core.log.postgres.seat import Seat
from callboard.core.operations import feeds

pytestmark = pytest.mark.usefixtures("quick_elections")


class Speaker:
    """A handler that emits what the test gives it, in one step."""

    def __init__(self):
        self._pieces = queue.Queue()

    def __call__(self, session, message):
        def speak():
            while (piece := self._pieces.get(timeout=PATIENCE)) is not None:
                session.emit(piece)
                self._pieces.task_done()

        session.once("speak", speak)
        return "ok"

    def say(self, *pieces):
        for piece in pieces:
            self._pieces.put(piece)
        eventually(lambda: not self._pieces.unfinished_tasks)

    def finish(self):
        self._pieces.put(None)


@pytest.fixture
def speaker():
    yield (made := Speaker())
    made.finish()


@pytest.fixture
def notes(monkeypatch):
    """Each note that any process sends, with the standby that it is for."""
    sent, send = [], Seat.send_notes

    def noting(seat, to, lines):
        sent.extend((to, line) for line in lines)
        send(seat, to, lines)

    monkeypatch.setattr(Seat, "send_notes", noting)
    return sent


def followed(board):
    return set(board_operations_of(board).engine.sharing._relay._followed)


def start(active, standby, handler):
    active.join("support", on_message=handler)
    return standby.operator.start("support", "go")


def test_a_piece_arrives_before_its_step_ends_and_a_late_reader_gets_all(processes, speaker):
    active, standby, other = processes.open(), processes.open(), processes.open()
    stream = (job := start(active, standby, speaker)).stream()
    for piece in ("Hel", "lo \x00\n'\\ 🙂"):
        speaker.say(piece)
        assert next(stream) == Update("text", "support", piece)
    late = [board.job(job.id).stream() for board in (standby, other)]
    for each in late:
        assert next(each).text + next(each).text == "Hello \x00\n'\\ 🙂"
    speaker.say("!")
    speaker.finish()
    assert [list(each) for each in (stream, *late)] == [[Update("text", "support", "!")]] * 3


def test_it_gives_what_the_active_process_gives_though_the_log_has_none_of_it(processes, speaker):
    active, standby = processes.open(), processes.open()
    job = start(active, standby, speaker)
    speaker.say("cut", " short")
    job.cancel()
    assert list(job.stream()) == list(active.job(job.id).stream())
    assert text_of(job.stream()) == {"support": "cut short"}


def test_the_last_text_comes_before_a_question_and_before_the_end(processes):
    def support(session, message):
        for piece in "abc":
            session.emit(piece)
        session.ask("operator", "go on?")
        for piece in "def":
            session.emit(piece)
        return "ok"

    active, standby = processes.open(), processes.open()
    active.join("support", on_message=support)
    for _ in range(5):
        texts = []
        for update in standby.operator.start("support", "go").stream():
            texts.append(update.text)
            if update.kind == "question":
                standby.operator.send("support", "yes", reply_to=update.data["id"])
        assert "".join(texts) == "abcgo on?def"


def test_many_jobs_and_long_texts_come_whole_in_few_notes(processes, notes, monkeypatch):
    def support(session, message):
        gate(session, message)
        for piece in pieces[message.body]:
            session.emit(piece)
        return "ok"

    monkeypatch.setattr(feeds, "MOST_FEED_BYTES", 600_000)  # so that one is compacted
    pieces = {str(n): [f"{n} "] for n in range(25)}
    pieces |= {"long": ["é" * 50_000], "many": [f"{n} " for n in range(6000)]}
    active, standby, gate = processes.open(), processes.open(), Gate()
    active.join("support", on_message=support, concurrency=30)
    jobs = {body: standby.operator.start("support", body) for body in pieces}
    readers = {body: Background(list, job.stream()) for body, job in jobs.items()}
    eventually(lambda: len(followed(active)) == len(jobs))
    gate.open()
    for body, reader in readers.items():
        assert text_of(reader.outcome()) == {"support": "".join(pieces[body])}
        assert "reset" not in {update.kind for update in reader.outcome()}
    assert len(notes) < 1000


def test_nothing_is_sent_while_nobody_reads_or_nothing_is_said(processes, speaker, notes):
    def after_two_beats():
        for _ in range(2):
            seen = processes.sql(query := "SELECT min(seen) FROM processes")
            eventually(lambda seen=seen, query=query: processes.sql(query) != seen)
        return len(notes)

    active, standby = processes.open(), processes.open()
    stream = start(active, standby, speaker).stream()
    speaker.say("a")
    assert after_two_beats() == 0
    assert next(stream).text == "a"
    assert after_two_beats() == after_two_beats()
    stream.close()
    eventually(lambda: not followed(active))
    before = len(notes)
    speaker.say("b")
    assert after_two_beats() == before


@pytest.mark.parametrize("cut_off", ["active", "standby"])
def test_text_that_was_said_while_a_connection_was_lost_comes_once(processes, speaker, cut_off):
    (active, to_active), (standby, to_standby) = processes.behind_proxy(), processes.behind_proxy()
    proxy = to_active if cut_off == "active" else to_standby
    stream = start(active, standby, speaker).stream()
    processes.until_with_handlers(1)
    speaker.say("a")
    assert next(stream).text == "a"
    proxy.stall("requests" if cut_off == "active" else "replies")
    speaker.say("b")
    proxy.cut()
    speaker.say("c")
    assert [next(stream).text, next(stream).text] == ["b", "c"]
    speaker.finish()
    assert list(stream) == []


def test_a_note_that_goes_missing_is_asked_for_again(processes, speaker, monkeypatch):
    def losing_one(seat, to, lines):
        if to and len(lines) > 2 and not lost:
            lost.append(lines.pop(1))
        send(seat, to, lines)

    lost, send = [], Seat.send_notes
    monkeypatch.setattr(Seat, "send_notes", losing_one)
    stream = start(processes.open(), processes.open(), speaker).stream()
    speaker.say(text := "".join(map(str, range(9000))))
    assert (next(stream).text, len(lost)) == (text, 1)


def test_a_standby_that_hears_nothing_is_sent_little_and_holds_nobody_up(processes, speaker, notes):
    active, (standby, proxy) = processes.open(), processes.behind_proxy()
    stream = (job := start(active, standby, speaker)).stream()
    speaker.say("a")
    assert next(stream).text == "a"
    proxy.stall("replies")
    speaker.say(*["b" * 10_000] * 100)
    speaker.finish()
    assert active.job(job.id).result(PATIENCE).body == "ok"
    assert sum(len(note) for _, note in notes) < 70_000
    proxy.restore()
    assert text_of(stream) == {"support": "b" * 1_000_000}


def test_notes_that_the_database_refuses_stop_no_process(processes, speaker, monkeypatch):
    def refusing_once(seat, to, lines):
        if to and not refused.is_set():
            refused.set()
            raise LogError("too many notifications in the NOTIFY queue")
        send(seat, to, lines)

    refused, send = threading.Event(), Seat.send_notes
    monkeypatch.setattr(Seat, "send_notes", refusing_once)
    stream = start(processes.open(), processes.open(), speaker).stream()
    speaker.say("a")
    assert (next(stream).text, refused.is_set()) == ("a", True)


@pytest.mark.parametrize("reader_in", ["old", "new", "third"])
def test_a_reader_goes_on_through_a_takeover(processes, gate, reader_in):
    def saying(text, then):
        def support(session, message):
            session.once("first", lambda _: session.emit("first "), 1)
            session.once("second", lambda _: session.emit(text) or then(session, message), 2)
            return "ok"

        return support

    (old, proxy), new, third = processes.behind_proxy(), processes.open(), processes.open()
    old.join("support", on_message=saying("half", gate))
    new.join("support", on_message=saying("anew", lambda *_: None))
    id = third.operator.start("support", "go").id
    stream = {"old": old, "new": new, "third": third}[reader_in].job(id).stream()
    updates = [next(stream), next(stream)]
    proxy.cut(refuse=True)
    eventually(lambda: new.active)
    proxy.restore()
    updates += stream
    assert text_of(updates) == {"support": "first anew"}
    assert [update.kind for update in updates].count("reset") == 1


def test_a_listener_on_the_boards_known_channels_hears_no_text(processes, speaker):
    import psycopg

    active, standby = processes.open(), processes.open()
    ((key,),) = processes.sql("SELECT 'callboard'::regclass::oid::bigint")
    with contextlib.closing(psycopg.connect(processes.url.split("?")[0], autocommit=True)) as other:
        other.execute(f"LISTEN callboard_{key}_standbys; LISTEN callboard_{key}_active")
        stream = start(active, standby, speaker).stream()
        speaker.say("private")
        assert next(stream).text == "private"
        heard = [notice.payload for notice in other.notifies(timeout=0.1)]
    assert heard
    assert set(heard) <= {"", "roll", "ask again"}
