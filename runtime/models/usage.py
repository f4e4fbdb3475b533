"""The one reader of usage objects, in the shapes of the providers, frameworks and agent programs.

They differ in names, and in whether cached and reasoning tokens are counted within the input and
output or beside them. Where there is a total, it settles that. Otherwise the names do.
"""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from attrs import evolve

from callboard.actors.model_call import COUNTS, ModelCall

# Each name is in lower case, with no underscores. Those of nested details are read as the rest.
_INPUT = ("prompttokens", "inputtokens", "prompttokencount", "input", "prompt")
_OUTPUT = ("completiontokens", "outputtokens", "candidatestokencount", "output", "completion")
_TOTAL = ("totaltokens", "totaltokencount", "total", "tokens")
_READ_BESIDE = ("cachereadinputtokens", "cachedreadtokens")
_WRITE_BESIDE = ("cachecreationinputtokens", "cachedwritetokens")
_READ = (
    *(*_READ_BESIDE, "cachedtokens", "cachedinputtokens", "cachereadtokens", "cacheread"),
    *("flexcacheread", "prioritycacheread", "cachedcontenttokencount", "promptcachehittokens"),
)
_WRITE = (
    *(*_WRITE_BESIDE, "cachewriteinputtokens", "cachewritetokens", "cachecreation"),
    *("flexcachecreation", "prioritycachecreation"),
)
_WRITE_5M = ("ephemeral5minputtokens",)
_WRITE_1H = ("ephemeral1hinputtokens", "cachewrite1htokens", "cachecreationephemeral1hinputtokens")
_THOUGHTS = ("thoughtstokencount",)  # always beside the output
_REASONING = (*_THOUGHTS, "reasoningtokens", "thoughttokens", "reasoningoutputtokens", "reasoning")
_DETAILS = {
    *("prompttokensdetails", "inputtokensdetails", "inputtokendetails", "cachecreation"),
    *("completiontokensdetails", "outputtokensdetails", "outputtokendetails", "details"),
    *("candidatestokensdetails", "cachetokensdetails", "cachedetails", "servertooluse"),
}
# Details that take their meaning from the count that they are the details of.
_RENAMED = {
    (details, name): meaning
    for sides, names, meaning in (
        (("prompt", "input"), ("audiotokens", "audio"), "inputaudiotokens"),
        (("cache",), ("audiotokens",), "cacheaudioreadtokens"),
        (("completion", "output", "candidates"), ("audiotokens", "audio"), "outputaudiotokens"),
        (("completion", "output", "candidates"), ("imagetokens",), "outputimagetokens"),
    )
    for side in sides
    for details in (f"{side}tokensdetails", f"{side}tokendetails")
    for name in names
} | {("cachedetails", "1htokens"): "cachewrite1htokens"}
_APART = {
    "inputaudiotokens": "input_audio_tokens",
    "cacheaudioreadtokens": "cache_audio_read_tokens",
    "outputaudiotokens": "output_audio_tokens",
    "outputimagetokens": "output_image_tokens",
    "websearches": "web_searches",
    "websearchrequests": "web_searches",
    "storagesearches": "storage_searches",
    "uncounted": "uncounted",
}
_STANDARD_TIERS = ("standard", "default", "auto", "on_demand")
_LARGEST = 10**15

COUNT_NAMES = frozenset((*_INPUT, *_OUTPUT, *_TOTAL, *_READ, *_WRITE, *_WRITE_5M, *_WRITE_1H))


def read_usage(
    usage: object,
    *,
    provider: str | None = None,
    model: str | None = None,
    tier: str | None = None,
) -> ModelCall:
    """`usage` is JSON. What is missing or is no count is 0. `tier` is the response's, if any."""
    fields = _flattened(usage) if isinstance(usage, Mapping) else {}

    def count(names: tuple[str, ...]) -> int:
        for name in names:
            if name in fields and (found := count_of(fields[name])):
                return found
        return 0

    input, output, total, read = count(_INPUT), count(_OUTPUT), count(_TOTAL), count(_READ)
    input += count(("tooluseprompttokencount",))
    write_1h = count(_WRITE_1H)
    write = max(count(_WRITE), count(_WRITE_5M) + write_1h)
    if total:
        is_beside = total >= input + output + read + write
    else:
        is_beside = "prompttokens" not in fields and count((*_READ_BESIDE, *_WRITE_BESIDE)) > 0
        is_beside = is_beside and "cachereadtokens" not in fields
    if not is_beside and input >= read + write:  # a smaller input cannot include them
        input -= read + write
    rest = max(total - input - read - write - output, 0)
    # Where just one side is left out, it is what the total leaves.
    if rest and output and fields.keys().isdisjoint(_INPUT):
        input, rest = rest, 0
    elif rest and input and fields.keys().isdisjoint(_OUTPUT):
        output, rest = rest, 0
    reasoning = min(rest, count(_REASONING)) if total else count(_THOUGHTS)
    return ModelCall(
        provider=provider,
        model=model,
        tier=_tier_of(fields, tier),
        input=input,
        cache_read=read,
        cache_write=write - write_1h,
        cache_write_1h=write_1h,
        output=output + reasoning,
        unsplit=max(rest - reasoning, 0),
        **{_APART[name]: count_of(fields[name]) for name in _APART if name in fields},
    )


def hosted_tools_in(output: object) -> dict[str, int]:
    """Counts to add to a usage object, from the `output` of OpenAI's Responses API."""
    counts = Counter[str]()
    for item in output if isinstance(output, list) else ():
        match item:
            case {"type": "web_search_call", "action": {"type": "search"}}:
                counts["web_searches"] += 1  # opening a page is free
            case {"type": "file_search_call"}:
                counts["storage_searches"] += 1
            case {"type": "code_interpreter_call" | "image_generation_call"}:
                counts["uncounted"] = 1  # the response does not say what these are billed for
    return dict(counts)


def remainder(total: ModelCall, *parts: ModelCall) -> ModelCall:
    """What a running total has beyond these parts of it."""
    left: dict[str, Any] = {
        kind: max(getattr(total, kind) - sum(getattr(part, kind) for part in parts), 0)
        for kind in COUNTS
    }
    return evolve(total, **left)


def count_of(value: object) -> int:
    """A file that went through another tool may have 12 as 12.0, or as text."""
    if type(value) is int:
        return value if 0 < value < _LARGEST else 0
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return 0
    try:
        return int(number) if 0 < (number := float(value)) < _LARGEST else 0
    except (ValueError, OverflowError):
        return 0


@lru_cache(maxsize=1024)
def plain_name(name: object) -> str:
    return str(name).replace("_", "").lower()


def _flattened(usage: Mapping[Any, Any]) -> dict[str, Any]:
    outer = {plain_name(name): value for name, value in usage.items() if value is not None}
    inner: dict[str, Any] = {}
    for name in _DETAILS.intersection(outer):
        if isinstance(outer[name], list):
            outer[name] = _summed(outer[name])
        if isinstance(outer[name], Mapping):
            for key, value in outer.pop(name).items():
                if value:
                    inner[_RENAMED.get((name, plain := plain_name(key)), plain)] = value
    return inner | outer


def _summed(details: list[Any]) -> Counter[Any]:
    """Gemini has one for each modality, Bedrock each length of cache, and others each request."""
    counts = Counter[Any]()
    for each in details:
        if not isinstance(each, Mapping):
            continue
        if kind := each.get("modality") or each.get("ttl"):
            counts[f"{kind}_tokens"] += sum(map(count_of, each.values()))
        else:
            counts.update({name: count_of(value) for name, value in each.items()})
    return counts


def _tier_of(fields: Mapping[str, Any], given: str | None) -> str | None:
    for name in (fields.get("speed"), given, fields.get("servicetier")):
        if isinstance(name, str) and name and name.lower() not in _STANDARD_TIERS:
            return name.lower()
    # LangChain names the tier only in the keys of its counts.
    for name in ("flex", "priority"):
        if name in fields or f"{name}cacheread" in fields:
            return name
    return None
