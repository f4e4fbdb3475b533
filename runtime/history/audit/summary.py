"""From finished auditors to one `Audit`."""

from collections.abc import Mapping, Sequence
from heapq import nlargest

from callboard.actors.budgets import cost_of
from callboard.actors.plain_json import Json

from .advice import summary_and_advice
from .auditor import BYTES_PER_TOKEN, PROMPT_TOKENS, Auditor
from .mail import Spent, Waste
from .result import Audit, Finding, Pair

_MOST_PAIRS = 10

Suggestions = Mapping[Auditor, Mapping[Waste, tuple[Json, str]]]  # each config, and its advice


def audit_of(auditors: Sequence[Auditor], suggestions: Suggestions | None = None) -> Audit:
    total = Spent()
    for auditor in auditors:
        total.add(_counted(auditor, auditor.total))
    spending = [auditor.total for auditor in auditors if auditor.total != Spent()]
    # Logs are compared in a measure that all of them have.
    measure = "tokens"
    if spending and all(spent.nanos for spent in spending):
        measure = "nanos"
    findings, pairs = [], []

    def share(spent: Spent) -> float:
        return float(getattr(spent, measure) / (getattr(total, measure) or 1))

    for auditor in auditors:
        log, name = str(auditor.history.path), auditor.history.name_of
        for waste, tally in auditor.totals.tallies.items():
            spent = _counted(auditor, tally.spent)
            summary, advice = summary_and_advice(tally, name)
            config, checked = (suggestions or {}).get(auditor, {}).get(waste, (None, ""))
            findings.append(
                Finding(
                    kind=waste.kind,
                    log=log,
                    aliases=tuple(tally.senders | tally.recipients),
                    messages=tuple(tally.ids),
                    count=tally.count,
                    example=tally.example,
                    turns=spent.turns,
                    tokens=spent.tokens,
                    cost=cost_of(spent.nanos),
                    estimated=_is_estimated(auditor),
                    share=share(spent),
                    summary=summary,
                    advice=f"{advice} {checked}".strip(),
                    config=config,
                )
            )
        for aliases, both in auditor.totals.pairs.items():
            spent = _counted(auditor, both)
            pairs.append(
                Pair(
                    log=log,
                    aliases=aliases,
                    names=tuple(map(name, aliases)),
                    turns=spent.turns,
                    tokens=spent.tokens,
                    cost=cost_of(spent.nanos),
                    share=share(spent),
                )
            )
    return Audit(
        findings=tuple(sorted(findings, key=lambda finding: (-finding.share, -finding.turns))),
        pairs=tuple(nlargest(_MOST_PAIRS, pairs, key=lambda pair: (pair.turns, pair.share))),
        turns=total.turns,
        tokens=total.tokens,
        cost=cost_of(total.nanos),
        estimated=any(map(_is_estimated, auditors)),
        share_of="cost" if measure == "nanos" else measure,
        notes=tuple(
            note for auditor in auditors for note in _notes(auditor, several=len(auditors) > 1)
        ),
    )


def _is_estimated(auditor: Auditor) -> bool:
    return bool(auditor.total.turns) and not auditor.total.tokens


def _counted(auditor: Auditor, spent: Spent) -> Spent:
    tokens = spent.estimate if _is_estimated(auditor) else spent.tokens
    return Spent(turns=spent.turns, tokens=tokens, nanos=spent.nanos)


def _notes(auditor: Auditor, *, several: bool) -> list[str]:
    history = auditor.history
    notes = [f"{history.path}: {note}" if several else note for note in history.notes]
    if _is_estimated(auditor):
        notes.append(
            f"{history.path} has no token counts, so they are estimated: {PROMPT_TOKENS:,} a turn, "
            f"and 1 for every {BYTES_PER_TOKEN} bytes that it reads."
        )
    if history.pruned:
        notes.append(f"{history.path} was pruned up to command {history.pruned}: that is left out.")
    return notes
