"""`agent-runtime conversations`."""

import os
import time
from typing import TYPE_CHECKING

import click

from agent_runtime.cli.setup import Args, command
from agent_runtime.cli.terminal import Row, Terminal
from agent_runtime.errors import ConfigError

if TYPE_CHECKING:
    from agent_runtime import Conversation


@command()
@click.argument("action", type=click.Choice(["list", "export", "view", "delete"]), default="list")
@click.argument("id", required=False)
@click.option("--store", metavar="FILE", help="Another file of conversations.")
def conversations(args: Args, terminal: Terminal) -> None:
    """List, export, view or delete stored conversations.

    export prints JSON, and view prints an HTML page.
    """
    from agent_runtime import Conversations

    if args.store and not os.path.isfile(args.store):  # noqa: PTH113
        raise ConfigError(f"{args.store} is not a file of conversations.")
    store = Conversations(args.store)
    if (args.id is None) != (args.action == "list"):
        raise ConfigError("list takes no id, and export, view and delete take one.")
    if args.action == "export":
        terminal.json(store.export(args.id))
    elif args.action == "view":
        terminal.answer(_page(store.find(args.id)))
    elif args.action == "delete":
        store.delete(args.id)
        terminal.note(f"Deleted {args.id}.")
    else:
        listed = store.list()
        rows: list[Row] = [("Id", "Updated", "Messages", "State", "Begins")]
        for c in listed:
            updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(c.updated))
            rows.append((c.id, updated, c.messages, "unfinished" if c.unfinished else "", c.title))
        terminal.report(listed, rows)


def _page(conversation: "Conversation") -> str:
    from agent_runtime.evals.report import Section, render_report
    from agent_runtime.evals.trajectory import to_atif

    id, messages = conversation.id, conversation.messages
    facts = {"messages": len(messages), "unfinished": conversation.unfinished}
    trajectory = to_atif(messages, session=id, model="unknown")
    return render_report(f"Conversation {id}", {}, [Section(id, facts, trajectory)])
