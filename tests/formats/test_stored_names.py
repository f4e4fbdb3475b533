"""No rename may change what is on disk. A new stored name is added to stored_names.txt."""

import json
import shutil
import typing
import zlib
from pathlib import Path

import attrs
import pytest
from logfiles import sql

from callboard import LogError, Runtime
from callboard.actors import commands, events, snapshot
from callboard.actors.state import BoardState
from callboard.core.log.codec import type_name

HERE = Path(__file__).parent


def names_under(path, kind, seen):
    """Each stored field, by the way to it. A class is listed at the first place that has it."""
    if not attrs.has(kind):
        for argument in typing.get_args(kind):
            yield from names_under(path, argument, seen)
    elif kind not in seen:
        seen.add(kind)
        fields = [field for field in attrs.fields(attrs.resolve_types(kind)) if field.init]
        is_value = kind.__hash__ is not None
        stored = {f.name: f.name for f in fields} if is_value else snapshot.stored_names(kind)
        yield f"{path}: {' '.join(sorted(stored.values()))}"
        for field in fields:
            yield from names_under(f"{path}.{stored[field.name]}", field.type, seen)


def stored_names():
    seen, lines = set(), []
    for module, base in ((commands, commands.Command), (events, events.Event)):
        kinds = [k for k in vars(module).values() if isinstance(k, type) and issubclass(k, base)]
        for kind in kinds:
            lines += names_under(type_name(kind), kind, seen)
    return sorted([*lines, *names_under("snapshot", BoardState, seen)])


def test_every_stored_name_is_the_listed_one():
    assert stored_names() == (HERE / "stored_names.txt").read_text().splitlines()


@pytest.mark.parametrize(("old", "new"), [("tally", "usage"), ("nanos", "cost"), ("had", "got")])
def test_a_snapshot_with_an_unknown_key_is_refused(tmp_path, old, new):
    log = shutil.copy(HERE / "1" / "whole.db", tmp_path)
    ((packed,),) = sql(log, "SELECT state FROM snapshots")
    text = zlib.decompress(packed).replace(json.dumps(old).encode(), json.dumps(new).encode())
    sql(log, f"UPDATE snapshots SET state = x'{zlib.compress(text).hex()}'")
    with pytest.raises(LogError, match=f"unknown .*{new}"):
        Runtime(log=log)
