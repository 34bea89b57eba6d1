"""One self-contained HTML page of facts and trajectories."""

from agent_runtime.evals.report.page import Section, render_report

__all__ = ["Section", "render_report"]
