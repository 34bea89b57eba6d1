"""Scores an agent on BFCL's multi-turn cases, with the simulators and checker of `bfcl-eval`."""

import ast
import json
import logging
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from agent_runtime.agent import Agent
from agent_runtime.conversation.conversation import Conversation
from agent_runtime.errors import ConfigError, ContextOverflow, ToolError
from agent_runtime.evals.bfcl.data import to_tool
from agent_runtime.evals.reading import read_json_lines
from agent_runtime.evals.runner import run_all
from agent_runtime.models.model import Model
from agent_runtime.tools.tool import Tool

log = logging.getLogger("agent_runtime")

INSTALL = "pip install --no-deps bfcl-eval==2026.3.23 mpmath"
_FILE = re.compile(r"BFCL_v\d+_(multi_turn_\w+)\.jsonl?", re.IGNORECASE)
# BFCL's other back ends reach the network or the disk.
_Api = Literal[
    "GorillaFileSystem", "MathAPI", "MessageAPI", "TwitterAPI", "TicketAPI", "TradingBot",
    "TravelAPI", "VehicleControlAPI",
]  # fmt: skip
Row = dict[str, Any]


class MultiTurnCase(BaseModel):
    """A conversation with simulated APIs, and the labelled calls for each of its turns."""

    id: str = Field(pattern=r"^\w+_\d+$")
    question: list[list[dict[Literal["role", "content"], str]]] = Field(min_length=1)
    initial_config: dict[str, Any]
    involved_classes: list[_Api]
    missed_function: dict[int, list[str]] = {}
    """Tools that are withheld until a turn."""
    ground_truth: list[list[str]] = []

    @property
    def category(self) -> str:
        return self.id.rsplit("_", 1)[0]


class _Labels(BaseModel):
    id: str
    ground_truth: list[list[str]]


def _bfcl(module: str) -> Any:
    try:
        return import_module(f"bfcl_eval.{module}")
    except ImportError as error:
        raise ConfigError(f"Multi-turn cases need {error.name}. Run: {INSTALL}") from None


def multi_turn_files(path: Path) -> list[Path]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file for file in files if _FILE.fullmatch(file.name)]


def load_multi_turn(path: str | Path) -> list[MultiTurnCase]:
    """The multi-turn cases in a BFCL folder or in one of its files."""
    _bfcl("eval_checker.multi_turn_eval.func_source_code.math_api")  # Fail before a model loads.
    cases = []
    for file in multi_turn_files(Path(path)):
        rows = read_json_lines(file, MultiTurnCase)
        answers = file.parent / "possible_answer" / file.name
        labels = {row.id: row.ground_truth for row in read_json_lines(answers, _Labels)}
        for case in rows:
            case.ground_truth = labels.get(case.id, [])
            if len(case.ground_truth) != len(case.question):
                raise ConfigError(f"{answers} lacks the calls for each turn of {case.id}.")
            names = {function["name"] for function in _functions(case)}
            for call in (call for turn in case.ground_truth for call in turn):
                if not _is_plain_call(call, names):
                    raise ConfigError(f"{answers}: {call!r} is not a call to a tool of {case.id}.")
            cases.append(case)
    if not cases:
        raise ConfigError(f"{path} has no cases in files named like BFCL_v4_multi_turn_base.json.")
    return cases


def _functions(case: MultiTurnCase) -> list[Row]:
    config = _bfcl("constants.executable_backend_config")
    folder = Path(config.__file__).parents[1] / "data" / "multi_turn_func_doc"
    files = [folder / config.MULTI_TURN_FUNC_DOC_FILE_MAPPING[api] for api in case.involved_classes]
    return [function for file in files for function in read_json_lines(file, Row)]


def _is_plain_call(source: str, names: set[str]) -> bool:
    """BFCL passes calls to `eval`, so each must be a tool's name with only literal arguments."""
    try:
        match ast.parse(source, mode="eval").body:
            case ast.Call(ast.Name(name), args, keywords) if name in names:
                for value in [*args, *(keyword.value for keyword in keywords)]:
                    ast.literal_eval(value)
                return True
    except (SyntaxError, ValueError):
        pass
    return False


class Simulation:
    """One case's simulated APIs as tools. It keeps the calls of each turn for BFCL's checker."""

    def __init__(self, case: MultiTurnCase) -> None:
        self._case, self.turns = case, list[list[str]]()
        self._executor = _bfcl("eval_checker.multi_turn_eval.multi_turn_utils")
        # BFCL keeps simulators in its module's globals, under names that start with this.
        self._prefix = f"run{uuid.uuid4().hex}"
        self.tools = [self._tool(function) for function in _functions(case)]

    def _tool(self, function: Row) -> Tool:
        name, known = function["name"], function["parameters"]["properties"]

        async def call(**arguments: Any) -> str:
            if unknown := arguments.keys() - known.keys():
                raise ToolError(f"{name} has no parameter {unknown.pop()!r}.")
            source = f"{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})"
            self.turns[-1].append(source)
            case = self._case
            [result], _ = self._executor.execute_multi_turn_func_call(
                [source],
                case.initial_config,
                case.involved_classes,
                self._prefix,
                case.id,
                long_context="long_context" in case.category,
            )
            return str(result)

        return replace(to_tool(function), function=call, lane=self._prefix)

    def fault(self) -> str | None:
        """Why BFCL's checker fails the turns so far. It replays them on fresh simulators."""
        verdict = _bfcl("eval_checker.multi_turn_eval.multi_turn_checker").multi_turn_checker(
            [[calls] for calls in self.turns],
            self._case.ground_truth[: len(self.turns)],
            self._case.model_dump(),
            self._case.category,
            f"{self._prefix}_check{len(self.turns)}",
        )
        return None if verdict["valid"] else str(verdict["error_message"])

    def close(self) -> None:
        simulators = vars(self._executor)
        for name in [name for name in simulators if name.startswith(self._prefix)]:
            del simulators[name]


async def run_case(model: Model, case: MultiTurnCase, options: Mapping[str, Any]) -> Row:
    """Play a case up to its first failed turn, after which nothing can change its score."""
    started, simulation, conversation = time.monotonic(), Simulation(case), Conversation()
    new_tools = _bfcl("constants.default_prompts").DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC
    turns: list[Row] = []
    try:
        async with Agent(model, simulation.tools, **options) as agent:
            for number, messages in enumerate(case.question):
                prompt = "\n".join(message["content"] for message in messages) or new_tools
                later = [n for at, ns in case.missed_function.items() if at > number for n in ns]
                allow = [t.name for t in simulation.tools if t.name not in later] if later else None
                turn: Row = {"request": prompt, "labelled": case.ground_truth[number]}
                turns.append(turn)
                simulation.turns.append([])
                try:
                    result = await agent.arun(prompt, conversation=conversation, allow=allow)
                except ContextOverflow as error:
                    turn["fault"] = str(error)
                    break
                turn["calls"] = [[c.step, c.signature, c.report[:500]] for c in result.calls]
                turn |= {"answer": result.output, "stop_reason": result.stop_reason}
                if fault := simulation.fault():
                    turn["fault"] = fault
                    break
    finally:
        simulation.close()
    return {
        "id": case.id,
        "turns": len(case.question),
        "turns_passed": sum("fault" not in turn for turn in turns),
        "seconds": time.monotonic() - started,
        "transcript": turns,
    }


async def evaluate_multi_turn(
    model: Model,
    cases: Sequence[MultiTurnCase],
    *,
    output: Path | None = None,
    setup: str = "",
    concurrency: int = 8,
    **options: Any,
) -> Row:
    """Run the cases that the JSONL file `output` lacks, and score all. `options` go to `Agent`.

    `setup` describes the model and settings, so that a run never resumes from another's results.
    """
    rows = _earlier_rows(output, setup) if output else {}

    def ended(row: Row) -> None:
        rows[row["id"]] = row
        if output:
            _append(output, json.dumps(row | {"setup": setup}) + "\n")
        log.info("%d of %d turns passed in %s", row["turns_passed"], row["turns"], row["id"])

    due = [case for case in cases if case.id not in rows]
    await run_all(due, [lambda case: run_case(model, case, options)] * concurrency, ended)
    categories = {}
    for name in dict.fromkeys(case.category for case in cases):
        group = [rows[case.id] for case in cases if case.category == name]
        right = sum(row["turns_passed"] == row["turns"] for row in group)
        categories[name] = {"cases": len(group), "right": right, "accuracy": right / len(group)}
        for key in ("turns", "turns_passed", "seconds"):
            categories[name][key] = sum(row[key] for row in group)
    wrong = [case.id for case in cases if rows[case.id]["turns_passed"] < len(case.question)]
    return {"categories": categories, "wrong": wrong}


def _earlier_rows(output: Path, setup: str) -> dict[str, Row]:
    _append(output, "")
    rows = read_json_lines(output, Row)
    if others := {row.get("setup") for row in rows} - {setup}:
        raise ConfigError(f"{output} was made with other settings: {others.pop()}")
    return {row["id"]: row for row in rows}


def _append(output: Path, text: str) -> None:
    try:
        with output.open("a", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}.") from None
