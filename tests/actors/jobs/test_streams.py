"""A reader who follows a stream's updates has exactly the text that holds, whenever it began."""

import pytest
from hosting import PATIENCE, Background
from logfiles import sql
from streams import text_of

from callboard import BadArgument, RetryLater, Update, Views
from callboard.core.operations import feeds


def saying(session, *pieces):
    return session.once("say", lambda *all: [session.emit(piece) for piece in all], *pieces)


def test_a_piece_arrives_before_its_handler_ends_and_a_late_reader_gets_all(board, gate):
    def support(session, message):
        session.emit("Hel")
        gate(session, message)
        session.emit("lo")
        return "Hello"

    board.join("support", on_message=support)
    job = board.operator.start("support", "go")
    stream = job.stream()
    assert next(stream) == Update("text", "support", "Hel")
    gate.open()
    assert list(stream) == [Update("text", "support", "lo")]
    assert job.status().state == "done"
    assert text_of(job.stream()) == {"support": "Hello"}


def test_pieces_are_not_logged_one_by_one_and_a_restart_keeps_their_order(make_board):
    def support(session, message):
        session.emit("a")
        saying(session, *"b" * 500)
        session.emit("c")
        saying(session, "d")
        return "ok"

    board = make_board()
    board.join("support", on_message=support)
    job = board.operator.start("support", "go")
    assert text_of(job.stream()) == (whole := {"support": "a" + "b" * 500 + "cd"})
    assert board._operations.engine.view.n < 12
    assert text_of(make_board().job(job.id).stream()) == whole


def test_after_a_restart_a_reader_has_what_finished_steps_said_and_then_the_rest(make_board):
    def support(session, message):
        saying(session, "one ")
        session.emit("two ")
        saying(session, "three ")
        session.ask("operator", "go on?", timeout=None)
        saying(session, "four")
        return "ok"

    board = make_board()
    board.join("support", on_message=support)
    id = board.operator.start("support", "go").id
    board.settle(allow_waiting=True)
    board = make_board()
    stream = board.job(id).stream()
    early = [next(stream) for _ in range(3)]
    assert [update.text for update in early] == ["one ", "three ", "go on?"]
    board.join("support", on_message=support)
    board.operator.send("support", "yes", reply_to=early[-1].data["id"])
    assert text_of([*early, *stream]) == {"support": "one two three four"}


def test_the_text_of_a_step_that_fails_is_reset_and_finished_text_is_kept(board, gate, clock):
    def support(session, message):
        def broken_at_first():
            session.emit("second" if message.redelivered else "sec...")
            if not message.redelivered:
                gate(session, message)
                raise RetryLater(1)

        saying(session, "first ")
        session.once("model", broken_at_first)
        return "ok"

    board.join("support", on_message=support)
    stream = board.operator.start("support", "go").stream()
    early = [next(stream), next(stream)]
    gate.open()
    board.settle()
    clock.advance(1)
    updates = [*early, *stream]
    assert [update.kind for update in updates].count("reset") == 1
    assert text_of(updates) == {"support": "first second"}


def test_it_has_the_childrens_text_and_nothing_of_another_job(board):
    def lead(session, message):
        session.emit(message.body)
        return session.start("worker", message.body * 2).result().body

    board.join("lead", on_message=lead)
    board.join("worker", on_message=lambda session, m: session.emit(m.body) or "ok")
    first, second = (board.operator.start("lead", body) for body in "ab")
    assert text_of(second.stream()) == {"lead": "b", "worker": "bb"}
    assert text_of(first.stream()) == {"lead": "a", "worker": "aa"}
    (child,) = (job for job in board.jobs() if job.parent == first.id)
    assert text_of(board.job(child.id).stream()) == {"worker": "aa"}


def test_an_approval_is_a_question_while_it_is_open_and_then_a_tool(board):
    views = Views()
    views.add(lambda amount: "ok", name="refund", approve=True)
    board.mount(views)
    board.join("support", on_message=lambda s, _: str(s.execute("refund", {"amount": 5})))
    job = board.operator.start("support", "go")
    question = next(stream := job.stream())
    assert (question.kind, question.data["permission"]["tool"]) == ("question", "refund")
    board.operator.send(question.alias, "yes", reply_to=question.data["id"])
    tool = Update("tool", "support", "refund", {"tool": "refund", "arguments": {"amount": 5}})
    assert list(stream) == list(job.stream()) == [tool]


@pytest.mark.parametrize("log_values", [False, True])
def test_a_tools_arguments_reach_the_log_only_if_that_was_asked_for(make_board, log, log_values):
    board, views = make_board(), Views(log_values=log_values)
    views.add(lambda password: "ok", name="sign_in")
    board.mount(views)
    board.join("support", on_message=lambda s, _: str(s.execute("sign_in", {"password": "s3cret"})))
    job = board.operator.start("support", "go")
    assert [update.data["arguments"] for update in job.stream()] == [{"password": "s3cret"}]
    assert [update.text for update in make_board().job(job.id).stream()] == ["sign_in"]
    assert ("s3cret" in str(sql(log, "SELECT entry FROM records"))) == log_values


def test_a_cancel_ends_it(board):
    board.join("support")
    job = board.operator.start("support", "go")
    reading = Background(list, job.stream())
    job.cancel()
    assert reading.outcome() == []


def test_feeds_are_bounded_and_one_that_was_let_go_is_read_from_the_log(board, monkeypatch):
    def support(session, message):
        for _ in range(int(message.body)):
            session.emit("0123456789")
        return "ok"

    monkeypatch.setattr(feeds, "MOST_FEED_BYTES", 20_000)
    board.join("support", on_message=support)
    jobs = [board.operator.start("support", "900") for _ in range(5)]
    assert {text_of(job.stream())["support"] for job in jobs * 2} == {"0123456789" * 900}
    endless = board.operator.start("support", "9000")
    assert endless.result(PATIENCE).body == "ok"
    assert list(endless.stream())[-1].data == {"cut": True}


def test_only_a_handler_can_emit(lead):
    with pytest.raises(BadArgument, match="in the handler"):
        lead.emit("hello")
