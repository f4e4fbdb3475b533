"""A scenario's `views`: the `Views` that `module:name` names."""

from pathlib import Path

from callboard.actors.errors import BadArgument
from callboard.core.config.import_handler import import_module
from callboard.core.config.load import Field
from callboard.core.views.views import Views


def read_views(node: Field) -> Views | None:
    module, _, name = (spec := node.text()).partition(":")
    if node.failed:
        return None
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        node.problem(f"views are module:name, such as shop:views, not {spec!r}")
        return None
    try:
        views = getattr(import_module(module, [node.folder, Path()]), name, None)
    except BadArgument as error:
        node.problem(str(error))
        return None
    if not isinstance(views, Views):
        node.problem(f"the module {module} has no Views called {name}")
        return None
    return views
