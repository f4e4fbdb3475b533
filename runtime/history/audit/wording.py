"""A message's text, reduced to what two messages are compared by. It works in any script."""

import re
import unicodedata

# Scripts that put no spaces between words are compared character by character.
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")
_PUNCTUATION = ".,;:!?'\"`()[]{}*_~¡¿«»“”„\u2018\u2019—\u2013。、「」『』【】،؛؟।॥\ufe0f\u200b"
_RETRY_COUNT = re.compile(
    r"\b(?:attempt|retry|reminder) #?\d+(?: of \d+|/\d+)?|\((?:round|try) #?\d+\)"
)
_UNSPACED_FILLER = re.compile("请问|请|請|麻烦|再次|提醒|一下|もう一度|再度|至急")
_FILLER_TEXT = """- the please pls kindly just again reminder gentle friendly hi hey hello
    asap urgent really still can could would you bitte nochmal por favor svp пожалуйста снова ещё
    еще напоминаю proszę"""
_FILLER = frozenset(_FILLER_TEXT.split())
_QUESTION = re.compile(r"[?؟¿](?!\w+=)|[吗嗎呢]|ですか|ますか")


def words_of(text: str) -> list[str]:
    """Without case or outer punctuation, so that `-1.5`, `a.py` and `>=` keep their meaning."""
    if not text.isascii():
        text = _UNSPACED.sub(r" \1 ", unicodedata.normalize("NFKC", text).replace("\u2019", "'"))
    return [word for part in text.casefold().split() if (word := part.strip(_PUNCTUATION))]


def gist_of(text: str) -> list[str]:
    """Its words, less politeness and marks of a retry. If that is all it has, they stay."""
    plain = _RETRY_COUNT.sub(" ", text.casefold())
    words = words_of(plain if plain.isascii() else _UNSPACED_FILLER.sub("", plain))
    return [word for word in words if word not in _FILLER] or words_of(text)


def is_question(text: str) -> bool:
    return bool(_QUESTION.search(text if text.isascii() else unicodedata.normalize("NFKC", text)))


def is_specific(word: str) -> bool:
    """A number, a path, an identifier or a symbol: changing one changes the message."""
    return any(unicodedata.category(c)[0] not in "LM" and c != "'" for c in word)
