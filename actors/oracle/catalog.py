"""A validated tool catalog."""

from attrs import frozen


@frozen(kw_only=True)
class Catalog:
    start: str = "/"
