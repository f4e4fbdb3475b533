"""`callboard check`: validate a config, and show who reaches whom at what cost."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated

import attrs
import typer

from callboard.actors.config import Account, Budget, Config, Price, Workspace
from callboard.actors.errors import BadArgument
from callboard.actors.model_call import TOKEN_KINDS
from callboard.actors.names import group_of, listed, session_alias_of

from .check_agents import print_agents, summary_of, warnings_about
from .check_reach import OUTSIDER, Reach, Survey, survey
from .check_schedules import print_schedules, summary_of_schedule, warnings_about_schedules
from .output import JsonFlag, print_error, print_json, print_line, print_table

if TYPE_CHECKING:
    from callboard.core.config.agent_spec import AgentSpec

_ANY_GROUP = "*"


def check(
    config: Annotated[
        str, typer.Argument(metavar="CONFIG", help="A file, or a ready-made name such as star.")
    ],
    members: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[GROUP=]A,B,C",
            help="The aliases that will join GROUP. Without GROUP, they join every group that "
            "lists no `members`. Repeatable.",
        ),
    ] = None,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid diagram.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Validate a config, and show who reaches whom at what cost."""
    from callboard.core.config.board import load_config_and_agents

    if mermaid and as_json:
        raise BadArgument("--mermaid and --json are two formats: choose one")
    settings, agents = load_config_and_agents(config)
    surveys = _survey_groups(settings, _parse_members(members or []), agents.values())
    agent_warnings = warnings_about(agents.values())
    workspace_warnings = _warnings_about_workspace(settings.workspace, agents.values())
    warnings = [f"#{name}: {text}" for name, each in surveys.items() for text in each.warnings]
    schedule_warnings = list(warnings_about_schedules(settings, surveys, agents))
    warnings += agent_warnings + workspace_warnings + schedule_warnings
    if as_json:
        print_json(
            {
                "ok": True,
                "default_topology": settings.default_topology,
                "limits": attrs.asdict(settings.limits),
                "budget": settings.budget and attrs.asdict(settings.budget),
                "job_budget": settings.job_budget and attrs.asdict(settings.job_budget),
                "prices": {model: attrs.asdict(each) for model, each in settings.prices.items()},
                "accounts": {name: attrs.asdict(each) for name, each in settings.accounts.items()},
                "schedules": {
                    name: summary_of_schedule(each) for name, each in settings.schedules.items()
                },
                "groups": {name: attrs.asdict(each) for name, each in surveys.items()},
                "agents": {alias: summary_of(agent) for alias, agent in agents.items()},
                "workspace": settings.workspace and attrs.asdict(settings.workspace),
                "warnings": warnings,
            }
        )
    elif mermaid:
        for line in _diagram(surveys):
            print_line(line)
        for warning in [*warnings, *_undrawn(surveys)]:
            print_error(f"warning: {warning}")
    else:
        is_empty = settings == Config() and not agents
        print_line(
            f"{config} is valid{', but it changes none of the defaults' if is_empty else ''}."
        )
        if settings.job_budget:
            parts = _parts(settings.job_budget)
            print_line(f"A job that is started with no budget gets job_budget ({parts}).")
        if settings.prices:
            _print_prices(settings.prices)
        if settings.accounts:
            _print_accounts(settings.accounts)
        if settings.schedules:
            print_schedules(settings, schedule_warnings)
        if agents:
            print_agents(agents.values(), agent_warnings)
        if settings.workspace or any(agent.worktree for agent in agents.values()):
            _print_workspace(settings.workspace or Workspace(folder=""), workspace_warnings)
        _print_groups(settings, surveys)


def _parts(budget: Budget) -> str:
    parts = [
        f"{name}: {most:.15g}" for name, most in attrs.asdict(budget).items() if most is not None
    ]
    return ", ".join(parts) or "no limit"


def _print_accounts(accounts: Mapping[str, Account]) -> None:
    print_line()
    print_line("Accounts", style="bold")
    rows = [
        ("each other (*)" if name == "*" else name, _parts(each.budget or Budget()))
        for name, each in accounts.items()
    ]
    print_table(("account", "budget"), rows, indent=2)
    if "*" not in accounts:
        print_line('  Any other account has no limit: "*" sets one for each.')


def _print_prices(prices: Mapping[str, Price]) -> None:
    print_line()
    print_line("Prices, in US dollars for a million tokens", style="bold")
    rows = [(model, *(f"{rate:.15g}" for rate in each.rates())) for model, each in prices.items()]
    print_table(("model", *TOKEN_KINDS), rows, indent=2)


def _print_workspace(workspace: Workspace, warnings: list[str]) -> None:
    print_line()
    print_line("The workspace of each job's branch", style="bold")
    test = workspace.test or "none, so a job is done untested"
    for key, value in (
        ("setup", workspace.setup),
        ("copy", ", ".join(workspace.copy)),
        ("test", test),
    ):
        if value:
            print_line(f"  {key}: {value}")
    for warning in warnings:
        print_line(f"  warning: {warning}", style="yellow")


def _warnings_about_workspace(
    workspace: Workspace | None, agents: Collection["AgentSpec"]
) -> list[str]:
    if workspace is None or any(agent.worktree for agent in agents):
        return []
    return ["workspace: no job gets a branch or is tested: give an agent `worktree: true`"]


def _parse_members(options: list[str]) -> dict[str, list[str]]:
    supplied: dict[str, list[str]] = {}
    for option in options:
        group, _, aliases = option.rpartition("=")
        names = supplied.setdefault(group_of(group) if group else _ANY_GROUP, [])
        names.extend(map(session_alias_of, aliases.replace(",", " ").split()))
    return supplied


def _survey_groups(
    config: Config, supplied: dict[str, list[str]], agents: Collection["AgentSpec"]
) -> dict[str, Survey]:
    for_any = supplied.pop(_ANY_GROUP, None)
    joined = [name for agent in agents for name in agent.groups]
    names = [*config.groups, *joined, *supplied]
    all_listed = all(group.members is not None for group in config.groups.values())
    if for_any and all_listed and set(joined) <= set(config.groups):
        names.append(_ANY_GROUP)  # no configured group takes them, so show the default topology
    surveys = {}
    for name in dict.fromkeys(names):
        group = config.group(name)
        if group is None:
            raise BadArgument(
                "--members needs a group that exists, and `default_topology` is null: "
                f"write GROUP=A,B,C with one of {listed(config.groups)}"
            )
        members = supplied.get(name, for_any if group.members is None else None)
        if group.members is not None and (barred := set(members or ()) - set(group.members)):
            raise BadArgument(f"#{name} does not admit {listed(sorted(barred))}: see its `members`")
        if name in joined and (members is not None or group.members is None):
            members = [*(members or ()), *(agent.alias for agent in agents if name in agent.groups)]
        surveys[name] = survey(config, group, members)
    return surveys


def _print_groups(config: Config, surveys: dict[str, Survey]) -> None:
    for name, group in surveys.items():
        facts = [group.topology, *([f"lead {group.lead}"] if group.lead else [])]
        facts.append(f"fan-out bound {group.fanout}" if group.fanout else "no fan-out bound")
        facts.extend([] if group.open else ["closed to outsiders"])
        print_line()
        print_line(f"#{name} ({', '.join(facts)})", style="bold")
        if not group.members_known:
            shown = " Shown: those that the config names." if group.members else ""
            print_line(f"  Its members are only known at run time.{shown}")
            print_line(f"  To see the cost for a team, add --members {name}=a,b,c")
        if group.sends:
            rows = [(send.sender, send.turns, _reaches(group, send)) for send in group.sends]
            print_table(("from", "turns", "reaches"), rows, indent=2)
        for warning in group.warnings:
            print_line(f"  warning: {warning}", style="yellow")
    print_line()
    if config.default_topology:
        print_line(f"A group that is not configured is a {config.default_topology}.")
    else:
        print_line("Only configured groups exist.")


def _reaches(group: Survey, send: Reach) -> str:
    if not send.reaches:
        return "nobody"
    one_of = "one of " if group.picks_one and len(send.reaches) > 1 else ""
    return one_of + listed(send.reaches) + (" (refused: fanout)" if send.over_fanout else "")


def _undrawn(surveys: dict[str, Survey]) -> Iterator[str]:
    if not surveys:
        yield "the config has no groups: to draw a team, add --members a,b,c"
    for name, group in surveys.items():
        if not group.members_known:
            yield (
                f"#{name}: its members are only known at run time: "
                f"to draw a team, add --members {name}=a,b,c"
            )


def _diagram(surveys: dict[str, Survey]) -> Iterator[str]:
    """Nodes are numbered, since an alias such as `end` is a Mermaid keyword."""
    yield "flowchart LR"
    for number, (name, group) in enumerate(surveys.items()):
        sends = [send for send in group.sends if send.sender != OUTSIDER]
        ids = {send.sender: f"g{number}n{index}" for index, send in enumerate(sends)}
        yield f'  subgraph g{number}["#35;{name} ({group.topology})"]'
        if not group.members:
            yield f'    g{number}none["members are only known at run time"]'
        for alias, node in ids.items():
            yield f'    {node}(["{alias}"])' if alias == group.lead else f'    {node}["{alias}"]'
        arrow = "-.->" if group.picks_one else "-->"
        edges = dict.fromkeys((send.sender, end) for send in sends for end in send.reaches)
        for start, end in edges:
            if (end, start) not in edges:
                yield f"    {ids[start]} {arrow} {ids[end]}"
            elif start < end:
                yield f"    {ids[start]} <{arrow} {ids[end]}"
        yield "  end"
