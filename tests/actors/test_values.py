import pickle

import attrs
import pytest

from callboard import Message
from callboard.actors import commands as cmd
from callboard.actors import events as ev
from callboard.actors.values import builder, copy_with

EVENTS = [
    kind for kind in vars(ev).values() if isinstance(kind, type) and issubclass(kind, ev.Event)
]


@pytest.mark.parametrize("kind", EVENTS)
def test_a_quickly_built_event_is_the_usual_frozen_one(kind):
    required = {
        each.name: each.name for each in attrs.fields(kind) if each.default is attrs.NOTHING
    }
    event = builder(kind)(**required)
    assert type(event) is kind
    assert event == kind(**required) == pickle.loads(pickle.dumps(event))
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        event.alias = "another"


def test_a_quickly_built_message_still_gets_its_uid():
    fields = "m1", "lead", "lead", "api", "hello", 1.0, "m1"
    assert builder(Message)(*fields).uid == Message(*fields).uid != ""


def test_a_copy_differs_only_in_the_fields_that_are_named():
    ask = cmd.AskAll("lead", "api, db", "hello", aliases=("api", "db"), need=1)
    assert copy_with(ask, to="db", key="k") == attrs.evolve(ask, to="db", key="k")
    assert (ask.to, ask.key) == ("api, db", None)
