"""Whom the final text of a model's turn answers."""

import pytest
from hosting import PATIENCE
from mailroom import bodies

from callboard import events
from callboard.actors.outcomes import FinalText
from callboard.core.operations.turn import TurnOperations


def test_two_models_do_not_answer_each_others_final_texts(board, watch):
    a, _ = (
        board.join(alias, on_message=lambda s, m: FinalText(f"{s.alias} done")) for alias in "ab"
    )
    a.send("b", "work")
    board.settle(PATIENCE)
    assert board.usage().turns == 2
    assert [(e.alias, e.kind, e.text) for e in watch.of(events.Noted)] == [("a", "text", "a done")]


def test_a_lead_that_delegates_answers_last_with_its_conclusion(board, lead):
    def boss(session, message):
        if message.sender == "lead":
            session.send("lead", "on it")
            session.send("db", "work")
        return FinalText(f"after {message.body}")

    board.join("boss", on_message=boss)
    board.join("db", on_message=lambda *_: FinalText("the work"))
    assert lead.start("boss", "go").result(PATIENCE).body == "after the work"


def test_it_does_not_answer_a_sender_it_last_wrote_to_unless_that_one_still_waits(board, lead):
    def db(session, message):
        session.send("lead", f"by tool: {message.body}")
        return FinalText("by text", frozenset({"lead"}))

    board.join("db", on_message=db)
    lead.send("db", "send")
    assert lead.ask("db", "ask", timeout=PATIENCE).body == "by text"
    assert bodies(lead) == ["by tool: send", "by tool: ask"]


def peer_send(session, **sent):
    TurnOperations(session._operations)
    return {each.name: each for each in session.toolset()}["peer_send"](**sent)


def turn(session, said, **sent):
    TurnOperations(session._operations)
    assert not sent or peer_send(session, **sent)["ok"]
    return FinalText(said)


@pytest.mark.parametrize(
    ("words", "how"),
    [
        ("I have read it. Which database?", {"question": True}),
        ("Which database?", {}),
        ("**Which database for app.py?** Postgres or MySQL.", {"question": False}),
    ],
)
def test_a_leads_answer_to_a_coders_question_goes_to_the_coder(board, words, how):
    def lead(session, message):
        if message.sender == "operator":
            return turn(session, "I have asked", to="coder", message="build it")
        return turn(session, "postgres" if "?" in message.body else message.body)

    def coder(session, message):
        if message.body == "build it":
            return turn(session, "", to="lead", message=words, **how)
        return turn(session, f"built on {message.body}")

    board.join("lead", on_message=lead)
    board.join("coder", on_message=coder)
    assert board.operator.start("lead", "go").result(PATIENCE).body == "built on postgres"


@pytest.mark.parametrize("words", ["Built. Anything else?", "See /a?b=1 for it"])
def test_a_report_with_a_question_mark_is_no_question(board, words):
    def lead(session, message):
        if message.sender == "operator":
            return turn(session, "I have asked", to="coder", message="build it")
        return turn(session, message.body)

    def coder(session, message):
        if not (result := peer_send(session, to="lead", message=words))["ok"]:
            assert "question=false" in result["error"]
            peer_send(session, to="lead", message=words, question=False)
        return FinalText("")

    board.join("lead", on_message=lead)
    board.join("coder", on_message=coder)
    assert board.operator.start("lead", "go").result(PATIENCE).body == words


def test_a_models_key_holds_only_in_its_job(board):
    def lead(session, message):
        if message.sender == "operator":
            return turn(session, "I have asked", to="coder", message="build it", key="task-1")
        return turn(session, message.body)

    board.join("lead", on_message=lead)
    board.join("coder", on_message=lambda session, message: "built")
    for task in "ab":
        assert board.operator.start("lead", task).result(PATIENCE).body == "built"
