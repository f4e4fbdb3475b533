"""Reads a config's `agents`. It looks at no program or folder, so a config loads anywhere."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from attrs import field, frozen

from callboard.actors.card import Inbound
from callboard.actors.config import Config
from callboard.actors.errors import BadArgument
from callboard.actors.names import group_of, listed, nearest, session_alias_of
from callboard.core.base.validation import card_fields

from .inbound import read_inbound
from .load import Field, Fields, suggestion

_RUNS = ("claude", "codex", "acp", "python")
_COMMON_KEYS = ("title", "role", "skills", "groups", "inbound", "timeout", "permission_timeout")
_PROGRAM_KEYS = ("command", "model", "prompt", "allow", "env", "cwd", "worktree", "idle")
_PYTHON_KEYS = ("handler", "retries", "concurrency")
_SESSION_KEYS = ("budget", "limits")
_SHELL_OPERATORS = frozenset(("|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"))
_IDLE_SECONDS = 300.0
PERMISSION_SECONDS = 300.0


@frozen(kw_only=True)
class AgentSpec:
    alias: str
    run: str  # claude, codex, acp or python
    title: str = ""
    role: str = ""
    skills: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    inbound: Inbound | None = None
    command: tuple[str, ...] | None = None  # with `None`, the program's usual name on PATH
    model: str | None = None
    prompt: str | None = None
    allow: tuple[str, ...] = ()
    env: dict[str, str] = field(factory=dict, repr=False)
    cwd: Path = field(factory=Path.cwd)  # absolute; for `run: python`, the config's folder
    worktree: bool = False
    timeout: float | None = None
    idle: float | None = _IDLE_SECONDS
    permission_timeout: float | None = PERMISSION_SECONDS
    handler: str | None = None  # module:function
    retries: int = 0
    concurrency: int = 1


def read_agents(node: Field, config: Config, groups: Field) -> dict[str, AgentSpec]:
    """`groups` is where the config's groups were read from."""
    entries = node.entries(session_alias_of)
    agents = {alias: _read_agent(alias, entry, config) for alias, entry in entries.items()}
    if agents and not any(entry.failed for entry in entries.values()):
        for name, group in groups.entries(group_of).items():
            _check_lead(name, group, config, agents)
    return agents


def _read_agent(alias: str, node: Field, config: Config) -> AgentSpec:
    if not node.is_mapping:
        node.problem("expected a mapping, such as {run: claude}")
        return AgentSpec(alias=alias, run="")
    fields = node.fields("run", *_COMMON_KEYS, *_PROGRAM_KEYS, *_PYTHON_KEYS, *_SESSION_KEYS)
    run = fields["run"].choice(_RUNS)
    _check_keys(alias, run, fields, node)
    return AgentSpec(
        alias=alias,
        run=run,
        **_read_card(alias, fields, config),
        inbound=None if fields["inbound"].is_null else read_inbound(fields["inbound"]),
        command=_read_command(fields["command"]),
        model=None if fields["model"].is_null else fields["model"].name() or None,
        prompt=None if fields["prompt"].is_null else fields["prompt"].text(),
        allow=tuple(dict.fromkeys(map(_read_allow_rule, fields["allow"].items()))),
        env=fields["env"].variables(),
        cwd=Path(os.path.abspath(fields["cwd"].file_path())),
        worktree=fields["worktree"].flag(),
        timeout=_read_seconds(fields["timeout"], None),
        idle=_read_seconds(fields["idle"], _IDLE_SECONDS),
        permission_timeout=_read_seconds(fields["permission_timeout"], PERMISSION_SECONDS),
        handler=fields["handler"].name(_handler_of) or None,
        retries=fields["retries"].integer(),
        concurrency=fields["concurrency"].integer(1, least=1),
    )


def _check_keys(alias: str, run: str, fields: Fields, node: Field) -> None:
    """Also drops the keys that it refuses, so that each has one problem."""
    for key in _SESSION_KEYS:
        if key in fields:
            fields.pop(key).problem(f"not a key of an agent: move it to sessions.{alias}.{key}")
    if "run" not in fields:
        node.problem(f"'run' is missing: add it, as one of {listed(_RUNS)}")
    if not run:
        return
    unsuited, takers = (
        (_PROGRAM_KEYS, "claude, codex or acp") if run == "python" else (_PYTHON_KEYS, "python")
    )
    for key in unsuited:
        if key in fields:
            fields.pop(key).problem(f"`run: {run}` has no {key!r}: remove it, or set run: {takers}")
    if run == "acp" and fields["command"].is_null:
        node.problem("`run: acp` needs its program: add one, as in `command: [my-agent, --acp]`")
    if run == "python" and "handler" not in fields:
        node.problem('`run: python` needs its function: add `handler: "module:function"`')


def _read_card(alias: str, fields: Fields, config: Config) -> dict[str, Any]:
    card = {
        "title": fields["title"].text(),
        "role": fields["role"].text(),
        "skills": fields["skills"].names(),
        "groups": fields["groups"].names(group_of),
    }
    for key, value in card.items():
        try:
            card_fields(**dict.fromkeys(card) | {key: value})
        except BadArgument as error:
            fields[key].problem(str(error))
    for name in card["groups"]:
        _check_membership(alias, name, fields["groups"], config)
    return card


def _check_membership(alias: str, name: str, node: Field, config: Config) -> None:
    group = config.group(name)
    if group is None:
        fix = suggestion(name, config.groups) if config.groups else "add it under `groups`"
        node.problem(f"there is no group #{name}, and `default_topology` is null: {fix}")
    elif group.members is not None and alias not in group.members:
        node.problem(
            f"#{name} is only for {listed(group.members)}: "
            f"add {alias} to groups.{name}.members, or leave the group out here"
        )


def _check_lead(name: str, node: Field, config: Config, agents: dict[str, AgentSpec]) -> None:
    """Without its lead, what the agents send to a group reaches nobody."""
    group = config.groups[name]
    if not (lead := group.lead) or not any(name in agent.groups for agent in agents.values()):
        return
    place = node.entries()["lead"]
    if lead in agents:
        if name not in agents[lead].groups:
            place.problem(f"{lead!r} does not join #{name}: add {name} to agents.{lead}.groups")
    elif lead not in config.sessions and lead not in (group.members or ()):
        close = nearest(lead, agents)
        fix = f"did you mean {close[0]!r}?" if close else f"use one of {listed(agents)}."
        place.problem(
            f"no agent is {lead!r}: {fix} If it joins by itself, "
            f"say so with `sessions: {{{lead}: {{}}}}`"
        )


def _read_command(node: Field) -> tuple[str, ...] | None:
    if node.is_null:
        return None
    items = node.items()
    words = [item.text() for item in items]
    if any(item.failed for item in items):
        return None
    if not node.is_list:
        try:
            words = shlex.split(words[0])
        except ValueError:
            node.problem("a quote or a backslash is left open: close it, or write a list of words")
            return None
    if not words or not words[0] or "\0" in "".join(words):
        node.problem("names no program: write it and its arguments, as in [my-agent, --acp]")
        return None
    program = os.path.expanduser(words[0])
    if re.match(r"\w+=", program):
        node.problem("starts with a variable, but no shell runs it: move the variable to `env`")
    elif not node.is_list and _SHELL_OPERATORS.intersection(words):
        node.problem('has a pipe or the like, but no shell runs it: write [sh, -c, "..."]')
    elif os.path.dirname(program):
        program = os.path.abspath(node.folder / program)
    elif " " in program:
        node.problem("its first item holds several words: put commas between them")
    return (program, *words[1:])


def _read_allow_rule(node: Field) -> str:
    rule = node.text().strip()
    tool, bracket, _ = rule.partition("(")
    whole = re.fullmatch(r"[^,()]+", tool) and (not bracket or rule.endswith(")"))
    if not whole and not node.failed:
        node.problem('not one rule: write a list, and quote each, as in [Edit, "Bash(pytest *)"]')
    return rule


def _read_seconds(node: Field, default: float | None) -> float | None:
    if node.is_null:
        return None if node.present else default
    return node.number(positive=True)


def _handler_of(text: str) -> str:
    module, _, function = text.strip().partition(":")
    names = [*module.split("."), function]
    if module.endswith(".py") or not all(name.isidentifier() for name in names):
        raise BadArgument(
            'not "module:function": for the function lint in checks.py, write "checks:lint"'
        )
    return text.strip()
