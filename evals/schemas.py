"""Checks that real tools are callable in every dialect. It needs no weights.

    python evals/schemas.py TOOLS.jsonl BFCL_FOLDER

A file has one MCP tool a line. A folder holds BFCL files.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llguidance import LLMatcher

from agent_runtime.evals.bfcl.data import load_cases, to_tool
from agent_runtime.messages import Schema, ToolCall, ToolDefinition
from agent_runtime.models.formats import DIALECTS
from agent_runtime.models.formats.base import CallFormat
from agent_runtime.models.formats.parser import StreamingToolParser
from agent_runtime.models.formats.turn_grammar import turn_grammar
from agent_runtime.models.grammar.json_schema import BYTES, compiles
from agent_runtime.models.grammar.lark import LarkBuilder
from agent_runtime.models.grammar.parameters import Parameters, branches, constants, kind
from agent_runtime.models.local.proposer import ToolCallProposer
from agent_runtime.models.model import GenerationParams
from agent_runtime.tools.schema import argument_fault
from agent_runtime.tools.selector import ToolSelector
from agent_runtime.tools.tool import Tool

_TEXT = 'Tromsø said: "a\\b",\n{so} [on] '
_FORMATS = {
    "date": "2027-01-02",
    "date-time": "2027-01-02T03:04:05Z",
    "email": "a@example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/a",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
}
_MAX_DEPTH = 6


def load_tools(path: Path) -> list[Tool]:
    if path.is_dir():
        functions = {json.dumps(f): f for case in load_cases(path) for f in case.functions}
        return [to_tool(function) for function in functions.values()]
    rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    return [Tool(r["name"], r.get("description") or "", r["inputSchema"], dict) for r in rows]


def example(schema: Any, root: Schema, full: bool, depth: int = 0) -> Any:
    """The first candidate that jsonschema accepts. Failing that, the last one."""
    whole = {key: root[key] for key in ("$defs", "definitions") if key in root}
    value = None
    for branch in branches(schema, root):
        for value in _candidates(branch, root, full and depth < _MAX_DEPTH, depth + 1):
            if not argument_fault(whole | branch, value):
                return value
    return value


def _candidates(branch: Schema, root: Schema, full: bool, depth: int) -> Iterator[Any]:
    yield from constants(branch)
    match kind(branch):
        case "object":
            found = Parameters(branch, root)
            names = found.properties if full else found.required
            yield {name: example(found.properties[name], root, full, depth) for name in names}
        case "array":
            items, count = branch.get("items"), max(branch.get("minItems", 0), int(full))
            parts = branch.get("prefixItems", items if isinstance(items, list) else [items] * count)
            yield [example(part, root, full, depth) for part in parts]
        case "integer" | "number":
            yield from (2.5, 7, *(branch[key] for key in ("minimum", "maximum") if key in branch))
        case "boolean":
            yield True
        case "null":
            yield None
        case _:
            yield _FORMATS.get(branch.get("format", ""), _TEXT)
            yield "a" * branch.get("minLength", 1)
            yield from (*_FORMATS.values(), "1", "A", "AS1")
            yield from (
                *branch.get("examples", ()),
                *[branch.get("default")] * ("default" in branch),
            )


def check(
    dialect: CallFormat, tool: ToolDefinition, calls: list[ToolCall]
) -> tuple[str | None, float]:
    """What went wrong, if anything, and the seconds that the grammar took to build and compile."""
    params = GenerationParams((tool,))
    compiles.cache_clear()
    started = time.perf_counter()
    matcher = LLMatcher(BYTES, turn_grammar(dialect, params, LarkBuilder({}), "none"), log_level=0)
    seconds = time.perf_counter() - started
    text = dialect.write_calls([(call.name, call.arguments) for call in calls]).encode()
    if not (matcher.consume_tokens(list(text)) and matcher.is_accepting()):
        return f"the grammar refuses {text[:300]!r}: {matcher.get_error()[:200]}", seconds
    parser = StreamingToolParser(dialect, params, "none", lambda _: None)
    parser.feed(text)
    proposer = ToolCallProposer(dialect, params.tools, "Take 7 from Tromsø.")
    for end in range(0, len(text), len(text) // 5 + 1):
        list(proposer(text[:end]))  # It must not raise.
    return None if parser.calls == calls else f"{calls} was read as {parser.calls}", seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    tools = [tool for path in parser.parse_args().paths for tool in load_tools(path)]
    selector = ToolSelector(lambda _: 0, 1, 1, strict=False, embedder=None)
    cases, failures = [], 0
    for tool in tools:
        listed = selector.definition(tool)
        both = [example(tool.parameters, tool.parameters, full) for full in (False, True)]
        if listed is None or (fault := next(_faults(tool, both), None)):
            print(f"{tool.name}: {f'no valid example: {fault}' if listed else 'not listed'}")
            failures += 1
        else:
            cases.append((listed[0], [ToolCall(tool.name, arguments) for arguments in both]))
    for dialect in DIALECTS.values():
        results = [(*check(dialect, spec, calls), spec.name) for spec, calls in cases]
        faults = [f"{dialect.name} {name}: {fault}" for fault, _, name in results if fault]
        _, seconds, slowest = max(results, key=lambda result: result[1], default=(None, 0, ""))
        summary = f"{dialect.name}: {len(cases) - len(faults)} of {len(tools)} tools pass."
        print(*faults, f"{summary} Slowest grammar: {slowest}, {seconds * 1000:.0f} ms", sep="\n")
        failures += len(faults)
    return int(failures > 0)


def _faults(tool: Tool, examples: list[Any]) -> Iterator[str]:
    return filter(None, (argument_fault(tool.parameters, value) for value in examples))


if __name__ == "__main__":
    raise SystemExit(main())
