"""Finds how a project is set up and tested, for `callboard init`. It runs none of its code.

A `test` must also work in an agent's own sandbox, so it writes nothing outside the worktree.
"""

import shlex

from attrs import evolve

from .compiled import go_recipe, rust_recipe
from .node import node_recipe
from .project import Project, Recipe
from .python import python_recipe

__all__ = ["Project", "Recipe", "files_to_copy", "find_recipes"]

_SETTINGS = (".env", ".env.local", ".env.test", ".env.test.local", ".env.testing")
_NOT_PARTS = {"doc", "docs", "example", "examples", "test", "tests", "vendor", "third_party"}


def find_recipes(project: Project) -> list[Recipe]:
    """Those with tests, at the top or else one folder down. Failing that, those without."""
    top = _recipes(project)
    if tested := [recipe for recipe in top if recipe.test]:
        return tested
    parts = [
        _in_folder(recipe, name)
        for name in project.folders()
        if name not in _NOT_PARTS and name[0].isalnum() and name.isprintable()
        for recipe in _recipes(project.part(name))
        if recipe.test
    ]
    return parts or top


def files_to_copy(project: Project) -> list[str]:
    return [n for n in _SETTINGS if n not in project.files and (project.folder / n).is_file()]


def _recipes(project: Project) -> list[Recipe]:
    found = (find(project) for find in (python_recipe, node_recipe, go_recipe, rust_recipe))
    return [recipe for recipe in found if recipe]


def _in_folder(recipe: Recipe, name: str) -> Recipe:
    setup, test = (f"(cd {shlex.quote(name)} && {each})" for each in (recipe.setup, recipe.test))
    return evolve(recipe, name=f"{recipe.name} in {name}/", setup=setup, test=test)
