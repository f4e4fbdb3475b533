"""Which rollouts belong together, and what their agents are called. Their first lines say."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import define

from callboard.models.program_files import Fields

from .input_file import InputFile
from .program_files import USER, Names, first_line

_AGENT, _ROOT = "agent", "/root"


@define
class Thread:
    file: InputFile
    meta: Fields
    id: str
    parent_id: str | None
    root: str  # the id of the thread that a person started
    path: str | None  # its address among the agents of that thread
    start: float
    name: str = _AGENT
    parent: str = USER  # the name of whoever gives it its tasks


def name_of_path(path: str) -> str:
    return _AGENT if path == _ROOT else path.removeprefix(f"{_ROOT}/")


def threads_of(files: Sequence[InputFile]) -> list[Thread]:
    """These files' threads and their subagents, at any depth, oldest first."""
    given = {file.path.resolve(): _thread(file.sibling(file.path)) for file in files}
    children: dict[str | None, list[Thread]] = {}
    folders = {folder for day in {path.parent for path in given} for folder in _from_day(day)}
    for path in sorted(path for folder in folders for path in folder.glob("*.jsonl")):
        if path not in given:
            thread = _thread(files[0].sibling(path))
            children.setdefault(thread.parent_id, []).append(thread)
    found = list(given.values())
    for thread in found:
        found += children.pop(thread.id, ())
        thread.file.include()
    # Of two copies of one rollout, the longer is the later.
    by_id = {t.id: t for t in sorted(found, key=lambda thread: thread.file.path.stat().st_size)}
    threads = sorted(by_id.values(), key=lambda thread: (thread.start, thread.id))
    names = Names([USER, _AGENT])
    roots = {t.id for t in threads if not (t.parent_id or t.meta.get("source", "subagent"))}
    for thread in threads:
        if thread.id in roots:
            if len(roots) > 1:  # each has its own context
                thread.name = names.new(f"{_AGENT}-{Path(thread.id).stem[-8:]}")
        else:
            parent = by_id.get(thread.parent_id or "")
            thread.name = names.new(_given_name(thread))
            thread.parent = parent.name if parent else _AGENT
            thread.root = parent.root if parent else thread.root
    return threads


def _given_name(thread: Thread) -> str:
    if thread.path and thread.path != _ROOT:
        return name_of_path(thread.path)
    source = thread.meta.part("source", "subagent")
    nickname = thread.meta.text("agent_nickname") or source.text("thread_spawn", "agent_nickname")
    return nickname or source.text() or source.text("other") or "subagent"


def _thread(file: InputFile) -> Thread:
    line = first_line(file)
    meta = Fields(None)
    if line.get("type") == "session_meta" and isinstance(payload := line.get("payload"), dict):
        meta = Fields({key: payload[key] for key in payload if "instructions" not in key})
    spawn = meta.part("source", "subagent", "thread_spawn")
    id = meta.text("id") or str(file.path)
    parent = meta.text("parent_thread_id") or spawn.text("parent_thread_id")
    path = meta.text("agent_path") or spawn.text("agent_path") or (None if parent else _ROOT)
    return Thread(
        file=file, meta=meta, id=id, parent_id=parent, root=id, path=path, start=line.at or 0
    )


def _from_day(folder: Path) -> Iterator[Path]:
    """Codex files a rollout under YEAR/MONTH/DAY, and a subagent may start on a later day."""
    yield folder
    if len(folder.parts) > 3 and all(part.isdigit() for part in folder.parts[-3:]):
        yield from (day for day in folder.parents[2].glob("[0-9]*/*/*") if day > folder)
