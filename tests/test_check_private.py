import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "scripts" / "check_private.py"
violations = runpy.run_path(str(SCRIPT))["violations"]


@pytest.mark.parametrize(
    ("file", "source", "refused"),
    [
        ("runtime/cluster/a.py", "with self._engine.lock: pass", True),
        ("runtime/tools/a.py", "engine.lock.acquire()", True),
        ("runtime/core/operations/a.py", "with engine.lock: pass", False),
        ("runtime/server/project/a.py", "with home.lock('start'): pass", False),
        ("runtime/core/operations/a.py", "engine.board._state.n", True),
        ("runtime/history/report/a.py", "self._state", False),
        ("actors/a.py", "board._state", False),
    ],
)
def test_the_lock_and_the_state_are_used_only_by_their_owners(file, source, refused):
    assert bool(list(violations(file, source.encode()))) == refused


@pytest.mark.parametrize(
    ("source", "refused"),
    [
        ("from callboard.tools.peer_inbox import _shown", True),
        ("from ..tools import _shown", True),
        ("from .remote.state import _shown", True),
        ("from .peer_inbox import _shown", False),
        ("from callboard.tools.peer_inbox import shown as _shown", False),
        ("from os import _exit", False),
    ],
)
def test_a_private_name_is_imported_only_inside_its_package(source, refused):
    assert bool(list(violations("runtime/adapters/a.py", source.encode()))) == refused
