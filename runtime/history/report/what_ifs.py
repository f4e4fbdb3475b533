"""The what-ifs of a report."""

from collections.abc import Iterable

from attrs import evolve

from callboard.actors.board import Record
from callboard.actors.config import Config, Group
from callboard.actors.plain_json import Json
from callboard.history import History
from callboard.history.replay.run import replay_records


def what_if(history: History, records: Iterable[Record], name: str, config: Config) -> Json:
    """As `callboard replay --config --json` gives it, less the single decisions."""
    result = replay_records(history, records, config, None).to_json()
    del result["differences"]
    return result | {"log": history.short_name, "config": name}


def is_what_if(history: History, config: Config) -> bool:
    """A transcript's `members` say who was there. On a board they are a rule: who may join."""
    only_members = (
        bool(config.groups)
        and evolve(config, groups={}) == Config()
        and all(g.members and g == Group(members=g.members) for g in config.groups.values())
    )
    return not (history.is_transcript and only_members)
