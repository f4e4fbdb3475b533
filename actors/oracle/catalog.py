"""A validated tool catalog.

Logs store it by field name, so a field is never renamed and a new one has a default.
"""

from functools import cached_property

from attrs import field, frozen

from .definitions import Tool, View
from .routes import checked_path
from .scope import Scope, ScopeIndex


@frozen(kw_only=True)
class Catalog:
    """Views, and the tools offered on each. Make one with `load_catalog`."""

    start: str = "/"
    views: tuple[View, ...] = ()
    tools: tuple[Tool, ...] = ()
    log_values: bool = False  # each execution is logged with its arguments and results
    # Whether `mount` made it, and not a config. `None` in a log from before format 3.
    mounted: bool | None = field(default=None, eq=False)

    def scope(self, path: str) -> Scope:
        """The tools that can be called at `path`, then those that their guidance names."""
        return index_of(self).scope(checked_path(path))

    @cached_property
    def _index(self) -> ScopeIndex:
        return ScopeIndex(self.views, self.tools)


def index_of(catalog: Catalog) -> ScopeIndex:
    """The catalog's look-up tables, for the rest of the oracle. Not public."""
    return catalog._index  # noqa: SLF001
