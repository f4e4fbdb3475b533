"""From finished auditors to one `Audit`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from heapq import nlargest

from callboard.actors.budgets import cost_of, nanos
from callboard.actors.plain_json import Json

from .advice import about_calls, summary_and_advice
from .auditor import Auditor
from .carried import MOST_CARRIED
from .mail import BYTES_PER_TOKEN, PROMPT_TOKENS, Kind, Spent, Waste
from .result import Audit, CarriedResult, Finding, KindTotal, Pair

_MOST_PAIRS = 10
_FEWEST_FREE_REPEATS = 3  # for a finding of tool calls that were all made beside useful ones

Figures = Callable[[Spent], Json]  # its `log`, `tokens`, `cost` and `share`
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

    def figures(auditor: Auditor, spent: Spent) -> Json:
        spent = _counted(auditor, spent)
        return {
            "log": str(auditor.history.path),
            "tokens": spent.tokens,
            "cost": cost_of(spent.nanos),
            "share": float(getattr(spent, measure) / (getattr(total, measure) or 1)),
        }

    findings: list[Finding] = []
    carried: list[CarriedResult] = []
    pairs: list[Pair] = []
    for auditor in auditors:
        own = partial(figures, auditor)
        findings += _of_messages(auditor, own, (suggestions or {}).get(auditor, {}))
        findings += _of_calls(auditor, own)
        carried += _carried(auditor, own)
        pairs += _pairs(auditor, own)
    findings.sort(key=lambda finding: (-finding.share, -finding.turns, -finding.count))
    return Audit(
        kinds=_kinds(findings),
        findings=tuple(findings),
        carried=tuple(nlargest(MOST_CARRIED, carried, key=lambda each: (each.share, each.tokens))),
        pairs=tuple(nlargest(_MOST_PAIRS, pairs, key=lambda pair: (pair.turns, pair.share))),
        turns=total.turns,
        tool_calls=sum(auditor.calls.tool_calls for auditor in auditors),
        tokens=total.tokens,
        cost=cost_of(total.nanos),
        estimated=any(map(_is_estimated, auditors)),
        share_of="cost" if measure == "nanos" else measure,
        notes=tuple(
            note for auditor in auditors for note in _notes(auditor, several=len(auditors) > 1)
        ),
    )


def _of_messages(
    auditor: Auditor, figures: Figures, suggested: Mapping[Waste, tuple[Json, str]]
) -> Iterator[Finding]:
    for waste, tally in auditor.totals.tallies.items():
        summary, advice = summary_and_advice(tally, auditor.history.name_of)
        config, checked = suggested.get(waste, (None, ""))
        yield Finding(
            kind=waste.kind,
            aliases=tuple(tally.senders | tally.recipients),
            messages=tuple(tally.ids),
            count=tally.count,
            example=tally.example,
            turns=tally.spent.turns,
            estimated=_is_estimated(auditor),
            summary=summary,
            advice=f"{advice} {checked}".strip(),
            config=config,
            **figures(tally.spent),
        )


def _of_calls(auditor: Auditor, figures: Figures) -> Iterator[Finding]:
    for waste, tally in auditor.totals.call_tallies.items():
        if not tally.model_calls and tally.count < _FEWEST_FREE_REPEATS:
            continue
        summary, advice = about_calls(tally, auditor.history.name_of)
        yield Finding(
            kind=waste.kind,
            aliases=tuple(tally.aliases),
            messages=tuple(tally.ids),
            count=tally.count,
            example=tally.example,
            turns=0,
            model_calls=tally.model_calls,
            estimated=_is_estimated(auditor),
            summary=summary,
            advice=advice,
            **figures(tally.spent),
        )


def _carried(auditor: Auditor, figures: Figures) -> Iterator[CarriedResult]:
    for result in auditor.calls.carried:
        yield CarriedResult(
            alias=result.alias,
            name=auditor.history.name_of(result.alias),
            tool=result.tool,
            example=result.example,
            size=result.size,
            model_calls=result.calls,
            **figures(Spent(tokens=result.size * result.calls, nanos=round(result.nanos))),
        )


def _pairs(auditor: Auditor, figures: Figures) -> Iterator[Pair]:
    for aliases, spent in auditor.totals.pairs.items():
        names = tuple(map(auditor.history.name_of, aliases))
        yield Pair(aliases=aliases, names=names, turns=spent.turns, **figures(spent))


def _kinds(findings: Sequence[Finding]) -> tuple[KindTotal, ...]:
    by_kind: dict[Kind, list[Finding]] = {}
    for finding in findings:
        by_kind.setdefault(finding.kind, []).append(finding)
    totals = (
        KindTotal(
            kind=kind,
            findings=len(found),
            count=sum(each.count for each in found),
            tokens=sum(each.tokens for each in found),
            cost=cost_of(sum(nanos(each.cost) for each in found)),
            share=sum(each.share for each in found),
        )
        for kind, found in by_kind.items()
    )
    return tuple(sorted(totals, key=lambda total: -total.share))


def _is_estimated(auditor: Auditor) -> bool:
    return bool(auditor.total.estimate) and not auditor.total.tokens


def _counted(auditor: Auditor, spent: Spent) -> Spent:
    tokens = spent.estimate if _is_estimated(auditor) else spent.tokens
    return Spent(turns=spent.turns, tokens=tokens, nanos=spent.nanos)


def _notes(auditor: Auditor, *, several: bool) -> list[str]:
    history = auditor.history
    notes = [f"{history.path}: {note}" if several else note for note in history.notes]
    if _is_estimated(auditor):
        notes.append(
            f"{history.path} has no token counts, so they are estimated: {PROMPT_TOKENS:,} for a "
            f"turn or a tool call, and 1 for every {BYTES_PER_TOKEN} bytes of mail that is read."
        )
    if history.pruned:
        notes.append(f"{history.path} was pruned up to command {history.pruned}: that is left out.")
    return notes
