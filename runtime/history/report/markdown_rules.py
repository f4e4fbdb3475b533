"""Where the page departs from CommonMark, which misreads unfenced code, Chinese and Japanese."""

import re
from unicodedata import east_asian_width

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_FENCE = re.compile(r" {0,3}(?:```|~~~)")
_MARKED_LINE = r"(?:[-*+>]|\d+[.)])\s|\|"  # of a list, a quotation or a table
_INDENTED = re.compile(rf"(?: {{4}}| {{0,3}}\t)| {{2,3}}(?! |{_MARKED_LINE})")
_CODE_LINE = re.compile(
    rf"""^(?!\ *(?:{_MARKED_LINE}))(?:
        (?:(?:async|def|class|if|elif|else|for|while|try|except|with)\b.*|[a-z_][\w.-]*):\n[ \t]
      | \#!/ | \#(?:include|define)\b | @@\ -\d | /\* | >>>\ | Traceback\ \(most
      | import\ [\w.]+(?:\ as\ \w+)?$ | from\ [\w.]+\ import\b
      | (?:SELECT|INSERT\ INTO|CREATE\ TABLE|DELETE\ FROM)\s
      | (?:(?:const|let|var|export)\ )?[a-z_][\w.]*\ ?=\ ?\S
      | .*(?:\{{|\);)$
    )""",
    re.MULTILINE | re.VERBOSE,
)


class _Parser(MarkdownIt):
    def normalizeLink(self, url: str) -> str:
        return url  # the page shows it, and decides whether it is a link


def new_parser() -> MarkdownIt:
    parser = _Parser("commonmark", {"html": False}).enable(["table", "strikethrough"])
    parser.block.ruler.before("table", "unfenced", _unfenced_code)
    parser.inline.ruler.at("emphasis", _stars)
    parser.inline.ruler.at("link", _link)
    # Definitions are never shown, entities can spell anything, and `---` under a line is most
    # often a rule or the head of a diff. Paths and patterns need their backslashes, and lines
    # their indentation.
    return parser.disable(["reference", "entity", "lheading", "autolink", "escape", "newline"])


def _unfenced_code(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Keep lines as they were written, up to a blank line or a fence, if one of them is code."""
    if state.level or start < state.env.get("prose_until", 0):
        return False
    stop = _end_of_lines(state, start, end)
    text = state.getLines(start, stop, 0, False)
    is_indented = _INDENTED.match(text)
    if not (is_indented or _CODE_LINE.search(text)):
        state.env["prose_until"] = stop
        return False
    while (after := state.skipEmptyLines(stop)) < end and state.sCount[after] > 0:
        if (further := _end_of_lines(state, after, end)) == after:
            break
        stop = further
    token = state.push("code_block" if state.sCount[start] >= 4 else "unfenced", "", 0)
    token.content, state.line = state.getLines(start, stop, 0, False), stop
    return True


def _end_of_lines(state: StateBlock, line: int, end: int) -> int:
    while line < end and not (state.isEmpty(line) or _FENCE.match(state.src, state.bMarks[line])):
        line += 1
    return line


def _stars(state: StateInline, silent: bool) -> bool:
    """Agents write `__init__.py`, `2*3*4`, `COUNT(*)` and `*.py` more often than such emphasis."""
    start, known = state.pos, len(state.delimiters)
    if state.src[start] != "*" or not rules_inline.emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos : state.pos + 1] or " "
    is_single = state.pos - start == 1
    for star in state.delimiters[known:]:
        if not is_single and (_is_wide(before) or _is_wide(after)):
            # These scripts put no space between a mark's punctuation and the next word.
            star.open, star.close = not after.isspace(), not before.isspace()
        elif before == after and before in "'\"":
            star.open = star.close = False
        else:
            is_operator = before.isalnum() or before in ")]/\\" or after in ")],;=/"
            star.open &= not (is_operator or (is_single and "." in (before, after)))
            star.close &= before not in "([" and not (
                is_single and (after.isalnum() or after == "(")
            )
    return True


def _is_wide(character: str) -> bool:
    return east_asian_width(character) in ("W", "F", "H")


def _link(state: StateInline, silent: bool) -> bool:
    """`handlers[name](event)` is no link."""
    before = state.src[state.pos - 1 : state.pos] or " "
    is_index = before.isascii() and (before.isalnum() or before in "_])")
    return not is_index and rules_inline.link(state, silent)
