"""Python, with uv, poetry, pdm or pip. Each makes a .venv in the worktree, and uses no other."""

import re
import shlex
import shutil
from pathlib import PurePosixPath

from .project import Project, Recipe, table
from .python_needs import Needs, main_needs, needs_of_tests

_PYTHON = ".venv/bin/python"
_PIP = f"{_PYTHON} -m pip install -q"
_MANIFESTS = re.compile(r"pyproject\.toml|setup\.py|([\w-]*requirements[\w/-]*)\.txt")
_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test|tests?)\.py")
_PYTEST_STYLE = re.compile(r"^((async )?def test|(import|from) pytest|class Test\w*:)", re.M)


def python_recipe(project: Project) -> Recipe | None:
    tests = [PurePosixPath(file) for file in sorted(project.files) if _TEST_FILE.fullmatch(file)]
    if not any(map(_MANIFESTS.fullmatch, project.files)):
        return None
    tool = _tool(project)
    kinds = ("extra", "group", "file", "list") if tool == "pip" else ("extra", "group")
    needs = needs_of_tests(project, kinds)
    if tool == "pdm" and "pdm.lock" in project.files:  # it refuses a group that is not locked
        locked = table(project.toml("pdm.lock"), "metadata").get("groups", ())
        needs = [each for each in needs if each.name in locked]
    main = [each for each in main_needs(project) if tool == "pip" or each.kind == "list"]
    has_pytest = any(each.has_pytest for each in (*main, *needs))
    runner, test = _runner(project, tests, has_pytest)
    add_pytest = runner == "pytest" and not has_pytest
    if tool == "pip":
        setup = _pip(project, [*main, *needs], add_pytest)
    else:
        setup = {"uv": _uv, "poetry": _poetry, "pdm": _pdm}[tool](project, needs)
        if add_pytest and tool == "uv":
            setup += " && uv pip install --python .venv pytest"
        elif add_pytest:
            setup += f" && {_PYTHON} -m ensurepip && {_PIP} pytest"
    name = f"Python ({tool}, {runner})" if test else f"Python ({tool})"
    return Recipe(name, "python3" if tool == "pip" else tool, setup, test)


def _tool(project: Project) -> str:
    configured = table(project.toml("pyproject.toml"), "tool")
    tools = [tool for tool in ("uv", "poetry", "pdm") if f"{tool}.lock" in project.files]
    tools += [tool for tool in ("poetry", "uv") if tool in configured]
    tools += ["pdm"] if table(configured, "pdm", "dev-dependencies") else []
    # pip can stand in for the others, unless their own tables list the dependencies.
    own_tables = any(
        {"dev-dependencies", "group", "sources"} & table(configured, tool).keys() for tool in tools
    )
    return next(filter(shutil.which, tools), tools[0] if own_tables else "pip")


def _runner(
    project: Project, tests: list[PurePosixPath], has_pytest: bool
) -> tuple[str, str | None]:
    configs = ("pyproject.toml", "setup.cfg", "tox.ini")
    configured = any(re.search(r"^\[(tool[.:])?pytest", project.text(f), re.M) for f in configs)
    configured |= bool({"pytest.ini", "conftest.py", "tests/conftest.py"} & project.files)
    if not tests and not configured:
        return "", None
    sources = (project.text(str(file)) for file in tests)
    if not (has_pytest or configured or any(map(_PYTEST_STYLE.search, sources))):
        if "manage.py" in project.files:
            return "Django", f"{_PYTHON} manage.py test"
        if (arguments := _discovery(project, tests)) is not None:
            return "unittest", f"{_PYTHON} -m unittest{arguments}"
    # pytest does not look for files with these names.
    only_plain = not configured and all(file.stem in ("test", "tests") for file in tests)
    named = map(str, tests if only_plain else ())
    return "pytest", shlex.join([_PYTHON, "-m", "pytest", "-q", *named])


def _discovery(project: Project, tests: list[PurePosixPath]) -> str | None:
    """Arguments with which unittest finds them all. It would pass over the rest in silence."""
    if not all(file.name.startswith("test") for file in tests):
        return None
    for start in (PurePosixPath(), *reversed(tests[0].parents[:-1])):
        if all(file.is_relative_to(start) for file in tests) and all(
            f"{start / folder}/__init__.py" in project.files
            for file in tests
            for folder in file.relative_to(start).parents[:-1]
        ):
            return f" discover -s {shlex.quote(str(start))}" if start.parts else ""
    return None


def _options(needs: list[Needs], **by_kind: str) -> list[str]:
    return [word for each in needs for word in (by_kind[each.kind], each.name)]


def _uv(project: Project, needs: list[Needs]) -> str:
    members = "workspace" in table(project.toml("pyproject.toml"), "tool", "uv")
    options = _options(needs, extra="--extra", group="--group")
    return shlex.join(["uv", "sync", *(["--all-packages"] if members else []), *options])


def _poetry(project: Project, needs: list[Needs]) -> str:
    # It would install into a virtualenv that is active.
    own = "env -u VIRTUAL_ENV -u CONDA_PREFIX POETRY_VIRTUALENVS_CREATE=true"
    options = _options(needs, extra="--extras", group="--with")
    return f"{own} POETRY_VIRTUALENVS_IN_PROJECT=true {shlex.join(['poetry', 'install', *options])}"


def _pdm(project: Project, needs: list[Needs]) -> str:
    options = _options(needs, extra="-G", group="-G")
    own = "PDM_IGNORE_ACTIVE_VENV=1 PDM_VENV_IN_PROJECT=1"
    return f"{own} {shlex.join(['pdm', 'install', *options])}"


def _pip(project: Project, needs: list[Needs], add_pytest: bool) -> str:
    steps = ["python3 -m venv .venv", "echo '*' > .venv/.gitignore"]
    wanted: list[str] = []
    if is_package := _is_package(project):
        extras = ",".join(each.name for each in needs if each.kind == "extra")
        wanted += ["-e", f".[{extras}]" if extras else "."]
    for each in needs:
        if each.kind == "file":
            wanted += ["-r", each.file]
        elif each.kind == "group":
            wanted += ["--group", each.name]
        elif not is_package or each.name == "tox":
            wanted += each.requirements
    if "--group" in wanted:
        steps.append(f"{_PIP} 'pip>=25.1'")
    if add_pytest:
        wanted.append("pytest")
    if wanted:
        steps.append(f"{_PIP} {shlex.join(wanted)}")
    return " && ".join(steps)


def _is_package(project: Project) -> bool:
    """An application's pyproject.toml may list dependencies, and yet not build."""
    pyproject = project.toml("pyproject.toml")
    if table(pyproject, "tool", "poetry").get("package-mode") is False:
        return False
    builds = "setup.py" in project.files or "build-system" in pyproject
    return builds or ("project" in pyproject and "src" in project.folders())
