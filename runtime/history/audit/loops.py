"""The same messages going round a cycle of senders."""

from .mail import Mail, Waste

_LONGEST_CYCLE = 16


def judge(mail: Mail) -> None:
    """It is a loop once a third round begins. Every round but the first is then waste."""
    prompt, earlier = mail.prompt, mail.earlier
    if prompt is None or earlier is None:
        return
    if _in_loop(earlier) and _in_loop(prompt):
        mail.looped, mail.waste = prompt.looped + 1, earlier.waste
        return
    cycle = _cycle(mail)
    if len({each.sender for each in cycle}) < 2:
        return
    mail.looped = prompt.looped + 1
    if mail.looped <= len(cycle):
        return
    waste = Waste("loop", "loop", tuple(sorted({each.key for each in cycle})))
    step: Mail | None = mail
    while step and step.looped and not _in_loop(step):
        step.waste, step = waste, step.prompt


def _in_loop(mail: Mail) -> bool:
    return mail.waste is not None and mail.waste.kind == "loop"


def _cycle(mail: Mail) -> list[Mail]:
    """The messages that led to this one since it was last said, or none."""
    cycle, step = [mail], mail.prompt
    while step and len(cycle) <= _LONGEST_CYCLE:
        if step.key == mail.key:
            return cycle
        cycle.append(step)
        step = step.prompt
    return []
