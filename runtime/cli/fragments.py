"""`callboard fragments`: what a session is shown at one path."""

import warnings
from typing import Annotated

import typer

from .output import JsonFlag, print_error, print_json, print_line, print_table


def fragments(
    catalog: Annotated[
        str, typer.Argument(metavar="CATALOG", help="A catalog file, or a sightkick IR file.")
    ],
    path: Annotated[str, typer.Argument(metavar="PATH", help="A path or URL, such as /cart.")],
    as_json: JsonFlag = False,
) -> None:
    """Show the tools and steps offered at a path, and those one hop away."""
    from callboard.core.config.catalog import CatalogWarning, load_catalog

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CatalogWarning)
        loaded = load_catalog(catalog)
    for warning in caught:
        print_error(f"warning: {warning.message}")

    scope = loaded.scope(path)
    if as_json:
        print_json(scope.to_json())
        return

    views = ", ".join(scope.views) or "no view"
    here = sum(tool.distance == 0 for tool in scope.tools)
    print_line(
        f"{path or '/'} matches {views}. Tools: {here} callable, "
        f"{len(scope.tools) - here} one hop away, {len(loaded.tools)} in the catalog."
    )
    if scope.tools:
        print_line()
        print_table(
            ("distance", "tool", "view", "description"),
            (
                (tool.distance, tool.name, tool.view or "(any)", " ".join(tool.description.split()))
                for tool in scope.tools
            ),
        )
    if scope.fragments:
        print_line()
        print_table(
            ("distance", "fragment", "label", "uses"),
            (
                (each.distance, each.id, each.label, ", ".join(each.uses))
                for each in scope.fragments
            ),
        )
