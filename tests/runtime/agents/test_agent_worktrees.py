import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from repositories import commit, git, make_repository

from callboard import CallboardError
from callboard.agents.worktrees import (
    BranchChanges,
    changed_branches,
    check_repository,
    open_worktree,
    role_with_branch,
)
from callboard.server.project.home import Home


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "my project")


@pytest.mark.parametrize("role", ["", "Writes the API", "x " * 1000])
def test_a_role_names_the_branch_once_and_fits_a_card(role):
    told = role_with_branch(role, "api")
    assert told.startswith(role[:100])
    assert told.count("callboard/api") == 1
    assert len(told) <= 2000
    assert role_with_branch(told, "api") == told


def test_each_thing_that_a_worktree_lacks_has_its_fix(tmp_path, monkeypatch):
    with pytest.raises(CallboardError, match="no folder"):
        check_repository(tmp_path / "gone")
    with pytest.raises(CallboardError, match="git init"):
        check_repository(tmp_path)
    git(tmp_path, "init")
    with pytest.raises(CallboardError, match="commit your files"):
        check_repository(tmp_path)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CallboardError, match="not on PATH"):
        check_repository(tmp_path)


def test_a_worktree_is_unseen_and_outlives_a_reset_and_a_clean(repo):
    folder = open_worktree(repo / "src", "api")
    assert folder == repo / ".callboard-worktrees/api/src"
    assert git(folder, "branch", "--show-current") == "callboard/api"
    (folder / "draft").write_text("work")
    git(repo, "clean", "-fdx")
    assert git(repo, "status", "--porcelain") == ""
    assert (open_worktree(repo / "src", "api") / "draft").read_text() == "work"


def test_a_worktree_finds_the_projects_board(repo, monkeypatch):
    home = Home(repo / ".callboard").create()
    monkeypatch.delenv("CALLBOARD_HOME", raising=False)
    monkeypatch.chdir(open_worktree(repo, "api"))
    assert Home.find() == home


def test_a_folder_with_nothing_committed_is_made(repo):
    (repo / "new").mkdir()
    assert open_worktree(repo / "new", "api").is_dir()


@pytest.mark.parametrize("emptied", [False, True])
def test_a_deleted_worktree_comes_back_with_its_commits(repo, emptied):
    commit(folder := open_worktree(repo, "api"), "done")
    shutil.rmtree(folder)
    if emptied:
        folder.mkdir()
    assert changed_branches(repo, ["api"]) == [BranchChanges("api", "callboard/api", None, 1, 0)]
    assert (open_worktree(repo, "api") / "done").exists()


def test_a_moved_project_keeps_its_worktrees_and_a_copy_does_not_share_them(repo, tmp_path):
    (open_worktree(repo, "api") / "draft").touch()
    moved = repo.rename(tmp_path / "moved")
    assert git(open_worktree(moved, "api"), "status", "--porcelain") == "?? draft"
    with pytest.raises(CallboardError, match="another repository"):
        open_worktree(shutil.copytree(moved, tmp_path / "copy"), "api")


def test_files_in_the_way_are_kept(repo):
    (open_worktree(repo, "api") / ".git").unlink()
    with pytest.raises(CallboardError, match="move them away"):
        open_worktree(repo, "api")
    assert (repo / ".callboard-worktrees/api/src/app.py").exists()


@pytest.mark.parametrize(("branch", "fix"), [("callboard/api", "switch"), ("callboard", "rename")])
def test_a_branch_in_the_way_has_its_fix(repo, branch, fix):
    git(repo, "switch", "-c", branch)
    with pytest.raises(CallboardError, match=fix):
        open_worktree(repo, "api")


def test_agents_may_open_theirs_at_once(repo):
    with ThreadPoolExecutor(4) as pool:
        folders = list(pool.map(lambda alias: open_worktree(repo, alias), "abab"))
    assert [git(each, "branch", "--show-current")[-1] for each in folders] == list("abab")


def test_from_a_linked_checkout_it_starts_there_and_lives_in_the_main_one(repo, tmp_path):
    git(repo, "worktree", "add", linked := tmp_path / "feature")
    commit(linked, "feature")
    assert (folder := open_worktree(linked, "api")).is_relative_to(repo)
    assert (folder / "feature").exists()


def test_only_branches_with_unmerged_work_are_listed(repo):
    api, db, _ = (open_worktree(repo, alias) for alias in ("api", "db", "idle"))
    git(api, "switch", "-c", "own")
    commit(api, "done")
    (db / "draft").touch()
    assert changed_branches(repo, ["api", "db", "idle", "unused"]) == [
        BranchChanges("api", "own", api, 1, 0),
        BranchChanges("db", "callboard/db", db, 0, 1),
    ]
    git(repo, "merge", "own")
    assert changed_branches(repo, ["api"]) == []
