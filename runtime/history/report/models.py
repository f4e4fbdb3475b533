"""Tokens and cost by model. With the two remainders, the rows add up to the totals."""

from collections import defaultdict
from collections.abc import Sequence

from callboard.actors.budgets import cost_of
from callboard.actors.plain_json import Json
from callboard.actors.usage import TOKEN_DETAILS, UsageRow, by_cost_descending, total_of

from .size_limits import SizeLimits
from .sources import Source

_LONGEST_NAME = 200


def cost_by_model(sources: Sequence[Source], limits: SizeLimits) -> Json:
    rows: defaultdict[str, UsageRow] = defaultdict(UsageRow)
    for source in sources:
        for name, row in source.usage.models.items():
            rows[name].add(row)
    names = sorted(rows, key=lambda name: (by_cost_descending([rows[name]]), name))
    listed, others = names[: limits.models], names[limits.models :]
    unnamed = total_of(source.usage.total for source in sources)
    unnamed.add(total_of(rows.values()), -1)
    return {
        "listed": [{"name": name[:_LONGEST_NAME]} | _charged(rows[name]) for name in listed],
        "others": {"count": len(others)} | _charged(total_of(rows[name] for name in others)),
        "unnamed": _charged(unnamed),
    }


def _charged(row: UsageRow) -> Json:
    details = {name: count for name in TOKEN_DETAILS if (count := getattr(row, name))}
    return {"tokens": row.tokens, "cost": cost_of(row.nanos), **details}
