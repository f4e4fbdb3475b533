"""Pinned agent programs on one board, run by `callboard up` or as embedded handlers."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

import psutil
import real_agents
import serving
from model_api import Call, Fail, ModelApi, Say
from real_agents import PATIENCE, eventually

import callboard
from callboard import agents, events
from callboard.server.project.home import FOLDER, Home

STAR = {"team": {"topology": "star", "lead": "lead"}}
_PROGRAMS = {
    "claude": real_agents.ClaudeCode,
    "codex": real_agents.Codex,
    "acp": real_agents.CodexAcp,
}
_HANDLERS = {"claude": agents.ClaudeCode, "codex": agents.Codex, "acp": agents.Acp}


def shell(run, command):
    return Call("Bash", command=command) if run == "claude" else Call("exec_command", cmd=command)


def changing(run, command):
    """A command that writes in the folder of an agent with no worktree."""
    call = shell(run, command)
    if run != "claude":
        call.arguments["sandbox_permissions"] = "with_additional_permissions"
        call.arguments["additional_permissions"] = {"file_system": {"write": ["."]}}
    return call


def new_file(run, path):
    if run == "claude":
        return Call("Write", file_path=path, content="new\n")
    patch = f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch"
    return shell(run, f"apply_patch <<'E'\n{patch}\nE")


def prompts_in(request):
    """Those of callboard's prompts that are still in the conversation, oldest first."""
    starts = ((text, re.search(r'^{"', text, re.MULTILINE)) for text in request.prompts)
    return [json.JSONDecoder().raw_decode(text, at.start())[0] for text, at in starts if at]


def bodies_in(request):
    return [mail["body"] for each in prompts_in(request) for mail in each.get("messages", ())]


def concluding(*answers):
    def step(request):
        heard = [answer for answer in answers if answer in bodies_in(request)]
        return Say(" and ".join(heard) if len(heard) == len(answers) else "waiting")

    return step


def filling_context(answer):
    """After this answer, the program has to summarise its conversation."""

    def step(request):
        request.padding = 990_000
        return answer

    return step


class Held:
    """A model request that gets `answer` only once it is released."""

    def __init__(self, answer=None):
        self._answer = answer or Fail()
        self._arrived, self._released = threading.Event(), threading.Event()

    def __call__(self, request):
        self._arrived.set()
        self._released.wait(PATIENCE)
        return self._answer

    def await_request(self):
        assert self._arrived.wait(PATIENCE), "the model was never called"

    def release(self):
        self._released.set()


class Team(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)
        self.programs, self.specs, self._steps, self._otherwise = {}, {}, {}, {}
        self.model = self.enter_context(ModelApi(self._answer))

    def add(self, alias, run, **spec):
        program = self.enter_context(_PROGRAMS[run](self.model, alias, self.folder))
        self.programs[alias] = program
        self.specs[alias] = {"run": run, "command": [program.path], "env": program.environment}
        self.specs[alias] |= spec
        self.script(alias)

    def script(self, alias, *steps, then=Say("done")):  # noqa: B008 (frozen)
        """Each step answers one request. It is an answer, or a function of the request."""
        self._steps[alias], self._otherwise[alias] = list(steps), then

    def handler(self, alias, run, **options):
        self.add(alias, run, **options)
        options = {name: value for name, value in self.specs[alias].items() if name != "run"}
        with mock.patch.dict(os.environ, clear=True):  # so that it inherits nothing of ours
            handler = _HANDLERS[run](cwd=self.folder, **options)
        self.callback(handler.close)
        return handler

    def configure(self, **config):
        (self.folder / "team.yaml").write_text(json.dumps({"agents": self.specs, **config}))

    def up(self, *arguments, **variables):
        up = Up(self, arguments, variables)
        self.callback(up.kill)
        return up

    def events(self, kind, alias=None):
        found = callboard.read_log(self.log)
        return [each for each in found if isinstance(each, kind) and alias in (None, each.alias)]

    def notes(self, alias, kind):
        return [each.text for each in self.events(events.Noted, alias) if each.kind == kind]

    def charged(self, alias):
        return sum(each.tokens for each in self.events(events.Charged, alias))

    def processes(self):
        return [process for each in self.programs.values() for process in each.processes()]

    @property
    def log(self):
        return Home(self.folder / FOLDER).log

    def _answer(self, request):
        steps = self._steps[request.agent]
        step = steps.pop(0) if steps else self._otherwise[request.agent]
        return step(request) if callable(step) else step


class Up(serving._Server):
    """`callboard up`, with no terminal, and an environment built from nothing."""

    def __init__(self, team, arguments, variables=()):
        self.folder, self.home = team.folder, Home(team.folder / FOLDER)
        self._own = Path(team.enter_context(tempfile.TemporaryDirectory()))
        with (self._own / "out").open("wb") as out, (self._own / "errors").open("wb") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "callboard", "up", "--port=0", *arguments],
                cwd=self.folder,
                env={"HOME": str(self._own), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
                | dict(variables),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
            )

    @property
    def url(self):
        return self.home.running_server().url

    @property
    def progress(self):
        return (self._own / "errors").read_text("utf-8")

    def until(self, condition):
        """It fails at once if `up` ends first."""

        def holds():
            assert self.process.poll() is None, self.progress
            return condition()

        return eventually(holds)

    def await_text(self, text):
        self.until(lambda: text in self.progress)

    def command(self, *arguments):
        done = serving.callboard(self.folder, *arguments)
        assert done.returncode == 0, done.stderr + self.progress
        return done.stdout

    def ending(self, status=0, patience=PATIENCE):
        """What `--json` printed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        assert self.process.returncode == status, self.progress
        assert "Traceback" not in self.progress, self.progress
        return json.loads((self._own / "out").read_text("utf-8") or "null")

    def family(self):
        own = psutil.Process(self.process.pid)
        return [own, *own.children(recursive=True)]

    def kill(self):
        self.process.kill()
        self.process.wait()


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
