import re

import pytest

from callboard.cli import COMMANDS, main
from callboard.core.operations.table import TABLE


def test_the_help_lists_each_command_once_under_one_of_five_headings(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    _, *sections = capsys.readouterr().out.partition("Options:")[2].split("\n\n")
    listed = {text.partition(":")[0]: re.findall(r"^  (\S+)", text, re.M) for text in sections}
    commands = {*COMMANDS, *(name for name, row in TABLE.items() if row.help)}

    assert len(listed) == 5
    assert sorted(name for names in listed.values() for name in names) == sorted(commands)
    assert {"start", "jobs", "cancel"} <= set(listed["Operate a running board"])
