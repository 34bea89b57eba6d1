"""Runs model-written code in Docker or bubblewrap, under one shell and one Python tool."""

from agent_runtime.sandbox.backends.backend import Diagnosis, diagnose
from agent_runtime.sandbox.output import Execution
from agent_runtime.sandbox.sandbox import Sandbox
from agent_runtime.sandbox.tools.definitions import ALL_TOOLS

__all__ = ["ALL_TOOLS", "Diagnosis", "Execution", "Sandbox", "diagnose"]
