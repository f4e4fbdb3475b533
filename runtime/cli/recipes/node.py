"""Node, with npm, pnpm or yarn."""

import json
import re

from .project import Project, Recipe, table

_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
    "pnpm-workspace.yaml": "pnpm",
}
_PLACEHOLDER = re.compile(r"""(echo ("[^"]*"|'[^']*'|[^;&|]*))?[\s;&]*(exit \d+|true)?""")
_WATCHERS = re.compile(r"\b(react-scripts|craco|vitest)\b")  # they wait for changes, but not in CI


def node_recipe(project: Project) -> Recipe | None:
    if "package.json" not in project.files:
        return None
    try:
        package = table(json.loads(project.text("package.json")))
    except ValueError:
        package = {}
    locked = [tool for file, tool in _LOCKS.items() if file in project.files]
    named = str(package.get("packageManager")).partition("@")[0]
    tool = named if named in _LOCKS.values() else next(iter(locked), "npm")
    if tool != "npm":
        setup = f"{tool} install"
    elif "npm" in locked:
        setup = "(npm ci || npm install)"  # the first refuses once a job has added a dependency
    else:
        setup = "npm install --no-package-lock"
    return Recipe(f"Node ({tool})", tool, setup, _test(tool, table(package, "scripts").get("test")))


def _test(tool: str, script: object) -> str | None:
    if not isinstance(script, str) or _PLACEHOLDER.fullmatch(script.strip()):
        return None
    return f"CI=true {tool} test" if _WATCHERS.search(script) else f"{tool} test"
