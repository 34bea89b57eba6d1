"""Puts an `Agent` to work on a task, in the sandbox that it is given."""

import json
import runpy
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_runtime.agent import Agent
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import ConfigError, ContextOverflow
from agent_runtime.evals.trajectory import to_atif, usage_of
from agent_runtime.messages import (
    AssistantMessage,
    Call,
    Message,
    ToolCall,
    ToolResultsMessage,
    Usage,
)
from agent_runtime.sandbox import Execution, Sandbox

AgentSource = Agent | Callable[[Sandbox], Agent]


@dataclass
class Transcript:
    """What an agent has done so far, which outlasts its timeout."""

    messages: list[Message] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    instructions: str = ""
    stop_reason: str | None = None

    async def record(self, name: str, work: Awaitable[Execution], **arguments: str) -> Execution:
        """Note a call that no model made."""
        call = Call(name, arguments, started=time.time())
        self.messages.append(AssistantMessage("", (ToolCall(name, arguments),)))
        done = await work
        error = f"Exit code {done.exit_code}" if done.exit_code else None
        seconds = time.time() - call.started
        self.messages.append(
            ToolResultsMessage((replace(call, output=done.text, error=error, seconds=seconds),))
        )
        return done

    def to_json(self, model: str) -> bytes:
        session = uuid.uuid4().hex
        atif = to_atif(self.messages, session=session, model=model, instructions=self.instructions)
        return json.dumps(atif, indent=1).encode()


def load_agent(spec: str) -> AgentSource:
    """The object that `FILE.py:NAME` names."""
    file, _, name = spec.rpartition(":")
    sys.path.append(str(Path(file).resolve().parent))  # It may import its neighbours.
    try:
        found = runpy.run_path(file, run_name="_agent_file").get(name)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"Cannot load {file}: {type(error).__name__}: {error}") from None
    if not isinstance(found, Agent) and not callable(found):
        raise ConfigError(
            f"{file} must define `{name}` as an Agent, or as a function from a Sandbox to an Agent."
        )
    source: AgentSource = found
    return source


@asynccontextmanager
async def opened(agent: Agent) -> AsyncIterator[None]:
    """Load its model and start its tools. Its sandboxes will act in the tasks' containers."""
    if not (sandboxes := _sandboxes(agent)):
        raise ConfigError("The agent cannot act in a task. Add Sandbox() to its tools.")
    for sandbox in sandboxes:
        if sandbox.delegates is None:
            sandbox.delegates = {}
    async with agent:
        yield


def _sandboxes(agent: Agent) -> list[Sandbox]:
    return [source for source in agent.registry.sources if isinstance(source, Sandbox)]


def agent_for(source: AgentSource, sandbox: Sandbox) -> Agent:
    agent = source if isinstance(source, Agent) else source(sandbox)
    if not isinstance(agent, Agent):
        raise ConfigError(f"The agent's function must return an Agent, not {agent!r:.80}.")
    return agent


async def attempt(agent: Agent, sandbox: Sandbox, instruction: str, into: Transcript) -> None:
    """The agent gets the instruction and the sandbox, and nothing else of the task."""
    conversation, result = Conversation(), None
    delegates = [own.delegates for own in _sandboxes(agent) if own.delegates is not None]
    for by_session in delegates:
        by_session[conversation.session] = sandbox
    try:
        result = await agent.arun(instruction, conversation=conversation)
        into.stop_reason = result.stop_reason
    except ContextOverflow:  # The agent's own limit, and no fault of the infrastructure.
        into.stop_reason = "length"
    finally:
        into.usage += result.usage if result else usage_of(conversation.messages)
        into.messages += conversation.messages
        into.instructions = agent.instructions
        for by_session in delegates:
            del by_session[conversation.session]
        await agent.registry.end_session(conversation.session)
