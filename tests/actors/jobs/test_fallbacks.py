"""Work that a handler had done in another way is not done again when the first way is back."""

from contextlib import suppress

import pytest
from hosting import PATIENCE

from callboard import AskFailed, RetryLater


def reworded(session, paid):
    try:
        return session.ask("primary", "refund").body
    except AskFailed:
        return session.ask("backup", "refund, as primary is down").body


def own_step(session, paid):
    try:
        return session.ask("primary", "refund").body
    except AskFailed:
        return session.once("refund", lambda: paid.append("backup") or "backup")


def keyed(session, paid):
    for alias in ("primary", "backup"):
        with suppress(AskFailed):
            return session.ask(alias, "refund", key=alias).body
    return None


def refused(session, paid):
    for alias in ("latecomer", "backup"):
        with suppress(AskFailed):
            return session.ask(alias, "refund").body
    return None


def refused_child(session, paid):
    try:
        return session.start("latecomer", "refund").result().body
    except AskFailed:
        return session.start("backup", "refund now").result().body


def gathered(session, paid):
    answers = session.ask_all(["primary"], "refund")
    return "primary" if answers.replies else session.ask("backup", "refund").body


class Bank:
    def __init__(self, board):
        self.paid, self.is_down, self._board = [], True, board
        for alias in ("primary", "backup"):
            board.join(alias, on_message=self.refund)

    def refund(self, session, message):
        if self.is_down and session.alias == "primary":
            raise ConnectionError("the bank is down")
        self.paid.append(session.alias)
        return session.alias

    def come_back(self):
        self.is_down = False
        self._board.join("latecomer", on_message=self.refund)


@pytest.mark.parametrize("again", ["retry", "hand-over"])
@pytest.mark.parametrize("work", [reworded, own_step, keyed, refused, refused_child, gathered])
def test_it_is_paid_once(board, clock, work, again):
    bank = Bank(board)

    def lead(session, message):
        answer = work(session, bank.paid)
        if bank.is_down:
            bank.come_back()
            raise ConnectionError("mail is down") if again == "retry" else RetryLater(0)
        return answer

    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    job.retry() if again == "retry" else clock.advance(1)
    assert (job.result(PATIENCE).body, bank.paid) == ("backup", ["backup"])


def test_a_handler_that_wanted_both_and_did_not_say_so_is_told_the_way_out(board):
    bank = Bank(board)

    def lead(session, message):
        reviews = []
        for alias in ("primary", "backup"):
            with suppress(AskFailed):
                reviews.append(session.ask(alias, "review").body)
        assert len(reviews) == 2
        return " ".join(reviews)

    board.join("lead", on_message=lead)
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    assert "only with redo='primary'" in job.status().detail
    bank.come_back()
    job.retry(redo="primary")
    assert (job.result(PATIENCE).body, bank.paid) == ("primary backup", ["backup", "primary"])


def test_the_first_way_is_tried_again_if_the_second_failed_too(board):
    bank = Bank(board)
    board.join("backup", on_message=lambda *_: 1 / 0, takeover=True)
    board.join("lead", on_message=lambda session, message: reworded(session, bank.paid))
    job = board.operator.start("lead", "go")
    board.settle(PATIENCE)
    bank.come_back()
    job.retry()
    assert job.result(PATIENCE).body == "primary"
