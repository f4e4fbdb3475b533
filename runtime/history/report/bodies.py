"""The bodies of a page's messages: their Markdown, and how much of them was cut."""

from collections.abc import Iterator

from callboard.actors.plain_json import Json
from callboard.history.describe import counted

from .markdown import Tree, effort_of, tree_of
from .size_limits import SizeLimits

_MOST_EFFORT = 60_000  # for one body: an ordinary document of 256 kB takes about 40,000


class Formatter:
    """It remembers what it has parsed, since a console is sent the same messages many times."""

    def __init__(self, limits: SizeLimits) -> None:
        self._limits = limits
        self._trees: dict[str, Tree | None] = {}
        self._remembered = 0  # characters
        self._effort_left = limits.markdown_effort

    def format_page(self, page: Json) -> None:
        """Those at the top of the page come first, in case the effort runs out."""
        self._effort_left = self._limits.markdown_effort
        if self._remembered > 4 * self._limits.mail:
            self._trees, self._remembered = {}, 0
        for holder, name in _message_lists(page):
            holder[name] = [self.formatted(message) for message in holder[name]]
        for job in page["jobs"]["items"]:
            job["answer"] = job["answer"] and self.formatted(job["answer"])

    def formatted(self, message: Json) -> Json:
        """With its `markdown`, or with `unformatted` if that would take too long."""
        body = message["body"]
        if body not in self._trees:
            if not (effort := effort_of(body)):
                return message
            if effort > _MOST_EFFORT:
                return message | {"unformatted": "message"}
            if effort > self._effort_left:
                return message | {"unformatted": "page"}
            self._effort_left -= effort
            self._trees[body] = tree_of(body)
            self._remembered += len(body)
        tree = self._trees[body]
        return message | {"markdown": tree} if tree else message


def cut_notes(page: Json) -> list[str]:
    # A message that waits for the operator is in its thread too.
    cuts: dict[tuple[str, float], int] = {}
    for holder, name in _message_lists(page):
        cuts |= {(m["id"], m["at"]): m["cut"] for m in holder[name] if "cut" in m}
    if not cuts:
        return []
    return [
        f"The page is full, so {sum(cuts.values()):,} characters were cut from the ends of "
        f"{counted(len(cuts), 'long message')}. `callboard report --full` keeps everything."
    ]


def _message_lists(page: Json) -> Iterator[tuple[Json, str]]:
    for queue in page["queues"].values():
        yield queue, "items"
    for thread in page["threads"]:
        if not isinstance(thread, str):
            yield thread, "messages"
