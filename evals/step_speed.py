"""The runtime's own milliseconds for each step, over a long scripted conversation.

python -m evals.step_speed [--steps 2000]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from agent_runtime import Agent, Conversation, Conversations
from agent_runtime.testing import ScriptedModel, ScriptedTurn


def lookup(item: int) -> str:
    """The stock of an item."""
    return f"Item {item} has {item * 7 % 90} units in aisle {item % 30}. " * 8


def time_steps(conversation: Conversation, steps: int, each: int) -> list[float]:
    """In runs of `each` steps, the last of which answers."""
    turns: list[ScriptedTurn] = [
        [("lookup", {"item": n})] if (n + 1) % each else "In stock." for n in range(steps)
    ]
    times, last = [], 0.0
    with Agent(ScriptedModel(turns), [lookup], max_steps=each) as agent:
        for n in range(0, steps, each):
            agent.run(f"Look up item {n}.", conversation=conversation)
    for message in conversation.messages:
        if timing := getattr(message, "timing", None):
            times.append(1000 * (timing.ended - last))
            last = timing.ended
    return times[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    steps = parser.parse_args().steps
    print("| Conversation | Mean ms of each quarter | Worst |")
    with tempfile.TemporaryDirectory() as folder:
        store = Conversations(Path(folder, "steps.db"))
        for shape, each in (("one run", steps), ("runs of two steps", 2)):
            for place, talk in (("in memory", Conversation()), ("stored", store.open(shape))):
                times, size = time_steps(talk, steps, each), steps // 4
                means = (statistics.mean(times[n * size : (n + 1) * size]) for n in range(4))
                shown = ", ".join(f"{mean:.2f}" for mean in means)
                print(f"| {shape}, {place} | {shown} | {max(times):.0f} |")


if __name__ == "__main__":
    main()
