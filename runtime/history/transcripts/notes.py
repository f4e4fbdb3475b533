"""What was inferred or skipped in reading a transcript, as sentences."""

from collections.abc import Iterator

from callboard.actors.names import listed

from ..describe import counted
from .survey import Survey
from .team import Team


def notes_of(survey: Survey, team: Team) -> Iterator[str]:
    if inferred := list(_inferred(survey, team)):
        yield f"Inferred: {'; '.join(inferred)}."
    if survey.unpriced:
        reasons = listed(f"{why} ({count:,})" for why, count in survey.unpriced.most_common())
        calls = counted(survey.unpriced.total(), "model call")
        yield f"The cost leaves out {calls}: {reasons}."
    if skipped := +survey.skipped:
        yield f"Skipped: {listed(f'{what} ({count:,})' for what, count in skipped.most_common())}."
    if names := survey.aliases.hard_to_guess():
        pairs = listed(f"{name} is {alias}" for alias, name in names.items())
        yield f"In a config and in JSON, {pairs}."


def _inferred(survey: Survey, team: Team) -> Iterator[str]:
    used = {route.to for routes in team.routes.values() for route in routes}
    if count := len(survey.next_speakers):
        how = f"#{team.name} hears each, and the next speaker takes a turn"
        if f"#{team.name}" not in used:
            how = "the operator, since nobody else speaks"
        yield f"the recipients of {counted(count, 'message')} ({how})"
    if groups := [f"#{name}" for name in team.inferred if f"#{name}" in used]:
        written = (survey.aliases.written.get(group, group) for group in groups)
        yield f"the members of {listed(written)} (every speaker)"
    if (survey.calls or not survey.is_plain) and survey.replies < len(survey.last_reply) - 1:
        whose = "the causes of model calls" if survey.is_plain else "causes"
        yield f"{whose} (the speaker's latest mail)"
    if survey.priced:
        yield f"the prices of {counted(survey.priced, 'model call')} (today's, from genai-prices)"
    yield from survey.inferred
