"""Keeps text from spelling a control token or a call tag, which a server would read as one."""

import re
from typing import Any

from agent_runtime.models.formats.strings import each_string

JOINER = "\u2060"
"""Invisible. It goes after a tag's first character, and comes out of what the model copies."""

_WORDS = (
    "s|bos|eos|unk|pad|mask|think|tools?|tool_(?:calls?|responses?|results?)|function|parameter"
    r"|arg_key|arg_value|image|audio|video|__media\w*|(?:start|end)_of_\w+|\w+_soft_token"
    r"|unused\d+|extra_id_\d+|SPECIAL_\d+|(?:seed|minimax):\w+"
)
_BRACKETED = (
    r"INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_\w+|ARGS|CALL_ID|THINK|IMG\w*|(?:BEGIN_)?AUDIO"
    "|g?MASK"
)
_COMMON = (
    r"</?[|\uff5c]|<\w{1,40}\|>|<(?:function|parameter)=|<</?SYS>>"
    rf"|</?(?:{_WORDS})>|\[/?(?:{_BRACKETED})\]"
)
_IN_TEMPLATE = re.compile(r"</?[A-Za-z_][\w:.-]{0,40}>|\[/?[A-Z][A-Z_]{2,40}\]")
_QUOTED = re.compile(rf"(?<=[<\[]){JOINER}")


class Quoter:
    """Breaks up each control token in a value's strings with an invisible character.

    No server lists its control tokens, so it looks for the usual forms and the template's own tags.
    """

    def __init__(self, template: str) -> None:
        own = sorted(set(_IN_TEMPLATE.findall(template)))
        tags = "|".join([_COMMON, *map(re.escape, own)])
        # With the first character in front, `re` skips to it, and does not try each tag everywhere.
        self._tags = re.compile(rf"[<\[](?<=(?={tags}).)")

    def __call__(self, value: Any) -> Any:
        return each_string(value, lambda text: self._tags.sub(rf"\g<0>{JOINER}", text))


def unquote(value: Any) -> Any:
    return each_string(value, lambda text: _QUOTED.sub("", text))
