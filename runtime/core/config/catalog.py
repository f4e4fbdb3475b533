"""Reads a tool catalog: callboard's own format, or a sightkick IR file as it was compiled."""

import json
import reprlib
import warnings
from collections.abc import Callable
from typing import Any

from callboard.actors.errors import BadArgument
from callboard.actors.oracle.catalog import Catalog
from callboard.actors.oracle.definitions import Guidance, Tool, View
from callboard.actors.oracle.execute.refs import MOST_STEPS, fragment_named
from callboard.actors.oracle.routes import checked_path, without_query
from callboard.actors.oracle.schemas import schema_fault
from callboard.actors.oracle.steps import CALL, NAVIGATE

from .load import Field, Fields, Source, load, suggestion

__all__ = ["CatalogWarning", "load_catalog", "read_catalog"]

_LONGEST_NAME = 128
_MOST_SUGGESTIONS = 20  # each one compares a name with all the others
_SHARED_KEYS = ("description", "steps", "guidance", "atomic", "approve")
_NATIVE_KEYS = ("ensure_view", "input_schema")
_IR_KEYS = ("ensureView", "inputSchema")


class CatalogWarning(UserWarning):
    """Part of a sightkick IR file was skipped."""


def load_catalog(source: Source | Catalog) -> Catalog:
    """A catalog from a file's path or a mapping. A `ConfigError` lists all of its problems."""
    return source if isinstance(source, Catalog) else load(source, read_catalog, kind="catalog")


def read_catalog(node: Field) -> Catalog:
    return _Reader(ir=_is_ir(node)).catalog(node)


def _is_ir(root: Field) -> bool:
    """Unknown keys pass in an IR file, so any sign of the native format rules it out."""
    top = root.entries()
    views = top.get("views")
    if views and views.is_mapping:
        return False
    tools = top["tools"].items() if "tools" in top else []
    if any(key in _NATIVE_KEYS for tool in tools if tool.is_mapping for key in tool.entries()):
        return False
    return "version" in top or bool(views and views.is_list and views.items())


class _Reader:
    def __init__(self, *, ir: bool) -> None:
        self._ir = ir
        self._view_key, self._schema_key = _IR_KEYS if ir else _NATIVE_KEYS
        self._routes: dict[str, str] = {}
        self._tool_nodes: dict[str, Field] = {}
        self._sound_schemas: set[str] = set()
        self._suggestions = 0

    def catalog(self, root: Field) -> Catalog:
        needed = () if "views" in root.entries() else ("tools",)  # an empty file is a mistake
        top = self._fields(root, "start", "views", "tools", "log_values", required=needed)
        if self._ir and top["version"].integer(1) != 1:
            top["version"].problem("only version 1 of the sightkick IR is known: compile to that")
        self._read_views(top["views"])
        if top["tools"].is_mapping and "name" not in top["tools"].entries():
            top["tools"].expected("a list of tools, each starting with `- name:`")
            return Catalog()

        entries = []
        for node in top["tools"].items():
            known = (*_SHARED_KEYS, self._view_key, self._schema_key)
            fields = self._fields(node, *known, required=("name",))
            entries.append((self._declare(fields["name"]), fields))
        tools = {name: self._tool(name, fields) for name, fields in entries}
        for name, node in self._tool_nodes.items():
            if clash := fragment_named(name, tools):
                node.problem(f"{name!r} is also the id of a step of {clash[0].name}: rename one")
        return Catalog(
            start=top["start"].name(checked_path, "/"),
            views=tuple(View(name=name, route=route) for name, route in self._routes.items()),
            tools=tuple(tools.values()),
            log_values=top["log_values"].flag(),
            mounted=False,
        )

    def _fields(self, node: Field, *known: str, required: tuple[str, ...]) -> Fields:
        """In an IR file any other key may occur as well."""
        return node.fields(*known, *(node.entries() if self._ir else ()), required=required)

    def _read_views(self, views: Field) -> None:
        if not self._ir:
            for name, node in views.entries(_name).items():
                self._routes[name] = node.name(_route)
            return
        for node in views.items():
            fields = self._fields(node, required=("name", "route"))
            name = fields["name"].name(_name)
            if name and name in self._routes:
                fields["name"].problem(f"a second view is named {name!r}: rename one")
            self._routes[name] = fields["route"].name(checked_path)

    def _declare(self, node: Field) -> str:
        name = node.name(_name)
        if name in self._tool_nodes:
            line = self._tool_nodes[name].line
            first = f" (first on line {line})" if line else ""
            node.problem(f"a second tool is named {name!r}{first}: rename one")
        elif name:
            self._tool_nodes[name] = node
        return name

    def _tool(self, name: str, fields: Fields) -> Tool:
        view = fields[self._view_key]
        if self._ir and view.is_mapping:
            view = self._fields(view, required=("view",))["view"]
        steps = tuple(self._step(step) for step in fields["steps"].items())
        if fields["steps"].is_null and not self._ir:
            steps = ({"op": CALL},)
        if len(steps) > MOST_STEPS:
            fields["steps"].problem(f"more than {MOST_STEPS} steps: split the tool")
        read = ("name", *_SHARED_KEYS, *_IR_KEYS)
        return Tool(
            name=name,
            description=_optional(fields["description"], Field.text) or "",
            view=_optional(view, self._view),
            input_schema=self._schema(fields[self._schema_key]),
            steps=steps,
            guidance=tuple(filter(None, map(self._guidance, fields["guidance"].items()))),
            atomic=fields["atomic"].flag(),
            approve=fields["approve"].flag(),
            extra={
                key: node.json() for key, node in fields.items() if self._ir and key not in read
            },
            sightkick=self._ir,
        )

    def _view(self, node: Field) -> str:
        name = node.name(_name)
        if not node.failed and name not in self._routes:
            fix = self._suggest(name, self._routes) if self._routes else "declare it under `views`"
            node.problem(f"there is no view {name!r}: {fix}")
        return name

    def _schema(self, node: Field) -> dict[str, Any]:
        if node.is_null:
            return {"type": "object"}
        if not node.is_mapping:
            node.expected("a JSON Schema, such as {type: object}")
            return {}
        schema: dict[str, Any] = node.json()
        text = json.dumps(schema)
        if text in self._sound_schemas:
            return schema
        if fault := schema_fault(schema):
            _below(node, fault[0]).problem(f"not valid JSON Schema: {fault[1]}")
        elif "object" not in schema.get("type", "object"):
            _below(node, ["type"]).problem("a tool's arguments are a mapping: use `type: object`")
        else:
            self._sound_schemas.add(text)
        return schema

    def _step(self, node: Field) -> dict[str, Any]:
        if not node.is_mapping:
            node.expected("a step, such as {op: click, target: PayButton}")
            return {"op": CALL}
        fields = node.fields(*node.entries(), required=("op",))
        step = {key: value.json() for key, value in fields.items()}
        for key, value in fields.items():
            if step[key] == {} and value.syntax.content:  # YAML read it as a mapping for a key
                value.problem('an unquoted template is a YAML mapping: quote it, as in "{{name}}"')
        step["op"] = fields["op"].name(_name)
        if step["op"] == NAVIGATE:
            self._read_destination(node, fields, step)
        return step

    def _read_destination(self, node: Field, fields: Fields, step: dict[str, Any]) -> None:
        for key in ("path", "route", "url"):
            if not fields[key].is_null:
                step[key] = fields[key].name(checked_path)
        if not fields["view"].is_null:
            has_route = self._ir and step.get("route")
            step["view"] = fields["view"].name(_name) if has_route else self._view(fields["view"])
        if all(step.get(key) in (None, "") for key in ("view", "path", "route", "url")):
            node.problem("this navigate step goes nowhere: give it a `view` or a `path`")

    def _guidance(self, node: Field) -> Guidance | None:
        fields = Fields(node)
        if node.is_mapping:
            fields = self._fields(node, "reason", "when", "view", required=("tool",))
        target = fields["tool"] if node.is_mapping else node
        name = target.name(_name)
        guidance = Guidance(
            tool=name,
            reason=_optional(fields["reason"], Field.text) or "",
            when=_optional(fields["when"], Field.text),
            view=_optional(fields["view"], Field.text),
        )
        if name in self._tool_nodes:
            return guidance
        if name and self._ir:
            message = f"{target.where}: there is no tool {name!r}, so this guidance is skipped"
            warnings.warn(message, CatalogWarning, stacklevel=1)
        elif name:
            target.problem(f"there is no tool {name!r}: {self._suggest(name, self._tool_nodes)}")
        return None

    def _suggest(self, name: str, known: dict[str, Any]) -> str:
        self._suggestions += 1
        if self._suggestions > _MOST_SUGGESTIONS:
            return "check its spelling"
        same = [each for each in known if each.lower() == name.lower()]
        return f"did you mean {same[0]!r}?" if same else suggestion(name, known)


def _optional(node: Field, read: Callable[[Field], str]) -> str | None:
    return None if node.is_null else read(node)


def _below(node: Field, keys: list[str | int]) -> Field:
    for key in keys:
        node = node.items()[key] if isinstance(key, int) else node.entries().get(key, node)
    return node


def _name(text: str) -> str:
    name = text.strip()
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise BadArgument(
            f"{reprlib.repr(text)} is not a name: use 1 to {_LONGEST_NAME} printable characters"
        )
    return name


def _route(text: str) -> str:
    route = checked_path(text.strip())
    if without_query(route) != route:
        raise BadArgument("a path's query and hash are never matched: end the route before ? or #")
    return route
