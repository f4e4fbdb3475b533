"""`callboard setup`: write what Claude Code or Codex needs to join this project's board."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from callboard.actors.errors import BadArgument
from callboard.actors.names import group_of, session_alias_of
from callboard.server.hooks.program import Program

from .live_options import HomeOption
from .output import print_line

if TYPE_CHECKING:
    from callboard.server.hooks.setup import Options, Setup

_NEXT_STEPS = {
    Program.CLAUDE: "Start it here with `{}claude`, and trust the folder if it asks.",
    Program.CODEX: 'Start it here with `{}codex --no-daemon "Read your callboard mail"`, and '
    "trust the folder and the hooks when it asks.",
}


def setup(
    program: Annotated[Program, Argument(help="The program to set up.")],
    alias: Annotated[
        str | None,
        Option(
            metavar="A", help="Always use this alias. Default: each terminal's CALLBOARD_ALIAS."
        ),
    ] = None,
    group: Annotated[
        list[str] | None, Option(metavar="G", help="Add its agents to a group. Repeatable.")
    ] = None,
    config: Annotated[
        str | None, Option(metavar="C", help="The board's config: a file, or a name such as star.")
    ] = None,
    home: HomeOption = None,
    undo: Annotated[bool, Option("--undo", help="Take callboard's entries out again.")] = False,
) -> None:
    """Add the server, its tools' approval and the wake-up hooks to a program's settings here."""
    from callboard.server.project.require_extra import require_extra

    require_extra("tomlkit")
    from callboard.server.hooks.setup import Setup

    files = Setup(program, Path.cwd())
    if undo:
        files.remove()
    else:
        if Path.cwd() == Path.home().resolve():
            raise BadArgument(
                "the settings in your home folder apply to every project: "
                "run this in the project's folder"
            )
        files.add(_options(alias, group or [], config, home))
    if not _save(files):
        print_line(f"Nothing to change: {program} is {'not' if undo else 'already'} set up here.")
    if not undo:
        print_line(_NEXT_STEPS[program].format("" if alias else "CALLBOARD_ALIAS=NAME "))


def _options(
    alias: str | None, groups: list[str], config: str | None, home: Path | None
) -> "Options":
    from callboard.core.config.board import load_config
    from callboard.server.hooks.setup import Options, launcher
    from callboard.server.project.config_source import config_name

    if config is not None:
        config = config_name(config)
        load_config(config)  # a mistake shows here, and not in a client's hidden output
    return Options(
        launcher=launcher(),
        alias=None if alias is None else session_alias_of(alias),
        groups=tuple(dict.fromkeys(group_of(name) for text in groups for name in text.split(","))),
        config=config,
        home=str(home.expanduser().resolve()) if home else None,
    )


def _save(files: "Setup") -> bool:
    changed = [file for file in files.files if file.changes()]
    for file in changed:
        file.save()
        name = file.path.relative_to(files.project)
        if file.path.exists():
            print_line(f"{'Changed' if file.existed else 'Created'} {name}")
        else:
            print_line(f"Deleted {name}")
            if file.path.parent != files.project:
                with suppress(OSError):  # it holds other files
                    file.path.parent.rmdir()
        for change in file.changes():
            print_line(f"  {change}")
    return bool(changed)
