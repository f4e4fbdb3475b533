"""A change of state is logged as an edit that gives the new text, and holds about what is new."""

import json
import random

import pytest

from callboard import Runtime, replay
from callboard.actors.session.edits import edit_between, edited

PROMPT = "You are a careful assistant. " * 100
TURN = 600  # characters of a turn's own text, at most
WORDS = ["the", "order", "of", "refund", "parcel", "is", "late", "ærlig", "注文", "😀", '"', "\n"]
TEXTS = {
    "noise": lambda rng: rng.randbytes(TURN // 2).hex(),
    "prose": lambda rng: " ".join(rng.choices(WORDS, k=TURN // 8)),
    "short": lambda rng: f"turn {rng.randrange(10**6)}",
    "padded": lambda rng: f"{rng.randrange(10**6):x<{TURN}}",
    "identical": lambda rng: "yes, go on. " * 40,
    "two kinds": lambda rng: rng.choice(["yes, go on. ", "no, stop it. "]) * 40,
}
SHAPES = {
    "counter before": lambda n, turns: {"n": n, "turns": turns},
    "time after": lambda n, turns: {"turns": turns, "at": n * 1.37},
    "both sides": lambda n, turns: {"n": n, "turns": turns, "at": n * 1.37},
    "window": lambda n, turns: turns[-20:],
    "window with a prompt": lambda n, turns: {"n": n, "turns": [PROMPT, *turns[-20:]], "at": n},
    "newest first": lambda n, turns: {"n": n, "turns": turns[::-1][:50]},
    "two lists": lambda n, turns: {"asked": turns, "n": n, "said": [[t] for t in turns]},
    "edit in the middle": lambda n, turns: [n, *turns[: n // 2], n, *turns[n // 2 :], n],
    "rotated": lambda n, turns: turns[n * 7 % len(turns) :] + turns[: n * 7 % len(turns)],
}


def logged(old, new):
    """The characters that the edit takes, once it is known to be right."""
    change = edit_between("key", old, new, None)
    assert edited(old, change) == new
    return len(change.text) + len(json.dumps(change.copies))


def as_text(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_turn_logs_about_what_is_new(shape, text):
    rng = random.Random(1)
    turns = [{"role": "user", "content": TEXTS[text](rng), "metadata": None} for _ in range(300)]
    for n in (*range(25, 35), *range(290, 300)):
        old, new = (as_text(SHAPES[shape](each, turns[:each])) for each in (n, n + 1))
        new_turns = 2 if shape == "two lists" else 1
        assert logged(old, new) < new_turns * len(as_text(turns[n])) + 500


def test_a_small_change_to_each_of_many_records_logs_only_those_changes():
    rng = random.Random(2)
    notes = [rng.randbytes(500).hex() for _ in range(1000)]
    old, new = (as_text([{"seen": rng.random(), "note": n} for n in notes]) for _ in range(2))
    assert logged(old, new) < 60 * len(notes)


@pytest.mark.parametrize("seed", range(4))
def test_any_edit_gives_the_new_text(seed):
    rng = random.Random(seed)

    def fresh():
        letters = rng.choice(["a", "ab", "abcdefgh", "aé注😀"])
        return "".join(rng.choices(letters, k=rng.choice([0, 1, 23, 24, 40, 41, 65, 700])))

    old = ""
    for _ in range(300):
        cuts = (sorted(rng.choices(range(len(old) + 1), k=2)) for _ in range(rng.randrange(6)))
        new = "".join(fresh() + old[start:end] for start, end in cuts)[:20_000] + fresh()
        assert logged(old, new) <= len(new) + 2
        old = new


@pytest.mark.parametrize("letters", [b"0123456789abcdef", b"01"])
def test_the_search_of_a_huge_value_with_nothing_in_common_is_bounded(letters):
    searched = []

    class Counted(str):
        def __getitem__(self, part):
            return Counted(super().__getitem__(part))

        def find(self, text, start, end):
            found = super().find(text, start, end)
            searched.append((end if found < 0 else found) - start)
            return found

    rng, table = random.Random(3), letters * (256 // len(letters))
    old, new = (rng.randbytes(16_000_000).translate(table).decode() for _ in range(2))
    assert edited(old, edit_between("key", Counted(old), new, None)) == new
    assert 0 < sum(searched) <= 12 * len(old)


def test_edits_with_copies_are_read_back_from_the_log(new_log):
    def chat(session, message):
        kept = session.state.get("chat", {"n": 0, "turns": []})
        session.state["chat"] = {"n": kept["n"] + 1, "turns": [*kept["turns"][-2:], message.body]}

    rng, log = random.Random(4), new_log()
    turns = [TEXTS["prose"](rng) for _ in range(6)]
    with Runtime(log=log, durability="process") as board:
        board.join("chat", on_message=chat)
        for turn in turns:
            board.operator.send("chat", turn)
    with Runtime(log=log) as board:
        assert board.join("chat").state["chat"] == {"n": 6, "turns": turns[-3:]}
    assert replay(log).differences == []
