"""`get_fragments` and `exec_actions`: the catalog's tools, behind two that never change."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from callboard.actors.errors import BadArgument
from callboard.actors.oracle.scope import Scope
from callboard.core.base.jsonable import jsonable
from callboard.core.engine.effects import Operation
from callboard.core.operations import agent
from callboard.core.operations.session import SessionOperations
from callboard.core.operations.tool_waits import until_mounted, until_runnable

from .place import execute_in_place, has_own_path, place_of
from .remarks import remarks
from .results import (
    MCP_SIZES,
    MOST_BYTES,
    PAGE_BYTES,
    Sizes,
    ToolResult,
    failure,
    fitting,
    head,
    present,
    size_of,
)
from .signatures import signature

_RESULTS_BYTES = MOST_BYTES - 2 * PAGE_BYTES  # the rest is for `ran`, `remaining` and `new_tools`
_STUB_BYTES = 60
_TOO_LONG = " Too long to repeat, `remaining` lacks each ref's own args: give those again."


def get_fragments(
    session: SessionOperations, sizes: Sizes, offset: int = 0, compact: bool = False
) -> Operation[ToolResult]:
    yield from until_mounted(session)
    if has_own_path(session):
        catalog, path = yield from agent.query(session, lambda view: place_of(view, session))
        whole = catalog.scope(path)
    else:
        whole = yield from session.scope()
    offset = int(offset)
    if compact:
        return _compact_page(whole, sizes, offset)
    scope = whole.to_json()
    steps = defaultdict(list)
    for fragment in scope["fragments"]:
        steps[fragment["tool"]].append(fragment)
    room = sizes.page - size_of(scope | {"tools": [], "fragments": []})
    page = fitting(((tool, steps[tool["name"]]) for tool in scope["tools"][offset:]), room)
    return {
        "ok": True,
        **scope,
        "tools": [tool for tool, _ in page],
        "fragments": [fragment for _, fragments in page for fragment in fragments],
        **present(next_offset=offset + len(page) < len(scope["tools"]) and offset + len(page)),
    }


def _compact_page(scope: Scope, sizes: Sizes, offset: int) -> ToolResult:
    lines = _lines(scope)
    page = fitting(lines[offset:], sizes.page - size_of(scope.path))
    end = offset + len(page)
    return {"ok": True, "path": scope.path, "tools": page} | present(
        next_offset=end < len(lines) and end
    )


def _lines(scope: Scope) -> list[str]:
    return [
        f"{tool.name}: only in the view {tool.view}" if tool.distance else signature(tool)
        for tool in scope.tools
    ]


def _newly_in_scope(before: Scope, after: Scope) -> ToolResult:
    known = set(_lines(before))
    new = [line for line in _lines(after) if line not in known]
    page = fitting(new, MCP_SIZES.page)
    return present(new_tools=page, more_new_tools=len(new) - len(page))


def exec_actions(
    session: SessionOperations, refs: list[Any], args: dict[str, Any] | str | None = None
) -> Operation[ToolResult]:
    refs = [
        ref | {"args": _decoded(f"refs[{index}].args", ref["args"])}
        if isinstance(ref, dict) and "args" in ref
        else ref
        for index, ref in enumerate(refs)
    ]
    shared = _decoded("args", args)
    yield from until_runnable(
        session, refs, shared
    )  # first, since the catalog may change meanwhile
    catalog, before = yield from agent.query(session, lambda view: place_of(view, session))
    if has_own_path(session):
        run = yield from execute_in_place(session, refs, shared)
    else:
        run = yield from session.execute(refs, shared)
    new: ToolResult = {}
    if run.path != before:
        new = _newly_in_scope(catalog.scope(before), catalog.scope(run.path))
    remaining, error = [jsonable(ref) for ref in run.remaining], run.error or ""
    if size_of(remaining) > PAGE_BYTES:
        names = (ref["ref"] if isinstance(ref, dict) else ref for ref in remaining)
        remaining, error = [head(name, 256) for name in names], error + _TOO_LONG
    return ({"ok": True} if run.done else failure(str(run.reason), error)) | {
        "done": run.done,
        "path": run.path,
        "ran": run.ran,
        "results": list(within([jsonable(value) for value in run.results], _RESULTS_BYTES)),
        "remaining": remaining,
        **remarks(run),
        **new,
    }


def _decoded(name: str, args: object) -> Any:
    """Arguments that came as JSON text. `execute` checks that they are an object."""
    if not isinstance(args, str):
        return args
    try:
        return json.loads(args) if args.strip() else None
    except (ValueError, RecursionError) as error:
        raise BadArgument(
            f'{name} must be the JSON text of an object, such as {{"count": 2}} ({error})'
        ) from None


def within(results: list[Any], room: int) -> Iterator[Any]:
    """Small results stay whole, and large ones share the room that is left."""
    sizes = [size_of(result) for result in results]
    share = room
    for count, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - count)
        if size > share:
            break
        room -= size
    for result, size in zip(results, sizes, strict=True):
        if size <= share:
            yield result
        else:
            text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
            start = head(text, share - _STUB_BYTES)
            yield {"truncated": True, "characters": len(text), "start": start}
