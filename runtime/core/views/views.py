"""`Views`."""

import copy
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, overload

from attrs import evolve

from callboard.actors.errors import BadArgument
from callboard.actors.names import listed, nearest
from callboard.actors.oracle.catalog import Catalog
from callboard.actors.oracle.definitions import GO_TO, Guidance, Tool, View
from callboard.actors.oracle.origin import GO_TO_STEPS
from callboard.core.base import validation

from .functions import Binding, BoundTool, tool_of
from .mcp_address import address_of
from .mcp_servers import McpServers
from .mcp_tools import McpSelection

_F = TypeVar("_F", bound=Callable[..., Any])
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every model provider takes as a tool's name


class Views:
    """Tools, grouped into views so that a model is shown only those of the view that it is in.

    A session starts in the view `start`, by default the first. `go_to=False` leaves out the tool
    that changes view. With `log_values`, each execution's arguments and results are logged.
    """

    def __init__(
        self, *, start: str | None = None, go_to: bool = True, log_values: bool = False
    ) -> None:
        self._start = None if start is None else _name("start", start)
        self._go_to = validation.flag("go_to", go_to)
        self._log_values = validation.flag("log_values", log_values)
        self._views: dict[str, None] = {}
        self._tools: dict[str, Tool] = {}
        self._bindings: dict[str, Binding] = {}
        self._selections: list[McpSelection] = []

    def add(
        self,
        *functions: Callable[..., Any],
        view: str | None = None,
        next: Iterable[str] = (),
        name: str | None = None,
        approve: bool = False,
    ) -> None:
        """Add typed functions, plain or `async`, to one view or with no `view` to all of them.

        `next` names the tools that a model should hear of here, though they are in other views.
        With `approve`, each use runs only after the operator's yes.
        """
        if name is not None and len(functions) != 1:
            raise BadArgument("name is that of one function: add the others apart")
        for function in functions:
            if not callable(function):
                raise validation.wrong("each tool", function, "a function")
        self._add([tool_of(function, name) for function in functions], view, next, approve)

    @overload
    def tool(self, function: _F, /) -> _F: ...
    @overload
    def tool(
        self,
        /,
        *,
        view: str | None = None,
        next: Iterable[str] = (),
        name: str | None = None,
        approve: bool = False,
    ) -> Callable[[_F], _F]: ...
    def tool(
        self,
        function: Any = None,
        /,
        *,
        view: str | None = None,
        next: Iterable[str] = (),
        name: str | None = None,
        approve: bool = False,
    ) -> Any:
        """`add`, as a decorator."""

        def add(function: _F) -> _F:
            self.add(function, view=view, next=next, name=name, approve=approve)
            return function

        return add if function is None else add(function)

    def add_mcp(
        self,
        server: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        view: str | None,
        only: Iterable[str] | None = None,
        next: Iterable[str] = (),
        prefix: str = "",
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = 300,
        approve: bool = False,
    ) -> None:
        """Add an MCP server's tools, or `only` those named. `server` is a command line or a URL.

        `mount` starts it, once however many views it is in. `prefix` goes before each tool's name.
        `env` is for a command, and `headers` for a URL. A call may take `timeout` seconds.
        """
        selection = McpSelection(
            address=address_of(server, env, headers),
            view=None if view is None else _name("view", view),
            only=None if only is None else _texts("only", only),
            next=tuple(_name("next", each) for each in _texts("next", next)),
            prefix="" if prefix == "" else _name("prefix", prefix),
            timeout=validation.seconds("timeout", timeout),
            approve=validation.flag("approve", approve),
        )
        if selection.only == ():
            raise BadArgument("only names no tool: name some, or leave it out to have them all")
        if selection.timeout == 0:
            raise BadArgument("a timeout of 0 would fail every call: use None for no limit")
        self._selections.append(selection)
        if view:
            self._views[view] = None

    def _add(
        self,
        tools: list[BoundTool],
        view: str | None,
        next: Iterable[str],
        approve: bool,
        rename: str = "give one another name",
    ) -> None:
        """All or none."""
        approve = validation.flag("approve", approve)
        view = None if view is None else _name("view", view)
        guidance = tuple(Guidance(tool=_name("next", each)) for each in _texts("next", next))
        taken = {*self._tools, *([GO_TO] if self._go_to else ())}
        for tool in tools:
            if _name("a tool's name", tool.name) in taken:
                raise BadArgument(f"two tools are called {tool.name}: {rename}")
            taken.add(tool.name)
        if view:
            self._views[view] = None
        for tool in tools:
            self._bindings[tool.name] = tool.binding
            self._tools[tool.name] = Tool(
                name=tool.name,
                description=tool.description,
                view=view,
                input_schema=tool.input_schema,
                guidance=guidance,
                approve=approve,
            )

    def _build(self, servers: McpServers) -> tuple[Catalog, dict[str, Binding]]:
        """Call it on a copy, since it adds the servers' tools."""
        self._tools, self._bindings = dict(self._tools), dict(self._bindings)
        if self._selections:
            offered = servers.start(each.address for each in self._selections)
            for each in self._selections:
                try:
                    tools = each.tools(offered[each.address], servers)
                    rename = "choose with only=, or give a prefix="
                    self._add(tools, each.view, each.next, each.approve, rename)
                except BadArgument as error:
                    raise BadArgument(f"the MCP server {each.address.name}: {error}") from None
        return self._catalog()

    def _catalog(self) -> tuple[Catalog, dict[str, Binding]]:
        self._check_names()
        start = self._start or next(iter(self._views), "")
        catalog = Catalog(
            start=f"/{start}",
            views=tuple(View(name=name, route=f"/{name}") for name in self._views),
            tools=tuple(self._tools.values()),
            log_values=self._log_values,
            mounted=True,
        )
        if not (self._go_to and self._views):
            return catalog, dict(self._bindings)
        catalog = evolve(catalog, tools=(*catalog.tools, self._go_to_tool()))

        def tools_at_hand(session: Any, step: Any, args: Any) -> list[str]:
            return [t.name for t in catalog.scope(f"/{args['view']}").tools if not t.distance]

        return catalog, self._bindings | {GO_TO: tools_at_hand}

    def _go_to_tool(self) -> Tool:
        return Tool(
            name=GO_TO,
            description="Change view, to get that view's tools in place of these.",
            input_schema={
                "type": "object",
                "properties": {"view": {"type": "string", "enum": list(self._views)}},
                "required": ["view"],
                "additionalProperties": False,
            },
            steps=GO_TO_STEPS,
            atomic=True,
        )

    def _check_names(self) -> None:
        if self._start and self._start not in self._views:
            raise BadArgument(f"start is {self._start!r}, but the views are: {listed(self._views)}")
        for tool in self._tools.values():
            for name in (each.tool for each in tool.guidance if each.tool not in self._tools):
                near = nearest(name, self._tools)
                advice = f"did you mean {near[0]}?" if near else "add it, or leave it out"
                raise BadArgument(f"next of {tool.name} names {name!r}, which is no tool: {advice}")


def _texts(what: str, value: object) -> tuple[str, ...]:
    """One name may stand for a list of one."""
    if not isinstance(value, Iterable):
        raise validation.wrong(what, value, "a list of names")
    names = [value] if isinstance(value, str) else value
    return tuple(validation.text(what, each) for each in names)


def catalog_of(views: Views, servers: McpServers) -> tuple[Catalog, dict[str, Binding]]:
    """For `mount`, which must close `servers`. It may block. `views` can be mounted again."""
    return copy.copy(views)._build(servers)  # noqa: SLF001


def _name(what: str, value: object) -> str:
    if isinstance(value, str) and _NAME.fullmatch(value):
        return value
    raise validation.wrong(what, value, "1 to 64 of A-Z a-z 0-9 _ -")
