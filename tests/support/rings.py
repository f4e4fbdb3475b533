"""Teams whose handlers come to wait for each other."""

import threading

from hosting import PATIENCE

from callboard import AskFailed, Reply

WAYS = ["ask", "child"]


def waiting_for(alias, how, before=lambda: None):
    """It answers with what it hears from `alias`, or with the reason why it hears nothing."""

    def handler(session, message):
        if message.body == "help":
            return "helped"
        before()
        try:
            if how == "ask":
                return session.ask(alias, "help", timeout=None).body
            return session.start(alias, "help").result().body
        except AskFailed as failed:
            return failed.reason

    return handler


def delegating(session, message):
    if message.reply_to:
        return Reply(message.body, final=False)
    session.send("coder", "code it")
    return Reply("I have asked the coder", final=False)


def join_ring_through_a_lead(boards, how):
    """`boss` waits for the lead, whose provisional reply waits for a coder who waits for `boss`."""
    boards[0].join("boss", on_message=waiting_for("lead", how))
    boards[1].join("lead", on_message=delegating)
    boards[2].join("coder", on_message=waiting_for("boss", how))


def join_ring_of_three(boards, how):
    """Each waits for the next, once all three are at work on a job of their own."""
    all_busy = threading.Barrier(3, timeout=PATIENCE)
    for board, alias, after in zip(boards, "xyz", "yzx", strict=True):
        board.join(alias, on_message=waiting_for(after, how, all_busy.wait))
