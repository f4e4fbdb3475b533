"""YAML that is easy to read, and gives back any text as it was."""

import json
import re
from typing import Any

import yaml

from callboard.core.base.terminal import safe

_PLAIN = re.compile(r"\^?[^\W\d_][\w ,.?!'/-]*")
_SHORT_LINE = 70


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    style = None if _PLAIN.fullmatch(text) else "'" if text.isprintable() else '"'
    if "\n" in text.strip() and text.replace("\n", "").isprintable() and text[-2:] != "\n\n":
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _is_short(value: Any) -> bool:
    return len(json.dumps(value, ensure_ascii=False)) <= _SHORT_LINE


def _mapping(dumper: _Dumper, mapping: dict[str, Any]) -> yaml.Node:
    is_flat = not any(isinstance(each, dict | list) for each in mapping.values())
    flow = is_flat and len(mapping) > 1 and _is_short(mapping)
    return dumper.represent_mapping("tag:yaml.org,2002:map", mapping, flow)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    flow = not any(isinstance(each, dict | list) for each in items) and _is_short(items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(dict, _mapping)
_Dumper.add_representer(list, _list)


def yaml_text(value: Any, comments: list[str]) -> str:
    plain = json.loads(json.dumps(value))  # no tuples or enums
    body = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    printable = ("".join(c if c.isprintable() else "?" for c in safe(line)) for line in comments)
    return "".join(f"# {line}\n" for line in printable) + body
