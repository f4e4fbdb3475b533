"""The `setup`, `copy` and `test` that `init` finds. agents/test_init_projects.py runs them."""

import json
import shutil

import pytest
from sandboxes import commit_all, write

from callboard.cli import main
from callboard.core.config.board import load_config

PYTEST = {"tests/test_a.py": "def test_a(): ..."}
UNITTEST = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): ..."
BUILDS = "[build-system]\n"
PACKAGE = '{"scripts": {"test": "jest"}}'


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    """With only git and `programs` on PATH."""
    write(tmp_path, {"bin/git": f'#!/bin/sh\nexec {shutil.which("git")} "$@"'})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def init(files, uncommitted=(), programs=(), folder="."):
        write(tmp_path / "bin", dict.fromkeys(programs, "#!/bin/sh"))
        write(project := tmp_path / "project", files)
        commit_all(project)
        write(project, dict.fromkeys(uncommitted, ""))
        with pytest.raises(SystemExit, match="0"):
            main(["init", str(project / folder / "team.yaml")])
        return load_config(project / folder / "team.yaml").workspace, capsys.readouterr().out

    return init


@pytest.mark.parametrize(
    ("files", "installed"),
    [
        ({"requirements.txt": "six"}, "-r requirements.txt pytest"),
        ({"requirements-dev.txt": "pytest-cov"}, "-r requirements-dev.txt"),
        (
            {"requirements/tests.txt": "pytest", "requirements/docs.txt": "sphinx"},
            "-r requirements/tests.txt",
        ),
        ({"setup.py": "X = {'dev': ['pytest']}\nsetup(extras_require=X)"}, "-e '.[dev]'"),
        (
            {"setup.py": "", "setup.cfg": "[options.extras_require]\ntesting =\n  pytest\ndev = x"},
            "-e '.[testing]'",
        ),
        ({"setup.py": "", "tox.ini": "[testenv]\ndeps =\n mock\n py27: old"}, "-e . mock pytest"),
        ({"pyproject.toml": BUILDS + "[dependency-groups]\nci = ['pytest']"}, "-e . --group ci"),
        ({"pyproject.toml": "[project]\ndependencies = ['six>=1']"}, "'six>=1' pytest"),
        ({"pyproject.toml": BUILDS, "uv.lock": ""}, "-e . pytest"),  # uv is not on PATH
        ({"pyproject.toml": "not [toml", "setup.py": "not python ("}, "-e . pytest"),
    ],
)
def test_pip_installs_what_the_tests_need(init, files, installed):
    workspace, _ = init(files | PYTEST)
    assert workspace.setup.rpartition("pip install -q ")[2] == installed
    assert workspace.test == ".venv/bin/python -m pytest -q"


def test_a_uv_workspace_that_does_not_list_pytest(init):
    files = {"pyproject.toml": "[tool.uv.workspace]\n[project.optional-dependencies]\ntest = ['x']"}
    workspace, out = init(files | PYTEST, programs=["uv"])
    assert workspace.setup == (
        "uv sync --all-packages --extra test && uv pip install --python .venv pytest"
    )
    assert "Found Python (uv, pytest)." in out


@pytest.mark.parametrize(
    ("names", "command"),
    [
        ("test_a.py", "-m unittest"),
        ("tests/__init__.py tests/test_a.py", "-m unittest"),
        ("tests/test_a.py", "-m unittest discover -s tests"),
        ("manage.py app/tests.py", "manage.py test"),
        # unittest would pass without running all of these.
        ("tests/test_a.py tests/deep/test_b.py", "-m pytest -q"),
        ("a_test.py", "-m pytest -q"),
        ("a/tests.py b/tests.py", "-m pytest -q a/tests.py b/tests.py"),
    ],
)
def test_unittest_is_used_only_if_it_finds_every_test(init, names, command):
    workspace, _ = init({"setup.py": "", **dict.fromkeys(names.split(), UNITTEST)})
    assert workspace.test == f".venv/bin/python {command}"


@pytest.mark.parametrize(
    ("script", "test"),
    [
        ('echo "Error: no test specified" && exit 1', None),
        ("echo no tests yet", None),
        (None, None),
        ("echo testing && mocha", "yarn test"),
        ("react-scripts test", "CI=true yarn test"),
    ],
)
def test_a_placeholder_is_no_test(init, script, test):
    package = {"packageManager": "yarn@4.1.0", "scripts": {"test": script}}
    workspace, out = init({"package.json": json.dumps(package)})
    assert (workspace.setup, workspace.test) == ("yarn install", test)
    assert ("set `workspace.test`" in out) == (test is None)
    assert "yarn is not on PATH" in out


def test_only_committed_files_count_and_settings_are_copied(init):
    files = {"web/.env.test": "", "web/package.json": PACKAGE, "go.mod": ""}
    workspace, out = init(files, ["web/package-lock.json", "web/.env"], folder="web")
    assert (workspace.setup, workspace.copy) == ("npm install --no-package-lock", (".env",))
    assert "copy: .env" in out


def test_the_parts_of_a_repository_are_all_tested(init):
    parts = {
        "api/Cargo.toml": "[package]\n[workspace]",
        "my web/package.json": PACKAGE,
    }
    workspace, out = init({"package.json": "[]", "examples/go.mod": "", **parts})
    assert workspace.test == (
        "(cd api && cargo test --offline --workspace) && (cd 'my web' && npm test)"
    )
    assert "Found Rust in api/ and Node (npm) in my web/." in out


def test_with_no_project_it_says_what_to_set(init):
    workspace, out = init({"README": ""})
    assert workspace is None
    assert "Found no Python, Node, Go or Rust project" in out
    assert "set `workspace.test`" in out
