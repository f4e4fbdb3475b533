"""A user's checkout with a job's worktree in it, and commands run there as a job's tests are."""

import asyncio
import os
import shutil

from programs import require
from repositories import git

from callboard.agents.confinement import Confinement
from callboard.agents.workspace.sandbox import run_in_sandbox
from callboard.core.base.hiding import Secrets


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        if text.startswith("#!"):
            (folder / name).chmod(0o755)


def commit_all(folder):
    git(folder, "init", "-b", "main")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", "Start")


class Job:
    def __init__(self, checkout, home, name="job"):
        require(shutil.which("bwrap"), "install bubblewrap")
        self.checkout, self.home = checkout, home
        self.worktree = checkout / ".callboard-worktrees" / name
        git(checkout, "worktree", "add", self.worktree)
        home.mkdir(exist_ok=True)
        self.env = {"PATH": os.defpath, "HOME": str(home)}

    def testing(self, command, secrets=(), timeout=None, **confinement):
        return run_in_sandbox(
            command,
            folder=self.worktree,
            confinement=Confinement(worktree=self.worktree, **confinement),
            checkout=self.checkout,
            git_dir=self.checkout / ".git",
            env=self.env,
            secrets=Secrets(secrets),
            timeout=timeout,
        )

    def test(self, command, **options):
        return asyncio.run(self.testing(command, **options))
