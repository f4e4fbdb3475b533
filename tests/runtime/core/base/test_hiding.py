import json
from urllib.parse import quote

import pytest

from callboard.core.base.hiding import OutputTail, Secrets

KEY = 'sk-é"/ 0123456789'


@pytest.mark.parametrize("printed", [str, repr, json.dumps, quote, lambda key: repr(key.encode())])
def test_a_secret_is_hidden_however_it_was_escaped(printed):
    assert Secrets([("KEY", KEY)]).hide(printed(KEY)).strip("b'\"") == "$KEY"


def test_each_line_of_a_secret_is_hidden_by_itself():
    assert Secrets([("PEM", "first\nsecond\n")]).hide("> first\n> second.") == "> $PEM\n> $PEM."


def test_secrets_that_overlap_leave_no_part_of_each_other():
    secrets = Secrets([("A", "abcdef"), ("B", "defghi"), ("C", "bcde"), ("SHORT", "1")])
    assert secrets.hide("1 abcdefghi 1") == "1 $A$B 1"


@pytest.mark.parametrize("filler", ["x", "\N{GRINNING FACE}"])
def test_a_tail_has_no_part_of_a_secret_wherever_it_is_cut(filler):
    for after in range(0, 300, 7):
        tail = OutputTail(Secrets([("KEY", KEY)]), 30)
        for byte in (KEY * 20 + filler * after).encode():
            tail.add(bytes([byte]))
        assert tail.text().replace("$KEY", "") == filler * min(after, 30)
