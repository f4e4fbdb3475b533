"""What becomes of a worktree's files, whatever its agent did to them or to git."""

import os
import shutil
import subprocess

import pytest
from programs import require
from repositories import commit, git, make_repository
from sandboxes import write

from callboard import CallboardError
from callboard.agents.workspace.branch import Branch, new_name
from callboard.agents.workspace.repository import Repository
from callboard.agents.workspace.worktree import Worktree


def worktrees(repo, *names, copy=()):
    branch = Branch(Repository.checked(repo), new_name("j1"))
    made = [Worktree(branch, name) for name in names]
    for each in made:
        each.create(branch.base, copy)
        each.note_set_up()
    return branch, *made


def deliver(worktree, files=()):
    write(worktree.top, dict(files))
    return worktree.deliver("Work", "j1")


def files_of(repo, branch):
    return set(git(repo, "ls-tree", "-rz", "--name-only", branch.name).split("\0")) - {""}


def add_submodule(repo, source, path):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", source, path)
    git(repo, "commit", "-m", f"Add {path}")


def test_each_thing_that_a_repository_lacks_has_its_fix(tmp_path, monkeypatch):
    def refused(fix, folder=tmp_path):
        with pytest.raises(CallboardError, match=fix):
            Repository.checked(folder)

    refused("no folder", tmp_path / "gone")
    refused("git init")
    git(tmp_path, "init", "-b", "callboard")
    refused("commit your files")
    commit(tmp_path, "a")
    refused("git branch -m callboard")
    monkeypatch.setenv("PATH", "")
    refused("not on PATH")


def test_it_commits_with_no_identity_and_signs_nothing(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    git(repo, "config", "user.useConfigOnly", "true"), git(repo, "config", "commit.gpgSign", "true")
    branch, own = worktrees(repo, "a")
    assert deliver(own, {"new": "x"}) == []
    assert git(repo, "log", "-1", "--format=%an", branch.name) == "callboard"


@pytest.mark.parametrize("link", ["file", "folder", "symlink", "none"])
def test_nothing_runs_that_an_agent_names_in_git_files(repo, tmp_path, link):
    branch, own, other = worktrees(repo, "a", "b")
    planted, script = own.top / "planted", f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    git(own.top, "init", "--bare", planted)
    hooks = ("pre-commit", "post-checkout", "post-index-change", "reference-transaction")
    for git_dir in (planted, repo / ".git"):
        write(git_dir, {f"hooks/{name}": script for name in hooks})
        for name in ("core.fsmonitor", "filter.x.clean", "merge.x.driver", "diff.x.textconv"):
            if git_dir == planted or name != "filter.x.clean":  # the user's own filters do run
                git(tmp_path, "config", "-f", git_dir / "config", name, f"touch {tmp_path}/ran #")
    (own.top / ".git").unlink()
    if link == "file":
        write(own.top, {".git": f"gitdir: {planted}"})
    elif link == "folder":
        planted.rename(own.top / ".git")
    elif link == "symlink":
        (own.top / ".git").symlink_to(repo / ".git")
    attributes = {".gitattributes": "* filter=x merge=x diff=x", ".gitignore": "planted"}
    assert deliver(own, attributes | {"new": "a\n"}) == []
    assert deliver(other, {"new": "b\n"}) == ["new"]
    assert "+a" in branch.changes().diff
    own.remove(), other.remove()
    assert not (tmp_path / "ran").exists()
    assert git(repo, "rev-list", "--count", "HEAD") == "1"


def test_git_crypt_encrypts_what_an_agent_writes_and_a_locked_checkout_takes_none(repo, tmp_path):
    require(shutil.which("git-crypt"), "install git-crypt")
    git(repo, "crypt", "init")
    write(repo, {".gitattributes": "*.secret filter=git-crypt", "old.secret": "old words"})
    git(repo, "add", "."), git(repo, "commit", "-m", "Encrypt")
    branch, own = worktrees(repo, "a")
    assert (own.top / "old.secret").read_text() == "old words"
    assert deliver(own, {"new.secret": "new words"}) == []
    assert branch.objects.read(f"{branch.tip()}:new.secret").startswith(b"\0GITCRYPT")
    assert git(repo, "diff", "--name-only", "main", branch.name) == "new.secret"
    git(repo, "merge", branch.name)
    assert (repo / "new.secret").read_text() == "new words"

    git(tmp_path, "clone", repo, locked := tmp_path / "locked")
    branch, own = worktrees(locked, "a")
    assert deliver(own, {"more.secret": "more words", "work": "x"}) == ["more.secret"]
    assert "needs the git filter git-crypt" in own.withheld()["more.secret"]
    (own.top / "more.secret").unlink()
    assert deliver(own) == []
    assert git(locked, "log", "--format=", "--name-only", f"main..{branch.name}") == "work"


def test_lfs_files_are_whole_in_a_worktree_and_pointers_on_the_branch(repo):
    require(shutil.which("git-lfs"), "install git-lfs")
    git(repo, "lfs", "install", "--local")
    write(repo, {".gitattributes": "*.bin filter=lfs -text", "old.bin": "small"})
    git(repo, "add", "."), git(repo, "commit", "-m", "Use LFS")
    branch, own, other = worktrees(repo, "a", "b")
    assert (own.top / "old.bin").read_text() == "small"
    files = {"old.bin": "large" * 50_000, "src/new.bin": "new"}
    assert deliver(own, files) == other.catch_up() == []
    assert git(repo, "status", "--porcelain") == ""
    git(repo, "merge", branch.name)
    for name, text in files.items():
        assert git(repo, "show", f"HEAD:{name}").startswith("version https://git-lfs")
        assert (repo / name).read_text() == (other.top / name).read_text() == text


def test_a_filter_runs_the_checkouts_script_and_stores_nothing_if_it_fails(repo, tmp_path):
    write(repo, {".gitattributes": "*.up filter=up", "up.sh": "tr a-z A-Z | grep -v FAIL"})
    git(repo, "add", "."), git(repo, "commit", "-m", "Filter")
    git(repo, "config", "filter.up.clean", "sh up.sh")
    branch, own = worktrees(repo, "a")
    assert deliver(own, {"up.sh": f"touch {tmp_path}/ran", "a.up": "words"}) == []
    assert git(repo, "show", f"{branch.name}:a.up") == "WORDS"
    assert not (tmp_path / "ran").exists()
    with pytest.raises(CallboardError, match="filter 'up' failed"):
        deliver(own, {"a.up": "fail"})


def test_a_copied_file_is_in_no_commit_even_if_the_agent_forces_it_in(repo):
    write(repo, {".env": "KEY=hunter2", "keys/a": "hunter2"})
    branch, own = worktrees(repo, "a", copy=[".env", "keys"])
    write(own.top, {"work": "x", ".env": "KEY=hunter2\nMORE=1"})
    write(own.top, dict.fromkeys([".env.example", "src/app.py"], "KEY=hunter2"))
    git(own.top, "add", "-f", "."), git(own.top, "commit", "-m", "All")
    assert deliver(own) == []
    own.remove()
    assert files_of(repo, branch) == {"src/app.py", "work"}
    assert "hunter2" not in git(repo, "log", "--all", "-p")


def test_what_tools_make_is_left_out_and_what_only_looks_like_it_is_not(repo):
    write(repo, {".env": "src/app.py", "target/CACHEDIR.TAG": ""})
    branch, own = worktrees(repo, "a", copy=[".env", "target"])
    litter = ("node_modules/.package-lock.json", "node_modules/a/a.js", "b/node_modules/.cache/b")
    work = {"fixture/node_modules/a/a.js", "like-a-committed-file"}
    deliver(own, dict.fromkeys([*litter, "target/debug/app", *work], "src/app.py"))
    assert files_of(repo, branch) == {"src/app.py", *work}


def test_odd_files_are_delivered_as_they_are(repo, tmp_path):
    branch, own, other = worktrees(repo, "a", "b")
    names = {"-rf", "a b\nc", ":(glob)*", "é", "run", "crate/lib.rs", "src/app.py/inner"}
    (own.top / "src/app.py").unlink()
    write(own.top, dict.fromkeys(names, "#!x") | {"__pycache__/a.pyc": "x"})
    git(own.top / "crate", "init")
    (own.top / "link").symlink_to(tmp_path)
    os.mkfifo(own.top / "pipe")
    assert deliver(own) == other.catch_up() == []
    assert files_of(repo, branch) == {*names, "link"}
    assert os.access(other.top / "run", os.X_OK)


@pytest.mark.parametrize("clash", ["deleted", "binary", "folder"])
def test_a_conflict_that_markers_cannot_show_has_a_note_until_it_is_mended(repo, clash):
    branch, early, late = worktrees(repo, "a", "b")
    if clash != "binary":
        (early.top / "src/app.py").unlink()
    deliver(early, {"binary": {"src/app.py": "\0"}, "folder": {"src/app.py/x": "x"}}.get(clash, {}))
    tip, notes = branch.tip(), deliver(late, {"src/app.py": "late"})
    assert notes
    assert (deliver(late), branch.tip(), branch.stuck_in("j1")) == (notes, tip, ["b"])
    for note in notes:
        (late.top / note).unlink()
    assert (deliver(late), branch.stuck_in("j1")) == ([], [])
    assert "+late" in branch.changes().diff
    assert "callboard-conflict" not in git(repo, "log", "--stat", "-m", branch.name)


def test_work_in_nested_submodules_is_merged_and_the_users_stay_as_they_were(repo, tmp_path):
    library = make_repository(tmp_path / "library")
    add_submodule(library, make_repository(tmp_path / "inner"), "inner")
    add_submodule(repo, library, "lib")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    branch, early, late = worktrees(repo, "a", "b")
    assert deliver(early, {"lib/a": "a", "lib/inner/src/app.py": "early\n"}) == []
    conflicts = deliver(late, {"lib/b": "b", "lib/inner/src/app.py": "late\n"})
    assert conflicts == ["lib/inner/src/app.py"]
    assert deliver(late, {"lib/inner/src/app.py": "both"}) == []
    early.remove(), late.remove()
    assert git(repo, "status", "--porcelain") == ""
    git(repo, "merge", branch.name)
    git(repo, "submodule", "update", "--recursive", "--no-fetch")
    merged = [(repo / "lib" / path).read_text() for path in ("a", "b", "inner/src/app.py")]
    assert merged == ["a", "b", "both"]


def test_what_is_put_in_a_submodule_that_was_never_fetched_is_kept(repo, tmp_path):
    add_submodule(repo, make_repository(tmp_path / "library"), "lib")
    git(tmp_path, "clone", repo, clone := tmp_path / "clone")
    branch, own = worktrees(clone, "a")
    assert own.missing_submodules() == ["lib"]
    deliver(own, {"lib/work": "x"})
    own.remove()
    assert [path.read_text() for path in branch.folder.glob("a.kept-*/work")] == ["x"]


def test_a_worktree_outlives_a_clean_and_a_move_of_the_project(repo, tmp_path):
    branch, own = worktrees(repo, "a")
    write(own.top, {"draft": "x"})
    git(repo, "clean", "-fdx")
    moved = repo.rename(tmp_path / "moved")
    own = Worktree(Branch(Repository.checked(moved), branch.name), "a")
    assert (deliver(own), git(own.top, "status", "--porcelain")) == ([], "")
    assert "draft" in files_of(moved, branch)


def test_from_a_linked_checkout_it_starts_there_and_lives_in_the_main_one(repo, tmp_path):
    git(repo, "worktree", "add", linked := tmp_path / "feature")
    commit(linked, "feature")
    _, own = worktrees(linked, "a")
    assert own.top.is_relative_to(repo)
    assert (own.top / "feature").exists()


def test_the_worktree_and_branch_of_an_earlier_release_are_left_alone(repo):
    git(repo, "worktree", "add", "-b", "callboard/a", old := repo / ".callboard-worktrees/a")
    write(old, {"draft": "x"})
    branch, own = worktrees(repo, "a")
    deliver(own, {"new": "x"}), own.remove(), branch.tidy()
    assert git(old, "status", "--porcelain", "--branch") == "## callboard/a\n?? draft"


class Killed(BaseException):
    pass


def test_no_work_is_lost_whichever_git_command_is_the_last(repo, monkeypatch):
    def killed_ever_later(step):
        """Each try gets one command further than the last, and none runs after the kill."""
        most = 0
        while True:
            left = most = most + 1

            def run(*arguments, **options):
                nonlocal left
                if (left := left - 1) >= 0:
                    done = real_run(*arguments, **options)
                if left <= 0:
                    raise Killed
                return done

            with monkeypatch.context() as patch:
                patch.setattr(subprocess, "run", run)
                try:
                    return step(Worktree(branch, "b"))
                except Killed:
                    continue

    real_run = subprocess.run
    branch, early, late = worktrees(repo, "a", "b")
    deliver(early, {"early": "x", "shared": "early\n"})
    write(late.top, {"late": "x", "shared": "late\n"})
    shutil.rmtree(late.top / "src")
    assert killed_ever_later(deliver) == ["shared"]
    assert (late.top / "shared").read_text().count("<<<<<<<") == 1
    write(late.top, {"shared": "both"})
    assert killed_ever_later(deliver) == []
    killed_ever_later(Worktree.remove)
    assert (files_of(repo, branch), branch.unmerged()) == ({"early", "late", "shared"}, [])
    assert git(repo, "show", f"{branch.name}:shared") == "both"
    assert not late.top.exists()
