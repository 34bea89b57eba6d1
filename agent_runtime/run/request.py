"""What a caller asks for, checked: a new request, or the resumption of an unfinished run."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import TypedDict, Unpack

from agent_runtime._utils.files import StrPath, stamp
from agent_runtime.attachments import read_attachment
from agent_runtime.conversation.conversation import Conversation, RunState
from agent_runtime.errors import ConfigError
from agent_runtime.messages import Document, Modality, Result, Usage, UserMessage
from agent_runtime.run_context import Priority
from agent_runtime.tools.function import as_tool

Decisions = Mapping[str, bool] | bool | None
MAX_ATTACHMENTS = 1000


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `Agent.run` and `Agent.stream`."""

    attachments: Sequence[StrPath] | None
    conversation: Conversation | str | None
    context: object
    allow: Collection[str] | None
    priority: Priority
    cache_scope: str | None


@dataclass(frozen=True)
class RunRequest:
    """A new request, with the options of its run."""

    prompt: str
    paths: tuple[Path, ...]
    context: object
    allow: list[str] | None
    priority: Priority
    cache_scope: str | None

    def read(self, takes: frozenset[Modality]) -> tuple[UserMessage, list[str], Usage]:
        """The request with its attachments, and what was left out of them. It blocks."""
        read = [read_attachment(path, takes) for path in self.paths]
        documents: dict[str, Document] = {}
        for document in (document for one in read for document in one.documents):
            names = chain([document.name], (f"{document.name} ({n})" for n in count(2)))
            name = next(name for name in names if name not in documents)
            documents[name] = Document(name, document.text)
        request = UserMessage(
            self.prompt,
            media=tuple(media for one in read for media in one.media),
            documents=tuple(documents.values()),
        )
        remarks = [remark for one in read for remark in one.remarks]
        return request, remarks, Usage(audio_seconds=sum(one.audio_seconds for one in read))

    def enter(self, conversation: Conversation, request: UserMessage, usage: Usage) -> None:
        """Begin the run. An unfinished one is given up, with its pending calls."""
        progress = RunState(
            len(conversation.messages), self.allow, self.priority, self.context is not None
        )
        progress.spent.usage, progress.cache_scope = usage, self.cache_scope
        state = conversation.state
        state.attached |= {str(path): stamp(path) for path in self.paths}
        conversation.add(request)
        state.progress = progress


@dataclass(frozen=True)
class ResumeRequest:
    """A request to go on with an unfinished run."""

    stopped: Result | None
    decisions: Decisions
    context: object

    def check(self, conversation: Conversation, has_context: bool) -> dict[str, bool]:
        """The decision on each pending call that has one."""
        progress, pending = conversation.state.progress, [call.id for call in conversation.pending]
        other = self.stopped and not (pending and [c.id for c in self.stopped.pending] == pending)
        if not progress or other:
            raise ConfigError(
                "That run is not unfinished, and does not wait for approval. "
                "It may have been resumed already."
            )
        given = self.decisions
        decided = dict(given) if isinstance(given, Mapping) else dict.fromkeys(pending, given)
        if not all(id in pending and isinstance(value, bool) for id, value in decided.items()):
            raise ConfigError(
                f"Give True or False for the pending calls' ids: {', '.join(pending)}."
            )
        if progress.has_context and not has_context and self.context is None:
            raise ConfigError("That run had a context, which is not stored. Pass it to resume.")
        return {id: bool(value) for id, value in decided.items()}


def checked_request(prompt: str, **options: Unpack[RunOptions]) -> RunRequest:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(
            f"A run has no option {unknown.pop()!r}. "
            f"It has {', '.join(RunOptions.__annotations__)}."
        )
    conversation, allow = options.get("conversation"), options.get("allow")
    priority = options.get("priority", "interactive")
    if not isinstance(prompt, str) or not prompt.strip():
        raise ConfigError(f"The prompt must be text that is not empty, not {prompt!r:.80}.")
    if not isinstance(conversation, Conversation | str | None):
        raise ConfigError(
            f"conversation must be a Conversation() or a string id, not {conversation!r:.80}."
        )
    if priority not in ("interactive", "batch"):
        raise ConfigError(f"priority is 'interactive' or 'batch', not {priority!r}.")
    if not isinstance(scope := options.get("cache_scope"), str | None):
        raise ConfigError(f"cache_scope must be a string, such as a user's id, not {scope!r:.80}.")
    if isinstance(allow, str):
        raise ConfigError(f"allow must be a list of tool names, such as [{allow!r}].")
    names = None if allow is None else [a if isinstance(a, str) else as_tool(a).name for a in allow]
    return RunRequest(
        prompt, _paths(options.get("attachments")), options.get("context"), names, priority, scope
    )


def _paths(given: Sequence[StrPath] | None) -> tuple[Path, ...]:
    listed = [given] if isinstance(given, str | os.PathLike) else list(given or ())
    if len(listed) > MAX_ATTACHMENTS:
        raise ConfigError(f"A run takes at most {MAX_ATTACHMENTS} attachments. Attach a folder.")
    for path in listed:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f"attachments are paths, not {path!r:.80}.")
        if not os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111
            raise ConfigError(f"The attachment {os.fspath(path)!r:.200} does not exist.")
    return tuple(dict.fromkeys(Path(path).expanduser().absolute() for path in listed))
