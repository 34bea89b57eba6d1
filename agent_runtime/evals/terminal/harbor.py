"""For `harbor run --agent agent_runtime.evals.terminal.harbor:RuntimeAgent`.

The agent and its model stay in Harbor's process. Only shell commands reach the environment.
"""

# Harbor needs Python 3.12, so it is not installed for development.
# mypy: disable-error-code="import-not-found"

import asyncio
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from agent_runtime._utils.portal import in_thread, start_thread
from agent_runtime.agent import Agent
from agent_runtime.evals.terminal import agents
from agent_runtime.evals.terminal.harbor_format import skills_hint
from agent_runtime.models.load import load_model
from agent_runtime.sandbox import Sandbox
from agent_runtime.sandbox.borrowed import Relayed
from agent_runtime.tools.tool import DEFAULT_TIMEOUT


class RuntimeAgent(BaseAgent):  # type: ignore[misc]
    """Runs an `Agent` as one of Harbor's, with its commands relayed to the task's environment."""

    capabilities = AgentCapabilities(atif=True, skills=True)

    def __init__(
        self,
        *args: Any,
        max_steps: int = 20,
        instructions: str = "",
        tool_choice: str = "auto",
        temperature: float = 0.0,
        command_timeout: float = DEFAULT_TIMEOUT,
        agent: str | None = None,
        **kwargs: Any,
    ) -> None:
        """The named options come from `--agent-kwarg`."""
        super().__init__(*args, **kwargs)
        self._options: dict[str, Any] = {
            "max_steps": max_steps,
            "instructions": instructions,
            "tool_choice": tool_choice,
        }
        self._temperature, self._timeout, self._file = temperature, command_timeout, agent

    @staticmethod
    def name() -> str:
        return "agent-runtime"

    def version(self) -> str:
        return version("agent-runtime")

    async def setup(self, environment: BaseEnvironment) -> None:
        """Load the model here, outside the task's time."""
        self._source: agents.AgentSource
        if self._file:
            self._source = await in_thread(partial(agents.load_agent, self._file))
        else:
            loading = _loading(self.model_name, self._temperature)
            model = await asyncio.shield(asyncio.wrap_future(loading))
            self._source = lambda sandbox: Agent(model, [sandbox], **self._options)

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        loop, done = asyncio.get_running_loop(), agents.Transcript()

        async def execute(command: str) -> str:  # The sandbox calls it from its own loop.
            running = asyncio.run_coroutine_threadsafe(environment.exec(command), loop)
            result = await asyncio.wrap_future(running)
            return f"{result.stdout or ''}{result.stderr or ''}"

        directory = (await execute("pwd")).strip().rpartition("\n")[2]
        backend = Relayed(execute, directory)
        sandbox = Sandbox(backend=backend, tools=["bash"], timeout=self._timeout)
        agent = agents.agent_for(self._source, sandbox)
        try:
            async with sandbox, agents.opened(agent):
                await agents.attempt(
                    agent, sandbox, instruction + skills_hint(self.skills_dir), done
                )
        finally:  # Harbor cancels an agent that is out of time.
            self._report(done, context)

    def _report(self, done: agents.Transcript, context: AgentContext) -> None:
        context.n_input_tokens = done.usage.input_tokens
        context.n_cache_tokens = done.usage.cached_tokens
        context.n_output_tokens = done.usage.output_tokens
        context.cost_usd = done.usage.cost or None
        context.metadata = {"stop_reason": done.stop_reason}
        trajectory = done.to_json(self._file or self.model_name or "default")
        (self.logs_dir / "trajectory.json").write_bytes(trajectory)


@cache
def _loading(name: str | None, temperature: float) -> Any:
    """Harbor makes an agent for each trial, and all share one model."""
    return start_thread(partial(load_model, name, temperature=temperature))
