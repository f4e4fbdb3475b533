"""Whether a stored catalog came from `mount`, and so outlasts a config that has no tools."""

from .catalog import Catalog
from .definitions import GO_TO, Guidance, Tool
from .steps import CALL, NAVIGATE

GO_TO_STEPS = ({"op": NAVIGATE, "path": "/{{view}}"}, {"op": CALL})


def was_mounted(catalog: Catalog) -> bool:
    """An old log does not say, but only `Views` writes this `go_to`."""
    if catalog.mounted is not None:
        return catalog.mounted
    return any(tool.name == GO_TO and tool.steps == GO_TO_STEPS for tool in catalog.tools)


def may_have_been_mounted(catalog: Catalog) -> bool:
    """Also true if an old log's catalog has only what `Views` without a `go_to` would write."""
    return was_mounted(catalog) or (
        catalog.mounted is None
        and all(view.route == f"/{view.name}" for view in catalog.views)
        and all(map(_is_one_call, catalog.tools))
        and any("properties" in tool.input_schema for tool in catalog.tools)
    )


def _is_one_call(tool: Tool) -> bool:
    return tool == Tool(
        name=tool.name,
        description=tool.description,
        view=tool.view,
        input_schema=tool.input_schema,
        guidance=tuple(Guidance(tool=each.tool) for each in tool.guidance),
    )
