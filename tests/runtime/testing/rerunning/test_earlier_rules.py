"""`rerun` of logs in which format 2's rules decided otherwise than today's would."""

import json

import pytest
from changed_rules import CASES, SAMPLES, outcome_of

EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


@pytest.mark.parametrize(("name", "code"), [(n, c) for n in CASES for c in CASES[n].codes])
def test_rerun_gives_what_the_release_that_wrote_the_log_gave(name, code):
    assert outcome_of(name, changed=code == "changed") == EXPECTED[f"{name} {code}"]
