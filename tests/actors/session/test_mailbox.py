import random
from types import SimpleNamespace

from mailroom import bodies, take, team

from callboard.actors.messages import Mode
from callboard.actors.session.mailbox import Mailbox


def test_reading_removes_nothing_and_ack_removes_only_what_it_names(make_board):
    a, b = team(make_board(), "a b")
    for body in "123":
        a.send("b", body)
    one, two, three = b.inbox()
    assert b.inbox(limit=2) == [one, two]
    b.ack(two, two.id)
    b.ack(two)
    assert b.inbox() == [one, three]


def test_one_recipients_ack_leaves_anothers_copy(make_board):
    a, b, c = team(make_board(), "a b c")
    a.send("#team", "news")
    take(b)
    assert bodies(c) == ["news"]


def test_steer_goes_ahead_of_the_queue_and_each_mode_keeps_its_order(make_board):
    a, b = team(make_board(), "a b")
    for body, mode in [("f1", "followup"), ("s1", "steer"), ("f2", "followup"), ("s2", "steer")]:
        a.send("b", body, mode=mode)
    assert bodies(b) == ["s1", "s2", "f1", "f2"]


def test_status_notes_do_not_wake_a_model(make_board):
    board, handled = make_board(), []
    a = board.join("a")
    board.join("b", on_message=lambda session, message: handled.append(message))
    assert [a.send("b", body, mode="context").turns for body in ("10%", "50%")] == [0, 0]
    board.settle()
    assert (handled, board.usage().turns) == ([], 0)
    a.send("b", "done")
    a.send("b", "next")
    board.settle()
    seen = [(message.body, [note.body for note in message.notes]) for message in handled]
    assert seen == [("done", ["10%", "50%"]), ("next", [])]


def test_mail_read_but_not_acknowledged_is_redelivered_after_a_rejoin(make_board):
    board = make_board()
    a, b = team(board, "a b")
    a.send("b", "read")
    b.inbox()
    a.send("b", "unread")
    b.close()
    mail = board.join("b").inbox()
    assert [(m.body, m.redelivered) for m in mail] == [("read", True), ("unread", False)]


def test_queued_mail_does_not_revive_a_closed_session(make_board):
    board, handled = make_board(), []
    board.join("b", on_message=lambda session, message: handled.append(message)).close()
    assert board.join("a").send("b", "wake up").ok
    board.settle()
    assert handled == []
    assert [(p.alias, p.online, p.waiting) for p in board.peers()][1] == ("b", False, 1)


def test_the_mail_beside_that_in_handlers_keeps_its_order_through_any_changes():
    chance, mailbox = random.Random(0), Mailbox()
    for n in range(3000):
        mode = chance.choice([Mode.STEER, Mode.FOLLOWUP, Mode.FOLLOWUP])
        message = SimpleNamespace(id=f"m{n}", mode=mode, thread=str(n % 9), job=None)
        if len(mailbox) + len(mailbox.suspended) < 12:
            mailbox.add(SimpleNamespace(message=message, due=None, wakes=True, approval=False))
        id = chance.choice([entry.letter.message.id for entry in mailbox.everything()])
        if chance.random() < 0.2:
            mailbox.remove(id)
        elif id in mailbox.suspended:
            mailbox.resume(id)
        elif id in mailbox.running:
            mailbox.requeue(id)
        elif chance.random() < 0.3:
            mailbox.suspend(id)
        else:
            mailbox.start(id, ())
        entries, threads = mailbox.beside_running()
        waiting = [e for e in mailbox if e.letter.message.id not in mailbox.running]
        assert [e for e in entries if e.letter.message.id not in mailbox.running] == waiting
        assert set(threads) == {mailbox.get(id).letter.message.thread for id in mailbox.running}
