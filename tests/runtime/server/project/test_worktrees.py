"""A git worktree shares its main checkout's board."""

import os
import shutil
import subprocess

import pytest
from attaching import Project
from programs import require
from serving import Embedded

from callboard.server.project.home import FOLDER, Home


def git(folder, *arguments):
    program = require(shutil.which("git"), "install git")
    author = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    bare = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run([program, *author, *arguments], cwd=folder, env=bare, check=True)


@pytest.fixture
def main(tmp_path):
    (tmp_path / "main" / "src").mkdir(parents=True)
    (tmp_path / "main" / "src" / "file").touch()
    for command in "init -q", "add .", "commit -qm first", "worktree add -q ../side":
        git(tmp_path / "main", *command.split())
    return tmp_path / "main"


@pytest.mark.parametrize(
    ("homes", "start", "found"),
    [
        ([], "side", "main"),
        ([], "side/src", "main/src"),
        (["main"], "side/src", "main"),
        (["main/src"], "side/src", "main/src"),
        (["main", "."], "side", "main"),
        (["."], "side", "."),
        (["main", "side"], "side/src", "side"),
        (["side"], "main", "main"),
    ],
)
def test_which_state_folder_is_found(main, tmp_path, monkeypatch, homes, start, found):
    for folder in homes:
        Home(tmp_path / folder / FOLDER).create()
    monkeypatch.delenv("CALLBOARD_HOME", raising=False)
    monkeypatch.chdir(tmp_path / start)
    assert Home.find().path == tmp_path / found / FOLDER


def test_the_worktrees_of_a_bare_repository_share_one(main, tmp_path, monkeypatch):
    git(tmp_path, "clone", "-q", "--bare", "main", "bare.git")
    git(tmp_path / "bare.git", "worktree", "add", "-q", "../one")
    monkeypatch.delenv("CALLBOARD_HOME", raising=False)
    monkeypatch.chdir(tmp_path / "one")
    assert Home.find().path == tmp_path / "bare.git" / FOLDER


def test_a_worktree_whose_repository_is_gone_has_its_own(main, tmp_path, monkeypatch):
    shutil.rmtree(main)
    monkeypatch.delenv("CALLBOARD_HOME", raising=False)
    monkeypatch.chdir(tmp_path / "side")
    assert Home.find().path == tmp_path / "side" / FOLDER


def test_a_worktree_that_has_a_board_of_its_own_is_told_so_once(main, tmp_path):
    shared = Home(main / FOLDER).create()
    with Project(tmp_path / "side") as project, Embedded(project.folder) as server:
        server.request("GET", "/healthz")
        api = project.attach("api")
        assert f"CALLBOARD_HOME={shared.path}" in api.call("peer_list")["warning"]
        assert "warning" not in api.call("peer_list")
        assert "this git worktree" in api.close()
        assert project.attach("api", "--home", FOLDER).close() == ""
