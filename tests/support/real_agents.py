"""The pinned Claude Code and Codex, each in a throwaway home, talking to a `ModelApi`.

They are found only through CALLBOARD_TEST_AGENTS, the folder that holds both. A copy on PATH is
somebody's own, and so are its settings and its sign-in.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import hosting
import psutil
from programs import require

PATIENCE = 150  # seconds; only a failing test waits this long
_KEY = "dummy-key-for-the-scripted-model"


def eventually(condition, what="the condition"):
    return hosting.eventually(condition, what, patience=PATIENCE, pause=0.2)


def pinned(name):
    folder = os.environ.get("CALLBOARD_TEST_AGENTS")
    return require(
        folder and shutil.which(name, path=folder),
        f"install {name} as .ci/run does, and set CALLBOARD_TEST_AGENTS to its folder",
    )


class _Program:
    """One user's installation, for one agent of `model`. On exit, all that it started is ended."""

    name = None

    def __init__(self, model, agent, project):
        self.path = pinned(self.name)
        self.project = Path(project)
        self.url = model.url(agent)
        # Not under pytest's folder: the paths of the sockets in here must stay short.
        self.home = Path(tempfile.mkdtemp(prefix="cb-")).resolve()
        (tools := self.home / "bin").mkdir()
        (tools / self.name).symlink_to(self.path)
        (tools / "node").symlink_to(require(shutil.which("node"), "install Node"))
        (tools / "callboard").symlink_to(Path(sys.executable).with_name("callboard"))
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "PATH": f"{tools}:/usr/bin:/bin",
            "SHELL": "/bin/sh",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            **self._configure(),
        }

    def run(self, *arguments, **variables):
        """Run it with no terminal, to its end."""
        return self.shell([self.path, *arguments], **variables)

    def shell(self, command, **variables):
        """Run any command as this user, in the project."""
        return subprocess.run(
            command,
            shell=isinstance(command, str),
            cwd=self.project,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
        )

    def open(self, *arguments, **variables):
        """Start it in a terminal, as a person does."""
        return Terminal([self.path, *arguments], self.project, self.environment | variables)

    def processes(self):
        """All that have this home, daemons included. No other process can have it."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while processes := self.processes():
            _kill(processes)
        shutil.rmtree(self.home, ignore_errors=True)


class ClaudeCode(_Program):
    name = "claude"

    def _configure(self):
        """The answers to its first run's questions: the theme, the key and trust in the folder."""
        (folder := self.home / ".claude").mkdir()
        answers = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [_KEY[-20:]], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        (folder / ".claude.json").write_text(json.dumps(answers))
        # It asks before all that is not approved. Auto mode would need the real API's check.
        (folder / "settings.json").write_text('{"permissions": {"defaultMode": "default"}}')
        return {
            "CLAUDE_CONFIG_DIR": str(folder),
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": _KEY,
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        }


class Codex(_Program):
    name = "codex"

    def _configure(self):
        (folder := self.home / ".codex").mkdir()
        (folder / "config.toml").write_text(
            f"""\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
# Or each command makes a /tmp/.git, which other tests' programs take for their project's root.
sandbox_workspace_write.exclude_slash_tmp = true

[features]
apps = false
plugins = false
remote_plugin = false
daemon_updates = false

[model_providers.scripted]
name = "scripted"
base_url = "{self.url}/v1"
wire_api = "responses"
env_key = "SCRIPTED_KEY"

[projects.{json.dumps(str(self.project))}]
trust_level = "trusted"
"""
        )
        return {"CODEX_HOME": str(folder), "SCRIPTED_KEY": _KEY}


class CodexAcp(Codex):
    name = "codex-acp"

    def _configure(self):
        return super()._configure() | {"NO_BROWSER": "1"}


class Terminal:
    """A command in a tmux server of its own."""

    def __init__(self, command, folder, environment):
        self._environment = environment
        socket = Path(tempfile.mkdtemp(dir=environment["HOME"])) / "tmux"
        self._command = [require(shutil.which("tmux"), "install tmux"), "-S", socket]
        window = ["-x", "160", "-y", "50", "-c", folder, "-P", "-F", "#{pane_pid}"]
        # Through env, since tmux gives a command of one word to a shell.
        self.pid = int(self._tmux("-f", os.devnull, "new-session", "-d", *window, "env", *command))

    def _tmux(self, *arguments):
        done = subprocess.run(
            [*self._command, *arguments], env=self._environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p", "-J")

    def await_text(self, text):
        try:
            eventually(lambda: text in self.screen, f"{text!r} on the screen")
        except BaseException as error:
            error.add_note(self.screen)
            raise

    def press(self, *keys):
        """By tmux's names, such as Enter and Escape."""
        self._tmux("send-keys", *keys)

    def enter(self, text):
        """Paste a line, since an Enter straight after fast typing is taken for part of a paste."""
        self._tmux("set-buffer", text, ";", "paste-buffer", "-p")
        self.await_text(text)
        self.press("Enter")

    def kill(self):
        """SIGKILL for the program and its children, but not for a server that they started."""
        program = psutil.Process(self.pid)
        family = [program, *program.children(recursive=True)]
        _kill([process for process in family if not _is_server(process)])


def _is_server(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()[3:5] == ["callboard", "serve"]
    return False


def _kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
