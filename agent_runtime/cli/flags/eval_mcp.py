"""The flags of `agent-runtime eval mcp`."""

from argparse import ArgumentParser

from agent_runtime.cli.flags.shared import add_agent


def add(parser: ArgumentParser) -> None:
    add_agent(parser)
