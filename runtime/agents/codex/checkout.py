"""What Codex takes from a project's own `.codex` folder.

A worktree inherits the trust that the user gave the checkout, and so Codex would run hooks and MCP
servers that an agent has written. Wherever an agent edits unasked, the folder is untrusted.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from callboard.server.project.worktrees import worktree_of

from ..allow import changes_files
from ..driver import Settings
from .home import rule_files
from .server import AppServer

_GUIDES = ("AGENTS.override.md", "AGENTS.md")
_MOST_GUIDE_BYTES = 32 * 1024


async def trusted_layers(server: AppServer, settings: Settings) -> dict[Path, dict[str, Any]]:
    """The settings of each `.codex` in the user's checkout that Codex trusts, outermost first."""
    folder = settings.cwd
    if settings.confinement.worktree:
        if not (linked := worktree_of(folder)):
            return {}
        folder = linked.main / folder.relative_to(linked.root)
    read = await server.request("config/read", cwd=str(folder), includeLayers=True)
    return {
        Path(layer["name"]["dotCodexFolder"]): layer["config"]
        for layer in reversed(read["layers"])
        if layer["name"]["type"] == "project" and not layer.get("disabledReason")
    }


def may_load(settings: Settings, layers: dict[Path, dict[str, Any]]) -> bool:
    edits_unasked = settings.confinement.worktree or changes_files(settings.allow)
    return bool(layers) and not edits_unasked and not any(map(rule_files, layers))


def distrust(settings: Settings) -> dict[str, Any]:
    """For this thread only. It also keeps Codex from recording the folder as trusted."""
    folders = (settings.cwd, *settings.cwd.parents)
    return {str(folder): {"trust_level": "untrusted"} for folder in folders}


def checkouts_servers(settings: Settings, layers: dict[Path, dict[str, Any]]) -> dict[str, Any]:
    """Its MCP servers, run in the checkout. None is a program there that this agent can change."""
    is_editable = not settings.confinement.worktree and changes_files(settings.allow)
    servers = {}
    for folder, config in layers.items():
        for name, server in (config.get("mcp_servers") or {}).items():
            if "command" in server and not is_editable:
                servers[name] = server | {"cwd": str(folder.parent / server.get("cwd", "."))}
            elif "url" in server and "http_headers_helper" not in server:
                servers[name] = server
    return servers


def project_guides(settings: Settings, config: dict[str, Any]) -> str:
    """Its AGENTS.md files, which Codex does not read in an untrusted folder."""
    folders = [settings.cwd.resolve(), *settings.cwd.resolve().parents]
    top = next((folder for folder in folders if (folder / ".git").exists()), folders[0])
    names = (*_GUIDES, *(config.get("project_doc_fallback_filenames") or ()))
    room, guides = config.get("project_doc_max_bytes", _MOST_GUIDE_BYTES), []
    for folder in folders[folders.index(top) :: -1]:
        file = next((folder / name for name in names if (folder / name).is_file()), None)
        if file and room > 0 and _may_read(file.resolve(), top, settings):
            with suppress(OSError), file.open("rb") as opened:
                text = opened.read(room)
                room -= len(text)
                guides.append(f"The project's {file} says:\n{text.decode(errors='replace')}")
    return "\n\n".join(guides)


def _may_read(path: Path, top: Path, settings: Settings) -> bool:
    """callboard reads it outside the sandbox, and an agent may have made it a link."""
    is_hidden = any(map(path.is_relative_to, settings.confinement.hidden))
    return path.is_relative_to(top) and not is_hidden
