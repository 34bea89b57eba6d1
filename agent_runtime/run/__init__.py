"""The agent loop, which owns a run: its hooks, calls, budget and typed output."""
