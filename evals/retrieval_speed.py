"""Times retrieval over a large catalogue, made by repeating the tools of a BFCL folder.

    python evals/retrieval_speed.py PATH [--tools 50000] [--embed-all]

Embedding every tool takes minutes. Without --embed-all, only the first copy of each is embedded,
and the cache is filled with its vector plus noise for the other copies. The scan is exhaustive, so
its time does not depend on the values. Queries are always embedded for real.
"""

import argparse
import json
import os
import tempfile
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from agent_runtime.evals.retrieval import load_dataset
from agent_runtime.retrieval.embeddings import Embedder, load_embedder
from agent_runtime.tools.index import ToolIndex
from agent_runtime.tools.search_text import passage, title
from agent_runtime.tools.tool import Tool


def fill_cache(embedder: Embedder, originals: list[Tool], tools: list[Tool]) -> None:
    for text in (passage, title):
        real = embedder.documents([text(tool) for tool in originals])
        vectors = np.resize(real, (len(tools), real.shape[1]))
        vectors += 0.01 * np.random.default_rng(0).standard_normal(vectors.shape, np.float32)
        embedder.cache.write(dict(zip(map(text, tools), map(bytes, vectors), strict=True)))


def time_searches(index: ToolIndex, queries: list[str], allow: set[str] | None) -> dict[str, float]:
    wall, cpu = [], []
    for query in queries:
        started, used = time.perf_counter(), time.process_time()
        index.search(query, 20, allow=allow)
        wall.append(1000 * (time.perf_counter() - started))
        cpu.append(1000 * (time.process_time() - used))
    figures = {"median": np.median(wall), "p95": np.percentile(wall, 95), "cpu": np.median(cpu)}
    return {name: round(float(value), 1) for name, value in figures.items()}


def measure(path: str, size: int, embed_all: bool) -> dict[str, object]:
    originals, queries = load_dataset(path)
    copies = range(size // len(originals) + 1)
    tools = [replace(t, name=f"app{n}_{t.name}") for n in copies for t in originals][:size]
    embedder = load_embedder()
    started = time.perf_counter()
    if embed_all:
        ToolIndex(tools)
    else:
        fill_cache(embedder, originals, tools)
    first = time.perf_counter() - started

    batches = []
    hook = embedder.model[0].register_forward_hook(lambda *_: batches.append(1))
    started = time.perf_counter()
    index = ToolIndex(tools)
    second = time.perf_counter() - started
    hook.remove()

    texts = defaultdict(list)
    for query in queries:
        texts[query.category].append(query.text)
    times = {category: time_searches(index, some[:100], None) for category, some in texts.items()}
    half = {tool.name for tool in tools[::2]}
    category, some = next(iter(texts.items()))
    times[f"{category}, half allowed"] = time_searches(index, some[:100], half)
    times["1 MB request"] = time_searches(index, [(" ".join(some) * 1000)[: 10**6]] * 3, None)
    return {
        "tools": len(tools),
        "threads": torch.get_num_threads(),
        "tools_embedded": len(tools if embed_all else originals),
        "first_start_s": round(first, 1),
        "second_start_s": round(second, 1),
        "second_start_batches_embedded": len(batches),
        "search_ms": times,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path")
    parser.add_argument("--tools", type=int, default=50_000)
    parser.add_argument("--embed-all", action="store_true")
    options = parser.parse_args()
    # Made-up vectors must never reach the user's own cache.
    with tempfile.TemporaryDirectory() as home:
        os.environ["AGENT_RUNTIME_HOME"] = home
        print(json.dumps(measure(options.path, options.tools, options.embed_all), indent=2))
