"""The tests of one board's rules, run again with the sessions dealt out over two nodes."""

import itertools
import runpy
from pathlib import Path

import pytest
from brokers import drained, in_step

RULES = Path(__file__).parents[2] / "actors"
# A pool's pick cannot see into another node's mailboxes. test_groups.py has the rules in its place.
ONE_NODE_ONLY = {
    "test_a_pool_prefers_the_member_with_least_unacknowledged_mail",
    "test_a_pool_that_nobody_can_serve_gives_each_members_reason",
}


class SpreadBoard:
    """Each new alias joins the next node. Every change has reached both before it returns."""

    def __init__(self, boards):
        self._boards = boards
        self._next = itertools.cycle(boards)
        self._homes = {}

    def join(self, alias, **options):
        home = self._homes.get(alias) or self._homes.setdefault(alias, next(self._next))
        session = SpreadSession(home.join(alias, **options), self._boards)
        in_step(*self._boards)
        return session

    def configure(self, config):
        for board in self._boards:
            board.configure(config)

    def settle(self):
        drained(*self._boards)

    def peers(self):
        return self._boards[0].peers()


class SpreadSession:
    def __init__(self, session, boards):
        self._session, self._boards = session, boards

    def __getattr__(self, name):
        found = getattr(self._session, name)

        def change(**options):
            found(**options)
            in_step(*self._boards)

        return change if name in ("update", "close", "leave") else found


@pytest.fixture
def make_board(nodes, clock):
    serial = itertools.count()

    def make(config=None):
        board = f"{nodes.board}-{next(serial)}"
        pair = [nodes.open(n, config, log=f"{board}{n}", clock=clock, board=board) for n in "ab"]
        return SpreadBoard(pair)

    return make


def again(file):
    found = runpy.run_path(str(RULES / file)).items()
    tests = {name: staticmethod(test) for name, test in found if name.startswith("test_")}
    return type("Again", (), {name: tests[name] for name in tests if name not in ONE_NODE_ONLY})


pytestmark = pytest.mark.filterwarnings("ignore::callboard.ClusterWarning")
TestRouting = again("router/test_routing.py")
TestTopologies = again("router/test_topologies.py")
TestRelay = again("router/test_relay.py")
TestAdmission = again("session/test_admission.py")


def test_the_sessions_really_are_on_two_nodes(make_board):
    board = make_board()
    for alias in "wxyz":
        board.join(alias)
    assert [peer.node for peer in board.peers()] == [None, "b", None, "b"]
