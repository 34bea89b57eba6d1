"""Keeps text from spelling a control token or a call tag, which a server would read as one."""

import re
from collections.abc import Callable
from typing import Any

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
    """No server lists its control tokens. These are the usual forms, and the template's own."""

    def __init__(self, template: str) -> None:
        own = sorted(set(_IN_TEMPLATE.findall(template)))
        self._tags = re.compile(rf"(?={'|'.join([_COMMON, *map(re.escape, own)])})[<\[]")

    def __call__(self, value: Any) -> Any:
        return _each_string(value, lambda text: self._tags.sub(rf"\g<0>{JOINER}", text))


def unquote(value: Any) -> Any:
    return _each_string(value, lambda text: _QUOTED.sub("", text))


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_each_string(k, change): _each_string(v, change) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
