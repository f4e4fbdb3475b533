"""Who heard what, when one scenario is run under several configs."""

from collections.abc import Mapping

from attrs import frozen

from callboard.actors.messages import CALLBOARD

from .result import ScenarioResult


@frozen
class RecipientsByConfig:
    """One thing that was said. `heard` gives, for each run, how often each alias got it."""

    origin: str
    body: str
    heard: dict[str, dict[str, int]]

    @property
    def differs(self) -> bool:
        first, *others = self.heard.values()
        return any(other != first for other in others)


def who_heard_what(results: Mapping[str, ScenarioResult]) -> list[RecipientsByConfig]:
    """Ids differ from run to run, so mail is matched by author and body, and notices by reason."""
    rows: dict[tuple[str, str], RecipientsByConfig] = {}
    for name, result in results.items():
        order = {entry.id: index for index, entry in reversed(list(enumerate(result.entries)))}
        mail = [(alias, each) for alias, messages in result.heard.items() for each in messages]
        for alias, message in sorted(mail, key=lambda pair: order[pair[1].id]):
            is_notice = message.sender == CALLBOARD
            key = message.origin, f"notice: {message.data['reason']}" if is_notice else message.body
            if key not in rows:
                rows[key] = RecipientsByConfig(*key, {run: {} for run in results})
            heard = rows[key].heard[name]
            heard[alias] = heard.get(alias, 0) + 1
    return list(rows.values())
