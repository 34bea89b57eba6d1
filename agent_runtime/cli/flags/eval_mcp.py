"""The flags of `agent-runtime eval mcp`."""

from argparse import ArgumentParser

from agent_runtime.cli.flags.shared import add_agent, add_tools, positive


def add(parser: ArgumentParser) -> None:
    parser.add_argument("path", help="a task file, or a suite's folder")
    flag = parser.add_argument_group("evaluation").add_argument
    flag("--judge", metavar="MODEL", help="the model that scores claims (default: the agent's)")
    flag("--judge-served-name", metavar="NAME", help="its name on a server that has several")
    flag(
        "--check-judge",
        action="store_true",
        help="run no agent: measure the judge on the tasks' known right and wrong answers",
    )
    flag("--limit", type=positive, help="only the first so many tasks")
    flag("--concurrency", type=positive, default=1, help="tasks at once (default: 1)")
    flag("--timeout", type=positive, default=1800, help="the agent's seconds for a task")
    flag(
        "--allow-missing-tools",
        action="store_true",
        help="run a task even if only some of its tools are there",
    )
    flag("--output", metavar="FOLDER", help="a new or empty folder for the results and the report")
    add_tools(parser)
    add_agent(parser)
