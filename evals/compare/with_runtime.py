"""This runtime, with its defaults."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager

from agent_runtime import Agent, Conversation, ModelError, Sandbox, load_model
from agent_runtime.retrieval.embeddings import load_embedder
from evals.compare.task import Ask, Said, Side, Task


@contextmanager
def load(args: Namespace) -> Iterator[Side]:
    model = load_model(args.model)
    load_embedder()

    @contextmanager
    def side(task: Task, box: Sandbox | None) -> Iterator[Ask]:
        history = Conversation() if task.budget else None

        def ask(prompt: str) -> Said:
            try:
                result = agent.run(prompt, conversation=history)
            except ModelError as error:
                return Said("", error=repr(error))
            usage, stop = result.usage, None if result.output else result.stop_reason
            return Said(result.output or "", usage.peak_prompt_tokens, usage.output_tokens, stop)

        tools = [box] if box else task.tools
        with Agent(
            model, tools, instructions=task.instructions, context_tokens=task.budget
        ) as agent:
            if task.needs_retrieval:  # The first run builds the index, before its first event.
                with closing(agent.stream("Hello.")) as events:
                    next(events)
            yield ask

    yield side
