import pytest

from callboard.actors import commands as cmd
from callboard.actors.dispatcher import dispatch_table
from callboard.actors.router import relay, send
from callboard.actors.router.actor import ROUTINES
from callboard.actors.session.actor import RECEIVERS


def test_every_command_has_somewhere_to_go():
    kinds = {kind for kind in vars(cmd).values() if isinstance(kind, type)}
    commands = {kind for kind in kinds if issubclass(kind, cmd.Command)} - {cmd.Command}
    assert commands - ROUTINES.keys() - RECEIVERS.keys() == {cmd.Archive, cmd.Recall}  # the board's


@pytest.mark.parametrize(
    ("homes", "named"),
    [({cmd.Send: send}, "CheckRate"), ({cmd.Relay: relay, cmd.Join: relay}, "Join")],
    ids=["a function with no row", "a row with no function"],
)
def test_a_table_must_agree_with_its_modules(homes, named):
    with pytest.raises(TypeError, match=named):
        dispatch_table(homes)
