"""Real git repositories, untouched by the user's own git settings."""

import os
import subprocess


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(name)
    git(folder, "add", name)
    git(folder, "commit", "-m", f"Add {name}")


def make_repository(folder):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-b", "main")
    commit(folder, "src/app.py")
    return folder
