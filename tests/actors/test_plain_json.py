import attrs
import pytest

from callboard.actors import commands as cmd
from callboard.actors.config import Budget
from callboard.actors.messages import Letter, Message, Mode
from callboard.actors.plain_json import make_writer, new_converter
from callboard.actors.usage import UsageRow

MESSAGE = Message("m1", "lead", "lead", "api", "", 0.0, "m1")


@pytest.mark.parametrize(
    "value",
    [
        MESSAGE,
        attrs.evolve(MESSAGE, mode=Mode.STEER, data=0, pin="", notes=(MESSAGE,), hops=1),
        Letter(MESSAGE, 0, "", "lead", wakes=False, due=0.0, wakes_only=(), paid=True),
        cmd.Send("lead", "api", "", data=[], delay=0, budget=Budget(turns=0)),
        cmd.AskAll("lead", "api, db", "hello", aliases=("api", "db"), need=1),
        UsageRow(turns=1, refusals={"rate": 2}),
    ],
)
def test_a_writer_leaves_out_defaults_but_no_other_falsy_value(value):
    converter = new_converter()
    names = {name: name for name in attrs.fields_dict(type(value))}
    assert make_writer(type(value), names, converter)(value) == converter.unstructure(value)
