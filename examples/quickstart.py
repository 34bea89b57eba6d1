"""An agent with one tool of its own."""

from agent_runtime import Agent


def weather(city: str) -> str:
    """Current weather in a city."""
    return {"Oslo": "-3 C, snow", "Lima": "24 C, sunny"}.get(city, "unknown")


with Agent("HuggingFaceTB/SmolLM3-3B", tools=[weather]) as agent:
    result = agent.run("Get the weather in Oslo and Lima. Which is warmer?")
print(result.output)
