"""What a catalog is made of, already validated.

Logs store these classes by field name, so a field is never renamed and a new one has a default.
"""

from typing import Any

from attrs import field, frozen

from .steps import CALL

GO_TO = "go_to"  # the tool that `Views` adds, to change view


@frozen(kw_only=True)
class View:
    name: str
    route: str


@frozen(kw_only=True)
class Guidance:
    """A tool that is worth knowing about after this one."""

    tool: str
    reason: str = ""
    when: str | None = None
    view: str | None = None


@frozen(kw_only=True)
class Tool:
    name: str
    description: str = ""
    view: str | None = None  # None: offered on every view
    input_schema: dict[str, Any] = field(factory=lambda: {"type": "object"})
    steps: tuple[dict[str, Any], ...] = field(factory=lambda: ({"op": CALL},))
    guidance: tuple[Guidance, ...] = ()
    atomic: bool = False
    approve: bool = False  # it runs only after the operator's yes
    extra: dict[str, Any] = field(factory=dict)  # an IR tool's other keys, such as `returns`
    sightkick: bool = False  # it came from an IR file, and runs by sightkick's rules
