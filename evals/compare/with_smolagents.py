"""smolagents on transformers: a CodeAgent where there is a sandbox, else a ToolCallingAgent.

Code in the sandbox cannot reach the host's tools. The stock prompts run to thousands of tokens and
the stock parser reads one call a turn, so the model gets its own format and parser instead.
"""

import ast
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import smolagents as smol
from smolagents.local_python_executor import CodeOutput, PythonExecutor
from smolagents.models import ChatMessageToolCall, ChatMessageToolCallFunction

from agent_runtime import Sandbox, Tool
from evals.compare import peers
from evals.compare.smol_model import CODE_BLOCK, CachedModel
from evals.compare.task import Ask, Said, Side, Task
from evals.llama_server import read_calls

_WRITE_CODE = "Reply with one ```python block that prints the result. You will get its output."


@contextmanager
def load(args: Namespace) -> Iterator[Side]:
    peers.tokenizer(args.model)
    yield partial(_side, CachedModel(args.model))


@contextmanager
def _side(model: CachedModel, task: Task, box: Sandbox | None) -> Iterator[Ask]:
    speaker, find = _Speaker(model, task, writes_code=bool(box)), peers.tool_finder(task)
    options = {"max_steps": peers.MAX_STEPS, "verbosity_level": smol.LogLevel.OFF}
    agent = (
        smol.CodeAgent([], speaker, executor=_Sandboxed(box), code_block_tags="markdown", **options)
        if box
        else smol.ToolCallingAgent([], speaker, max_tool_threads=64, **options)
    )
    speaker.memory, final_answer = agent.memory, agent.tools["final_answer"]
    model.held = 0

    def ask(prompt: str) -> Said:
        model.peak_prompt_tokens = model.output_tokens = 0
        if peers.must_summarise(task, model.model_id, model.held, prompt):
            chat = [*speaker.chat(), {"role": "user", "content": peers.SUMMARISE}]
            summary = peers.SUMMARY.format(model.write(chat, max_tokens=peers.SUMMARY_TOKENS))
            agent.memory.steps[:-2] = [smol.TaskStep(summary)]
        speaker.tools = find(prompt)
        agent.tools = {t.name: _Tool(t) for t in speaker.tools} | {"final_answer": final_answer}
        answer = agent.run(prompt, reset=not task.budget)
        if error := agent.memory.steps[-1].error:
            return Said("", model.peak_prompt_tokens, model.output_tokens, repr(error))
        return Said(str(answer), model.peak_prompt_tokens, model.output_tokens)

    yield ask


class _Speaker(smol.Model):
    """Shows the agent's memory in SmolLM2's format, and takes a plain reply as the final answer."""

    memory: smol.AgentMemory

    def __init__(self, model: CachedModel, task: Task, *, writes_code: bool) -> None:
        super().__init__(model_id=model.model_id)
        self._model, self._task, self._writes_code = model, task, writes_code
        self.tools: list[Tool] = []

    def chat(self) -> list[dict[str, str]]:
        guide = f"\n{_WRITE_CODE}" if self._writes_code else ""
        turns = [("system", self._task.instructions + guide)]
        for step in self.memory.steps:
            if isinstance(step, smol.TaskStep):
                turns.append(("user", step.task))
            elif step.model_output_message:
                turns.append(("assistant", step.model_output_message.raw))
                if not step.is_final_answer:
                    seen = (step.observations or "").rpartition("from code snippet:\n")[2]
                    turns.append(("tool", f"Error: {step.error}" if step.error else seen))
        return [{"role": role, "content": content} for role, content in turns]

    def generate(self, *_: Any, **__: Any) -> smol.ChatMessage:
        specs = [
            {"name": t.name, "description": t.description, "parameters": t.parameters}
            for t in self.tools
        ]
        tools = [{"type": "function", "function": spec} for spec in specs]
        # Calls and code copy from the prompt. Drafts for a chat's few words would be wasted.
        text = self._model.write(self.chat(), tools or None, lookup=not self._task.budget)
        if self._writes_code:
            if text.startswith(("import ", "from ")):  # SmolLM2 often leaves out the fence.
                text = f"```python\n{text}\n```"
            code = text if CODE_BLOCK.match(text) else f"```python\nfinal_answer({text!r})\n```"
            return smol.ChatMessage("assistant", code, raw=text)
        calls = read_calls(text) or [("final_answer", {"answer": text})]
        parsed = [
            ChatMessageToolCall(ChatMessageToolCallFunction(arguments, name), f"{n:03}", "function")
            for n, (name, arguments) in enumerate(calls)
        ]
        return smol.ChatMessage("assistant", text, parsed, raw=text)


class _Tool(smol.Tool):
    name, output_type = "unnamed", "string"
    skip_forward_signature_validation = True

    def __init__(self, tool: Tool) -> None:
        required = tool.parameters.get("required", ())
        self.description, self.forward = tool.description, tool.function
        self.inputs = {
            key: {"type": "any", "description": "", **schema, "nullable": key not in required}
            for key, schema in tool.parameters.get("properties", {}).items()
        }
        super().__init__()


class _Sandboxed(PythonExecutor):
    def __init__(self, box: Sandbox) -> None:
        self._box = box

    def send_tools(self, tools: dict[str, smol.Tool]) -> None:
        """There are none but `final_answer`, which is read from the code."""

    def send_variables(self, variables: dict[str, Any]) -> None:
        """There are none."""

    def __call__(self, code_action: str) -> CodeOutput:
        if code_action.startswith("final_answer("):
            return CodeOutput(ast.literal_eval(code_action.removeprefix("final_answer")), "", True)
        return CodeOutput(peers.run_python(self._box, code_action), "", False)
