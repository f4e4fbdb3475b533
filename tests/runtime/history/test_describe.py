import json

import pytest

from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.board import Board
from callboard.actors.card import Inbound, Policy
from callboard.history.describe import _describers, lines_of


@pytest.fixture
def tell():
    board = Board()

    def run(command):
        return list(lines_of(board.execute(command, 100.0)[1]))

    run(cmd.Join("a", groups=("g",)))
    run(cmd.Join("b", groups=("g",)))
    run(cmd.Join("c", groups=("g",), inbound=Inbound(Policy.HOLD)))
    return run


def test_a_send_and_its_verdicts_are_one_entry(tell):
    (entry,) = tell(cmd.Send("a", "#g", "hello"))
    assert str(entry) == 'm4 a -> #g "hello": delivered to b; held for c [1 turn]'
    assert (entry.aliases, entry.group, entry.thread) == (("a", "b", "c"), "g", "m4")
    plain = json.loads(json.dumps(entry.to_json()))
    assert (plain["n"], plain["at"], plain["kind"], plain["turns"]) == (4, 100, "send", 1)
    assert [each["status"] for each in plain["deliveries"]] == ["delivered", "held"]


def test_a_recipients_refusal_says_why(tell):
    tell(cmd.Send("a", "b", "hello"))
    assert "refused by b (duplicate): " in str(*tell(cmd.Send("a", "b", "hello")))


def test_a_refused_relay_with_no_group_to_go_to_is_told_as_a_relay(tell):
    tell(cmd.Send("a", "b", "hello"))
    assert str(*tell(cmd.Relay("b", "m4"))).startswith("m5 b relays m4: refused (no_recipients)")
    assert str(*tell(cmd.Relay("b", "m0"))).startswith("m6 b relays m0: refused (unknown_message)")


def test_a_notice_follows_what_caused_it(tell):
    tell(cmd.Send("a", "c", "hello"))
    drop, notice = tell(cmd.Reject("c", "m4"))
    assert str(drop) == "m4 for c is dropped (rejected)"
    assert (notice.kind, notice.aliases, notice.turns) == ("notice", ("callboard", "a"), 1)


def test_an_update_names_only_what_it_set(tell):
    assert str(*tell(cmd.Update("a", title="Ship"))) == 'a changes its title to "Ship"'


@pytest.mark.parametrize("text", ["\x1b[2J", "a\nb\r", "\x9b2J", "\u202eevil"])
def test_no_text_can_drive_a_terminal(tell, text):
    commands = (
        cmd.Send("a", "b", text),
        cmd.Send("a", text, "hello"),
        cmd.Update("a", title=text),
        cmd.Charge("a", 1, model=text),
    )
    assert [str(*tell(command)).isprintable() for command in commands] == [True] * 4


def test_a_body_cannot_pass_for_a_verdict(tell):
    entry = str(*tell(cmd.Send("a", "c", 'x": delivered to c')))
    assert entry == r'm4 a -> c "x\": delivered to c": held for c [0 turns]'


def test_a_long_body_is_cut_in_the_line_and_whole_in_json(tell):
    (entry,) = tell(cmd.Send("a", "b", "x" * 5000))
    assert "(and 4900 more characters)" in str(entry)
    assert entry.to_json()["body"] == "x" * 5000


def test_every_event_is_told_or_is_known_bookkeeping():
    kinds = {k for k in vars(ev).values() if isinstance(k, type) and issubclass(k, ev.Event)}
    bases = {ev.Event, ev.MailEvent, ev.Verdict}
    between_nodes = {ev.Enlisted, ev.Forwarded, ev.Receipted, ev.Rerouted, ev.JobReported}
    assert kinds - bases - set(_describers) == {
        ev.Decided,
        ev.Keyed,
        ev.Asked,
        ev.Answered,
        ev.JobAnswered,
        ev.Due,
        ev.ClockOffset,
        ev.Archived,
        ev.Recalled,
        ev.ErasureEnded,
        ev.Bound,
        ev.MovedOn,
        ev.JobChecked,
        ev.PassedOver,
        ev.KeyReused,
        ev.RequestBegan,
        ev.RequestDropped,
        ev.Owed,
        *between_nodes,
    }
