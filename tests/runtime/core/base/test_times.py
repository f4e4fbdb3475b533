import pytest
from recordings import START

from callboard import BadArgument
from callboard.core.base import times


@pytest.mark.parametrize(
    ("text", "offset"),
    [
        ("1767225600", 0),
        ("1767225600500", 0.5),
        ("2026-01-01", 0),
        ("2026-01-01 00:01", 60),
        ("2026-01-01T02:00:00+02:00", 0),
        ("now", 0),
        ("7d", -7 * 86_400),
        ("1h30m", -5400),
        ("1.5 h ago", -5400),
        (times.shown(START + 7), 7),
    ],
)
def test_a_time_is_an_epoch_a_date_or_an_age(monkeypatch, text, offset):
    monkeypatch.setattr(times.time, "time", lambda: START)
    assert times.parse_time("--since", text) == START + offset


@pytest.mark.parametrize("text", ["", "nan", "-5", "1M", "3y", "1/2/2026", "2026-13-01", "1e999"])
def test_any_other_time_is_refused_with_the_forms(text):
    with pytest.raises(BadArgument, match=r"--since: .*ISO 8601.*7d"):
        times.parse_time("--since", text)
