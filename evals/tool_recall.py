"""How often the right one of GitHub's MCP tools reaches the prompt, for everyday requests.

No language model runs. The requests and their acceptable tools are model-labelled.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agent_runtime import Agent, AgentRuntimeError, Tool
from agent_runtime.testing import ScriptedModel

SPLITS = {"tune": ["tune"], "held-out": ["held_out"], "all": ["tune", "held_out"]}
Labelled = tuple[str, list[str]]


def read_requests(split: str) -> list[Labelled]:
    """Each line has a request, then `|`, then the tools of which any one would serve it."""
    files = [Path(__file__).with_name("github_requests") / f"{name}.txt" for name in SPLITS[split]]
    lines = [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    pairs = [line.split(" | ") for line in lines]
    return [(request, names.split()) for request, names in pairs]


def read_tools(path: Path) -> list[Tool]:
    """MCP tool definitions, one a line."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line]
    return [Tool(r["name"], r["description"], r["inputSchema"], lambda **_: "") for r in rows]


def offers(
    tools: Sequence[Tool], requests: Sequence[Labelled], **options: Any
) -> Iterator[tuple[list[str], int]]:
    """For each request, the tools in the agent's first prompt, and that prompt's tokens."""
    model = ScriptedModel(["Done."] * len(requests))
    with Agent(model, tools, **options) as agent:
        for request, _ in requests:
            first = len(model.prompts)
            agent.run(request)
            prompt = model.prompts[first]
            yield [tool.name for tool in prompt.all_tools], model.count(prompt)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m evals.tool_recall", description=__doc__)
    add = parser.add_argument
    add("tools", type=Path, help="the tool definitions of GitHub's MCP server, as JSON Lines")
    add("--split", choices=SPLITS, default="tune")
    add("--context-tokens", type=int, default=4096)
    add("--profile", type=json.loads, help="overrides for Agent(profile=...), as a JSON object")
    add("--show", action="store_true", help="print each miss, with the tools that were offered")
    args = parser.parse_args(argv)
    requests = read_requests(args.split)
    options = {"profile": args.profile} if args.profile else {}
    try:
        tools = read_tools(args.tools)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise SystemExit(f"Cannot read tool definitions from {args.tools}: {error!r}") from None
    if unknown := {name for _, names in requests for name in names} - {t.name for t in tools}:
        raise SystemExit(f"{args.tools} lacks labelled tools: {' '.join(sorted(unknown))}")
    try:
        results = list(offers(tools, requests, context_tokens=args.context_tokens, **options))
    except AgentRuntimeError as error:
        raise SystemExit(str(error)) from None
    hits = 0
    for (request, wanted), (offered, _) in zip(requests, results, strict=True):
        if set(wanted) & set(offered):
            hits += 1
        elif args.show:
            print(f"{request}\n  wanted: {' '.join(wanted)}\n  offered: {' '.join(offered)}")
    count = len(requests)
    print(
        f"A right tool reached the prompt for {hits} of {count} requests ({hits / count:.0%}). "
        f"The mean prompt had {sum(len(names) for names, _ in results) / count:.1f} tools "
        f"and {sum(tokens for _, tokens in results) / count:.0f} tokens."
    )


if __name__ == "__main__":
    main()
