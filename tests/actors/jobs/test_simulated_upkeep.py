"""A short run of the simulation with archiving, pruning and forgetting, and faults to catch."""

from collections import Counter
from functools import partial

import pytest
from attrs import evolve
from simulation import put_on_trial, simulate
from simulation.faults import is_caught, quiet  # noqa: F401

from callboard.actors.archive import moves, needs
from callboard.actors.archive.rows import Kind
from callboard.actors.erasure import Eraser
from callboard.actors.router.keys import KeptReplies
from callboard.core.log import erasing, pruning
from callboard.core.operations.upkeep import Upkeep
from callboard.history.replay.exact import ExactReplay


def test_jobs_keep_their_rules_while_the_board_archives_prunes_and_forgets():
    paths = {
        *(f"{kind} commands" for kind in ("archive", "recall", "forget")),
        *("prunes", "crashes in a prune or an erasure", "seeds with two nodes"),
        *("keys repeated", "keys refused as forgotten", "late replies"),
    }
    counts = Counter()
    for seed in range(100):
        counts += simulate(seed, upkeep=True) + put_on_trial(seed, upkeep=True)
        if paths <= counts.keys():
            break
    assert not paths - counts.keys()


def test_a_notice_that_a_crash_took_from_a_turn_releases_no_placeholder():
    counts = put_on_trial(9026, upkeep=True)  # which raises at a wrong answer
    assert counts["jobs after the storm: interrupted"]


def is_never_recalled(kind):
    def fault(patch):
        every = needs._needs
        patch.setattr(needs, "_needs", lambda *args: (n for n in every(*args) if n[0] != kind))

    return fault


def an_erasure_skips(part):
    return lambda patch: patch.setattr(erasing._Erasure, part, lambda _: ())


def a_recalled_memory_has_no_texts(patch):
    patch.setattr(moves, "supply", lambda *_: None)


def an_erasure_takes_all_mail(patch):
    patch.setattr(erasing._Erasure, "_may_be_in", lambda *_: True)
    record = Eraser.record

    def erased(eraser, each):
        with pytest.MonkeyPatch.context() as meanwhile:
            meanwhile.setattr(Eraser, "owns_letter", lambda *_: True)
            return record(eraser, each)

    patch.setattr(Eraser, "record", erased)


def a_restart_drops_an_erasure(patch):
    plan = Upkeep.plan

    def only_on_a_forget(upkeep, *args):
        if upkeep._engine.board._state.router.record in upkeep._engine.view.erasing():
            plan(upkeep, *args)

    patch.setattr(Upkeep, "plan", only_on_a_forget)


def a_prune_keeps_no_answers(patch):
    patch.setattr(pruning, "_keep_replies", lambda *_: ())


def an_archived_job_loses_its_cost(patch):
    take = moves._take_job
    patch.setattr(moves, "_take_job", lambda *args: evolve(take(*args), usage=None))


def a_forgotten_answer_keeps_its_place(patch):
    forget = Eraser.forget

    def keeping(eraser, state):
        with pytest.MonkeyPatch.context() as meanwhile:
            meanwhile.setattr(KeptReplies, "drop", lambda *_: None)
            forget(eraser, state)

    patch.setattr(Eraser, "forget", keeping)


def replay_decides_what_was_erased(patch):
    feed = ExactReplay.feed
    patch.setattr(ExactReplay, "feed", lambda run, record: feed(run, evolve(record, erased=False)))


@pytest.mark.parametrize(
    ("fault", "complaint", "seed"),
    [
        (is_never_recalled(Kind.JOB), "archiving changed the decision", 33),
        (is_never_recalled(Kind.KEY), "the key of .* was used twice", 33),
        (a_recalled_memory_has_no_texts, "the memory of", 7),
        (an_erasure_skips("records"), "is still in the table records", 21),
        (an_erasure_skips("archive"), "is still in the table archive", 33),
        (an_erasure_skips("base"), "is still in the .* snapshot", 21),
        (an_erasure_takes_all_mail, "another's text was erased", 33),
        (a_restart_drops_an_erasure, "never finished", 2),
        (a_prune_keeps_no_answers, "the answer of .* is lost", 21),
        (an_archived_job_loses_its_cost, "the cost of", 21),
        (a_forgotten_answer_keeps_its_place, "opens to another state", 6),
        (replay_decides_what_was_erased, "replay differs", 31),
    ],
)
def test_the_simulation_catches_a_fault_of_upkeep(monkeypatch, fault, complaint, seed):
    fault(monkeypatch)
    assert is_caught(partial(simulate, upkeep=True), complaint, seed)
