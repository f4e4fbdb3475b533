"""What a reader makes of a stream's updates."""

from collections import defaultdict


def text_of(updates):
    texts = defaultdict(str)
    for update in updates:
        if update.kind == "reset":
            texts[update.alias] = ""
        elif update.kind == "text":
            texts[update.alias] += update.text
    return dict(texts)
