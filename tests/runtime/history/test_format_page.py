"""docs/log-format.md has a row for every type, and names each of its fields there."""

import re
from pathlib import Path

import attrs
import pytest

from callboard.actors import commands, events
from callboard.actors.card import Card, Inbound
from callboard.actors.config import Budget, Config, Group, Limits, Price, SessionConfig
from callboard.actors.jobs import JobReport, JobTerms, StateChange
from callboard.actors.messages import Letter, Message
from callboard.actors.model_call import ModelCall
from callboard.actors.oracle.catalog import Catalog
from callboard.actors.oracle.definitions import Guidance, Tool, View
from callboard.actors.outcomes import Delivery, Outcome
from callboard.actors.remote_header import RemoteHeader
from callboard.actors.tool_call import ToolCall
from callboard.core.log.codec import type_name

PAGE = (Path(__file__).parents[3] / "docs" / "log-format.md").read_text("utf-8")
ABSTRACT = (commands.Command, events.Event, events.MailEvent, events.Verdict)


def kinds(module, base):
    found = [kind for kind in vars(module).values() if isinstance(kind, type)]
    return [kind for kind in found if issubclass(kind, base) and kind not in ABSTRACT]


def section(heading):
    return PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def undocumented(kind, text, common=()):
    return set(attrs.fields_dict(kind)) - {*re.findall(r"`(\w+)`", text), *common}


@pytest.mark.parametrize(
    ("heading", "kind"),
    [
        *(("Commands", kind) for kind in kinds(commands, commands.Command)),
        *(("Events", kind) for kind in kinds(events, events.Event)),
        *(("Values", kind) for kind in (Card, Inbound, Budget, Delivery, Outcome, RemoteHeader)),
        *(("Values", kind) for kind in (Config, Limits, Group, SessionConfig, Price)),
        *(("Values", kind) for kind in (JobTerms, JobReport, StateChange, ModelCall, ToolCall)),
        *(("Values", kind) for kind in (Catalog, View, Tool, Guidance)),
    ],
)
def test_every_type_and_field_is_documented(heading, kind):
    row = re.search(rf"^\| `{type_name(kind)}` \|(.*)", section(heading), re.MULTILINE)
    assert row, f"add a row for `{type_name(kind)}` under {heading}"
    # The page states once what every event has, and how a letter and a config are shared.
    common = {"Commands": ["alias"], "Events": ["at", "alias", "letter", "config"], "Values": []}
    if kind is commands.AskAll:  # its row refers to that of `send`
        common[heading] += attrs.fields_dict(commands.Send)
    assert undocumented(kind, row[1], common[heading]) == set()


@pytest.mark.parametrize("kind", [Message, Letter])
def test_every_field_of_a_message_is_documented(kind):
    assert undocumented(kind, section("Messages")) == set()
