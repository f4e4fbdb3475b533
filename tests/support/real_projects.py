"""A package from PyPI made into a repository, and a user who has both pinned programs on PATH."""

import json
import os
import re
import shlex
import tarfile
from pathlib import Path

import real_agents
import real_teams
import yaml
from programs import require
from repositories import git
from sandboxes import commit_all

from callboard import events

_FOR_PIP = ("PIP_", "SSL_CERT_", "REQUESTS_CA_BUNDLE")


def unpack_package(folder):
    sdist = require(
        os.environ.get("CALLBOARD_TEST_SDIST"),
        "download the package as .ci/run does, and set CALLBOARD_TEST_SDIST to its file",
    )
    with tarfile.open(sdist) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    (top := folder / Path(sdist).name.removesuffix(".tar.gz")).joinpath(".gitignore").write_text(
        "__pycache__\n*.egg-info\n"
    )
    commit_all(top)
    return top


class InitTeam(real_teams.Team):
    """What `callboard init` writes: lead and coder-1 are Claude Code, and coder-2 is Codex."""

    def __init__(self, folder):
        super().__init__(folder)
        self.user, codex = (
            self.enter_context(program(self.model, "user", self.folder))
            for program in (real_agents.ClaudeCode, real_agents.Codex)
        )
        self.programs = {"claude": self.user}
        (self.user.home / "bin/codex").symlink_to(codex.path)
        settings = (codex.home / ".codex").rename(self.user.home / ".codex") / "config.toml"
        # A budget needs a model that has a price.
        settings.write_text(settings.read_text().replace('"scripted"', '"gpt-5"', 1))
        self.user.environment |= {
            "SCRIPTED_KEY": codex.environment["SCRIPTED_KEY"],
            **{name: value for name, value in os.environ.items() if name.startswith(_FOR_PIP)},
        }
        for alias in ("lead", "coder-1", "coder-2"):
            self.script(alias)

    def init(self):
        done = self.user.shell(["callboard", "init"])
        assert done.returncode == 0, done.stderr
        return done.stdout

    def edit(self, test, setup=None, **lead):
        """For tests that need nothing installed, which is much quicker."""
        config = yaml.safe_load((file := self.folder / "team.yaml").read_text())
        config["workspace"] = {"test": test, "setup": setup}
        config["agents"]["lead"] |= lead
        file.write_text(json.dumps(config))

    def up(self, *arguments):
        return super().up(*arguments, **self.user.environment)

    def go_on(self, up, **words):
        """Runs the command that `up` has printed, with these words for those in capitals."""
        command = shlex.split(re.search(r"To go on: callboard up (.*)", up.progress)[1])
        return self.up(*(words.get(word, word) for word in command), "--json")

    def show(self, ending, path):
        return git(self.folder, "show", f"{ending['branch']}:{path}")

    def changed(self, ending):
        return git(self.folder, "diff", "--name-only", "main", ending["branch"]).split()

    def test_results(self, ending):
        return [each.result for each in self.events(events.TestsEnded) if each.job == ending["job"]]

    def _answer(self, request):
        """The agents share their user's settings, and so one address."""
        request.agent = re.search(r"You are ([\w-]+), on a board", json.dumps(request.body))[1]
        return super()._answer(request)
