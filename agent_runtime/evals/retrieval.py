"""Scores tool retrieval on BFCL or ToolE, beside plain embeddings."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from agent_runtime.errors import ConfigError
from agent_runtime.evals.bfcl.data import load_cases, to_tool
from agent_runtime.evals.reading import read_data, read_json_lines
from agent_runtime.retrieval.embeddings import EmbedderSource, load_embedder
from agent_runtime.retrieval.proximity import clip
from agent_runtime.tools.index import ToolIndex
from agent_runtime.tools.search_text import summary
from agent_runtime.tools.tool import Tool

CUTOFFS = (5, 8, 20)


@dataclass(frozen=True)
class Query:
    """A request, and the names of the tools that it needs."""

    category: str
    text: str
    needed: frozenset[str]


def evaluate_retrieval(path: str | Path, *, embedder: EmbedderSource = None) -> dict[str, Any]:
    """Figures for each category of the data in `path`, searched over all of its tools."""
    tools, queries = load_dataset(path)
    index = ToolIndex(tools, embedder)
    model = load_embedder(embedder)
    vectors = model.documents([summary(tool) for tool in tools])
    nearest = model.queries([clip(query.text) for query in queries])

    results = defaultdict[str, list[tuple[dict[str, float], dict[str, float]]]](list)
    seconds = defaultdict[str, list[float]](list)
    for query, vector in zip(queries, nearest, strict=True):
        start = time.perf_counter()
        ours = index.search(query.text, max(CUTOFFS))
        seconds[query.category].append(time.perf_counter() - start)
        plain = [tools[row] for row in np.argsort(-(vectors @ vector))[: max(CUTOFFS)]]
        results[query.category].append((score(ours, query.needed), score(plain, query.needed)))
    categories = {
        category: {
            "queries": len(pairs),
            "ours": _mean([ours for ours, _ in pairs]),
            "plain_embeddings": _mean([plain for _, plain in pairs]),
            "median_search_ms": round(1000 * median(seconds[category]), 1),
        }
        for category, pairs in results.items()
    }
    return {"tools": len(tools), "categories": categories}


def score(ranking: Sequence[Tool], needed: frozenset[str]) -> dict[str, float]:
    """`all@k` is 1 only if the top k hold every needed tool."""
    names = [tool.name for tool in ranking]
    gain = sum(1 / math.log2(rank + 2) for rank, name in enumerate(names[:5]) if name in needed)
    ideal = sum(1 / math.log2(rank + 2) for rank in range(min(len(needed), 5)))
    return {f"all@{k}": float(needed <= set(names[:k])) for k in CUTOFFS} | {"ndcg@5": gain / ideal}


def _mean(scores: list[dict[str, float]]) -> dict[str, float]:
    return {key: round(fmean(one[key] for one in scores), 4) for key in scores[0]}


def load_dataset(path: str | Path) -> tuple[list[Tool], list[Query]]:
    """The tools and queries of a ToolE folder, a BFCL folder or one BFCL file."""
    path = Path(path)
    is_toole = any((path / name).exists() for name in ("tools.json", "queries.jsonl"))
    tools, queries = _toole(path) if is_toole else _bfcl(path)
    if not queries:
        raise ConfigError(f"No query in {path} needs a tool, so there is nothing to score.")
    if unknown := {name for q in queries for name in q.needed} - {tool.name for tool in tools}:
        raise ConfigError(f"A query in {path} needs {min(unknown)!r}, which is not defined there.")
    return tools, queries


def _bfcl(path: Path) -> tuple[list[Tool], list[Query]]:
    """The pool holds the first definition of each name."""
    try:
        cases = load_cases(path)
    except ConfigError as error:
        raise ConfigError(f"{error}\nFor ToolE, give a folder with tools.json in it.") from None
    pool: dict[str, dict[str, Any]] = {}
    for case in cases:
        for function in case.functions:
            pool.setdefault(function["name"], function)
    queries = [
        Query(case.category, case.prompt, frozenset().union(*case.answers))
        for case in cases
        if case.answers
    ]
    return [to_tool(function) for function in pool.values()], queries


class _TooleRow(BaseModel):
    query: str
    tools: list[str] = Field(min_length=1)


def _toole(folder: Path) -> tuple[list[Tool], list[Query]]:
    described = read_data(folder / "tools.json", dict[str, str])
    tools = [Tool(name, text, {"type": "object"}, dict) for name, text in described.items()]
    rows = read_json_lines(folder / "queries.jsonl", _TooleRow)
    return tools, [Query("toole", row.query, frozenset(row.tools)) for row in rows]
