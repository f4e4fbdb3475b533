"""Scripted agents in worktrees of a real repository."""

import asyncio
import inspect

from hosting import PATIENCE, Watch
from repositories import git
from scripted_driver import ScriptedAgent

from callboard import Runtime, events


class Coders:
    """A board for a repository. A script is `script(folder, prompt)`, or with `program` as well."""

    def __init__(self, repo, log=None, **workspace):
        self.repo, self.agents = repo, {}
        self.board = Runtime({"workspace": workspace} if workspace else {}, log=log)
        self.watch = Watch(self.board)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.board.close(0)
        for agent in self.agents.values():
            agent.close()

    def add(self, alias, script, *, worktree=True, **options):
        async def turn(program, prompt):
            if inspect.iscoroutinefunction(script):
                return await script(program.settings.cwd, prompt, program)
            return await asyncio.to_thread(script, program.settings.cwd, prompt) or "ok"

        options = {"cwd": self.repo} | options
        agent = self.agents[alias] = ScriptedAgent(turn, worktree=worktree, **options)
        self.board.join(alias, on_message=agent, concurrency=4 if worktree else 1)
        return agent

    def run(self, to, body="go", **terms):
        """The job, once it is done and its worktrees have gone."""
        job = self.board.operator.start(to, body, **terms)
        job.result(PATIENCE)
        self.closed(job)
        return job

    def closed(self, job, times=1):
        count = 0
        while True:
            event = self.watch.wait(events.BranchClosed, count := count + 1)
            if event.job == job.id and not (times := times - 1):
                return event

    def files(self, job):
        names = git(self.repo, "ls-tree", "-rz", "--name-only", job.status().branch)
        return set(names.split("\0")) - {""}

    def show(self, job, path):
        return git(self.repo, "show", f"{job.status().branch}:{path}")


def said(prompt):
    return prompt["messages"][-1]["body"]


def write(folder, **files):
    for name, text in files.items():
        (folder / name).write_text(text)
