"""Every command on other systems' files, from the folder that CALLBOARD_TEST_TRANSCRIPTS names."""

import json
import os
from pathlib import Path

import pytest
from recordings import cli

FOLDER = os.environ.get("CALLBOARD_TEST_TRANSCRIPTS", "")
EXPECTED = json.loads(Path(FOLDER, "expected.json").read_bytes()) if FOLDER else {}
# In these the folder's counts of messages are of something other than sends.
OWN_COUNTS = ("claude-code-session", "codex-rollout", "otel")

pytestmark = pytest.mark.skipif(not FOLDER, reason="CALLBOARD_TEST_TRANSCRIPTS is not set")


@pytest.mark.parametrize("name", EXPECTED)
def test_every_command_gives_the_expected_tokens_and_sends(name, tmp_path):
    path, expected = Path(FOLDER, name), EXPECTED[name]
    tokens = (expected["input_tokens"] or 0) + (expected["output_tokens"] or 0)
    usage = cli("usage", path, "--json").json
    sends = usage["sends"] if name.startswith(OWN_COUNTS) else expected["messages"]
    assert sends > 0
    assert (usage["tokens"], usage["sends"], usage["refusals"]) == (tokens or None, sends, {})

    lines = cli("log", path, "--json").objects
    assert sum(line.get("tokens", 0) for line in lines) == tokens
    assert sum(line["kind"] == "send" for line in lines) == sends

    replay = cli("replay", path, "--json").json
    report = cli("report", path, "-o", tmp_path / "report.html", "--json").json
    for measure in ("sends", "turns", *["tokens"] * bool(tokens)):
        assert replay[measure]["recorded"] == report[measure] == usage[measure]

    audit = cli("audit", path, "--json").json
    assert audit["turns"] == usage["turns"]
    assert not tokens or audit["tokens"] == tokens
